"""Errors in the user's own code, without the frames of Arno and Prefect."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arno.errors import ArnoError, Refused


def own_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    machinery = (str(Path(__file__).parents[2]), "/prefect/", "/contextlib.py", "<frozen ")
    report.stack[:] = [frame for frame in report.stack if not any(part in frame.filename for part in machinery)]
    return "".join(report.format()).rstrip()


@contextmanager
def users_code(what: str) -> Iterator[None]:
    try:
        yield
    except ArnoError:
        raise
    except Exception as error:
        raise Refused(f"{what}:\n{own_traceback(error)}") from None
