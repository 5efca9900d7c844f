"""Having Linux pause each system call that names a file, until a listener has seen it.

This is seccomp's user notification. It needs Linux 5.5 and no privileges, and it reaches native libraries and child
programs alike.

A signal can end such a pause, and the call then fails with EINTR unless the signal's handler asks for a restart. No
program expects that of `stat`. So handlers of the signals that arrive unasked, such as a shell's for SIGCHLD, are made
to ask for a restart. A repeating alarm is meant to interrupt, so a program that sets one is reported.
"""

import ctypes
import errno
import fcntl
import os
import platform
import re
import signal
import struct
from contextlib import suppress
from enum import IntEnum, auto
from functools import cache


class Use(IntEnum):
    """What a system call does with a path."""

    READ = auto()  # It opens a file to read it, or a folder to list it.
    START = auto()
    STAT = auto()
    PROBE = auto()  # It learns only whether the path exists.
    UPDATE = auto()  # It may read a file and change it.
    MOVE = auto()  # It renames a file or a whole folder.
    APPEND = auto()
    REPLACE = auto()  # Whatever was there before makes no difference.
    CREATE = auto()  # It fails if something is there.
    REMOVE = auto()
    # These name no path.
    DRAW_RANDOM = auto()
    CHANGE_ROOT = auto()
    REPEAT_ALARM = auto()
    UNREADABLE = auto()


_OPEN = None  # The use follows from the flags, which are the argument after the path.
_CWD = -1  # A relative path starts at the working folder, and not at a descriptor.

# For each call: its number on x86-64 and on arm64, and for each of its paths the use, and which arguments hold the
# folder's descriptor and the path.
_CALLS: dict[str, tuple[int, int | None, list[tuple[Use | None, int, int]]]] = {
    "open": (2, None, [(_OPEN, _CWD, 0)]),
    "openat": (257, 56, [(_OPEN, 0, 1)]),
    "openat2": (437, 437, [(_OPEN, 0, 1)]),
    "creat": (85, None, [(Use.REPLACE, _CWD, 0)]),
    "execve": (59, 221, [(Use.START, _CWD, 0)]),
    "execveat": (322, 281, [(Use.START, 0, 1)]),
    "stat": (4, None, [(Use.STAT, _CWD, 0)]),
    "lstat": (6, None, [(Use.STAT, _CWD, 0)]),
    "newfstatat": (262, 79, [(Use.STAT, 0, 1)]),
    "statx": (332, 291, [(Use.STAT, 0, 1)]),
    "access": (21, None, [(Use.PROBE, _CWD, 0)]),
    "faccessat": (269, 48, [(Use.PROBE, 0, 1)]),
    "faccessat2": (439, 439, [(Use.PROBE, 0, 1)]),
    "readlink": (89, None, [(Use.PROBE, _CWD, 0)]),
    "readlinkat": (267, 78, [(Use.PROBE, 0, 1)]),
    "chdir": (80, 49, [(Use.PROBE, _CWD, 0)]),
    "truncate": (76, 45, [(Use.UPDATE, _CWD, 0)]),
    "chmod": (90, None, [(Use.UPDATE, _CWD, 0)]),
    "fchmodat": (268, 53, [(Use.UPDATE, 0, 1)]),
    "fchmodat2": (452, 452, [(Use.UPDATE, 0, 1)]),
    "chown": (92, None, [(Use.UPDATE, _CWD, 0)]),
    "lchown": (94, None, [(Use.UPDATE, _CWD, 0)]),
    "fchownat": (260, 54, [(Use.UPDATE, 0, 1)]),
    "utime": (132, None, [(Use.UPDATE, _CWD, 0)]),
    "utimes": (235, None, [(Use.UPDATE, _CWD, 0)]),
    "utimensat": (280, 88, [(Use.UPDATE, 0, 1)]),
    "statfs": (137, 43, [(Use.PROBE, _CWD, 0)]),
    "mkdir": (83, None, [(Use.CREATE, _CWD, 0)]),
    "mkdirat": (258, 34, [(Use.CREATE, 0, 1)]),
    "mknod": (133, None, [(Use.CREATE, _CWD, 0)]),
    "mknodat": (259, 33, [(Use.CREATE, 0, 1)]),
    "symlink": (88, None, [(Use.REPLACE, _CWD, 1)]),
    "symlinkat": (266, 36, [(Use.REPLACE, 1, 2)]),
    "link": (86, None, [(Use.READ, _CWD, 0), (Use.CREATE, _CWD, 1)]),
    "linkat": (265, 37, [(Use.READ, 0, 1), (Use.CREATE, 2, 3)]),
    "rename": (82, None, [(Use.MOVE, _CWD, 0), (Use.REPLACE, _CWD, 1)]),
    "renameat": (264, 38, [(Use.MOVE, 0, 1), (Use.REPLACE, 2, 3)]),
    "renameat2": (316, 276, [(Use.MOVE, 0, 1), (Use.REPLACE, 2, 3)]),
    "unlink": (87, None, [(Use.REMOVE, _CWD, 0)]),
    "unlinkat": (263, 35, [(Use.REMOVE, 0, 1)]),
    "rmdir": (84, None, [(Use.REMOVE, _CWD, 0)]),
    "getrandom": (318, 278, []),
    "setitimer": (38, 103, []),
    "chroot": (161, 51, []),
    "pivot_root": (155, 41, []),
    "mount": (165, 40, []),
    "setns": (308, 268, []),
}
_IS_ARM = platform.machine() == "aarch64"
_ARCHITECTURE = 0xC00000B7 if _IS_ARM else 0xC000003E
_SECCOMP = 277 if _IS_ARM else 317
_NUMBERS = {name: number for name, (x86, arm, _) in _CALLS.items() if (number := arm if _IS_ARM else x86) is not None}
_PATHS = {number: _CALLS[name][2] for name, number in _NUMBERS.items()}
_OPENAT2 = _NUMBERS["openat2"]
_GETRANDOM = _NUMBERS["getrandom"]
_IO_URING = 425

_OPENAT = _NUMBERS["openat"]
_READ = Use.READ
_MORE_THAN_READING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_PATH
_SIGACTION = 134 if _IS_ARM else 13
_SETITIMER = _NUMBERS["setitimer"]
_UNASKED_SIGNALS = (signal.SIGCHLD, signal.SIGWINCH, signal.SIGURG, signal.SIGPROF, signal.SIGVTALRM)
_SA_RESTART = 0x10000000
_AT_FDCWD = 0xFFFFFF9C
_AT_EMPTY_PATH = 0x1000
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000  # What a filter may return.
_LOAD, _IF_EQUAL, _IF_BITS, _RETURN = 0x20, 0x15, 0x45, 0x06  # Instructions of BPF.
_NO_SPECULATION_PENALTY, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32  # Flags for installing a filter.
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104  # Requests of `ioctl` on a listener.
_NOTICE = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_EMPTY_NOTICE = bytes(_NOTICE.size)
_MOST_OPEN_PROCESSES = 200

_libc = ctypes.CDLL(None, use_errno=True)


class Unavailable(Exception):
    """This machine cannot observe a process. The message says why."""


@cache
def filter_program() -> bytes:
    """Return the filter, in classic BPF. It lets `fstat` pass, which some C libraries make with an empty path."""
    rows = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), (_RETURN, 0, 0, _NOTIFY), (_LOAD, 0, 0, 0)]
    for name, flags_argument in (("newfstatat", 3), ("statx", 2)):
        rows += [(_IF_EQUAL, 0, 4, _NUMBERS[name]), (_LOAD, 0, 0, 16 + 8 * flags_argument)]
        rows += [(_IF_BITS, 0, 1, _AT_EMPTY_PATH), (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    # Files that are opened through io_uring would go unseen. Libraries do without it, as they must under Docker.
    rows += [(_IF_EQUAL, 0, 1, _IO_URING), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    count = len(_UNASKED_SIGNALS)
    rows += [(_IF_EQUAL, 0, count + 3, _SIGACTION), (_LOAD, 0, 0, 16)]
    rows += [(_IF_EQUAL, count - index, 0, number) for index, number in enumerate(_UNASKED_SIGNALS)]
    rows += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    numbers = list(_PATHS)
    rows += [(_IF_EQUAL, len(numbers) - index, 0, number) for index, number in enumerate(numbers)]
    rows += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    return b"".join(struct.pack("HBBI", *row) for row in rows)


@cache
def require_kernel() -> None:
    """Raise `Unavailable` unless this machine runs Linux 5.5 or later on x86-64 or 64-bit ARM."""
    if platform.machine() not in ("x86_64", "aarch64"):
        raise Unavailable(f"Arno cannot observe programs on {platform.machine()}")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 5):
        raise Unavailable(f"observing needs Linux 5.5, and the target has {platform.release()}")


def is_supported() -> bool:
    """Tell whether this machine's processor and version of Linux allow system calls to be observed."""
    try:
        require_kernel()
    except Unavailable:
        return False
    return True


def install() -> int:
    """Put this thread, and all that it starts, under the filter. Return the descriptor to listen on.

    Raise `Unavailable` if this machine does not allow it. Setuid programs gain no privileges afterwards.
    """
    require_kernel()
    code = ctypes.create_string_buffer(filter_program())
    program = struct.pack("HP", len(filter_program()) // 8, ctypes.addressof(code))
    _libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS, without which only root may install a filter
    flags = _NEW_LISTENER | _NO_SPECULATION_PENALTY
    descriptor: int = _libc.syscall(_SECCOMP, 1, flags | _WAIT_KILLABLE, program)
    if descriptor < 0 and ctypes.get_errno() == errno.EINVAL:  # Linux knows the last flag from 5.19 on.
        descriptor = _libc.syscall(_SECCOMP, 1, flags, program)
    if descriptor < 0:
        raise Unavailable(f"the target does not let Arno observe it (seccomp: {os.strerror(ctypes.get_errno())})")
    return descriptor


def let_read_memory(pid: int) -> None:
    """Let a process that is not an ancestor of this one read the paths of its calls."""
    _libc.prctl(0x59616D61, pid, 0, 0, 0)  # PR_SET_PTRACER


def _use_of(flags: int) -> Use:
    """Return the use of a file that is opened with these flags."""
    if flags & os.O_PATH or flags & os.O_TMPFILE == os.O_TMPFILE:
        return Use.PROBE
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return Use.CREATE
    if flags & os.O_TRUNC:
        return Use.REPLACE
    if flags & os.O_RDWR:
        return Use.UPDATE
    return Use.APPEND if flags & os.O_WRONLY else Use.READ


class Listener:
    """Receives the paused calls of the processes under one filter, and lets each go on or fail."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memories: dict[int, int] = {}
        with suppress(OSError):  # From Linux 6.6 on, this wakes the listener on the caller's own core, which is quick.
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def receive(self) -> tuple[int, list[tuple[Use, str]]] | None:
        """Return the next call's ticket, with each absolute path that it uses. None if its caller has gone."""
        try:
            notice = fcntl.ioctl(self.descriptor, _RECEIVE, _EMPTY_NOTICE)
        except OSError:
            return None
        ticket, pid, _, number, architecture, _, *arguments = _NOTICE.unpack(notice)
        if architecture != _ARCHITECTURE:
            return ticket, [(Use.UNREADABLE, "")]
        if number == _GETRANDOM:
            is_for_malloc = arguments[1] == 8 and arguments[2] == os.GRND_NONBLOCK
            return ticket, [] if is_for_malloc else [(Use.DRAW_RANDOM, "")]
        try:
            if number == _OPENAT and not arguments[2] & _MORE_THAN_READING:  # The commonest call takes a short cut.
                path = self._text(pid, arguments[1])
                if path[:1] == "/":
                    return ticket, [(_READ, path)]
            return ticket, self._uses(pid, number, arguments)
        except PermissionError:
            return ticket, [(Use.UNREADABLE, "")]
        except (OSError, OverflowError, struct.error):
            # The caller has died, or gave a bad address or descriptor, so its call fails.
            return ticket, []

    def _uses(self, pid: int, number: int, arguments: list[int]) -> list[tuple[Use, str]]:
        """Decode a paused system call into its uses, each with an absolute path, or an empty one if no file is named.

        A `sigaction` call has no uses, but its handler may be changed to ask that interrupted calls restart.
        """
        if number == _SIGACTION:
            self._ask_for_restart(pid, arguments[1])
            return []
        if number == _SETITIMER:
            is_repeated = arguments[0] == signal.ITIMER_REAL and any(self._read(pid, arguments[1], 16))
            return [(Use.REPEAT_ALARM, "")] if is_repeated else []
        if not _PATHS[number]:
            return [(Use.CHANGE_ROOT, "")]
        uses = []
        for use, folder_argument, path_argument in _PATHS[number]:
            path = self._text(pid, arguments[path_argument]) if arguments[path_argument] else ""
            if use is _OPEN:
                flags = arguments[path_argument + 1]
                if number == _OPENAT2:
                    flags = int.from_bytes(self._read(pid, flags, 8), "little")
                use = _use_of(flags)
            if not path and use is not Use.START:
                continue
            if not path.startswith("/"):
                descriptor = _AT_FDCWD if folder_argument == _CWD else arguments[folder_argument] & 0xFFFFFFFF
                folder = os.readlink(f"/proc/{pid}/cwd" if descriptor == _AT_FDCWD else f"/proc/{pid}/fd/{descriptor}")
                path = f"{folder}/{path}" if path else folder
            if use is Use.START:  # A child of vfork has had its parent's memory until now.
                self._forget(pid)
            uses.append((use, path))
        return uses

    def _ask_for_restart(self, pid: int, action: int) -> None:
        """Set SA_RESTART in the `struct sigaction` that the C library is about to hand to Linux."""
        if not action:
            return
        handler, flags = struct.unpack("QQ", self._read(pid, action, 16))
        if handler > signal.SIG_IGN and not flags & _SA_RESTART:
            with open(f"/proc/{pid}/mem", "wb", buffering=0) as memory:
                os.pwrite(memory.fileno(), struct.pack("Q", flags | _SA_RESTART), action + 8)

    def _text(self, pid: int, address: int) -> str:
        """Return the C string at an address in a process's memory."""
        text, end, _ = self._read(pid, address, 256).partition(b"\0")
        if not end:
            text = self._read(pid, address, 4096).partition(b"\0")[0]
        return text.decode("utf-8", "surrogateescape")

    def _read(self, pid: int, address: int, size: int) -> bytes:
        """Return up to `size` bytes from a process's memory, and keep that memory open for later reads."""
        if pid in self._memories and (data := os.pread(self._memories[pid], size, address)):
            return data
        self._forget(pid)  # The id has passed to another process or program.
        if len(self._memories) >= _MOST_OPEN_PROCESSES:
            self._forget(next(iter(self._memories)))
        self._memories[pid] = os.open(f"/proc/{pid}/mem", os.O_RDONLY | os.O_CLOEXEC)
        return os.pread(self._memories[pid], size, address)

    def _forget(self, pid: int) -> None:
        """Close the descriptor that is kept for reading a process's memory, if there is one."""
        if pid in self._memories:
            os.close(self._memories.pop(pid))

    def let_go_on(self, ticket: int) -> None:
        """Let a paused system call proceed. A caller that has died or been interrupted is ignored."""
        try:  # noqa: SIM105 - this runs for every call, and `suppress` is slow
            fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(ticket, 0, 0, 1))
        except OSError:  # The caller has died or was interrupted meanwhile.
            pass

    def answer(self, ticket: int, error: int) -> None:
        """End a call without making it: with an error number, or with 0 for success."""
        with suppress(OSError):
            fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(ticket, 0, -error, 0))

    def close(self) -> None:
        """Close the listener's descriptor, and those that are kept for reading the processes' memory."""
        for descriptor in (self.descriptor, *self._memories.values()):
            os.close(descriptor)
