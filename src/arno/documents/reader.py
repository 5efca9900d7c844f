"""Reading files so that none can hang or end the caller."""

import itertools
import json
import os
import select
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from arno.documents import containers, spool
from arno.documents.document_types import (
    CONTAINER_SUFFIXES,
    RECORDING_SUFFIXES,
    TEXT_SUFFIXES,
    Document,
    Reading,
    Unreadable,
    check_size,
)
from arno.documents.file_formats import check_suffix
from arno.documents.markup import plain
from arno.documents.members import Allowance, Member
from arno.documents.unicode import composed
from arno.errors import ArnoError

_SMALL_TEXT = 10**6
_START_SECONDS = 300
# The caller's path comes last, so that a researcher's own csv.py shadows nothing.
_PROGRAM = "import sys; sys.path += sys.argv[2:]; from arno.documents import child; child.serve(int(sys.argv[1]))"
# One thread each: the caller decides how many files are read at once, and threads' stacks count as memory.
_SETTINGS = {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


class Reader:
    """Reads one file at a time, parsing in a child process that is started when first needed."""

    def __init__(self, reading: Reading, scratch: Path) -> None:
        self.reading = reading
        self._scratch = Path(scratch).absolute()
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child process, if there is one. Reading another file starts a new child."""
        if self._child:
            self._child.end()
            self._child = None

    def read(self, file: Path, suffix: str, beside: Sequence[tuple[str, Path]] = ()) -> Iterator[Document]:
        """Return at least one document, or raise Unreadable at once. A file that cannot be opened raises OSError.

        `beside` has the ending and path of each file that may be its transcription, best first. The first document
        has the reader's remarks. A small file of plain text is read in this process, and any other in the child.
        """
        suffix = suffix.lower()
        check_suffix(suffix)
        found = file.stat()
        if not stat.S_ISREG(found.st_mode):
            raise Unreadable("unsupported", "It is not an ordinary file.")
        beside = [(ending, path) for ending, path in beside if stat.S_ISREG(path.stat().st_mode)]
        if not (beside and suffix in RECORDING_SUFFIXES):  # then only its subtitles are read
            check_size(found.st_size, self.reading)
        if suffix in TEXT_SUFFIXES and found.st_size <= _SMALL_TEXT and (text := _plain_text(file)):
            try:
                return iter([composed(plain.read(text, suffix))])
            except ImportError as error:
                raise ArnoError(missing(error)) from None
        for path in (file, *(path for _, path in beside)):
            path.open("rb").close()
        self._scratch.mkdir(parents=True, exist_ok=True)
        if suffix in CONTAINER_SUFFIXES:
            return containers.read(file, suffix, self.reading, self._scratch, self._unpack, self.read)
        documents, answer = self._parse(file, suffix, beside=[(end, str(path.absolute())) for end, path in beside])
        return itertools.chain([replace(next(documents), remarks=tuple(answer["remarks"]))], documents)

    def _unpack(
        self, file: Path, suffix: str, folder: Path, allowance: Allowance
    ) -> tuple[Iterator[Document], list[Member], list[str]]:
        """Have the child unpack an archive or a mail into `folder`, and deduct the members from `allowance`.

        Return the file's own documents, such as a mail's text, the members, and the remarks on the file.
        """
        own, answer = self._parse(file, suffix, folder=str(folder), allowance=asdict(allowance))
        allowance.spend(len(answer["members"]), answer["size"])
        return own, [Member(*member) for member in answer["members"]], answer["remarks"]

    def _parse(self, file: Path, suffix: str, **request: object) -> tuple[Iterator[Document], dict[str, Any]]:
        """Have the child parse a file. Return the documents, read lazily from a spool file, and the child's answer."""
        with tempfile.NamedTemporaryFile(dir=self._scratch, prefix="documents-") as out:
            answer = self._ask({"file": str(file.absolute()), "suffix": suffix, "spool": out.name, **request})
            return spool.read(open(out.name, "rb")), answer

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send a request to the child, starting one if none is running, and return the answer.

        Raise Unreadable if the file cannot be read, and ArnoError if the child fails for another reason.
        """
        if self._child and self._child.process.poll() is not None:
            self.close()
        try:
            if not self._child:
                self._child = _Child(self._scratch)
                self._child.wait_until_ready()
            answer = self._child.ask(request | {"reading": asdict(self.reading)}, self.reading.max_seconds)
        except BaseException:
            self.close()
            raise
        if "error" in answer:
            raise ArnoError(answer["error"])
        if "reason" in answer:
            if answer["reason"] == "too large":  # what it allocated would count against the next file
                self.close()
            raise Unreadable(answer["reason"], answer["detail"], *answer["places"])
        return answer


def _plain_text(file: Path) -> str | None:
    """Return the text of a file in plain UTF-8, or None for any other file, which the child has to decode."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        return None
    return None if "\0" in text or "\x1b" in text else text  # UTF-16 and ISO-2022 may pass for UTF-8.


def missing(error: ImportError) -> str:
    """Return the message that tells the user to install the library whose import failed."""
    return f"A library for reading documents is missing ({error}). Install Arno with its ml extra."


class _Child:
    """The process that parses.

    It takes a line of JSON for each file. It answers with an empty line for each sign of progress, and then with JSON.
    """

    def __init__(self, scratch: Path) -> None:
        self._log = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        # A child that is killed cannot remove its own temporary files.
        self._temporary = tempfile.TemporaryDirectory(dir=scratch, prefix="parser-", ignore_cleanup_errors=True)
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(watched), *filter(None, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                pass_fds=[watched],
                start_new_session=True,
                env=os.environ | _SETTINGS | dict.fromkeys(("TMPDIR", "SQLITE_TMPDIR"), self._temporary.name),
            )
        finally:
            os.close(watched)
        assert self.process.stdin and self.process.stdout
        self._requests = self.process.stdin
        self._answers = self.process.stdout
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)

    def wait_until_ready(self) -> None:
        """Wait for the process's first answer. Raise ArnoError, with the end of its log, if none comes."""
        try:
            self._answer(_START_SECONDS)
        except (TimeoutError, EOFError):
            self._log.seek(0)
            said = self._log.read().decode(errors="replace")[-2000:]
            raise ArnoError(f"The process that parses documents did not start. It said: {said or 'nothing'}") from None

    def ask(self, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        """Send a request to the process, and return the answer.

        Raise Unreadable if the process crashes, or makes no progress for `seconds`.
        """
        self._requests.write(json.dumps(request).encode() + b"\n")
        try:
            return self._answer(seconds)
        except TimeoutError:
            raise Unreadable(
                "too slow", f"Reading it made no progress for {seconds:g} s. Save it again, or raise max_seconds."
            ) from None
        except EOFError:
            status = self.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Unreadable("damaged", f"Its parser crashed ({cause}). Open it and save it again.") from None

    def _answer(self, seconds: float) -> dict[str, Any]:
        """Wait for the next line of JSON from the process, and return the line parsed.

        Any output starts the wait anew. Raise TimeoutError after `seconds` of silence, and EOFError if the pipe closes.
        """
        heard = b""
        seconds_left = seconds
        while not heard.endswith(b"\n"):
            # Waits are counted, and the clock is not read, so that a job's time in suspension is no file's fault.
            if self._poll.poll(1000 * min(seconds_left, 1)):
                data = os.read(self._answers.fileno(), 65536)
                if not data:
                    raise EOFError
                heard = (heard + data).lstrip()
                seconds_left = seconds
            else:
                seconds_left -= 1
                if seconds_left <= 0:
                    raise TimeoutError
        return json.loads(heard)

    def end(self) -> None:
        """Kill the process and its whole group, close the pipes and the log, and delete the temporary folder."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for stream in (self._requests, self._answers, self._lifeline, self._log):
            stream.close()
        self._temporary.cleanup()
