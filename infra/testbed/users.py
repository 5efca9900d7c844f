"""This module names the testbed's ordinary users, and lets a process that root started act as one of them."""

import ctypes
import os
import platform
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

GROUP = "arno-lab"
ADA = "arno-ada"
BEN = "arno-ben"
STEWARD = "arno-steward"
MEMBERS = (ADA, BEN, STEWARD)
OUTSIDER = "arno-eve"
UMASKS = {ADA: 0o022, BEN: 0o077, STEWARD: 0o027, OUTSIDER: 0o022}
_SETRESUID = {"x86_64": 117, "aarch64": 147}
_libc = ctypes.CDLL(None, use_errno=True)


def exist() -> bool:
    """Tell whether all of the testbed's ordinary users have an account on this machine."""
    return UMASKS.keys() <= {user.pw_name for user in pwd.getpwall()}


def _stay_visible() -> None:
    """Keep this process the owner of its own files in /proc, which a change of user would give to root."""
    _libc.prctl(4, 1)  # PR_SET_DUMPABLE


def become(name: str, for_good: bool = False) -> None:
    """Make every thread of this process act as the user `name`.

    The process can become root again unless `for_good` is set, but the programs that it starts never can.
    """
    user = pwd.getpwnam(name)
    os.setresuid(0, 0, 0)
    os.initgroups(name, user.pw_gid)
    os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
    os.setresuid(user.pw_uid, user.pw_uid, user.pw_uid if for_good else 0)
    _stay_visible()


@contextmanager
def as_root() -> Iterator[None]:
    """Act as root within the block, if this process is able to and does not already.

    Only this thread changes, so that a run in another thread keeps its user's rights. That takes a raw system call,
    since the C library would change every thread.
    """
    real, effective, saved = os.getresuid()
    if saved or not effective:
        yield
        return
    _libc.syscall(_SETRESUID[platform.machine()], 0, 0, 0)
    try:
        yield
    finally:
        _libc.syscall(_SETRESUID[platform.machine()], real, effective, saved)
        _stay_visible()
