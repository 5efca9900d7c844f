"""Bringing back what a job's finished attempts have left, with each manifest after the files that it lists."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arno.backends.staging.downloading import Download
from arno.backends.staging.parcels import StagedFile, address_of, path_of
from arno.backends.staging.progress import TransferProgress
from arno.errors import BadResult, Damaged, Refused
from arno.namespace import storable
from arno.namespace.jobs import Outcome
from arno.namespace.layout import AttemptFolder
from arno.namespace.manifests import is_safe

log = logging.getLogger("arno")
# Whatever the target says, a job can add only these to the folder of its own attempt.
_WRITTEN_BY_WORKER = re.compile(
    r"(manifest|outcome)\.json|(out|partial|checkpoints|shards|observed)/.+",
    re.DOTALL,
)
_FAULTS = {
    "inputs": "files that it needs were deleted or changed on {}",
    "result": "its result was damaged on {} before it came back",
    "room": "the disk of {} was full, and Arno has now deleted its unused copies there",
}


@dataclass(frozen=True)
class Offer:
    """What one attempt has left. An `outcome` is stored in place of the worker's own manifest or outcome."""

    attempt: AttemptFolder
    files: list[StagedFile]
    lists: list[StagedFile]
    last_word: list[StagedFile]
    outcome: Outcome | None = None


class Return:
    """One round of bringing attempts back."""

    def __init__(self, download: Download, offered: list[dict[str, Any]], attempts: Sequence[AttemptFolder]) -> None:
        """Take in what the login host has `offered` of a job that makes these `attempts`."""
        self.download = download
        self.storage = download.storage
        self.target_name = download.session.target_name
        by_path = {path_of(attempt.address): attempt for attempt in attempts}
        self.offers = [self._offer(by_path[each["path"]], each) for each in offered if each["path"] in by_path]

    def _offer(self, attempt: AttemptFolder, said: dict[str, Any]) -> Offer:
        try:
            files, lists, last_word = (self._files(attempt, said[part]) for part in ("files", "lists", "last_word"))
            offer = Offer(attempt, files, lists, last_word)
        except Refused as error:
            refusal = Outcome(ending="refused", error_type=BadResult.__name__, message=str(error))
            return Offer(attempt, [], [], [], refusal)
        except Damaged:
            offer = Offer(attempt, [], [], [])
            said = said | {"fault": "result"}
        if not said["fault"]:
            return offer
        cause = _FAULTS[said["fault"]].format(self.target_name)
        return replace(offer, last_word=[], outcome=Outcome(ending="lost", error_type=cause, message=cause))

    def _files(self, attempt: AttemptFolder, listed: list[Any]) -> list[StagedFile]:
        """Return the files of a list. Raise Damaged if one is not the attempt's to write, and refuse an odd name."""
        project = self.storage.access.project
        files = [StagedFile(address_of(project, path), *facts) for path, *facts in listed]
        names = [file.address.removeprefix(f"{attempt.address}/") for file in files]
        are_own = all(is_safe(name) and _WRITTEN_BY_WORKER.fullmatch(name) for name in names)
        if not (are_own and all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in files)):
            raise Damaged("The list of files is damaged.")
        if self.storage.uri(attempt.address).startswith("s3://"):
            storable.require_utf8(names, "S3")
        return files

    def bring_files(self, show: Callable[[TransferProgress], None]) -> None:
        """Store all but the last words. Nothing stays of an attempt that a withdrawal has erased."""
        self._drop_erased()
        missing = self.storage.each(lambda offer: self.download.missing(offer.attempt, offer.files), self.offers)
        files = {file: offer.attempt for offer, own in zip(self.offers, missing, strict=True) for file in own}
        size = sum({file.sha256: file.size for file in files}.values())
        progress = TransferProgress(f"brings {{}} back from {self.target_name}", size)
        show(progress)

        def count(size: int) -> None:
            progress.done += size

        try:
            self.download.fetch(files, count)
            self.download.fetch({file: offer.attempt for offer in self.offers for file in offer.lists}, count)
        finally:
            self._drop_erased()

    def bring_last_words(self) -> None:
        """Store each attempt's manifest or outcome, from which the scheduler learns that the attempt has ended."""
        self.download.holdings.add(file for offer in self.offers for file in offer.files)
        last_words = {file: offer.attempt for offer in self.offers for file in offer.last_word}
        self.download.fetch(last_words, lambda size: None)
        for offer in self.offers:
            if drafts := self.download.direct.local(offer.attempt.arriving):
                self.storage.remove(str(drafts))
            if offer.outcome and not self.storage.stat(offer.attempt.manifest):
                if not offer.files:
                    self.storage.remove(offer.attempt.out)
                offer.outcome.save(self.storage, offer.attempt.outcome)
        outcomes = (offer.outcome for offer in self.offers if offer.outcome)
        for cause in {outcome.message for outcome in outcomes if outcome.ending == "lost"}:
            log.warning("A step is repeated, since %s.", cause)

    def _drop_erased(self) -> None:
        """Leave out the attempts whose specs have been erased, and delete whatever has just been stored of them."""
        specs = self.storage.each(lambda offer: self.storage.stat(offer.attempt.spec), self.offers)
        for attempt in (offer.attempt for offer, spec in zip(self.offers, specs, strict=True) if not spec):
            written = attempt.out, attempt.partial.address, attempt.checkpoints, attempt.shards, attempt.observed
            self.storage.each(self.storage.remove, [*written, attempt.arriving])
        self.offers = [offer for offer, spec in zip(self.offers, specs, strict=True) if spec]
