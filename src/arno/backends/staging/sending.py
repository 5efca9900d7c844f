"""Filling the target's copy of the namespace for jobs that are to be submitted, while the scheduler goes on."""

import errno
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from arno.backends.protocol import Barred, Busy, Submission, Transferring
from arno.backends.ssh import LoginNeeded
from arno.backends.staging.link import FolderFault, Session
from arno.backends.staging.packing_lists import Packer, PackingList
from arno.backends.staging.parcels import StagedFile
from arno.backends.staging.progress import TransferProgress
from arno.backends.staging.upkeep import Upkeep
from arno.backends.staging.uploading import Upload
from arno.errors import ArnoError, Damaged, Refused, is_disk_full
from arno.namespace import layout, withheld
from arno.namespace.artifacts import Artifacts
from arno.namespace.sources import SourceChanged
from arno.system.threads import start_thread
from arno.system.waiting import Away
from arno.values import Level, show_size

_AT_ONCE = 3  # sshd allows ten sessions on one connection, unless its site says otherwise.
# The jobs of a map go in groups, so that the first can run while the inputs of the others are on their way.
_GROUP_JOBS = 200
_GROUP_BYTES = 10**9
_MOST_TRIES_AFTER_DELETION = 3
_LONGEST_PAUSE = 30


class _Abandoned(Exception):
    """No job needs a transfer any more."""


@dataclass
class _Shipment:
    """Where the sending of one job stands."""

    progress: TransferProgress | None = None
    trouble: str = ""
    is_ready: bool = False
    error: ArnoError | None = None


class Sender:
    def __init__(self, upkeep: Upkeep, artifacts: Artifacts, clearance: Level, has_jobs: Callable[[], bool]) -> None:
        """`has_jobs` tells whether this process has jobs on the target, whose end will free room."""
        self.upkeep = upkeep
        self.link = upkeep.link
        self.target_name = upkeep.link.target_name
        self.artifacts = artifacts
        self.clearance = clearance
        self.has_jobs = has_jobs
        self.shipments: dict[str, _Shipment] = {}
        self._turns = threading.Semaphore(_AT_ONCE)

    def start(self, jobs: Sequence[Submission]) -> None:
        """Begin to send what some jobs need, unless that has been begun."""
        if new := [job for job in jobs if job.name not in self.shipments]:
            self.shipments.update({job.name: _Shipment() for job in new})
            start_thread(partial(self._send_all, new))

    def obstacle(self, name: str) -> ArnoError | None:
        """Return None if a job can be submitted, `Transferring` if it cannot yet, and another error if it never can."""
        shipment = self.shipments[name]
        if shipment.error or shipment.is_ready:
            return shipment.error
        if shipment.trouble:
            return Transferring(f"waits: {shipment.trouble}")
        return Transferring(shipment.progress.news if shipment.progress else "")

    def abandon(self, names: Sequence[str]) -> None:
        """Stop sending for some jobs that will not be submitted, and let the target clear up after them."""
        shipments = {name: self.shipments.pop(name) for name in names if name in self.shipments}
        if sent := [name for name, shipment in shipments.items() if shipment.is_ready]:
            start_thread(partial(self._release, sent))

    def _send_all(self, jobs: list[Submission]) -> None:
        shipments = {job.name: self.shipments.get(job.name) or _Shipment() for job in jobs}
        try:
            with self._turns:
                for group in self._groups(jobs, shipments):
                    self._send_group(group, {each.name: shipments[each.name] for each in group})
        except Exception as error:
            for shipment in shipments.values():
                if not shipment.is_ready:
                    shipment.error = shipment.error or self._as_final(error)

    def _groups(self, jobs: list[Submission], shipments: dict[str, _Shipment]) -> Iterator[list[PackingList]]:
        """Yield the packing lists of some jobs in groups. A job that can have none gets the error."""
        packer = Packer(self.artifacts, self.target_name, self.clearance, withheld.now(self.artifacts.storage))
        seen: set[str] = set()
        group: list[PackingList] = []
        size = 0
        for job in (job for job in jobs if job.name in self.shipments):
            try:
                group.append(packer.packing_list(job))
            except (ArnoError, OSError) as error:
                shipments[job.name].error = self._as_final(error)
                continue
            parcels = group[-1].parcels
            size += sum(file.size for name in parcels.keys() - seen for file in parcels[name].files)
            seen.update(parcels)
            if size >= _GROUP_BYTES or len(group) == _GROUP_JOBS:
                yield group
                group = []
                size = 0
        if group:
            yield group

    def _send_group(self, group: list[PackingList], shipments: dict[str, _Shipment]) -> None:
        """Send for a group of jobs until each is ready, has failed or is abandoned."""
        errors: dict[str, ArnoError] = {}
        try:
            errors = self._fill_with_retries(group, shipments)
        except _Abandoned:
            pass
        except (ArnoError, OSError) as error:
            errors = dict.fromkeys(shipments, self._as_final(error))
        if unwanted := [name for name in shipments if name in errors or name not in self.shipments]:
            self._release(unwanted)
        for name, shipment in shipments.items():
            shipment.error = errors.get(name)
            shipment.is_ready = name not in unwanted

    def _fill_with_retries(self, group: list[PackingList], shipments: dict[str, _Shipment]) -> dict[str, ArnoError]:
        """Fill the copy for some jobs, and try again after a temporary fault. Return the errors of single jobs."""
        pause = 0.5
        deletions = 0
        has_made_room = False
        while True:
            try:
                with self.link.session() as session:
                    return self._fill(session, group, shipments)
            except Away as error:
                trouble = str(error)
                pause = 2 if isinstance(error, LoginNeeded) else min(_LONGEST_PAUSE, 2 * pause)
            except FolderFault as error:
                if is_disk_full(error):
                    if has_made_room and not self.has_jobs():
                        raise Barred(self._no_room(shipments)) from None
                    trouble = f"the disk of {self.target_name} is full" if has_made_room else ""
                    pause = min(_LONGEST_PAUSE, 2 * pause)
                    with suppress(Away, FolderFault):
                        self.upkeep.clear(keep_seconds=0)
                    has_made_room = True
                elif error.errno in (errno.ENOENT, errno.ESTALE) and deletions < _MOST_TRIES_AFTER_DELETION:
                    trouble = ""
                    deletions += 1
                else:
                    raise Refused(f"{error}. Check targets.{self.target_name}.staging.folder.") from None
            for shipment in shipments.values():
                shipment.trouble = trouble
            time.sleep(pause)
            self._require_wanted(shipments)

    def _fill(
        self, session: Session, group: list[PackingList], shipments: dict[str, _Shipment]
    ) -> dict[str, ArnoError]:
        """Send what the target lacks for some jobs, and put it in place. Return the errors of single jobs."""
        parcels = {name: parcel for each in group for name, parcel in each.parcels.items()}
        unknown = session.ask("expect", tickets={each.name: each.ticket() for each in group})
        new = {name: parcels[name].to_json() for name in unknown}
        lacking = set(session.ask("lacking", ids=list(parcels), new=new))
        self.upkeep.when_due(session)
        everything = [file for parcel in parcels.values() for file in parcel.files]
        # Of two files with the same contents, the one that is sure to be there is read.
        ordered = sorted(everything, key=lambda file: not file.is_optional)
        files = list({file.sha256: file for file in ordered if file.sha256 in lacking}.values())
        progress = TransferProgress(f"sends {{}} to {self.target_name}", sum(file.size for file in files))
        for shipment in shipments.values():
            shipment.progress = progress
            shipment.trouble = ""

        def count(size: int) -> None:
            progress.done += size
            self._require_wanted(shipments)

        upload = Upload(session, self.artifacts.storage, count)
        upload.send(files)
        missing = set(session.ask("arrange", names=list(shipments)))
        if missing - upload.changed:
            raise FolderFault(f"Files keep vanishing from {self.link.top} on {self.target_name}", errno.ENOENT)
        self.upkeep.holdings.add(file for file in everything if file.sha256 not in missing)
        errors = {}
        for each in group if missing else ():
            for file in (file for parcel in each.parcels.values() for file in parcel.files):
                if file.sha256 in missing and not file.is_optional:
                    errors[each.name] = self._not_as_recorded(file)
        return errors

    def _require_wanted(self, shipments: dict[str, _Shipment]) -> None:
        if not any(name in self.shipments for name in shipments):
            raise _Abandoned

    def _release(self, names: list[str]) -> None:
        with suppress(ArnoError):  # The tickets then lapse by themselves.
            self.link.ask("release", names=names)

    def _no_room(self, shipments: dict[str, _Shipment]) -> str:
        sizes = (shipment.progress.total for shipment in shipments.values() if shipment.progress)
        needed = f" There were {show_size(size)} to send." if (size := max(sizes, default=0)) else ""
        return (
            f"The disk or the quota that holds {self.link.top} on {self.target_name} is full, though Arno has deleted "
            f"its unused copies there.{needed} Free some space, or set targets.{self.target_name}.staging.folder."
        )

    def _not_as_recorded(self, file: StagedFile) -> ArnoError:
        """Return the error for a file that cannot be sent. It names no restricted file."""
        is_restricted = layout.level_of(file.address) == "restricted"
        name = "A restricted file" if is_restricted else self.artifacts.storage.uri(str(file.origin))
        if file.origin != file.address:
            return SourceChanged(f"{name} changed after it was pinned. Run the flow again to use it as it is now.")
        return Damaged(f"{name} is missing or damaged, so it was not sent to {self.target_name}. See: arno verify")

    def _as_final(self, error: Exception) -> ArnoError:
        """Return an error that the scheduler will take for the job's failure, and not for a reason to wait."""
        if isinstance(error, ArnoError) and not isinstance(error, Away | Busy):
            return error
        cause = error if isinstance(error, ArnoError) else getattr(error, "strerror", None) or type(error).__name__
        return ArnoError(f"What the step needs could not be sent to {self.target_name}: {cause}")
