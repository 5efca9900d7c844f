"""Import this before LanceDB, in a process that is Arno's own.

LanceDB imports a client for web catalogs that Arno never calls, and spends half its time on that client's checks.
"""

from contextlib import suppress

import pydantic

_checking, pydantic.validate_call = pydantic.validate_call, lambda function: function  # type: ignore[assignment]
try:
    with suppress(Exception):  # it is missing, or another version, which is then imported in the usual way
        import lance_namespace  # noqa: F401
finally:
    pydantic.validate_call = _checking
