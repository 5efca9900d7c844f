"""The process that parses, and that may hang, crash or run out of memory in the caller's place."""

import errno
import fcntl
import json
import os
import resource
import signal
import sqlite3
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from arno.documents import archives, file_formats, mail, reader, spool
from arno.documents.decoding import Decoder
from arno.documents.document_types import CONTAINER_SUFFIXES, SUFFIXES, Reading, Unreadable
from arno.documents.file_formats import FileToRead
from arno.documents.members import Allowance
from arno.documents.unicode import composed
from arno.errors import ArnoError

MEMORY = 2 * 10**9  # and eight times the file's size


def serve(lifeline: int) -> None:
    """Answer the requests on standard input, one for each file, until the caller closes the pipe `lifeline`."""
    # The kernel kills this group, Tesseract too, when the caller's end of the pipe closes. A watching thread would
    # need the GIL, and PR_SET_PDEATHSIG fires when the thread that started us ends.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(10_000)  # above libxml2's deepest tree
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def say(line: str = "") -> None:
        print(line, file=answers, flush=True)

    with suppress(ArnoError):  # Each request is then answered with the error.
        file_formats.installed()  # now, so that the time is not counted against the first file
    say("{}")
    for request in map(json.loads, sys.stdin):
        try:
            answer = _answer(request, say)
        except Unreadable as error:
            answer = {"reason": error.reason, "detail": error.detail, "places": error.places}
        except ArnoError as error:
            answer = {"error": str(error)}
        except (OSError, sqlite3.Error) as error:
            answer = {"error": f"Documents cannot be written to scratch ({error}). Free some space there."}
        say(json.dumps(answer))


def _answer(request: dict[str, Any], progress: Callable[[], None]) -> dict[str, object]:
    """Parse the file that a request names, and write the documents to the request's spool file.

    The answer gives the reader's remarks. An archive or a mail is unpacked, and the answer also gives the members and
    the bytes that they took. For any other file, Unreadable is raised if the file holds no text.
    """
    file = Path(request["file"])
    suffix = request["suffix"]
    reading = Reading(**request["reading"])
    remarks: dict[str, None] = {}  # A reader that goes through its file twice says everything twice.
    with open(request["spool"], "wb") as out, _guarded(file, suffix):
        if suffix in CONTAINER_SUFFIXES:
            folder = Path(request["folder"])
            allowance = Allowance(**request["allowance"])
            if suffix == ".zip":
                members = archives.unpack(file, folder, allowance, reading, progress)
            else:
                own, members = mail.unpack(file, folder, allowance, Decoder(reading.encoding, remarks.setdefault))
                spool.write([composed(own)], out, reading)
            return {"members": members, "size": request["allowance"]["size"] - allowance.size, "remarks": list(remarks)}
        beside = [(ending, Path(path)) for ending, path in request["beside"]]
        to_read = FileToRead(
            path=file, suffix=suffix, reading=reading, progress=progress, beside=beside, remark=remarks.setdefault
        )
        documents = file_formats.for_suffix(suffix).read(to_read)
        spool.write(map(composed, documents), out, reading)
        if not out.tell():
            raise Unreadable("empty", " ".join(["It holds no text.", *remarks]))
        return {"remarks": list(remarks)}


@contextmanager
def _guarded(file: Path, suffix: str) -> Iterator[None]:
    """Limit the memory of a parser, and tell the faults of the file from those of the machine."""
    memory = MEMORY + 8 * file.stat().st_size
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    soft_limit = memory if hard_limit == resource.RLIM_INFINITY else min(memory, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
    try:
        yield
    except (ArnoError, sqlite3.Error):
        raise
    except ImportError as error:
        if suffix not in SUFFIXES:
            raise ArnoError(f"The reader of {suffix} files lacks a library ({error}). Install it here.") from None
        raise ArnoError(reader.missing(error)) from None
    except MemoryError:
        raise Unreadable("too large", f"Reading it takes over {memory / 10**9:.1f} GB of memory. Split it.") from None
    except Exception as error:  # parsers raise every kind of error on a damaged file
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE):
            raise ArnoError(f"Storage failed while a document was read ({error}). Mend it and run again.") from None
        cause = " ".join(str(error).replace(str(file), "it").split())[:200] or type(error).__name__
        raise Unreadable("damaged", f"It cannot be read as {suffix[1:].upper()} ({cause}). Save it again.") from None
