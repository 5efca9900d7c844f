import os
import re
import shutil

import pytest

import arno
from arno.engine.workspace import Workspace
from arno.namespace import approvals
from arno.namespace.approvals import Approval, Petition
from arno.namespace.signing import peek
from support.lab import until

FLOW = """
    from arno import declassify
    @step
    def scrub(ctx, notes): (ctx.out / "clean.txt").write_text(ctx.path(notes).read_text().replace("NAME", "X"))
    @step
    def use(ctx, clean): return ctx.path(clean / "clean.txt").read_text()
    @flow
    def main(): return use(declassify(scrub(source("notes.txt", "restricted")), "internal", "names are removed"))
    @flow
    def share(): return publish("notes", {"clean": scrub(source("notes.txt", "restricted"))})
"""


@pytest.fixture
def act_as(lab, tmp_path, monkeypatch):
    """A site shared by a researcher, a steward who may approve, and a colleague who may not."""
    zones = "\n".join(f'zones.{level} = "{tmp_path}/{level}"' for level in ("public", "internal", "restricted"))
    keys = f'trusted_keys = "{tmp_path}/keys"\napprovers = ["steward", "researcher"]\ncatalog = "sqlite:///{tmp_path}/catalog.db"'
    monkeypatch.setenv("ARNO_SITE", str(lab.write("site.toml", f"{keys}\n{zones}")))
    (tmp_path / "keys").mkdir()

    def act_as(name):
        monkeypatch.setenv("ARNO_HOME", str(tmp_path / name))

    for name in ("steward", "colleague", "researcher"):
        act_as(name)
        shutil.copy(lab.arno("site", "key").json["file"], tmp_path / "keys" / f"{name}.pub")
    lab.code(FLOW)
    lab.write("notes.txt", "NAME is well")
    return act_as


def waiting(lab, *words):
    driver = lab.start(*words)
    until(lambda: "arno approve" in driver.err)
    return driver, re.findall(r"arno approve (\w+)", driver.err)[0]


@pytest.mark.slow
def test_declassifying_waits_for_another_approver_and_is_bound_to_the_digest(lab, act_as):
    driver, request = waiting(lab)
    assert "someone else must answer" in lab.text("approve", request, "--reason", "fine", expect=2).err
    act_as("colleague")
    assert "not that of an approver" in lab.text("approve", request, "--reason", "fine", expect=2).err
    driver.kill()  # the request outlives the driver
    act_as("steward")
    assert "names are removed" in lab.text("approve").out
    lab.text("approve", request, "--reason", "read every line")
    assert lab.arno("approve").json["requests"] == []

    act_as("researcher")
    done = lab.arno("resume", "last")
    assert (done.result["sensitivity"], arno.Catalog().result("last").value) == ("internal", "X is well")
    nodes = lab.arno("lineage", "last").json["nodes"]
    assert [node["kind"] for node in nodes] == ["source", "step", "declassified", "step"]
    approval = nodes[2]["details"]["approval"]
    assert (approval["approver"], approval["reason"], len(approval["approver_key"])) == (
        "steward",
        "read every line",
        64,
    )
    assert lab.arno("verify", "last").json["counts"].keys() == {"ok"}
    assert lab.run().states == ["reused", "reused"]
    assert [step["verdict"] for step in lab.arno("rerun", "last").steps] == ["identical"] * 2
    assert len(lab.arno("withdraw", "notes.txt").json["artifacts"]) >= 4

    lab.write("notes.txt", "NAME is ill")
    driver, other = waiting(lab)
    act_as("steward")
    lab.text("approve", other, "--refuse", "--reason", "a diagnosis remains")
    assert (other != request, "steward refused" in driver.wait(expect=1).err) == (True, True)


@pytest.mark.parametrize("forger", ["researcher", "colleague"])
def test_an_answer_written_by_anyone_else_is_ignored(lab, act_as, forger):
    driver, _ = waiting(lab)
    act_as(forger)
    space = Workspace()
    [address] = space.listed("approvals")
    petition = peek(space.storage, address, Petition)
    forged = Approval(
        petition=petition.id, granted=True, approver=forger, approver_key=space.keyring.key_id, reason="", created=0
    )
    space.keyring.save(space.storage, approvals.answer_at(os.path.dirname(address)), forged)
    until(lambda: "An answer is ignored" in driver.err)
    assert driver.process.poll() is None
    assert len(lab.arno("approve").json["requests"]) == 1


def test_publishing_restricted_data_takes_an_approval(lab, act_as):
    driver, request = waiting(lab, "run", "flow.py:share")
    assert lab.arno("releases").json["releases"] == []
    act_as("steward")
    lab.text("approve", request, "--reason", "for the ward")
    assert driver.wait().result == "notes@1"
    assert lab.arno("releases").json["releases"][0]["sensitivity"] == "restricted"
    assert lab.arno("verify", "notes").json["ok"]


def test_a_site_with_no_approvers_refuses_at_once(lab):
    lab.code(FLOW)
    lab.write("notes.txt", "x")
    assert "names no approvers" in lab.run(expect=2).err


@pytest.mark.slow
def test_a_run_of_a_deployment_is_recorded_as_unauthenticated(lab):
    from prefect.deployments import run_deployment

    lab.code("@step\ndef one(): pass\n@flow\ndef served(): one()\nif __name__ == '__main__': served.serve('it')")
    server = lab.spawn(
        "python", "flow.py", env=os.environ | {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PYTHONUNBUFFERED": "1"}
    )
    until(lambda: "polling" in server._text(0))
    state = run_deployment("served/it", timeout=120, poll_interval=1).state
    assert state.is_completed(), server._text(0) + server._text(1)
    assert lab.arno("lineage", "last").json["nodes"][0]["details"]["user"] == "unauthenticated"
