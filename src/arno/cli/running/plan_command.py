"""`arno plan` shows which calls a run would reuse, and where the others would go, without running any."""

import argparse

from arno.cli.printing import output, run_view
from arno.cli.running.launching import prepare
from arno.engine.runs.plan import plan as plan_of
from arno.engine.runs.tracebacks import users_code


def plan(arguments: argparse.Namespace) -> int:
    """Print which calls a run would reuse and where the others would go. Return 2 if any call would be refused.

    This imports the flow and runs the flow's own code, but no step. The plan ends early, and says so, where the flow
    needs the result of a step that has not run.
    """
    workspace, flow, values, options = prepare(arguments, "plan")
    with users_code("The flow failed"):
        steps, complete = plan_of(workspace, flow.name, lambda: flow.body(**values), options)
    if arguments.json:
        output.document({"flow": flow.name, "steps": steps, "complete": complete})
    else:
        rows = [
            (run_view.title(calls), run_view.tally(calls, "state"), run_view.tally(calls, "target"), calls[0]["reason"])
            for calls in run_view.grouped(steps)
        ]
        output.table(("Step", "State", "Target", "Reason"), rows)
        if not complete:
            print("The rest of the flow depends on the result of a step that has not run.")
    return 2 if any(step["state"] == "refused" for step in steps) else 0
