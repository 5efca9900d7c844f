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
    return Path(os.environ.get("ARNO_HOME") or "~/.arno").expanduser().absolute()


def work_folder(configured: str | None) -> Path:
    return Path(configured).expanduser() if configured else home() / "work"


def name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def arch() -> str:
    return "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _counter(file: str, key: str) -> int:
    found = re.search(rf"\n{key}:? +(\d+)", "\n" + Path(file).read_text())
    return int(found[1]) if found else 0


def memory(key: str) -> int:
    return _counter("/proc/meminfo", key) * 1024


def oom_kills() -> int:
    return _counter("/proc/vmstat", "oom_kill")


def gpu_sizes() -> list[int]:
    """The memory of each GPU that this process may use, or 0 where it is shared with the host, as on a GB10."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    rows = [] if answer.returncode else answer.stdout.split()
    sizes = [int(row) * 2**20 if row.isdigit() else 0 for row in rows]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return sizes if visible is None else sizes[: len([gpu for gpu in visible.split(",") if gpu not in ("", "-1")])]


def gpu_names(count: int) -> list[str]:
    """The first GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else [str(index) for index in range(count)])[:count]


def process_token(pid: int) -> str | None:
    """The id of a live process with its start time, which a later process with that id cannot match."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] in "ZX" else f"{pid}:{fields[19]}"


def is_alive(token: str) -> bool:
    return process_token(int(token.partition(":")[0])) == token


def is_hidden(token: str) -> bool:
    """Whether another user has a process with that id, on a machine that shows each user only their own."""
    pid = int(token.partition(":")[0])
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError) and not os.access(f"/proc/{pid}/stat", os.R_OK)
    return False


def work_done(token: str) -> list[str]:
    """Counters of a process that change whenever it runs: its page faults and its CPU time."""
    with suppress(OSError):
        return Path(f"/proc/{token.partition(':')[0]}/stat").read_text().rpartition(")")[2].split()[7:15]
    return []


def await_any(tokens: Iterable[str], seconds: float, readable: int) -> bool:
    """Pause until one of these processes ends, a descriptor can be read, or `seconds` pass. True if one has ended."""
    with ExitStack() as stack:
        ends = select.poll()
        ends.register(readable, select.POLLIN)
        for token in tokens:
            try:
                ends.register(descriptor := os.pidfd_open(int(token.partition(":")[0])))
            except ProcessLookupError:
                return True
            except (OSError, AttributeError):  # before Linux 5.3
                seconds = min(seconds, 0.01)
            else:
                stack.callback(os.close, descriptor)
        return any(descriptor != readable for descriptor, _ in ends.poll(1000 * seconds))


def descendants(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                found += [child, *descendants(child)]
    return found


def open_for_writing(pid: int) -> set[str]:
    """The files that a process's descendants are writing."""
    found = set()
    for child in descendants(pid):
        with suppress(OSError), os.scandir(f"/proc/{child}/fd") as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & 0o200:  # the link's mode is that of the descriptor
                        found.add(os.readlink(link))
    return found


def tree_memory(pid: int) -> int:
    """The memory held by a process's descendants, with shared pages counted once."""
    total = 0
    for child in descendants(pid):
        with suppress(OSError):
            total += _counter(f"/proc/{child}/smaps_rollup", "Pss") * 1024
    return total


@contextmanager
def locked(path: Path) -> Iterator[IO[str]]:
    """Exclude this machine's other processes and threads."""
    with path.open("a") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield handle


def no_space(error: OSError) -> str:
    place = error.filename or f"Arno's files, such as {home()}"
    advice = "Free some space there, or set scratch in the site file, or ARNO_HOME, to another place."
    return f"The disk or the quota that holds {place} is full. {advice}"
