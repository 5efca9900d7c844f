"""Tying a process to its parent."""

import ctypes
import signal

_libc = ctypes.CDLL(None)


def die_with_parent(how: int = signal.SIGKILL) -> None:
    """Have Linux send this process the signal `how` when its parent ends."""
    _libc.prctl(1, int(how))  # PR_SET_PDEATHSIG
