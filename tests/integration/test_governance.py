import os
import re
import shutil
from datetime import UTC, datetime

import pytest
from prefect import get_client

import arno
from arno.engine.workspace import Workspace
from arno.namespace import approvals
from arno.namespace.approvals import Approval, Petition
from arno.namespace.signing import peek
from support import portals, webhooks
from support.lab import holders, until
from support.leaks import outside_the_zone
from support.pages import Page
from support.serving import serving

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


def test_a_notice_says_that_a_run_awaits_an_approval(lab, act_as):
    with webhooks.listening() as webhook:
        driver, request = waiting(lab, "run", "flow.py:main", "--notify", webhook.block)
        (notice,) = webhook.notices
        assert f"awaits an approval. An approver answers with: arno approve {request}" in notice
        assert "names are removed" not in notice
        lab.text("cancel", "last")
        driver.wait(expect=1)
        assert "was cancelled" in webhook.notices[-1]


@pytest.mark.slow
def test_declassifying_waits_for_another_approver_and_is_bound_to_the_digest(lab, act_as):
    driver, request = waiting(lab)

    # Neither the requester nor a colleague who is no approver may answer.
    assert "someone else must answer" in lab.text("approve", request, "--reason", "fine", expect=2).err
    act_as("colleague")
    assert "not that of an approver" in lab.text("approve", request, "--reason", "fine", expect=2).err
    driver.kill()  # the request outlives the driver

    # The steward may.
    act_as("steward")
    assert "names are removed" in lab.text("approve").out
    lab.text("approve", request, "--reason", "read every line")
    assert lab.arno("approve").json["requests"] == []

    # The resumed run declassifies the output, and its lineage records the approval.
    act_as("researcher")
    done = lab.arno("resume", "last")
    assert done.result["sensitivity"] == "internal"
    assert arno.Catalog().result("last").value == "X is well"
    nodes = lab.arno("lineage", "last").json["nodes"]
    assert [node["kind"] for node in nodes] == ["source", "step", "declassified", "step"]
    approval = nodes[2]["details"]["approval"]
    assert approval["approver"] == "steward"
    assert approval["reason"] == "read every line"
    assert len(approval["approver_key"]) == 64
    assert lab.arno("verify", "last").json["counts"].keys() == {"ok"}

    # The same contents need no second approval.
    assert lab.run().states == ["reused", "reused"]
    assert [step["verdict"] for step in lab.arno("rerun", "last").steps] == ["identical"] * 2

    # A withdrawal reaches what was made from the declassified copy.
    assert len(lab.arno("withdraw", "notes.txt").json["artifacts"]) >= 4

    # Other contents need a new approval, which the steward may refuse.
    lab.write("notes.txt", "NAME is ill")
    driver, other = waiting(lab)
    act_as("steward")
    lab.text("approve", other, "--refuse", "--reason", "a diagnosis remains")
    assert other != request
    assert "steward refused" in driver.wait(expect=1).err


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


def test_an_answer_is_credited_to_the_key_that_signed_it_and_binds_what_was_shown(lab, act_as):
    waiting(lab)
    act_as("steward")
    space = Workspace()
    [address] = space.listed("approvals")
    petition = peek(space.storage, address, Petition)
    folder = os.path.dirname(address)
    fields = {"petition": petition.id, "granted": True, "approver_key": space.keyring.key_id, "reason": ""}
    space.keyring.save(space.storage, approvals.answer_at(folder), Approval(**fields, approver="other", created=0))
    assert approvals.answer(space.storage, space.keyring, space.site, folder, petition).approver == "steward"
    withdrawal = petition.model_copy(update={"action": "withdraw", "contents": ("a",)})
    assert withdrawal.id != withdrawal.model_copy(update={"contents": ("b",)}).id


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


def now():
    return datetime.now(UTC).isoformat()


def test_a_replaced_steward_and_a_replaced_key_leave_earlier_releases_valid(lab, act_as, tmp_path):
    def share(approver, notes):
        act_as("researcher")
        lab.write("notes.txt", notes)
        driver, request = waiting(lab, "run", "flow.py:share")
        if approver != "steward":
            act_as("steward")
            assert "is not that of an approver" in lab.text("approve", request, "--reason", "x", expect=2).err
        act_as(approver)
        lab.text("approve", request, "--reason", "fine")
        return driver.wait().result

    assert share("steward", "one") == "notes@1"

    # A replaced steward's approval verifies once the site file gives that steward's period.
    lab.edit("site.toml", '["steward", "researcher"]', '["colleague"]')
    assert "approvers of that time" in lab.text("verify", "notes@1", expect=1).out
    lab.edit("site.toml", "approvers =", f"approver_periods.steward.until = {now()}\napprovers =")
    assert share("colleague", "two") == "notes@2"

    # An approver's new key counts as the same person, and all the releases still verify.
    periods = f'[colleague]\nuntil = {now()}\n[colleague-2]\nperson = "colleague"\nsince = {now()}'
    act_as("colleagues-new-laptop")
    shutil.copy(lab.arno("site", "key").json["file"], tmp_path / "keys/colleague-2.pub")
    (tmp_path / "keys/periods.toml").write_text(periods)
    assert share("colleagues-new-laptop", "three") == "notes@3"
    assert all(lab.arno("verify", *what).json["ok"] for what in (["notes@1"], ["notes@2"], ["notes@3"], []))
    assert [each["answer"]["approver"] for each in lab.arno("approve", "--all").json["requests"]][1:] == [
        "colleague"
    ] * 2


def test_a_retired_key_signs_nothing_and_what_it_signs_all_the_same_is_refused(lab, act_as, tmp_path):
    lab.code("@step\ndef work(n): return n\n@flow\ndef main(n: int): return publish('r', {'n': work(n)})")
    lab.run("--n", 1)
    (periods := tmp_path / "keys/periods.toml").write_text(f"researcher.until = {now()}")
    assert "so it signs nothing now" in lab.run("--n", 2, expect=2).err

    # A site file that lacks the periods lets the retired key sign, but a colleague refuses what it signed.
    lab.run(
        "--n",
        2,
        "--site",
        lab.write("thiefs.toml", lab.folder.joinpath("site.toml").read_text().replace("/keys", "/none")),
    )
    act_as("colleague")
    assert "counts only until" in lab.text("get", "r", expect=2).err
    assert arno.release("r@1")["n"].value == 1
    assert lab.run("--n", 1).states == ["reused"]
    assert lab.run("--n", 2).states == ["done"]
    assert lab.arno("verify", expect=1).json["counts"]["untrusted"] == 2

    # A mistake in the file of periods is named.
    for text, words in (
        ("reseacher.until = 2020-01-01", "Did you mean researcher"),
        ('steward.until = "soon"', "steward.until"),
    ):
        periods.write_text(text)
        assert words in lab.text("get", "r@1", expect=2).err


def test_a_withdrawal_takes_a_second_person_each_time_where_the_site_says_so(lab, act_as):
    lab.edit("site.toml", "approvers =", "approve_withdrawals = true\napprovers =")
    lab.code("@flow\ndef main(): return publish('r', {'n': source('notes.txt')})")
    lab.run()
    words = ("withdraw", "notes.txt", "--yes", "--reason", "asked")
    assert "add --reason" in lab.text(*words[:3], expect=2).err
    [request] = re.findall(r"arno approve (\w+)", lab.text(*words, expect=1).err)
    assert "someone else must answer" in lab.text("approve", request, "--reason", "mine", expect=2).err
    for answer, status in ((["--refuse"], 1), ([], 0)):
        assert arno.release("r")["n"].path().read_text() == "NAME is well"
        act_as("steward")
        lab.text("approve", request, "--reason", "because", *answer)
        act_as("researcher")
        lab.text(*words, expect=status)
    lab.text("withdraw", "notes.txt", "--lift", "--reason", "consent again")
    assert request not in lab.text(*words, expect=1).err
    actions = [each["action"] for each in lab.arno("audit").json["events"]]
    assert actions[-6:] == ["refuse", "get", "approve", "withdraw", "lift", "request"]


def test_declassified_data_is_no_longer_restricted_under_its_own_name(lab, act_as):
    lab.code(
        FLOW.replace(
            'use(declassify(scrub(source("notes.txt", "restricted")),', '(declassify(source("notes.txt", "restricted"),'
        )
    )
    driver, request = waiting(lab)
    assert arno.source("notes.txt").sensitivity == "restricted"
    act_as("steward")
    lab.text("approve", request, "--reason", "it names nobody")
    driver.wait()
    assert arno.source("notes.txt").sensitivity == "internal"
    lab.write("notes.txt", "NAME is ill")
    assert arno.source("notes.txt").sensitivity == "restricted"


def test_a_restricted_read_that_cannot_be_recorded_is_refused(lab, act_as, tmp_path):
    lab.code(FLOW)
    driver, request = waiting(lab, "run", "flow.py:share")
    act_as("steward")
    lab.text("approve", request, "--reason", "fine")
    driver.wait()
    shutil.rmtree(tmp_path / "restricted/default/audit")
    (tmp_path / "restricted/default/audit").touch()  # no event can be written beneath a file
    for words in (["get", "notes"], ["get", "last"], ["logs", "last"], ["show", "last"], ["table"]):
        assert "Each read of restricted data is recorded" in lab.text(*words, expect=1).err
    assert not list(lab.folder.rglob("clean.txt"))
    with pytest.raises(arno.ArnoError, match="Each read of restricted data is recorded"):
        arno.release("notes")


@pytest.mark.slow
def test_a_run_from_the_form_needs_two_approvers_and_a_signed_one_needs_one(lab, act_as, monkeypatch):
    monkeypatch.setenv("ARNO_PROJECT", project := f"p{os.urandom(4).hex()}")
    lab.edit("site.toml", '"researcher"]', '"researcher", "colleague"]')
    lab.edit("flow.py", "def share():", "def share(patient: str):")
    word = f"PLANTED{project}"

    def waiting_request():
        until(lambda: lab.arno("approve").json["requests"])
        return lab.arno("approve").json["requests"][0]

    def approve_as(name, request):
        act_as(name)
        return lab.arno("approve", request["id"], "--reason", "fine").json["state"]

    with serving(lab, "--flow", "flow.py:share"), get_client(sync_client=True) as client:
        # A run from the form needs two different approvers.
        deployment = client.read_deployment_by_name(f"share/{project}")
        client.create_flow_run_from_deployment(deployment.id, parameters={"patient": "typed in"})
        request = waiting_request()
        assert [approve_as(name, request) for name in ("steward", "steward")] == ["waiting", "waiting"]
        assert "So far it has that of steward" in lab.text("approve").out
        assert approve_as("colleague", request) == "granted"
        until(lambda: lab.workspace.index.run("last").state == "done")
        assert lab.arno("verify", "notes").json["counts"].keys() == {"ok"}

        # A signed run needs one approver, who is not its author.
        lab.text("run", "flow.py:share", "--patient", word, "--detach", "--conversation", "c-42", "--tool", "agent")
        request = waiting_request()
        assert "someone else must answer" in lab.text("approve", request["id"], "--reason", "mine", expect=2).err
        assert approve_as("steward", request) == "granted"
        until(lambda: lab.workspace.index.run("last").state == "done")

    run = lab.workspace.index.run("last")
    assert run.conversation == "c-42"
    assert run.tool == "agent"

    # The run's parameter is recorded, and stays in the restricted zone.
    assert lab.arno("show", "last").json["parameters"] == {"patient": word}
    assert outside_the_zone(lab, word) == holders(lab.folder.parent / "internal", word) == []


def test_a_run_says_that_it_awaits_an_approval_until_it_has_one(lab, act_as):
    lab.edit("flow.py", '"notes.txt", "restricted")), "internal"', '"notes.txt")), "public"')
    driver, request = waiting(lab)
    run = lab.workspace.index.run("last")
    page = Page.of_last_run(lab)
    assert f"Waiting for steward: arno approve {request}" in run.awaits
    assert page.run.tags == ["awaits approval"]
    assert run.awaits in lab.text("show", run.id).out
    assert "awaits approval" in lab.text("runs").out
    base, link = portals.start(lab)
    api = portals.client(base, link.partition("token=")[2])
    assert "awaits approval" in api.get("/runs").text
    assert run.awaits in api.get(f"/runs/{run.id}").text

    act_as("steward")
    lab.text("approve", request, "--reason", "fine")
    driver.wait()
    assert page.run.tags == []
    assert api.get(f"/api/runs/{run.id}").json()["awaits"] is None


@pytest.mark.parametrize("flow", ["index", "research", "exec"])
def test_a_restricted_run_that_nobody_could_approve_is_refused_before_any_work(lab, tiny_model, flow):
    lab.write("docs/a.txt", "bapa")
    words = ["run", flow, "--source", "docs", "--name", "c", "--model", tiny_model, "--sensitivity", "restricted"]
    if flow == "exec":
        words = ["exec", "--sensitivity", "restricted", "--publish", "c", "--", "touch", "made"]
    reason = (
        "Nobody could let this run publish restricted data. This takes an approval, and the site names no approvers."
    )
    assert reason in lab.text(*words, expect=2).err
    assert reason in Page.of_last_run(lab).run.state.message
    assert lab.workspace.index.calls(lab.workspace.index.run("last").id) == []
