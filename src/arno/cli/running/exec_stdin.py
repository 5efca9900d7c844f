"""What was redirected into `arno exec`, which its command gets as its own standard input."""

import ctypes
import fcntl
import hashlib
import os
import select
import shutil
import stat
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arno.engine.inputs import source
from arno.engine.workspace import Workspace
from arno.namespace.sensitivity import of_place
from arno.values import Level, highest

_STDIN = 0
_PATIENCE_MS = 500  # How long to wait for the program that feeds a pipe to finish, once it has begun to write.


def taken(workspace: Workspace, sensitivity: Level, has_launcher: bool) -> str | dict[str, Any] | bool | None:
    """Return the path of the file on standard input, or else the fields of a Ref to a copy of the input.

    Return None if there is no input, and False if the input cannot be had whole, as from a pipe that is still open.
    Nothing is consumed, so a shell loop that reads its own input around `arno exec` loses none of it. A copy is pinned
    as a source, with at least the given `sensitivity`. With `has_launcher`, an open pipe that holds nothing counts as
    no input.
    """
    try:
        mode = os.fstat(_STDIN).st_mode
    except OSError:  # Standard input is closed.
        return None
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return None
    with tempfile.TemporaryDirectory(prefix="arno-input-") as folder:
        copy = Path(folder, "stdin")
        if stat.S_ISREG(mode):
            path = os.readlink(f"/proc/self/fd/{_STDIN}")
            sensitivity = highest([sensitivity, of_place(path, workspace.site, workspace.access)])
            if workspace.restricted_places.holds(path):
                sensitivity = "restricted"
            position = os.lseek(_STDIN, 0, os.SEEK_CUR)
            if position >= os.fstat(_STDIN).st_size:
                return None
            if not position and os.path.isfile(path):
                return path
            with open(f"/proc/self/fd/{_STDIN}", "rb") as rest, copy.open("wb") as file:
                rest.seek(position)
                shutil.copyfileobj(rest, file)
        elif not _has_events(select.POLLIN, 0):
            # A launcher reads its input whether or not the program does, so an idle pipe counts as empty for one.
            return None if has_launcher or _has_events(0, 0) else False
        elif stat.S_ISFIFO(mode) and _has_events(0, _PATIENCE_MS):
            copy.write_bytes(_peek())
        else:
            return False
        with copy.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        with workspace.site.in_use():
            return asdict(source(copy, sensitivity, copy_of=f"standard input@{digest[:16]}"))


def _has_events(wanted: int, milliseconds: int) -> bool:
    """Tell whether standard input gets one of the `wanted` poll events within the time given.

    If `wanted` is 0, tell whether the other end has closed.
    """
    waiting = select.poll()
    waiting.register(_STDIN, wanted)
    return any(events & (wanted or select.POLLHUP) for _, events in waiting.poll(milliseconds))


def _peek() -> bytes:
    """Return all that the pipe on standard input holds, without consuming it."""
    size = fcntl.fcntl(_STDIN, fcntl.F_GETPIPE_SZ)
    reading, writing = os.pipe()
    with open(reading, "rb") as copy:
        try:
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, size)
            if ctypes.CDLL(None, use_errno=True).tee(_STDIN, writing, size, 0) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(writing)
        return copy.read()
