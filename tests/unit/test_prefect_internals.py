"""The private names and the tables of Prefect that Arno relies on are as it expects."""

import importlib
import inspect
import subprocess
import sys
from types import SimpleNamespace

import prefect
from prefect.context import FlowRunContext
from prefect.runner import Runner
from prefect.states import Suspended
from prefect.task_runners import ThreadPoolTaskRunner

from arno.engine.prefect import internals

TABLES = """
from prefect.server.database.orm_models import Base
columns = {"events": "id", "event_resources": "event_id resource_id", "log": "flow_run_id"}
assert all(name in Base.metadata.tables[table].c for table, names in columns.items() for name in names.split())
"""


def test_the_runner_has_a_working_folder_and_knows_its_flow_runs(tmp_path):
    class Adjusted(internals.AdjustableRunner, Runner):
        pass

    assert "_tmp_dir" in vars(Runner())
    runner = Adjusted(tmp_path, "It was cancelled.")
    assert not runner.running_flow_runs()


def test_the_runner_cancels_a_run_with_a_message():
    assert list(inspect.signature(Runner._cancel_run).parameters)[:3] == ["self", "flow_run", "state_msg"]


def test_a_deployment_has_the_schema_of_its_form():
    @prefect.flow
    def survey(word: str):
        return word

    assert list(internals.parameter_schema(survey.to_deployment("test")).properties) == ["word"]


def test_a_task_runner_says_how_many_workers_it_has():
    assert internals.most_workers(ThreadPoolTaskRunner(max_workers=3), unlimited=99) == 3
    assert internals.most_workers(None, unlimited=99) == 99


def test_the_services_have_their_logger():
    assert importlib.import_module(internals.SERVICES_LOGGER).logger.name == internals.SERVICES_LOGGER


def test_the_tables_have_the_columns_that_a_purge_names():
    assert subprocess.run([sys.executable, "-c", TABLES]).returncode == 0  # the server's modules stay out of here


def test_a_flow_runs_context_knows_whether_it_is_to_be_suspended():
    request = FlowRunContext.model_fields["flow_run_suspension_request"].default_factory()
    context = SimpleNamespace(flow_run_suspension_request=request)
    assert not internals.is_suspension_requested(context)
    request.mark_requested(Suspended())
    assert internals.is_suspension_requested(context)
