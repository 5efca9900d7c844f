"""`arno rerun` as a deployment. The rerun itself is the subflow, which Arno records."""

from typing import Annotated

from pydantic import Field

from arno import ArnoError
from arno.catalog.verdicts import TOLERANCE
from arno.engine.prefect.flow import unrecorded
from arno.engine.prefect.page import PrefectPage
from arno.engine.rerun import Rerun
from arno.engine.workspace import Workspace


@unrecorded
def rerun(
    run: Annotated[str, Field(description="a run's id, a prefix of one, or a release such as papers@3", min_length=1)],
    from_step: Annotated[str | None, Field(description="keep the recorded outputs of the steps before it")] = None,
    tolerance: Annotated[float, Field(description="how far numbers may differ and be equivalent", ge=0)] = TOLERANCE,
) -> None:
    """Run the recorded code on the recorded inputs, and compare. It fails if the result does not hold."""
    again, page = Rerun(Workspace(), run, from_step), PrefectPage()
    earlier, options = again.earlier, again.options
    for library in again.library_changes():
        page.warn("{name} was {recorded}, and is now {now}".format(**library))
    options.served = True
    again.run(lambda flow, parameters: flow(**parameters))

    verdicts = again.verdicts(tolerance)
    if earlier.sensitivity == "restricted":  # a divergence quotes values
        verdicts = [each._replace(divergence=None) for each in verdicts]
    page.open(str(options.run_id))
    rows = [{"Step": step, "Verdict": verdict, "Divergence": how or ""} for step, verdict, how in verdicts]
    page.add("verdicts", f"Arno run {options.run_id} against {earlier.id}", rows)
    page.send()
    if different := [each.step for each in verdicts if each.verdict == "different"]:
        raise ArnoError(f"The first divergence is in {different[0]}. See: arno diff {earlier.id} {options.run_id}")
