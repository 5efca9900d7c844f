"""`arno rerun` as a deployment. The rerun itself is the subflow, which Arno records."""

from typing import Annotated

from pydantic import Field

from arno import ArnoError
from arno.catalog.verdicts import TOLERANCE
from arno.engine.prefect.prefect_flow import current_page, unrecorded
from arno.engine.reruns.judging import Judgement, RerunConclusion
from arno.engine.reruns.rerun import Rerun
from arno.engine.runs.summary import Summary, bounded
from arno.engine.workspace import Workspace
from arno.errors import some
from arno.flows import fields


@unrecorded
def rerun(
    run: Annotated[fields.Text, Field(description="a run's name or id, or a release such as papers@3")],
    from_step: Annotated[
        fields.Optional[str], Field(description="the step to start from; those before it keep their recorded outputs")
    ] = None,
    tolerance: Annotated[float, Field(description="how far numbers may differ and be equivalent", ge=0)] = TOLERANCE,
    ignore: Annotated[fields.Patterns, Field(description="patterns of files not to compare, such as *.pdf")] = None,
    present_libraries: Annotated[
        bool, Field(description="use today's libraries in place of the recorded ones")
    ] = False,
) -> None:
    """Run the recorded code on the recorded inputs, and compare. It fails unless the result holds."""
    again = Rerun(Workspace(), run, from_step, ignore or ())
    page = current_page.get()
    earlier = again.earlier
    options = again.options
    options.asker.served = True
    options.asker.name = page.chosen_name
    again.replay.from_form = True
    again.replay.with_present_libraries = present_libraries
    again.run(lambda flow, parameters: flow(**parameters))

    conclusion = _conclusion_for_prefect(again, tolerance)
    libraries = again.library_changes()
    page.open(str(options.run_id), earlier.project)
    if conclusion.judgements:
        page.add("verdicts", f"Arno run {options.run_id} against {earlier.id}", list(map(_row, conclusion.judgements)))
    different = conclusion.first_different
    finding = f"The first divergence is in {different.step}." if different else conclusion.sentence()
    lines = [*conclusion.notes(), *map(_line, conclusion.judgements)]
    headline = f"Run {options.run_id} repeats {earlier.id}. {finding}"
    page.summary = Summary(headline, bounded(lines), bounded(libraries.differences()))
    if different:
        raise ArnoError(f"{finding} See: arno diff {earlier.id} {options.run_id}")
    if not conclusion.holds:
        raise ArnoError(finding)


def _conclusion_for_prefect(again: Rerun, tolerance: float) -> RerunConclusion:
    """Return a rerun's conclusion in a form that may be shown in Prefect.

    A divergence quotes values, and an error may name files. Neither may reach Prefect from a restricted run.
    """
    repeated = again.workspace.index.run(str(again.options.run_id))
    if "restricted" not in (again.earlier.sensitivity, repeated.sensitivity):
        return again.conclusion(tolerance)
    try:
        return again.conclusion(tolerance).without_restricted_text()
    except Exception as error:
        kind = type(error).__name__
    raise ArnoError(f"{kind} while restricted outputs were compared. To see it: arno rerun {again.earlier.id}")


def _row(judgement: Judgement) -> dict[str, str]:
    """Return one step's row in the table of verdicts that Prefect shows."""
    return {
        "Step": judgement.step,
        "Verdict": judgement.finding.verdict,
        "Divergence": judgement.finding.divergence or "",
        "Set aside": "; ".join(judgement.set_aside()),
        "Left out": some(judgement.finding.left_out),
    }


def _line(judgement: Judgement) -> str:
    """Return one step's line in the rerun's summary: the step's name, the verdict and any divergence."""
    how = f" ({judgement.finding.divergence})" if judgement.finding.divergence else ""
    return f"{judgement.step}: {judgement.finding.verdict}{how}"
