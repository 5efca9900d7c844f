"""The file of collections that `arno serve` reads."""

import shutil

import pytest
import yaml
from prefect import get_client
from prefect.events import AutomationCore
from prefect.flows import load_flow_from_entrypoint

from arno import flows
from arno.engine.prefect import schedules
from support.lab import REPOSITORY


def test_the_example_files_are_valid(prefect_server):
    found = schedules.load(REPOSITORY / "deployments/collections.toml", flows.index.fn)
    assert found["theses"].timezone == "Europe/Rome"
    assert found["catalogue"].parameters["keep"] == 10
    listed = yaml.safe_load((REPOSITORY / "deployments/prefect.yaml").read_text())["deployments"]
    names = {load_flow_from_entrypoint(each["entrypoint"], use_placeholder_flow=False).name for each in listed}
    assert names == {"research", "index", "sweep", "tune", "annotate", "service", "assistant", "rerun"}
    automation = AutomationCore(**yaml.safe_load((REPOSITORY / "deployments/automations.yaml").read_text()))
    with get_client(sync_client=True) as client:
        client.delete_automation(client.create_automation(automation))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("30 2 * * *", "nightly", "cron: give minute, hour"),
        ("Europe/Rome", "Pisa", "timezone: give a name"),
        ("include", "includes", "Did you mean include?"),
        ("keep = 10", "keep = -1", "keep: Input should be greater"),
        ("keep = 10", "confirm_removals = true", "confirm_removals is not a known key"),
        ("[collections.theses]", "[theses]", "must hold tables named"),
        ("", "", "Prefect has no such block"),
    ],
)
def test_a_wrong_file_of_collections_is_refused(lab, old, new, message):
    shutil.copy(REPOSITORY / "deployments/collections.toml", ".")
    lab.edit("collections.toml", old, new)
    assert message in lab.text("serve", "collections.toml", expect=2).err


@pytest.mark.parametrize(("cron", "hours"), [("30 2 * * *", 36), ("* * * * *", 1 + 1 / 60), ("0 2 * * 1-5", 108)])
def test_a_collection_is_overdue_well_after_its_longest_pause(cron, hours):
    collection = schedules.ScheduledCollection(cron=cron, timezone="UTC", parameters={})
    assert collection.overdue.total_seconds() == pytest.approx(hours * 3600)
