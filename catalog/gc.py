"""Deleting the files that nothing needs. Records, manifests, logs and code stay, and sources are never touched."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from arno.catalog.archive import Archive
from arno.catalog.naming import pins
from arno.catalog.retention import Retention, Wishes, attempts_of_project
from arno.errors import ArnoError, Damaged, Refused, is_disk_full
from arno.namespace import layout, tombstones
from arno.namespace.audit import Event
from arno.namespace.documents import StoredDocument
from arno.namespace.layout import AttemptFolder
from arno.namespace.tombstones import Tombstone
from arno.values import counted, show_size


class DeletionMark(StoredDocument):
    """A note of when some files were first found to be garbage. Their grace period starts then."""

    type_name = "mark"
    time: float


@dataclass(frozen=True)
class Garbage:
    """The files of one attempt, or of one copy of a source, that nothing needs."""

    address: str
    name: str
    size: int
    state: Literal["unneeded", "marked", "deleted"]
    marked: float | None = None


def _bulk(address: str) -> tuple[str, ...]:
    """Return the addresses of the large parts of an attempt or a source, which are what collection deletes."""
    folder = AttemptFolder(address)
    if layout.is_source(address):
        return folder.staged, folder.out
    return folder.shards, folder.checkpoints, folder.partial.address, folder.out


class Collector:
    """One pass over a project. Making one only looks: `garbage` is what it found, and `delete` acts on that."""

    def __init__(self, archive: Archive, wishes: Wishes) -> None:
        self.archive = archive
        self.storage = archive.storage
        self.wishes = wishes
        self.retention = Retention(archive, wishes)
        self._require_ended_and_unpinned()
        self.garbage: dict[str, Garbage] = {}
        self.holders: set[str] = set()  # The releases and runs for which files of the runs that are given up stay.
        self._outdated_marks: list[str] = []
        self._unannounced: list[str] = []  # What was deleted while there was no room for its tombstone.
        self._unrecorded: list[str] = []  # What was deleted while there was no room for its audit event.
        names = {attempt.address: attempt.step for attempt in attempts_of_project(archive)}
        names |= {ref.address: "copy of a source" for ref in pins(archive)}
        for address, name in sorted(names.items()):
            try:
                self._look_at(address, name)
            except PermissionError:  # It lies in a zone that is closed to this user, and stays.
                continue

    def _require_ended_and_unpinned(self) -> None:
        """Refuse if any run that the user gives up is pinned or still under way."""
        for run in map(self.archive.index.run, sorted(self.wishes.given_up)):
            if run.pinned:
                raise Refused(f"Run {run.id} is pinned. To give it up, first: arno gc --unpin {run.id}")
            if self.retention.is_at_work(run):
                raise Refused(f"Run {run.id} is under way. To give it up, first: arno cancel {run.id}")

    def _look_at(self, address: str, name: str) -> None:
        """Note an address as garbage if its files may go. Otherwise note any outdated mark, and who holds the files."""
        retention = self.retention
        is_given_up = address in retention.given_up
        sizes = self._sizes(address) if is_given_up or address not in retention.needed else []
        if sizes and not self._is_being_withdrawn(address) and retention.may_take(address):
            marked = self._marked_at(address)
            state: Literal["marked", "unneeded"] = "marked" if marked else "unneeded"
            self.garbage[address] = Garbage(address=address, name=name, size=sum(sizes), state=state, marked=marked)
            return
        if self.storage.stat(AttemptFolder(address).mark):
            self._outdated_marks.append(address)
        if sizes and is_given_up:
            holder = retention.needed.get(address) or retention.used.get(address)
            if holder:
                self.holders.add(holder)

    def _sizes(self, address: str) -> list[int]:
        """Return the size in bytes of each file that collection would delete at an address."""
        return [stat.size for part in _bulk(address) for stat in self.storage.walk(part).values()]

    def _is_being_withdrawn(self, address: str) -> bool:
        """Tell whether an address has a withdrawal's tombstone, which collection must not write over."""
        tombstone = tombstones.find(self.storage, address)
        return tombstone is not None and tombstone.kind == "withdrawn"

    def _marked_at(self, address: str) -> float | None:
        """Return when an address was marked as garbage, or None if the mark is missing or damaged."""
        try:
            mark = DeletionMark.find(self.storage, AttemptFolder(address).mark)
        except Damaged:  # Its grace period starts again.
            return None
        return mark.time if mark else None

    def delete(self, grace_seconds: float) -> None:
        """Mark the garbage, and delete what has been marked for the grace period or is given up now.

        Also remove the marks of files that are needed again, and the folders of old jobs. If the disk is too full for a
        mark, the largest garbage is deleted without waiting.
        """
        for address in self._outdated_marks:
            self.storage.remove(AttemptFolder(address).mark)
        self._delete_due(grace_seconds)
        self._announce()
        self._mark()
        _remove_job_folders(self.archive, self.wishes.keep_seconds)

    def _left(self) -> list[Garbage]:
        """Return the garbage that has not been deleted yet."""
        return [each for each in self.garbage.values() if each.state != "deleted"]

    def _delete_due(self, grace_seconds: float) -> None:
        """Delete the garbage whose grace period has passed, and the garbage of the runs that are given up."""
        now = time.time()
        due = [
            each.address
            for each in self._left()
            if (each.marked or now) <= now - grace_seconds or self.retention.is_given_up(each.address)
        ]
        if due:
            self._delete(due)

    def _delete(self, addresses: list[str]) -> None:
        """Delete the files at these addresses, except those that a run has meanwhile come to need.

        A run records its use of an artifact, and then looks for a tombstone. This writes the tombstone, and then looks
        for uses. So if a run and this deletion overlap, at least one of them sees the other. The deletion is recorded
        in the audit trail.
        """
        announced: set[str] = set()
        try:
            for address in addresses:
                if self._write_tombstone(address):
                    announced.add(address)
            now = Retention(self.archive, self.wishes)
            spared = {address for address in addresses if self._is_taken_up(address, now)}
            doomed = [address for address in addresses if address not in spared]
            if not self._record_if_room(doomed):
                self._unrecorded += doomed
        except BaseException:
            for address in announced:
                self.storage.remove(AttemptFolder(address).tombstone)
            raise
        for address in addresses:
            folder = AttemptFolder(address)
            if address in spared:
                del self.garbage[address]
                self.storage.remove(folder.tombstone)
            else:
                self.garbage[address] = replace(self.garbage[address], state="deleted")
                if address not in announced:
                    self._unannounced.append(address)
                for part in _bulk(address):
                    self.storage.remove(part)
            self.storage.remove(folder.mark)

    def _is_taken_up(self, address: str, now: Retention) -> bool:
        """Tell whether a run has come to need some garbage since the garbage was found."""
        return address in now.needed or (self.retention.is_given_up(address) and not now.is_given_up(address))

    def _mark(self) -> None:
        """Mark all the unmarked garbage. If the disk is too full for a mark, delete the largest garbage at once."""
        while unmarked := [each for each in self._left() if each.marked is None]:
            for each in unmarked:
                mark = DeletionMark(time=time.time())
                if not _if_room(mark.save, self.storage, AttemptFolder(each.address).mark):
                    self._make_room()
                    self._announce()
                    break
                self.garbage[each.address] = replace(each, state="marked", marked=mark.time)

    def _announce(self) -> None:
        """Write the tombstones and the audit event that there was no room for before the files had gone.

        While the disk is still too full, delete more garbage, the largest first.
        """
        while self._unannounced or self._unrecorded:
            self._unannounced = [address for address in self._unannounced if not self._write_tombstone(address)]
            if not self._unannounced and self._record_if_room(self._unrecorded):
                self._unrecorded = []
            else:
                self._make_room()

    def _make_room(self) -> None:
        """Delete the largest garbage that is left, or raise an error if there is none."""
        left = self._left()
        if not left:
            freed = show_size(sum(each.size for each in self.garbage.values()))
            raise ArnoError(
                f"{freed} was deleted, and the disk is still too full to record that. "
                "A snapshot or another user may hold the space."
            )
        self._delete([max(left, key=lambda each: each.size).address])

    def _record_if_room(self, addresses: list[str]) -> bool:
        """Write the audit event of a deletion, and return False if the disk is too full for it."""
        if not addresses:
            return True
        size = sum(self.garbage[address].size for address in addresses)
        detail = f"{counted(len(addresses), 'artifact')}, {show_size(size)}"
        return _if_room(self.archive.trail.record, Event.now("collect", self.archive.site.project, detail=detail))

    def _write_tombstone(self, address: str) -> bool:
        """Write the tombstone of a collected address, and return False if the disk is too full for it."""
        place = AttemptFolder(address).tombstone
        tombstone = Tombstone(kind="collected", address=address, user=self.archive.user, time=time.time())
        return _if_room(self.storage.write, place, self.archive.keyring.sign(place, tombstone))


def _if_room(write: Callable[..., None], *arguments: object) -> bool:
    """Call a function that writes, and return False if it found the disk full."""
    try:
        write(*arguments)
    except OSError as error:
        if not is_disk_full(error):
            raise
        return False
    return True


def _remove_job_folders(archive: Archive, keep_seconds: float) -> None:
    """Delete the folders of the jobs that ended more than `keep_seconds` ago, and at least a day ago.

    The folder of a job that was stopped or lost stays that long for a worker that comes back to find.
    """
    jobs = set()
    live = set()
    for attempt in attempts_of_project(archive):
        jobs.add(attempt.job_folder.address)
        if attempt.state == "live" or (attempt.ended or attempt.submitted) > time.time() - max(keep_seconds, 86400):
            live.add(attempt.job_folder.address)
    for address in {address.rpartition("/")[0] for address in archive.listed("jobs")} & (jobs - live):
        archive.storage.remove(address)
