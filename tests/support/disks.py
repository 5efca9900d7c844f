"""These helpers make disks that are small, read-only or seemingly on a network."""

import errno
import os
import subprocess
from contextlib import contextmanager

import pytest

from arno.system import network_folders


@contextmanager
def small_disk(folder, megabytes):
    """Mount a small tmpfs at `folder` during the block, and yield the folder. Without root, skip the test."""
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "small", folder]).returncode:
        pytest.skip("Only root can mount a small disk.")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def make_read_only(folder):
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)


def fill(folder):
    """Use up the last byte of a disk."""
    with open(folder / "filler", "ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def show_as_network_mount(monkeypatch, folder, kind, options="rw,vers=4.1,local_lock=none"):
    """Have the table of mounts say that a folder's disk is on a network. The testbed has no NFS."""
    device = folder.stat().st_dev
    table = folder / "mountinfo"
    table.write_text(f"90 1 {os.major(device)}:{os.minor(device)} / /home rw shared:1 - {kind} vast:/home {options}\n")
    monkeypatch.setattr(network_folders, "MOUNT_TABLE", table)
