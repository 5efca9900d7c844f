"""A comparison shows several runs on one page."""

from collections.abc import Sequence
from dataclasses import dataclass

from arno.catalog import calls
from arno.catalog.archive import Archive
from arno.catalog.report import report_contents, study, timing
from arno.catalog.report.report_page import duration, render
from arno.catalog.report.report_tables import Section
from arno.catalog.report.study import Study
from arno.encoding import refs_in
from arno.namespace.history import Run
from arno.text import titled
from arno.values import Level, highest


@dataclass(frozen=True)
class ComparisonPage:
    title: str
    sensitivity: Level
    project: str
    runs: Section
    parameters: Section
    studies: tuple[Study, ...]

    @property
    def html(self) -> bytes:
        return render("comparison", self).encode()


def of_runs(archive: Archive, runs: Sequence[Run]) -> ComparisonPage:
    """Return a page that compares runs: their outcomes, the parameters that differ, and a study of each step."""
    ids = [run.id for run in runs]
    steps = [step for run in runs for step in timing.steps(archive, run)]
    facts = [
        (run.id, titled(run.flow, run.name), archive.index.state(run), run.user, _took(run), _result(archive, run))
        for run in runs
    ]
    parameters = [report_contents.parameters_of(archive, run, run.sensitivity) for run in runs]
    names = dict.fromkeys(name for of_run in parameters for name in of_run)
    values = {name: [of_run.get(name) for of_run in parameters] for name in names}
    differing = tuple((name, *row) for name, row in values.items() if len(set(row)) > 1)
    return ComparisonPage(
        title=f"{len(runs)} runs compared",
        sensitivity=highest([*(run.sensitivity for run in runs), *(step.call.sensitivity for step in steps)]),
        project=archive.site.project,
        runs=Section(title="Runs", columns=("Run", "Flow", "State", "User", "Time", "Result"), rows=tuple(facts)),
        parameters=Section(title="Parameters that differ", columns=("Parameter", *ids), rows=differing),
        studies=tuple(study.studies(archive, steps, calls.rows(archive, ids), of_runs=True)),
    )


def _took(run: Run) -> str | None:
    """Return how long a run took, as text, or None if the run has not ended."""
    return duration(run.ended - run.started) if run.ended else None


def _result(archive: Archive, run: Run) -> str | None:
    """Return a run's summary, or else its value as text, unless the value is None or holds a Ref."""
    result = archive.result(run)
    is_plain = result.value is not None and not any(refs_in(result.value))
    return " ".join(result.summary) or (report_contents.as_text(result.value) if is_plain else None)
