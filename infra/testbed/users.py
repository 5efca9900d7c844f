"""The testbed's ordinary users, and acting as one of them from a process that root started."""

import ctypes
import os
import platform
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

GROUP = "arno-lab"
ADA, BEN, STEWARD = MEMBERS = "arno-ada", "arno-ben", "arno-steward"
OUTSIDER = "arno-eve"
UMASKS = {ADA: 0o022, BEN: 0o077, STEWARD: 0o027, OUTSIDER: 0o022}
_SETRESUID = {"x86_64": 117, "aarch64": 147}
_libc = ctypes.CDLL(None, use_errno=True)


def exist() -> bool:
    return UMASKS.keys() <= {user.pw_name for user in pwd.getpwall()}


def _stay_visible() -> None:
    """A change of user would give this process's own files in /proc to root."""
    _libc.prctl(4, 1)  # PR_SET_DUMPABLE


def become(name: str, for_good: bool = False) -> None:
    """In every thread. The programs that it starts have no way back, and it has one unless `for_good`."""
    user = pwd.getpwnam(name)
    os.setresuid(0, 0, 0)
    os.initgroups(name, user.pw_gid)
    os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
    os.setresuid(user.pw_uid, user.pw_uid, user.pw_uid if for_good else 0)
    _stay_visible()


@contextmanager
def as_root() -> Iterator[None]:
    """For this thread alone, so that a run in another keeps its user's rights. The C library would change all."""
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
