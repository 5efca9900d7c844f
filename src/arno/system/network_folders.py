"""Telling whether other machines may see a folder, as the login nodes of a cluster all see one home."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from arno.system.waiting import pauses

MOUNT_TABLE = Path("/proc/self/mountinfo")
# On these, a lock that one machine takes holds on all, unless an option of the mount says otherwise.
_WITH_SHARED_LOCKS = frozenset({"nfs", "nfs4", "lustre", "gpfs", "ceph", "cifs", "smb3", "wekafs", "panfs"})
_WITH_LOCAL_LOCKS = frozenset(
    {"beegfs", "afs", "9p", "fuse.sshfs", "fuse.rclone", "fuse.s3fs", "fuse.glusterfs", "fuse.ceph-fuse"}
)
_LOCAL_LOCK_OPTIONS = frozenset({"nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock", "nobrl"})
_CLAIMING_SECONDS = 2


@dataclass(frozen=True)
class NetworkMount:
    kind: str
    shares_locks: bool


def mount_of(folder: Path) -> NetworkMount | None:
    """Return the network file system that holds a folder, or None if the folder is on this machine's own disk."""
    device = folder.stat().st_dev
    for line in MOUNT_TABLE.read_text(errors="replace").splitlines():
        about_mount, _, about_file_system = line.partition(" - ")
        if about_mount.split()[2] != f"{os.major(device)}:{os.minor(device)}":
            continue
        kind, *_, options = about_file_system.split()
        if kind in _WITH_LOCAL_LOCKS:
            return NetworkMount(kind, shares_locks=False)
        if kind in _WITH_SHARED_LOCKS:
            return NetworkMount(kind, shares_locks=_LOCAL_LOCK_OPTIONS.isdisjoint(options.split(",")))
    return None


def claim(file: Path) -> str:
    """Write this machine's name into a file unless one is there, and return the name that the file holds.

    A file that stays empty for two seconds is claimed for this machine.
    """
    with suppress(FileExistsError), file.open("x") as new:
        new.write(socket.gethostname())
    for _ in pauses(_CLAIMING_SECONDS):  # Another machine may have made the file a moment ago.
        if name := file.read_text().strip():
            return name
    file.write_text(socket.gethostname())  # The process that made the file was killed, or found the disk full.
    return socket.gethostname()
