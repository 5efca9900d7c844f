"""Finding and mending what colleagues cannot use in a zone."""

import os
import shlex
import stat
from itertools import islice

from arno.namespace.permissions import Rights, described, entries

LOOKED_AT = 20_000


def _is_usable(rights: Rights, found: os.stat_result) -> bool:
    """Tell whether colleagues can use a file or a folder as the zone's root allows.

    A file is replaced and never changed, so it need only be readable.
    """
    wanted = rights.mode & (0o075 if stat.S_ISDIR(found.st_mode) else 0o044)
    group_only_bits = (wanted >> 3) & ~wanted & 0o7  # What the group needs, and others do not get anyway.
    return found.st_mode & wanted == wanted and (found.st_gid == rights.group or not group_only_bits)


def fault_of(root: str) -> tuple[str, str] | None:
    """Return what keeps the root's group from working in a zone and how to mend that, or None if nothing does."""
    if not os.path.isdir(root):
        return None
    rights = Rights.of(root)
    above = Rights.of(os.path.dirname(root))
    quoted = shlex.quote(root)
    inherits = rights.mode & above.mode & stat.S_ISGID and rights.group == above.group
    if inherits and above.is_shared and not above.mode & stat.S_ISVTX and not rights.is_shared:
        detail = f"{described(root, os.stat(root))}, though it lies in a folder that the whole group may write"
        return detail, (
            f"To share it, its owner runs: chmod g+rwx {quoted}, and then: arno site check --mend. "
            f"To keep it as it is: chmod g-s {quoted}"
        )
    if rights.is_shared and rights.mode & stat.S_ISVTX:
        return f"{root} is sticky, so nobody can collect a colleague's files", f"Its owner runs: chmod -t {quoted}"
    if not rights.mode & (stat.S_IWGRP | stat.S_ISGID):
        return None
    closed = [(path, found) for path, found in islice(entries(root), LOOKED_AT) if not _is_usable(rights, found)]
    if not closed:
        return None
    return (
        f"colleagues cannot use {len(closed):,} of its files and folders. For one, {described(*closed[0])}",
        "Each owner, or root for all of them, runs: arno site check --mend",
    )


def fault_of_written(root: str, paths: list[str]) -> str | None:
    """Return how a file or a folder that the storage itself gave its mode departs from the root, or None if none does.

    A mode that is wider than the root's does no harm for people who cannot enter the root.
    """
    rights = Rights.of(root)
    for path in paths:
        found = os.stat(path)
        compared = f"{described(path, found)}, whereas {described(root, os.stat(root))}"
        if rights.mode & (stat.S_IWGRP | stat.S_ISGID) and not _is_usable(rights, found):
            return f"colleagues cannot use all: {compared}"
        beyond_the_root = found.st_mode & ~rights.mode
        for enters, uses in ((stat.S_IXGRP, 0o060), (stat.S_IXOTH, 0o006)):
            if rights.mode & enters and beyond_the_root & uses:
                return f"some is more open than the zone: {compared}"
    return None


def mend(root: str) -> int:
    """Give the root's rights to all that this user owns beneath the root, and return how many entries were changed."""
    if not os.path.isdir(root):
        return 0
    rights = Rights.of(root)
    count = 0
    for path, found in entries(root):
        if os.geteuid() in (0, found.st_uid) and not rights.are_held_by(found):
            rights.give_to_entry(path, found)
            count += 1
    return count
