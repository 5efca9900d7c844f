"""This module compares a recorded artifact with the one that a rerun made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from arno.catalog.verdicts.assessments import Assessment, Divergence, IgnoredFile, Observation, finding_from
from arno.catalog.verdicts.files import FileComparison
from arno.catalog.verdicts.names import Pairing
from arno.catalog.verdicts.occasions import Occasion, Occasions
from arno.catalog.verdicts.value_comparison import TOLERANCE, ValueComparison
from arno.errors import Damaged
from arno.namespace import tombstones
from arno.namespace.artifacts import Artifacts
from arno.patterns import Choice
from arno.ref import File, Ref

_UNKNOWN = (Occasion(), Occasion())


class OutputComparison:
    def __init__(
        self,
        artifacts: Artifacts,
        tolerance: float = TOLERANCE,
        ignore: Sequence[str] = (),
        occasions: Occasions = _UNKNOWN,
    ) -> None:
        """Prepare to compare outputs, leaving out the files that match a pattern of `ignore`, as in .gitignore."""
        self.artifacts = artifacts
        self.choice = Choice(exclude=ignore)
        self.occasions = occasions
        self.values = ValueComparison(tolerance, occasions, self._observe)
        self.files = FileComparison(self.values, artifacts.cache.root)

    def finding(self, recorded: Ref, new: Ref) -> Assessment:
        """Assess a new output against the recorded one. With no value or file to compare, return `unchecked`."""
        has_value = self.artifacts.manifest(new).value is not None
        files = self.artifacts.files(new)
        if _are_identical(recorded, new):
            return Assessment("identical" if has_value or files else "unchecked")
        with self.artifacts.cache.borrowing():
            finding = finding_from(self._observe(recorded, new))
        if finding.verdict == "different" or has_value or self._units(new, set(finding.left_out)):
            return finding
        return replace(finding, verdict="unchecked")

    def _observe(self, recorded: Ref, new: Ref) -> Iterator[Observation]:
        """Yield what differs in the values and the files of two artifacts, and each file that is ignored.

        If the digests differ and the recorded files were collected or withdrawn, yield just one divergence that says
        so.
        """
        if _are_identical(recorded, new):
            return
        if tombstone := tombstones.find(self.artifacts.storage, recorded.address):
            yield Divergence(f"its digest differs, and the recorded files were {tombstone.kind}")
            return
        paths = {file.path for ref in (recorded, new) for file in self.artifacts.files(ref)}
        left_out = {_unit(path) for path in paths if not self.choice.reaches(_unit(path))}
        yield from map(IgnoredFile, sorted(left_out))
        yield from self.values.observe(self.artifacts.value(recorded), self.artifacts.value(new), "value", "its value")
        old_files = self._units(recorded, left_out)
        new_files = self._units(new, left_out)
        pairing = Pairing(old_files, new_files, self.occasions)
        yield from pairing.observe()
        for was, now in sorted(pairing.pairs.items()):
            old_file = old_files[was]
            new_file = new_files[now]
            if not (old_file and new_file and old_file.sha256 == new_file.sha256):
                try:
                    old_path = self.artifacts.path(recorded.whole() / was)
                except Damaged:  # A bundle may only name a large file.
                    yield Divergence(f"{was} has another digest, and the recorded file is not there to compare")
                    continue
                new_path = self.artifacts.path(new.whole() / now)
                yield from self.files.observe(old_path, new_path, was)

    def _units(self, ref: Ref, left_out: set[str]) -> dict[str, File | None]:
        """Return the files to compare by their names, with None for a table that is a folder."""
        units = {_unit(file.path): None if ".lance/" in file.path else file for file in self.artifacts.files(ref)}
        return {name: file for name, file in units.items() if name not in left_out}


def _are_identical(recorded: Ref, new: Ref) -> bool:
    """Tell whether two Refs have the same digest and the same path within the artifact, wherever they are stored."""
    return recorded.digest == new.digest and recorded.subpath == new.subpath


def _unit(path: str) -> str:
    """Return the path under which a file is compared: that of its LanceDB table if it is in one, or else its own.

    Two builds of a LanceDB table share few files, so its folder counts as one thing, and is compared by its rows.
    """
    head, found, _ = path.partition(".lance/")
    return head + found.rstrip("/")
