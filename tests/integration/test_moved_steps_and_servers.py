"""A step whose module has moved is still found, and a server that has moved is still the same."""

from pathlib import Path

import pytest

import arno
from arno import tasks
from arno.code import functions
from arno.namespace.jobs import Function


@pytest.mark.parametrize("name", ["ingest", "embed", "finetune", "evaluate", "publish", "look_for_tools"])
def test_a_stored_call_finds_its_step_by_the_module_that_the_step_used_to_have(name):
    step = getattr(tasks, name)
    stored = Function(module=step.options.id.rpartition(".")[0], name=name)
    assert functions.load(stored, None, Path()) is step


def test_a_stored_call_is_not_given_another_step_of_the_same_name():
    with pytest.raises(arno.Refused, match="Install the version that the run was made with"):
        functions.load(Function(module="arno.tasks.gone", name="embed"), None, Path())


def test_a_key_holds_the_model_of_a_server_and_not_its_location(lab):
    lab.code("""
        from arno.tasks import server_named

        @step(version=1)
        def ask(recipe):
            return recipe["server"]["url"]

        @flow
        def main():
            return ask({"server": server_named("chat", source("flow.py"))}).value
    """)

    def url_of_the_result(settings):
        lab.overlay(f"inference.chat = {{{settings}}}")
        return lab.run().result

    assert url_of_the_result('url = "https://a.example.org/v1", model = "m"') == "https://a.example.org/v1"
    moved = 'url = "https://b.example.org/v1", key_variable = "UNSET_KEY", batch = 2, concurrency = 3'
    assert url_of_the_result(f'{moved}, model = "m"') == "https://a.example.org/v1"
    assert url_of_the_result(f'{moved}, model = "m", revision = "2"') == "https://b.example.org/v1"
