"""What Pause on a run's page does.

Prefect calls it a suspension: the process is to end, and Resume starts the flow again. So a paused run stops its jobs
as a cancelled one does, and the run that Resume starts continues from the results and the checkpoints.
"""

from contextlib import suppress
from typing import Any

from prefect.states import Running, State, StateType

CANNOT_PAUSE = "Pause is only for a run of a deployment, so this run goes on. To stop it, choose Cancel."
_SUSPENDED = "Suspended"


def message(run_id: str) -> str:
    """Return the message which says that a run was paused, and how to continue the run."""
    return (
        f"Run {run_id} is paused. Its jobs were stopped, and its results and any saved checkpoints are kept. "
        "To continue from them, choose Resume."
    )


def is_in_name_only(flow_run: Any) -> bool:
    """Tell whether a flow run is shown as paused, though nothing will stop its work or could start it again.

    A pause that the flow's own code asked for has a key, and does hold the flow.
    """
    state = flow_run.state
    can_be_resumed = flow_run.deployment_id and state.name == _SUSPENDED
    return state.is_paused() and not state.state_details.pause_key and not can_be_resumed


def undo(client: Any, flow_run: Any) -> None:
    """Show a flow run that cannot be paused as running again."""
    client.set_flow_run_state(flow_run.id, Running(message=CANNOT_PAUSE), force=True)


def hold(client: Any, flow_run: Any, text: str) -> None:
    """Keep a flow run whose work has stopped paused until someone resumes it, with `text` as its message.

    Prefect would mark it as failed once the dialog's timeout had passed. A pause that has a key was asked for by a
    program, which chose its timeout. An error is ignored, since the server may be away.
    """
    with suppress(Exception):
        state = client.read_flow_run(flow_run.id).state
        has_timed_out = state.is_failed()
        if has_timed_out or (state.is_paused() and not state.state_details.pause_key):
            details: Any = {"pause_reschedule": True}
            held: State[Any] = State(type=StateType.PAUSED, name=_SUSPENDED, message=text, state_details=details)
            client.set_flow_run_state(flow_run.id, held, force=True)


def override(client: Any, flow_run: Any, ending: State[Any]) -> None:
    """Give a flow run the state that it truly ended in, which Prefect does not do once a pause has been asked for."""
    with suppress(Exception):
        client.set_flow_run_state(flow_run.id, ending.model_copy(update={"data": None}), force=True)
