"""Network namespaces that hold only loopback, so that no server can listen or call anywhere else."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

_NETWORK = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _bring_up() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, getaddrinfo concludes that there is no IPv4.
    subprocess.run(["ip", "addr", "replace", "127.0.0.2/8", "dev", "lo"], check=True)


def enter_private() -> bool:
    """Move this thread, and all that it starts, into a new namespace. False without the right to."""
    if not shutil.which("ip") or _libc.unshare(_NETWORK):
        return False
    _bring_up()
    return True


def enter_named(name: str) -> None:
    if not (file := Path("/run/netns", name)).exists():
        subprocess.run(["ip", "netns", "add", name], check=True)
    with file.open() as handle:
        if _libc.setns(handle.fileno(), _NETWORK):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    _bring_up()
