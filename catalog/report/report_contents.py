"""This module gathers what the report of a release or a run says, without reading above its sensitivity."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from arno.catalog import calls
from arno.catalog.archive import Archive
from arno.catalog.calls import Row
from arno.catalog.lineage import Graph
from arno.catalog.report import boxes, finding, pictures, report_tables, study, timing
from arno.catalog.report.metrics import Curve
from arno.catalog.report.notebook import Decisions, decisions
from arno.catalog.report.pictures import Picture
from arno.catalog.report.report_page import render
from arno.catalog.report.report_tables import Section
from arno.catalog.report.study import Study
from arno.catalog.report.timing import ReportedCall, Timeline, each
from arno.encoding import Json, decode, refs_in
from arno.errors import ArnoError, some
from arno.labels import leaves
from arno.namespace import layout, releases, withheld
from arno.namespace.history import Release, Result, Run
from arno.namespace.jobs import Spec
from arno.namespace.layout import AttemptFolder, Folder
from arno.ref import Ref
from arno.values import Level, counted, highest, show_size, within

MAX_ARTIFACTS = 8
MAX_CHARTS = 12
MAX_METRICS = 6
MAX_RELEASES = 5
MAX_STUDIES = 6


@dataclass(frozen=True)
class Chart:
    step: str
    arguments: str
    curve: Curve


@dataclass(frozen=True)
class ReleaseSection:
    release: Release
    parts: Section
    scores: Section | None


@dataclass(frozen=True)
class Report:
    title: str
    sensitivity: Level
    project: str
    run: Run | None
    state: str | None
    finding: str
    pictures: tuple[Picture, ...]
    parameters: dict[str, str]
    errors: dict[str, str]
    releases: tuple[ReleaseSection, ...]
    sections: tuple[Section, ...]
    studies: tuple[Study, ...]
    charts: tuple[Chart, ...]
    omissions: tuple[str, ...]
    timeline: Timeline | None
    decisions: Decisions
    graph: Graph

    @property
    def scored(self) -> bool:
        """Tell whether a step has a table of its own to show in place of the release's bare scores."""
        return any(section.title.startswith("Scores") for section in self.sections)

    @property
    def html(self) -> bytes:
        return render("page", self).encode()


def of_release(archive: Archive, release: Release) -> Report:
    """Return a release's report, with nothing above the release's sensitivity. Refuse a release that is withheld."""
    withheld.now(archive.storage).refuse_release(release)
    run = archive.index.run(release.run) if release.run else None
    steps = timing.steps(archive, run, release.sensitivity) if run else []
    # The page is first written while its run is under way, and the state `running` would not stay true.
    state = run.state if run and run.ended else None
    return _gather(
        archive,
        title=release.label,
        level=release.sensitivity,
        run=run,
        state=state,
        steps=steps,
        published=[release],
        results=_results([], [release]),
    )


def of_run(archive: Archive, run: Run) -> Report:
    """Return the report of a run and of the releases that the run published, at the highest sensitivity of any part.

    A release that this user cannot read is left out.
    """
    steps = timing.steps(archive, run)
    labels = [release.label for release in archive.index.releases(run.id)]
    if not run.rerun_of:  # A rerun is told the labels of the original, and publishes nothing.
        labels += archive.result(run).published.values()
    held = withheld.now(archive.storage)
    published = []
    for label in dict.fromkeys(labels):
        with suppress(ArnoError, OSError):  # The release may be in a zone that this user cannot read.
            published.append(held.describable(releases.load(archive.storage, label, withdrawn_too=True)))
    level = highest(
        [run.sensitivity, *(step.call.sensitivity for step in steps), *(release.sensitivity for release in published)]
    )
    state = archive.index.state(run)
    results = _results(steps, published)
    return _gather(
        archive,
        title=f"Run {run.id}",
        level=level,
        run=run,
        state=state,
        steps=steps,
        published=published,
        results=results,
    )


def keep(archive: Archive, release: Release) -> None:
    """Write a release's HTML page beside the release, unless the page is already there."""
    address = layout.report(layout.release(archive.root(release.sensitivity), release.name, release.version))
    if not archive.storage.stat(address):
        archive.storage.write(address, of_release(archive, release).html)


def _gather(
    archive: Archive,
    title: str,
    level: Level,
    run: Run | None,
    state: str | None,
    steps: list[ReportedCall],
    published: list[Release],
    results: dict[Ref, str],
) -> Report:
    """Return the report of some steps and releases, with the pictures among `results`.

    What is above `level`, or has no room, is named as omitted.
    """
    open_steps = [step for step in steps if within(step.call.sensitivity, level)]
    shown = published[:MAX_RELEASES]
    offers = _offers(archive, open_steps, published)
    has_repeats = len({step.call.name for step in open_steps}) < len(open_steps)
    rows: list[Row] = []
    if run and has_repeats:
        rows = [row for row in calls.rows(archive, [run.id]) if within(row["sensitivity"], level)]
    studies = study.studies(archive, open_steps, rows)
    if leader := finding.leader(rows):  # The best call's pictures come first.
        results = dict(sorted(results.items(), key=lambda result: result[0].address != leader.row["output"][0]))
    shown_pictures, unshown_pictures = pictures.among(archive, results)
    studied = {each.step for each in studies[:MAX_STUDIES]}
    charts, uncharted = _charts(archive, [step for step in open_steps if step.call.name not in studied])
    sections: list[Section] = []
    for ref, maker in offers[:MAX_ARTIFACTS]:
        sections += report_tables.of_artifact(archive, ref, maker)
    # A run's parameters and the texts of its errors are kept in the internal zone.
    internal = run if within("internal", level) else None
    # This maps each omission that a report can have to a value that is true if this report has it.
    omissions = {
        f"the metrics and inputs of {counted(len(steps) - len(open_steps), 'step')} above {level}": steps != open_steps,
        "the run's parameters, which are internal": run and not internal,
        "the run's parameters, which are restricted": internal and not within(internal.sensitivity, level),
        f"the metrics of {counted(uncharted, 'more step')}": uncharted,
        f"the sections of {counted(len(offers) - MAX_ARTIFACTS, 'more artifact')}": offers[MAX_ARTIFACTS:],
        f"the tables of calls of {counted(len(studies) - MAX_STUDIES, 'more step')}": studies[MAX_STUDIES:],
        counted(unshown_pictures, "more picture"): unshown_pictures,
        f"any pictures of {counted(len(results) - pictures.MAX_RESULTS, 'more result')}": (
            shown_pictures and len(results) > pictures.MAX_RESULTS
        ),
        counted(len(published) - MAX_RELEASES, "more release"): published[MAX_RELEASES:],
    }
    return Report(
        title=title,
        sensitivity=level,
        project=archive.site.project,
        run=run,
        state=state,
        finding=_finding(
            archive, run if run and within(run.sensitivity, level) else None, steps, rows, shown, sections
        ),
        pictures=shown_pictures,
        parameters=parameters_of(archive, internal, level) if internal else {},
        errors=_errors(internal, steps) if internal else {},
        releases=tuple(
            ReleaseSection(release, _parts(archive, release, steps), report_tables.of_scores(release.scores))
            for release in shown
        ),
        sections=tuple(sorted(sections, key=lambda section: isinstance(section, report_tables.LeftOutSection))),
        studies=tuple(studies[:MAX_STUDIES]),
        charts=charts,
        omissions=tuple(what for what, applies in omissions.items() if applies),
        timeline=timing.timeline(archive, run, steps) if run else None,
        decisions=decisions(steps),
        graph=boxes.graph(archive, steps, shown, level),
    )


def _results(steps: Sequence[ReportedCall], published: Sequence[Release]) -> dict[Ref, str]:
    """Return the outputs of some steps and the parts of some releases that steps made, each with a name to show."""
    found = {step.call.output: step.label for step in steps if step.call.output}
    for release in published:
        for name, ref in release.parts.items():
            if not (release.withdrawn or layout.is_source(ref.address) or ref.whole() in found):
                found.setdefault(ref, name)
    return found


def _finding(
    archive: Archive,
    run: Run | None,
    steps: Sequence[ReportedCall],
    rows: Sequence[Row],
    published: Sequence[Release],
    sections: Sequence[Section],
) -> str:
    """Return the sentence that opens a report, and another if calls failed. `run` is None if its result is closed.

    The flow's own summary goes first, then the scores, a comparison of calls, a step's table and the flow's value.
    """
    result = Result()
    with suppress(ArnoError, OSError):
        result = archive.result(run) if run else result
    is_all_shown = {release.label for release in published} >= set(result.published.values())
    is_command = bool(run and run.flow == "exec")  # A command's summary only names its release.
    summary = result.summary if is_all_shown and not is_command else ()
    scores = (report_tables.of_scores(release.scores) for release in published)
    is_plain = is_all_shown and result.value is not None and not any(refs_in(result.value))
    candidates = [
        *summary,
        *(finding.of_section(section) for section in scores if section),
        finding.of_calls(rows),
        *map(finding.of_section, sections),
        f"The flow returned {as_text(result.value)}." if is_plain else None,
        *(f"{release.label} holds {some(release.parts)}." for release in published),
    ]
    ended = sum(bool(step.call.output) for step in steps)
    sentence = next(filter(None, candidates), f"Of {counted(len(steps), 'call')}, {ended} gave a result.")
    if failed := [step.label for step in steps if step.call.state == "failed"]:
        return f"{sentence} {counted(len(failed), 'call')} failed: {some(failed, 3)}."
    return sentence


def _size(archive: Archive, address: str) -> int:
    """Return the size of a file, or 0 if the file is missing or cannot be read."""
    with suppress(ArnoError, OSError):
        stat = archive.storage.stat(address)
        return stat.size if stat else 0
    return 0


def _offers(archive: Archive, steps: Sequence[ReportedCall], published: Sequence[Release]) -> list[tuple[Ref, str]]:
    """Return the artifacts that have sections for the page, each with the name under which to show it."""
    found = {step.call.output: step.label for step in steps if step.call.output}
    if published:
        parts: list[tuple[Ref, str]] = []
        for release in published:
            if not release.withdrawn:
                parts += [(ref.whole(), name) for name, ref in release.parts.items()]
        # A source's files are not a step's, unless it is a declassified copy.
        found = {
            ref: found.get(ref, name)
            for ref, name in parts
            if not layout.is_source(ref.address) or _size(archive, Folder(ref.address).origin)
        }
    sizes = each(lambda ref: _size(archive, f"{Folder(ref.address).out}/{report_tables.FILE}"), found)
    return [offer for offer, size in zip(found.items(), sizes, strict=True) if size]


def _charts(archive: Archive, steps: Sequence[ReportedCall]) -> tuple[tuple[Chart, ...], int]:
    """Return the charts of the steps that logged metrics, and the number of such steps that there is no room for."""
    # Of several calls that share a generation, only the first is charted.
    by_generation = {(step.call.key, step.call.generation): step for step in reversed(steps)}
    steps = list(by_generation.values())[::-1]
    files = [AttemptFolder(attempt.address).metrics for step in steps for attempt in step.attempts]
    sizes = dict(zip(files, each(lambda file: _size(archive, file), files), strict=True))
    logged = [step for step in steps if any(sizes[AttemptFolder(attempt.address).metrics] for attempt in step.attempts)]
    charts = []
    for step in logged[:MAX_CHARTS]:
        arguments = _arguments(archive, step)
        charts += [Chart(step.label, arguments, curve) for curve in study.curves_of(archive, step, MAX_METRICS)]
    return tuple(charts), len(logged[MAX_CHARTS:])


def _arguments(archive: Archive, step: ReportedCall) -> str:
    """Return a step's plain arguments as one line of text, or an empty text if the step's spec cannot be read."""
    with suppress(ArnoError, OSError):
        given = Spec.load(archive.storage, AttemptFolder(step.attempts[-1].address).spec).arguments
        return ", ".join(
            f"{name} {as_text(value)}" for name, value in given.items() if isinstance(value, int | float | str)
        )
    return ""


def as_text(data: Json) -> str:
    """Return an encoded value as text to show: a string as it is, a Ref by its repr, and anything else as JSON."""
    value = decode(data, lambda ref: repr(ref.whole()))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parameters_of(archive: Archive, run: Run, level: Level) -> dict[str, str]:
    """Return a run's parameters as texts, or none if they are above `level` or cannot be read."""
    with suppress(ArnoError, OSError):
        return {name: as_text(value) for name, value in leaves(archive.start(run.id, clearance=level).parameters)}
    return {}


def _errors(run: Run, steps: Sequence[ReportedCall]) -> dict[str, str]:
    """Return the error of each failed call by its label, after the flow's own error if that is another."""
    errors = {step.label: step.call.error for step in steps if step.call.error}
    if run.error and run.error not in errors.values():
        return {"The flow": run.error} | errors
    return errors


def _parts(archive: Archive, release: Release, steps: Sequence[ReportedCall]) -> Section:
    """Return the table of a release's parts, each with the step that made it, a path, a size and a digest."""
    makers = {step.call.output: step.label for step in steps}

    def size(ref: Ref) -> str | None:
        with suppress(ArnoError, OSError):
            return show_size(sum(file.size for file in archive.artifacts.files(ref)))
        return None

    rows = tuple(
        (name, makers.get(ref.whole()), ref.subpath or None, size(ref), ref.digest[:12])
        for name, ref in release.parts.items()
    )
    return Section(title="Parts", columns=("Part", "Made by", "Path", "Size", "Digest"), rows=rows)
