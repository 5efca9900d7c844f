"""Errors in the user's own code, without the frames of Arno and Prefect."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arno.errors import ArnoError, Refused


def own_traceback(error: BaseException) -> str:
    """Return the traceback of an error, with only the frames of the user's own code and its libraries."""
    report = traceback.TracebackException.from_exception(error)
    machinery = (str(Path(__file__).parents[2]), "/prefect/", "/contextlib.py", "<frozen ")
    report.stack[:] = [frame for frame in report.stack if not any(part in frame.filename for part in machinery)]
    return "".join(report.format()).rstrip()


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turn an error in the user's code into a refusal that starts with `what` and shows the traceback."""
    try:
        yield
    except ArnoError:
        raise
    except Exception as error:
        raise Refused(f"{what}:\n{own_traceback(error)}") from None
