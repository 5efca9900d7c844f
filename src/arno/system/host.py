"""Facts about the Linux machine that this process runs on."""

import fcntl
import os
import platform
import re
import select
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO


def home() -> Path:
    """Return Arno's own folder for this user: `ARNO_HOME`, or by default `~/.arno`."""
    return Path(os.environ.get("ARNO_HOME") or "~/.arno").expanduser().absolute()


def work_folder(configured: str | None) -> Path:
    """Return the folder for workers' files: the configured one, or else `work` in Arno's home."""
    return Path(configured).expanduser() if configured else home() / "work"


def name() -> str:
    """Return this machine's name, as Slurm knows it if this is a Slurm job."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def arch() -> str:
    """Return `arm64` on a 64-bit ARM machine, and `amd64` on any other."""
    return "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0))


def _counter(file: str, key: str) -> int:
    """Return the number that follows `key` at the start of a line in a file of /proc, or 0 if there is none."""
    found = re.search(rf"\n{key}:? +(\d+)", "\n" + Path(file).read_text())
    return int(found[1]) if found else 0


def memory(key: str) -> int:
    """Return a figure of /proc/meminfo, such as `MemAvailable`, in bytes."""
    return _counter("/proc/meminfo", key) * 1024


def oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory since the machine started."""
    return _counter("/proc/vmstat", "oom_kill")


def gpu_sizes() -> list[int]:
    """Return the bytes of memory of each GPU that this process may use.

    A GPU that shares the host's memory, as on a GB10, has 0. The list is empty if `nvidia-smi` is missing or fails.
    """
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    rows = [] if answer.returncode else answer.stdout.split()
    sizes = [int(row) * 2**20 if row.isdigit() else 0 for row in rows]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return sizes
    visible_gpus = [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]
    if all(gpu.isdecimal() and int(gpu) < len(sizes) for gpu in visible_gpus):
        return [sizes[int(gpu)] for gpu in visible_gpus]
    return sizes[: len(visible_gpus)]  # They are named by UUID, or a scheduler has hidden the node's other GPUs.


def gpu_names(count: int) -> list[str]:
    """Return the first `count` GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else [str(index) for index in range(count)]
    return names[:count]


def process_token(pid: int) -> str | None:
    """Return `PID:START_TIME` for a live process, or None. A later process with the same id gets another token."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    has_ended = fields[0] in "ZX"  # The state is zombie or dead.
    return None if has_ended else f"{pid}:{fields[19]}"


def is_alive(token: str) -> bool:
    """Tell whether the process that a token from `process_token` names is still running."""
    return process_token(int(token.partition(":")[0])) == token


def is_hidden(token: str) -> bool:
    """Tell whether another user has a process with the token's id, on a machine that hides others' processes."""
    pid = int(token.partition(":")[0])
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError) and not os.access(f"/proc/{pid}/stat", os.R_OK)
    return False


def work_done(token: str) -> list[str]:
    """Return the counters that change whenever a process runs: its page faults and its CPU time.

    The list is empty if the process is gone or hidden.
    """
    with suppress(OSError):
        return Path(f"/proc/{token.partition(':')[0]}/stat").read_text().rpartition(")")[2].split()[7:15]
    return []


def await_any(tokens: Iterable[str], seconds: float, readable: int) -> bool:
    """Pause until one of some processes ends, the descriptor `readable` can be read, or `seconds` pass.

    Return True if a process has ended.
    """
    with ExitStack() as stack:
        ends = select.poll()
        ends.register(readable, select.POLLIN)
        for token in tokens:
            try:
                descriptor = os.pidfd_open(int(token.partition(":")[0]))
                ends.register(descriptor)
            except ProcessLookupError:
                return True
            except (OSError, AttributeError):  # Linux before 5.3 has no `pidfd_open`, so the pause is kept short.
                seconds = min(seconds, 0.01)
            else:
                stack.callback(os.close, descriptor)
        return any(descriptor != readable for descriptor, _ in ends.poll(1000 * seconds))


def descendants(pid: int) -> list[int]:
    """Return the ids of a process's children, their children, and so on."""
    found: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                found += [child, *descendants(child)]
    return found


def open_for_writing(pid: int) -> set[str]:
    """Return the paths that a process's descendants have open for writing."""
    found = set()
    for child in descendants(pid):
        with suppress(OSError), os.scandir(f"/proc/{child}/fd") as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & 0o200:  # The link has the descriptor's mode.
                        found.add(os.readlink(link))
    return found


def tree_memory(pid: int) -> int:
    """Return the bytes of memory that a process's descendants hold, with shared pages counted once."""
    total = 0
    for child in descendants(pid):
        with suppress(OSError):
            total += _counter(f"/proc/{child}/smaps_rollup", "Pss") * 1024
    return total


@contextmanager
def locked(path: Path) -> Iterator[IO[str]]:
    """Open a file for appending and lock it, which excludes this machine's other processes and threads.

    Wait for as long as another holds the lock.
    """
    with path.open("a") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield handle


def no_space(error: OSError) -> str:
    """Return the message for an error that says that a disk or a quota is full."""
    place = error.filename or f"Arno's files, such as {home()}"
    advice = "Free some space there, or set scratch in the site file, or ARNO_HOME, to another place."
    return f"The disk or the quota that holds {place} is full. {advice}"
