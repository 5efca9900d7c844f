"""Joining what the observers of one attempt have found, and hashing the files among it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from arno.code import libraries
from arno.namespace.observations import ABSENT, CONTENT_KINDS, IMAGE_STAMP, Finding, Observed
from arno.worker.environments import activation
from arno.worker.job import Job
from arno.worker.observing import file_states, places
from arno.worker.observing.file_states import Digests, FindingChecker
from arno.worker.observing.outside import STRENGTH
from arno.worker.observing.recorder import changed_meanwhile

_MOST_HASHED_AT_A_CHECKPOINT = 100_000_000  # In bytes. A job that has been told to stop has only seconds.


def checker_for(job: Job, environment: Mapping[str, str]) -> FindingChecker:
    """Return a `FindingChecker` for these variables that shares the file digests of the job's work folder."""
    return FindingChecker(Digests.shared(job.spec.allocation.workdir), environment)


def hashed_in_haste(job: Job, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield some findings, with the digests of as many of their files as there is time for."""
    digests = Digests.shared(job.spec.allocation.workdir)
    room = _MOST_HASHED_AT_A_CHECKPOINT
    for finding in findings:
        if finding.kind == "file" and not finding.state and os.path.isabs(finding.name):
            with suppress(OSError):
                status = os.stat(finding.name)
                cost = max(status.st_size, 10_000)  # Opening a small file takes time too.
                if cost <= room and file_states.stamp_of(status) == finding.stamp:
                    room -= cost
                    finding = finding._replace(state=digests.of(finding.name, status))
        yield finding


class AttemptFindings:
    """The findings of a whole attempt, in the form that its record keeps."""

    def __init__(self, job: Job, environment: Mapping[str, str], parts: Sequence[Observed]) -> None:
        self.job = job
        self.checker = checker_for(job, environment)
        self.parts = parts
        self.blind_spot = next((part.blind_spot for part in parts if part.blind_spot), None)
        self.libraries: dict[str, str] = {}

    def draw(self, imported: Iterable[str], module_files: Iterable[str]) -> Observed:
        """Merge and hash the findings of all the parts, and return them as the attempt's.

        `imported` names the libraries of the step's own process, and `module_files` the files that it loaded.
        """
        findings = [finding for part in self.parts for finding in part.findings]
        library_files = {*module_files, *(finding.name for finding in findings if finding.kind == "library")}
        others = [finding for finding in findings if finding.kind != "library"]
        merged = self._merged([*others, *self._libraries(imported, library_files)])
        settled = self._with_lookups(self._hashed(merged))
        if IMAGE_STAMP in self.checker.environment:
            settled.append(self._image())
        return Observed.model_construct(
            findings=tuple(sorted(settled)),
            blind_spot=self.blind_spot,
            home=self.checker.home,
            drew_random=any(part.drew_random for part in self.parts),
            wrote_outside=any(part.wrote_outside for part in self.parts),
        )

    def _libraries(self, imported: Iterable[str], files: set[str]) -> list[Finding]:
        """Return a finding for each library, and one for each file of theirs that differs from what was installed.

        The libraries' versions are kept in `self.libraries`. In an environment that is built from a lock, the libraries
        themselves get no findings.
        """
        names = set(imported)
        findings = []
        for path in files:
            folder = places.library_folder(path)
            owners = libraries.owners(path[len(folder) + 1 :]) if folder else None
            if owners is None:  # It is Arno's own, or only describes a package.
                continue
            names.update(owners)
            if activation.is_locked() and places.is_systems_own(path):
                continue
            status = file_states.look_at(path)
            if isinstance(status, str) or not os.path.isfile(path):
                continue
            if not owners or status.st_mtime > max(map(libraries.installed_at, owners)):
                findings.append(Finding("code", path, "", file_states.stamp_of(status)))
        installed = libraries.installed()
        self.libraries = {name: installed[name] for name in sorted(names) if name in installed}
        if activation.is_locked():  # The lock is in the call's key.
            return findings
        return [*findings, *(Finding("library", name, libraries.state(name) or ABSENT) for name in self.libraries)]

    def _merged(self, findings: list[Finding]) -> list[Finding]:
        """Return the strongest finding about each subject.

        If two findings show that a subject changed while the step ran, note a blind spot, so that the result is not
        reused.
        """
        merged: dict[tuple[str, str], Finding] = {}
        for finding in findings:
            subject = ("path" if finding.kind in STRENGTH else finding.kind, finding.name)
            known = merged.setdefault(subject, finding)
            if known is finding:
                continue
            strength = STRENGTH.get(finding.kind, 2)
            known_strength = STRENGTH.get(known.kind, 2)
            if (min(strength, known_strength) > 1 and not _agree(known, finding)) or (
                known.state == ABSENT and strength > 1 and finding.kind != "written" and finding != known
            ):
                self._changed(finding)
            if strength >= known_strength:
                merged[subject] = finding
        return list(merged.values())

    def _hashed(self, findings: list[Finding]) -> list[Finding]:
        """Return the findings, with a digest or a mark of change in each that is about a file's contents."""
        return [self._hash(finding) if finding.kind in CONTENT_KINDS else finding for finding in findings]

    def _hash(self, finding: Finding) -> Finding:
        """Return the finding with its file's digest, or marked as changed if the file is not as the step saw it.

        A change also notes a blind spot. For a file that may not be read, the finding is of its size and time instead.
        """
        if finding.state:  # The copy was hashed, and the original may have changed meanwhile.
            return finding._replace(stamp="")
        watch = self.job.spec.watch
        path = finding.name if finding.name[0] == "/" else f"{watch and watch.folder_here}/{finding.name}"
        status = file_states.look_at(path)
        if isinstance(status, str):
            return self._changed(finding)
        stamp = file_states.stamp_of(status)
        if finding.stamp and finding.stamp != stamp:
            return self._changed(finding)
        was_settled = file_states.is_settled(stamp)
        try:
            digest = self.checker.digests.of(path, status)
        except PermissionError:
            return Finding("metadata", finding.name, file_states.metadata_of(status.st_size, status.st_mtime_ns))
        after = file_states.look_at(path)
        if isinstance(after, str) or file_states.stamp_of(after) != stamp:
            return self._changed(finding)
        return Finding(finding.kind, finding.name, digest, stamp if was_settled else "")

    def _changed(self, finding: Finding) -> Finding:
        """Return the finding marked as changed, and note the blind spot, which keeps the result from being reused."""
        self.blind_spot = self.blind_spot or changed_meanwhile(self.job, finding.name)
        return finding._replace(state="changed", stamp="")

    def _with_lookups(self, findings: list[Finding]) -> list[Finding]:
        """Give each lookup its state. A program that was found on PATH counts by its name, wherever it lies."""
        programs = {finding.name: finding for finding in findings if finding.kind == "program"}
        lookups = []
        for lookup in (finding for finding in findings if finding.kind == "lookup"):
            if started := programs.pop(self.checker.find_program(lookup.name) or "", None):
                lookups.append(lookup._replace(state=started.state, stamp=started.stamp))
            else:
                lookups.append(lookup._replace(state=self.checker.state(lookup)))
        others = [finding for finding in findings if finding.kind not in ("program", "lookup")]
        return [*others, *programs.values(), *lookups]

    def _image(self) -> Finding:
        """Return the finding for the job's container image. Note a blind spot if the image's file cannot be seen."""
        finding = Finding("image", self.job.spec.env, self.checker.environment[IMAGE_STAMP])
        if not finding.state:
            self.blind_spot = (
                self.blind_spot or "its job cannot see the file of its image, to tell when that is rebuilt"
            )
        return finding


def _agree(first: Finding, second: Finding) -> bool:
    """Tell whether two findings saw their subject alike, by state or else by stamp. A write agrees with anything."""
    if "written" in (first.kind, second.kind):
        return True
    if first.state and second.state:
        return first.state == second.state
    return first.stamp == second.stamp
