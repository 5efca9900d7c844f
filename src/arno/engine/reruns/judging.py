"""Judging a rerun against the run that it repeats, in words that claim no more than was compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from arno.catalog.archive import Archive
from arno.catalog.index import attempts_of_run
from arno.catalog.verdicts import Assessment, Occasion, OutputComparison
from arno.engine.reruns.replay import Replay
from arno.errors import some
from arno.namespace import layout, releases
from arno.namespace.history import Attempt, Call, numbered
from arno.namespace.layout import AttemptFolder
from arno.values import counted


@dataclass(frozen=True)
class Judgement:
    """The verdict on one call."""

    step: str
    finding: Assessment
    is_compared: bool = True  # false for a call that was kept from the record, or that left nothing to compare
    lacks_printed_text: bool = False  # it is a command, and its record does not hold what it printed

    def set_aside(self) -> list[str]:
        """Return a phrase for each kind of thing that the comparison set aside, with the files that had it."""
        return [f"{what} ({some(files)})" if files else what for what, files in self.finding.set_aside.items()]

    def without_restricted_text(self) -> "Judgement":
        """Return the judgement with only its verdict, the kinds of things set aside, and a phrase such as "3 files"."""
        finding = self.finding
        left_out = (counted(len(finding.left_out), "file"),) if finding.left_out else ()
        safe = Assessment(finding.verdict, set_aside=dict.fromkeys(finding.set_aside, ()), left_out=left_out)
        return replace(self, finding=safe)


class Builder(NamedTuple):
    """The run whose steps made a release."""

    release: str
    run: str


@dataclass(frozen=True)
class RerunConclusion:
    """What a whole rerun has shown."""

    judgements: Sequence[Judgement]  # one for each call of the rerun, and then for each recorded call that it lacks
    builders: Sequence[Builder] = ()  # of the releases that the run named, if the run had no steps

    @property
    def first_different(self) -> Judgement | None:
        """The judgement of the first call whose verdict is "different", or None if there is no such call."""
        return next((each for each in self.judgements if each.finding.verdict == "different"), None)

    @property
    def divergence(self) -> str | None:
        """The first step that differed, with where the outputs part if that is known, or None if no step differed."""
        first = self.first_different
        if not first:
            return None
        return f"{first.step}: {first.finding.divergence}" if first.finding.divergence else first.step

    @property
    def holds(self) -> bool | None:
        """Whether the result holds, or None if nothing was compared."""
        if self.first_different:
            return False
        return True if any(each.is_compared for each in self.judgements) else None

    def without_restricted_text(self) -> "RerunConclusion":
        """Return a copy whose judgements quote no value and name no file."""
        return replace(self, judgements=[each.without_restricted_text() for each in self.judgements])

    def notes(self) -> list[str]:
        """Return a line for each kind of thing that was set aside or was not compared."""
        set_aside: dict[str, list[str]] = defaultdict(list)
        for each in self.judgements:
            for what, files in each.finding.set_aside.items():
                set_aside[what] += [f"{each.step}: {file}" for file in files] or [each.step]
        lines = [f"Set aside: {what} ({some(places, 3)})" for what, places in set_aside.items()]
        if left_out := dict.fromkeys(file for each in self.judgements for file in each.finding.left_out):
            lines.append(f"Left out, as you asked: {some(left_out, 20)}")
        if unprinted := [each.step for each in self.judgements if each.lacks_printed_text]:
            lines.append(
                f"The record does not hold what {some(unprinted)} printed. Run the command again to record it."
            )
        if unchecked := [each.step for each in self.judgements if each.finding.verdict == "unchecked"]:
            lines.append(f"There was no value and no file to compare for {some(unchecked)}.")
        return lines

    def sentence(self) -> str:
        """Return the verdict on the whole rerun, in one sentence."""
        if self.holds is False:
            return f"The first divergence is in {self.divergence}"
        if not self.judgements:
            advice = (f" {release} was built by run {run}: arno rerun {run}" for release, run in self.builders)
            return "Nothing was compared, since the run called no step." + ";".join(advice)
        if self.holds is None:
            return "Nothing was compared, so the rerun does not show whether the result holds."
        is_partial = any(
            each.finding.verdict == "unchecked" or each.finding.left_out or each.lacks_printed_text
            for each in self.judgements
        )
        return "What was compared holds." if is_partial else "The result holds."


def conclude(
    archive: Archive, replay: Replay, rerun: str, *, tolerance: float, ignore: Sequence[str], is_command: bool
) -> RerunConclusion:
    """Compare each call of the run `rerun` with the recorded one. `is_command` says that `arno exec` made the run.

    `tolerance` is how far numbers may differ, and `ignore` holds patterns of the files not to compare.
    """
    occasions = (_occasion(archive, replay.run), _occasion(archive, rerun))
    comparison = OutputComparison(archive.artifacts, tolerance, ignore, occasions)
    recorded = numbered(replay.calls)
    judgements = []
    for use, call in numbered(archive.index.calls(rerun)).items():
        old = recorded.pop(use, None)
        judgement = _judge(comparison, old, call)
        if is_command and judgement.finding.verdict != "different" and old and _lacks_printed_text(archive, old, call):
            judgement = replace(judgement, lacks_printed_text=True)
        judgements.append(judgement)
    judgements += [Judgement(name, Assessment("different", "the rerun did not call it")) for name, _ in recorded]
    return RerunConclusion(judgements, () if judgements else _builders(archive, replay))


def _occasion(archive: Archive, run: str) -> Occasion:
    """Return the circumstances in which a run's attempts ran, from the catalog's records of the attempts."""
    return Occasion.of(map(Attempt.model_validate, archive.index.documents(Attempt, *attempts_of_run(run))))


def _judge(comparison: OutputComparison, old: Call | None, call: Call) -> Judgement:
    """Judge a call of the rerun against the recorded call `old`: by their outputs, or else by how each ended."""
    step = call.title or call.name
    if old and old.output and call.output:
        finding = comparison.finding(old.output, call.output)
        return Judgement(step, finding, is_compared=finding.verdict != "unchecked" and old.output != call.output)
    if old and old.state == call.state:  # a failure that the flow expects
        finding = Assessment("equivalent", set_aside={f"the error of a call that was {call.state} both times": ()})
        return Judgement(step, finding, is_compared=False)
    was = old.state if old else "not called"
    return Judgement(step, Assessment("different", f"it was {was}, and is {call.state}"))


def _lacks_printed_text(archive: Archive, old: Call, call: Call) -> bool:
    """Tell whether a command printed something that is in neither output, because its result has no files for that."""
    if not (old.output and call.output) or old.output == call.output:
        return False
    if any(file.path in layout.PRINTED_FILES for file in archive.artifacts.files(call.output)):
        return False
    logs = (AttemptFolder(output.address).log for output in (old.output, call.output))
    return any(stat and stat.size for stat in map(archive.storage.stat, logs))


def _builders(archive: Archive, replay: Replay) -> list[Builder]:
    """Return the runs that built the releases which a run published or, if it published none, which it read."""
    labels = replay.labels.values() or filter(None, replay.releases.values())
    return [Builder(label, run) for label in labels for run in _runs_that_built(archive, label)]


def _runs_that_built(archive: Archive, label: str) -> list[str]:
    """Return the run that published the release, or those that computed its parts if that run had no steps."""
    release = releases.load(archive.storage, label, withdrawn_too=True)
    if release.run and archive.index.calls(release.run):
        return [release.run]
    computed = (ref for ref in release.parts.values() if not layout.is_source(ref.address))
    return list(dict.fromkeys(archive.record(ref).attempt.run for ref in computed))
