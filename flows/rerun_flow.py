"""`arno rerun` as a deployment. The rerun itself is the subflow, which Arno records."""

from typing import Annotated

from pydantic import Field

from arno import ArnoError
from arno.catalog.verdicts import TOLERANCE
from arno.engine.prefect.flow import current_page, unrecorded
from arno.engine.rerun import Rerun
from arno.engine.summary import Summary, bounded
from arno.engine.workspace import Workspace
from arno.flows import fields


@unrecorded
def rerun(
    run: Annotated[fields.Text, Field(description="a run's name or id, or a release such as papers@3")],
    from_step: Annotated[
        fields.Optional[str], Field(description="keep the recorded outputs of the steps before it")
    ] = None,
    tolerance: Annotated[float, Field(description="how far numbers may differ and be equivalent", ge=0)] = TOLERANCE,
) -> None:
    """Run the recorded code on the recorded inputs, and compare. It fails if the result does not hold."""
    again, page = Rerun(Workspace(), run, from_step), current_page.get()
    earlier, options = again.earlier, again.options
    libraries = ["{name} was {recorded}, and is now {now}".format(**library) for library in again.library_changes()]
    options.served, options.name = True, page.chosen_name
    again.replay.from_form = True
    again.run(lambda flow, parameters: flow(**parameters))

    verdicts = again.verdicts(tolerance)
    if earlier.sensitivity == "restricted":  # a divergence quotes values
        verdicts = [each._replace(divergence=None) for each in verdicts]
    page.open(str(options.run_id), earlier.project)
    rows = [{"Step": step, "Verdict": verdict, "Divergence": how or ""} for step, verdict, how in verdicts]
    page.add("verdicts", f"Arno run {options.run_id} against {earlier.id}", rows)
    different = [each.step for each in verdicts if each.verdict == "different"]
    finding = f"The first divergence is in {different[0]}." if different else "The result holds."
    lines = [f"{step}: {verdict}" + (f" ({how})" if how else "") for step, verdict, how in verdicts]
    page.summary = Summary(f"Run {options.run_id} repeats {earlier.id}. {finding}", bounded(lines), bounded(libraries))
    if different:
        raise ArnoError(f"{finding} See: arno diff {earlier.id} {options.run_id}")
