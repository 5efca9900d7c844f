"""`arno rerun` as a deployment. The rerun itself is the subflow, which Arno records."""

from typing import Annotated

import prefect
from pydantic import Field

from arno import ArnoError
from arno.catalog.subjects import run_of
from arno.catalog.verdicts import TOLERANCE
from arno.encoding import decode
from arno.engine import active, notices, rerunning
from arno.engine.page import Page
from arno.engine.workspace import Workspace


@prefect.flow(persist_result=False)
def rerun(
    run: Annotated[str, Field(description="a run's id, a prefix of one, or a release such as papers@3", min_length=1)],
    from_step: Annotated[str | None, Field(description="keep the recorded outputs of the steps before it")] = None,
    tolerance: Annotated[float, Field(description="how far numbers may differ and be equivalent", ge=0)] = TOLERANCE,
) -> None:
    """Run the recorded code on the recorded inputs, and compare. It fails if the result does not hold."""
    workspace = Workspace()
    earlier = run_of(workspace, run)
    start = workspace.start(earlier.id, trusted=True)
    options = rerunning.launch_like(workspace, start)
    options.replay, records = rerunning.replay_of(workspace, earlier, from_step)
    for library in rerunning.library_changes(workspace, start, records, options.on):
        notices.warn("{name} was {recorded}, and is now {now}".format(**library))
    options.served = True
    active.launch.set(options)
    with rerunning.recorded_flow(workspace, options, start) as flow:
        flow(**{name: decode(value) for name, value in start.parameters.items()})

    verdicts = rerunning.judge(workspace, str(options.run_id), options.replay.calls, tolerance)
    if earlier.sensitivity == "restricted":  # a divergence quotes values
        verdicts = [each._replace(divergence=None) for each in verdicts]
    page = Page(str(options.run_id))
    rows = [{"Step": step, "Verdict": verdict, "Divergence": how or ""} for step, verdict, how in verdicts]
    page.add("verdicts", f"Arno run {options.run_id} against {earlier.id}", rows)
    page.send()
    if different := [each.step for each in verdicts if each.verdict == "different"]:
        raise ArnoError(f"The first divergence is in {different[0]}. See: arno diff {earlier.id} {options.run_id}")
