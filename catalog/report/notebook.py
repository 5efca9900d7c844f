"""These values show a run and its placement decisions well, in a notebook or a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from arno.catalog.archive import Archive
from arno.catalog.lineage_svg import legible
from arno.catalog.report import timing
from arno.catalog.report.report_page import duration, render
from arno.catalog.report.timing import ReportedCall
from arno.errors import some
from arno.namespace.history import Run, Verdict

MAX_LINES = 30


@dataclass(frozen=True, repr=False)
class Placement:
    """A placement says where a step went, and why each target was or was not chosen."""

    step: str
    target: str | None
    considered: tuple[Verdict, ...]

    def __repr__(self) -> str:
        return repr(Decisions([self]))

    def _repr_html_(self) -> str:
        return Decisions([self])._repr_html_()


class Decisions(tuple[Placement, ...]):
    def alike(self) -> list[tuple[list[str], Placement]]:
        """Return each distinct decision, with the labels of the steps that got that decision."""
        found: dict[object, tuple[list[str], Placement]] = {}
        for placement in self:
            steps, _ = found.setdefault((placement.target, placement.considered), ([], placement))
            steps.append(placement.step)
        return list(found.values())

    def __repr__(self) -> str:
        lines = []
        groups = self.alike()
        for steps, placement in groups[:MAX_LINES]:
            lines.append(f"{some(steps)}: on {placement.target}")
            lines += [f"  {verdict.target}: {verdict.reason}" for verdict in placement.considered]
        if len(groups) > MAX_LINES:
            lines.append(f"and {len(groups) - MAX_LINES} more")
        return legible("\n".join(lines)) or "No step was placed."

    def _repr_html_(self) -> str:
        return render("decisions_cell", self)


@dataclass(frozen=True)
class StepSummary:
    name: str
    state: str
    target: str | None
    seconds: float | None  # This is how long this run's attempts at the call were queued and ran.
    reason: str


@dataclass(frozen=True, repr=False)
class RunSummary:
    id: str
    flow: str
    state: str
    seconds: float | None
    error: str | None
    steps: tuple[StepSummary, ...]
    decisions: Decisions

    def __repr__(self) -> str:
        rows = [
            (step.name, step.state, step.target or "", _took(step.seconds), step.reason)
            for step in self.steps[:MAX_LINES]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"Run {self.id} of {self.flow}: {self.state}  {_took(self.seconds)}"]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)) for row in rows]
        if len(self.steps) > MAX_LINES:
            lines.append(f"  and {len(self.steps) - MAX_LINES} more steps")
        return legible("\n".join(line.rstrip() for line in [*lines, self.error or ""]).rstrip())

    def _repr_html_(self) -> str:
        return render("run_cell", self)


def _took(seconds: float | None) -> str:
    """Return a duration as text with a unit, or an empty text if the duration is None."""
    return "" if seconds is None else duration(seconds)


def decisions(steps: Sequence[ReportedCall]) -> Decisions:
    """Return where each step was placed and why, leaving out the steps that have no placement decision."""
    return Decisions(
        Placement(step.label, step.decision.target, step.decision.considered) for step in steps if step.decision
    )


def summary(archive: Archive, run: Run) -> RunSummary:
    """Return a run's state and duration, with a row and a placement decision for each of the run's calls."""
    steps = timing.steps(archive, run)
    state = archive.index.state(run)

    def own_seconds(step: ReportedCall) -> float:
        """Return how long the call's ended attempts in this run were queued and ran."""
        own = (attempt for attempt in step.attempts if attempt.run == run.id)
        return sum(attempt.ended - attempt.submitted for attempt in own if attempt.ended)

    rows = tuple(
        StepSummary(
            name=step.label,
            state=state if step.call.state == "running" and state == "interrupted" else step.call.state,
            target=step.call.target,
            seconds=own_seconds(step) or None,
            reason=step.decision.reason if step.decision else "",
        )
        for step in steps
    )
    return RunSummary(
        id=run.id,
        flow=run.flow,
        state=state,
        seconds=run.ended and run.ended - run.started,
        error=run.error,
        steps=rows,
        decisions=decisions(steps),
    )
