"""The futures of steps, as Prefect's own, so that they work with its tasks and with `prefect.futures.wait`."""

from typing import Any
from uuid import UUID

from prefect import unmapped
from prefect.client.schemas.objects import StateDetails
from prefect.futures import PrefectFuture, PrefectFutureList
from prefect.results import ResultRecord, ResultRecordMetadata
from prefect.states import Completed, Failed, Running, State

from arno.engine.futures import Pending, StepFuture, StepFutures, Whole
from arno.ref import Ref

Pending.register(PrefectFuture)  # type: ignore[type-abstract]
Whole.register(unmapped)


class PrefectStepFuture(StepFuture, PrefectFuture[Ref]):
    def __init__(self, task_run_id: UUID) -> None:
        StepFuture.__init__(self)
        self._task_run_id = task_run_id

    @property
    def task_run_id(self) -> UUID:
        return self._task_run_id

    @property
    def _final_state(self) -> State[Any] | None:  # type: ignore[override]
        """The call's result or error as a Prefect state, or None while the call is unfinished."""
        if not self.outcome.done():
            return None
        details = StateDetails(task_run_id=self._task_run_id)
        if error := self.outcome.exception():
            return Failed(data=error, message=str(error), state_details=details)
        result = ResultRecord(result=self.outcome.result(), metadata=ResultRecordMetadata())
        return Completed(data=result, state_details=details)

    @property
    def state(self) -> State[Any]:
        """The call's state in Prefect's terms. Reading the state marks the future as seen by the flow."""
        self.seen = True
        return self._final_state or Running()


class PrefectStepFutures(StepFutures, PrefectFutureList[Ref]):
    __next__: Any = None  # Prefect's list declares itself an iterator, and is not one
