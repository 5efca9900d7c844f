"""The testbed runs in a network namespace of loopback alone, so that no server can listen or call anywhere else."""

import ctypes
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

_NETWORK = 0x40000000  # CLONE_NEWNET
_MOUNTS = 0x20000  # CLONE_NEWNS
_libc = ctypes.CDLL(None, use_errno=True)
_own_mounts: set[str] = set()


def _bring_up() -> None:
    """Bring up the loopback interface of the current network namespace."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, getaddrinfo concludes that there is no IPv4.
    subprocess.run(["ip", "addr", "replace", "127.0.0.2/8", "dev", "lo"], check=True)


def enter_private() -> bool:
    """Move this thread, and all that it starts, into a new network namespace. Return False if that cannot be done."""
    if not shutil.which("ip") or _libc.unshare(_NETWORK):
        return False
    _bring_up()
    return True


def has_own_mounts() -> bool:
    """Tell whether this thread is in a mount namespace that `share_python` made."""
    return os.readlink("/proc/thread-self/ns/mnt") in _own_mounts


def share_python() -> None:
    """Enter a mount namespace in which the tests' ordinary user can run this Python, though it lies in root's home."""
    if _libc.unshare(_MOUNTS):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    _own_mounts.add(os.readlink("/proc/thread-self/ns/mnt"))
    folders = {*Path(sys.executable).resolve().parents, *Path(__file__).resolve().parents}
    closed_folders = sorted(folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH)
    for closed in closed_folders:
        with tempfile.TemporaryDirectory() as view:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=711", "none", view], check=True)
            for entry in closed.iterdir():
                stand_in = Path(view, entry.name)
                if entry.is_symlink():
                    stand_in.symlink_to(entry.readlink())
                    continue
                if entry.is_dir():
                    stand_in.mkdir()
                else:
                    stand_in.touch()
                subprocess.run(["mount", "--rbind", entry, stand_in], check=True)
            subprocess.run(["mount", "--move", view, closed], check=True)


def enter_named(name: str) -> None:
    """Move this thread into the network namespace `name`, which is made first if it does not exist."""
    file = Path("/run/netns", name)
    if not file.exists():
        subprocess.run(["ip", "netns", "add", name], check=True)
    with file.open() as handle:
        if _libc.setns(handle.fileno(), _NETWORK):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    _bring_up()
