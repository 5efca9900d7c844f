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
from pathlib import Path

from arno.documents import articles, grids, pdf, plain, reader, rows, scans, web, word
from arno.documents.values import (
    HTML_SUFFIXES,
    IMAGE_SUFFIXES,
    ROW_SUFFIXES,
    XML_SUFFIXES,
    Document,
    Reading,
    Unreadable,
)
from arno.errors import ArnoError

MEMORY = 2 * 10**9  # and eight times the file's size


def serve(lifeline: int) -> None:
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

    say("{}")
    for request in map(json.loads, sys.stdin):
        file, reading = Path(request["file"]), Reading(**request["reading"])
        answer: dict[str, object] = {}
        try:
            _spool(_lines(file, request["suffix"], reading, say), Path(request["spool"]), reading)
        except Unreadable as error:
            answer = {"reason": error.reason, "detail": error.detail, "places": error.places}
        except ArnoError as error:
            answer = {"error": str(error)}
        except (OSError, sqlite3.Error) as error:
            answer = {"error": f"Documents cannot be written to scratch ({error}). Free some space there."}
        say(json.dumps(answer))


def _spool(lines: Iterator[bytes], spool: Path, reading: Reading) -> None:
    with spool.open("wb") as out:
        for line in lines:
            if out.tell() + len(line) > reading.max_unpacked_bytes:
                raise Unreadable("too large", "Its text is over ten times max_megabytes. Split it, or raise that.")
            out.write(line)
        if not out.tell():
            raise Unreadable("empty", "It holds no text.")


def _lines(file: Path, suffix: str, reading: Reading, progress: Callable[[], None]) -> Iterator[bytes]:
    memory, most = MEMORY + 8 * file.stat().st_size, resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (memory if most == resource.RLIM_INFINITY else min(memory, most), most))
    try:
        for document in _parse(file, suffix, reading, progress):
            if pages := [(number, text) for number, text in document.pages if text]:
                fields = [document.record, document.row, pages, document.metadata]
                yield json.dumps(fields, ensure_ascii=False, allow_nan=False).encode(errors="replace") + b"\n"
    except (ArnoError, sqlite3.Error):
        raise
    except ImportError as error:
        raise ArnoError(reader.missing(error)) from None
    except MemoryError:
        raise Unreadable("too large", f"Reading it takes over {memory / 10**9:.1f} GB of memory. Split it.") from None
    except Exception as error:  # parsers raise every kind of error on a damaged file
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE):
            raise ArnoError(f"Storage failed while a document was read ({error}). Mend it and run again.") from None
        cause = " ".join(str(error).replace(str(file), "it").split())[:200] or type(error).__name__
        raise Unreadable("damaged", f"It cannot be read as {suffix[1:].upper()} ({cause}). Save it again.") from None


def _parse(file: Path, suffix: str, reading: Reading, progress: Callable[[], None]) -> Iterator[Document]:
    if suffix in ROW_SUFFIXES:
        yield from rows.documents(grids.rows(file, suffix, reading, progress), reading)
    elif suffix == ".pdf":
        yield pdf.read(file, reading.ocr_language, progress)
    elif suffix in IMAGE_SUFFIXES:
        yield scans.read(file, reading.ocr_language, progress)
    elif suffix == ".docx":
        yield word.read(file, reading)
    elif suffix in HTML_SUFFIXES:
        yield web.read(file.read_bytes())
    elif suffix in XML_SUFFIXES:
        yield articles.read(file.read_bytes())
    else:
        yield plain.read(file.read_bytes(), suffix)
