"""This module reads what a run's page in Prefect holds, through Prefect's API."""

from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter

from support.lab import until


class Page:
    def __init__(self, flow_run_id):
        self.id = flow_run_id
        self.only = {"flow_run_id": {"any_": [flow_run_id]}}

    @classmethod
    def of_last_run(cls, lab):
        return cls(lab.workspace.index.run("last").prefect_id)

    def _read(self, what, *args, **kwargs):
        """Return the result of the method `read_<what>` of Prefect's client."""
        with get_client(sync_client=True) as client:
            return getattr(client, f"read_{what}")(*args, **kwargs)

    @property
    def run(self):
        return self._read("flow_run", self.id)

    @property
    def artifacts(self):
        return self._read("artifacts", artifact_filter=ArtifactFilter(**self.only))

    def logs(self, ending):
        """Wait for a log message that holds `ending`, assert that the last message does, and return all the messages."""

        def entries():
            return [log.message for log in self._read("logs", LogFilter(**self.only))]

        until(lambda: any(ending in entry for entry in entries()), 60)
        found = entries()
        assert ending in found[-1], found
        return found

    def tasks(self, count):
        """Wait until the tasks of `count` steps have ended, and return the state of each ended task by its name."""

        def ended():
            tasks = self._read("task_runs", flow_run_filter=FlowRunFilter(id={"any_": [self.id]}))
            steps = [task for task in tasks if not task.name.startswith("place ")]
            return {task.name: task.state for task in steps if task.state and task.state.is_final()}

        until(lambda: len(ended()) >= count, 60)
        return ended()
