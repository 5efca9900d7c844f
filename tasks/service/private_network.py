"""A program that runs a server in a network of its own, and joins the server's port to a Unix socket.

It is started as `private_network.py SOCKET PORT COMMAND...`, and imports nothing of Arno.
"""

import asyncio
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

_NEW_USERS = 0x10000000
_NEW_NETWORK = 0x40000000
_SET_INTERFACE_FLAGS = 0x8914
_UP_AND_RUNNING = 0x41
_SIGNAL_AT_PARENTS_END = 1


def enter() -> None:
    """Move this process into a network that has only its own loopback. It stays the same user."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_USERS | _NEW_NETWORK):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", _UP_AND_RUNNING))


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_END, int(signal.SIGKILL))


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Copy bytes from `source` to `sink` until either side ends, and then close `sink`."""
    with suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
    sink.close()


async def serve(path: str, port: int, command: list[str]) -> int:
    """Run the command, pass connections on to its port until it ends, and return its status."""

    async def join(outer_reader: asyncio.StreamReader, outer_writer: asyncio.StreamWriter) -> None:
        try:
            inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            outer_writer.close()
            return
        await asyncio.gather(_pour(outer_reader, inner_writer), _pour(inner_reader, outer_writer))

    await asyncio.start_unix_server(join, path, backlog=1024)
    server = await asyncio.create_subprocess_exec(*command, preexec_fn=_die_with_parent)
    return await server.wait()


if __name__ == "__main__":
    try:
        enter()
    except OSError as error:
        sys.exit(
            f"This runtime has no key, so it needs a network of its own, and got none ({error.strerror}). "
            "Have unprivileged user namespaces allowed, or serve with llama.cpp or transformers."
        )
    sys.exit(asyncio.run(serve(sys.argv[1], int(sys.argv[2]), sys.argv[3:])))
