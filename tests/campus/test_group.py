"""Ada, whose umask is 022, and Ben, whose umask is 077, share a project. Eve is outside it."""

import csv
import io
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from arno.catalog import schema
from infra.testbed.users import ADA, BEN, GROUP, OUTSIDER, STEWARD, as_root
from support.counting import COUNTER
from support.group import bare_group as bare_group
from support.group import group as group
from support.lab import REPOSITORY, until

PUBLISHING = """
    @step
    def weights(ctx, n):
        (ctx.out / "deep").mkdir(0o700)
        os.close(os.open(ctx.out / "deep/model.safetensors", os.O_CREAT, 0o600))
        (ctx.out / "run.sh").touch(0o777)
        (ctx.out / "run.sh").chmod(0o777)
        return n
    @flow
    def main(n: int = 1): return publish("model", {"weights": weights(n)})
    @flow
    def draft(n: int): return weights(n).value
"""


@as_root()
def access_within(root):
    """Each kind of entry, with its group and its mode."""
    return {(path.group(), stat.filemode(path.stat().st_mode)) for path in root.rglob("*")}


@pytest.mark.parametrize(("first", "second", "target"), [(ADA, BEN, "gb10"), (BEN, ADA, "xe9640")])
def test_two_members_reuse_resume_cancel_and_collect_each_others_work(group, first, second, target):
    gate = group.store / f"public/{group.project}"
    counter = COUNTER.replace("count(os.getcwd())", f"count({str(gate)!r})")
    with group.acting(first) as lab:
        lab.code(PUBLISHING)
        assert lab.run("--on", f"weights={target}").result == "model@1"
        unneeded = Path(
            lab.arno("run", "flow.py:draft", "--n", 7, "--on", f"weights={target}").steps[0]["output"]["uri"]
        )
        lab.code(counter, "slow.py")
        driver = lab.start("run", "slow.py:main", "--on", f"count={target}")
        until(lambda: "counting from" in driver.err)
        driver.kill()  # so that a colleague must stop a job that is not theirs

    # The second member cancels and resumes the first one's run.
    with group.acting(second) as lab:
        slow = lab.arno("cancel", "last").json
        assert slow["state"] == "cancelled"
        until(lambda: list((group.store / "internal" / group.project).glob("steps/*/1/1/checkpoints/*/manifest.json")))
        (gate / "gate").touch()
        resumed = lab.arno("resume", slow["id"])
        assert resumed.result > 0
        assert resumed.endings("count") == ["cancelled", "done"]
        assert resumed.json["user"] == second
        assert resumed.json["earlier_users"] == [first]

        # They also reuse, fetch and collect the first one's outputs.
        lab.code(PUBLISHING)
        assert lab.run().states == ["reused"]
        assert lab.run("--n", 2).result == "model@2"
        lab.text("get", "model@1")
        items = lab.arno(
            "gc", "--delete", "--keep-days", 0, "--grace-hours", 0, "--give-up-old", "--all-projects"
        ).json["items"]
        assert {item["state"] for item in items} == {"deleted"}
        assert not unneeded.exists()

    # Everything verifies, and the audit trail and the usage say who did what.
    with group.acting(first) as lab:
        assert all(lab.arno("verify", *what).json["ok"] for what in (["model@2"], [slow["id"]], []))
        events = {(each["action"], each["user"], each["signed_by"]) for each in lab.arno("audit").json["events"]}
        assert events >= {(action, second, second) for action in ("cancel", "resume", "publish", "get", "collect")}
        by_user = {row["user"]: row for row in lab.arno("usage", "--by", "user").json["usage"]}
        assert [(by_user[name]["attempts"], by_user[name]["reused_calls"]) for name in (first, second)] == [
            (3, 0),
            (3, 1),
        ]

    # All the files are open to the group, and to nobody else.
    modes = {mode for _, mode in access_within(group.store / "internal" / group.project)}
    assert modes == {"drwxrws---", "-rw-rw----", "-rwxrwx---"}
    assert {name for name, _ in access_within(group.store / "internal")} == {GROUP}


def test_an_outsider_learns_nothing_through_a_command_or_through_sql(group):
    with group.acting(ADA) as lab:
        lab.code(PUBLISHING.replace('"model"', '"planted"').replace("main", "planted_flow"))
        run = lab.arno("run", "flow.py:planted_flow").json
    digest = run["steps"][0]["output"]["digest"]
    commands = [["runs"], ["releases"], ["table"], ["audit"], ["usage"], ["approve"], ["gc"], ["withdraw"], ["verify"]]
    commands += [[name, "last"] for name in ("show", "logs", "cancel", "resume", "rerun", "debug", "export", "get")]
    commands += [["lineage", digest], ["diff", "last", "last"], ["search", "x", "x"], ["catalog", "rebuild"]]
    commands += [["usage", "--all-projects"], ["gc", "--all-projects"], ["withdraw", digest, "--all-projects"]]
    commands += [["site", "project", group.project, "--member", OUTSIDER, "--group", OUTSIDER], ["catalog", "migrate"]]
    group.administer("site", "project", "eves", "--group", OUTSIDER)

    # No command tells the outsider anything, even with zones of their own.
    with group.acting(OUTSIDER) as lab:
        said = {words[0]: lab.text(*words, expect=None) for words in commands[::-1]}
        lab.overlay(
            f'zones = {{public = "{lab.folder}/p", internal = "{lab.folder}/i", restricted = "{lab.folder}/r"}}'
        )
        past_the_store = [lab.text(*words, expect=None) for words in commands]
        assert "not a member" in lab.text("cancel", run["id"], expect=1).err
    assert "no releases that you may read" in said["releases"].out
    assert all("ask the administrator" in said[name].err for name in ("runs", "audit", "approve", "verify"))
    everything = "".join(each.out + each.err for each in [*said.values(), *past_the_store])
    assert not re.search(f"planted|{run['id']}|{ADA}|Traceback", everything)

    # SQL shows the outsider no row of the project, and lets them change none.
    for table in schema.metadata.tables:
        assert group.sql(f"SELECT count(*) FROM {table}", login=OUTSIDER) == "0\n"
    assert group.sql("SELECT name FROM project_roles", login=OUTSIDER) == "eves\n"
    assert group.sql("UPDATE runs SET cancel = true RETURNING id", login=OUTSIDER) == ""
    for statement in (
        f"INSERT INTO project_roles VALUES ('x', '{OUTSIDER}')",
        f"UPDATE project_roles SET name = '{group.project}'",
        f"INSERT INTO runs VALUES ('x', '{group.project}', 'done', 0, '{{}}')",
        f"INSERT INTO calls VALUES ('{run['id']}', 'k', 1, 1, 'done', '{{}}')",
        "TRUNCATE runs",
        "ALTER TABLE runs DISABLE ROW LEVEL SECURITY",
    ):
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            group.sql(statement, login=OUTSIDER)
        assert re.search("permission denied|row-level security|must be owner", refusal.value.stderr)

    # A member reads the project until they are removed from it.
    assert group.sql("SELECT id FROM runs", login=BEN) == f"{run['id']}\n"
    assert BEN not in group.administer("site", "project", group.project, "--remove", BEN).json["members"]
    with group.acting(BEN) as lab:
        assert "arno site project" in lab.text("runs", expect=1).err


def test_a_group_folder_needs_no_setting_up_and_site_check_mends_what_was_closed(bare_group):
    group = bare_group
    folder = bare_group.folder / "shared"
    with as_root():
        folder.mkdir()
        shutil.chown(folder, group=GROUP)
        folder.chmod(0o2770)
        zones = "".join(f'zones.{level} = "{folder}/{level}"\n' for level in ("public", "internal", "restricted"))
        group.site.write_text(f'catalog = "sqlite:///{folder}/catalog.db"\nscratch = "{folder}/scratch"\n{zones}')
        (folder / "scratch").mkdir()
        (folder / "scratch").chmod(0o1777)
    root = folder / "internal" / group.project
    with group.acting(BEN) as lab:
        assert lab.arno("site", "check").json["ok"]
        lab.code(PUBLISHING)
        lab.run()
        assert (folder / f"scratch/{BEN}/work").is_dir()
        assert not (lab.home / "work").exists()
        (root / "releases").chmod(0o2700)  # as the first release left it

    # A colleague meets the closed folder, and the check says how to mend it.
    with group.acting(ADA) as lab:
        assert f"belongs to {BEN}" in lab.text("releases", expect=1).err
        [failed] = (each for each in lab.arno("site", "check", expect=1).json["checks"] if not each["ok"])
        assert f"{root}/releases" in failed["detail"]
        assert "arno site check --mend" in failed["mend"]

    # Once its owner has mended it, the colleague can publish.
    with group.acting(BEN) as lab:
        assert "1 of its files and folders were mended" in lab.text("site", "check", "--mend").out
    with group.acting(ADA) as lab:
        lab.code(PUBLISHING)
        assert lab.run("--n", 2).result == "model@2"
    assert {mode for _, mode in access_within(root)} == {"drwxrws---", "-rw-rw----", "-rwxrwx---"}


def test_the_clinical_example_ends_with_a_listing_for_an_ethics_committee(group, tiny_model):
    group.settings(f'approvers = ["{STEWARD}"]\napprove_withdrawals = true\n')
    clinic = group.folder / "clinic"
    with as_root():
        (clinic / "notes").mkdir(parents=True)
        (clinic / "roster.txt").write_text("Firstnameone Surnameone\n")
        (clinic / "notes/a.txt").write_text("Surnameone is stable, at 120/80.")

    def approve(reason):
        with group.acting(STEWARD) as lab:
            [request] = lab.arno("approve").json["requests"]
            shown = lab.text("approve").out
            lab.text("approve", request["id"], "--reason", reason)
        return shown

    # Ada's run waits for the steward's approval.
    with group.acting(ADA) as lab:
        words = ("--folder", clinic / "notes", "--roster", clinic / "roster.txt", "--model", tiny_model)
        driver = lab.start("run", REPOSITORY / "examples/notes.py", *words, "--on", "embed=gb10")
        until(lambda: "arno approve" in driver.err or driver.process.poll() is not None)
    assert '1 file, 28 B\n    and the value {"' in approve("read every note")
    driver.wait()

    # Ben's withdrawal needs an approval too.
    withdrawing = ("withdraw", clinic / "notes/a.txt", "--yes", "--reason", "=consent was revoked")
    with group.acting(BEN) as lab:
        lab.text("get", "notes", "passages")
        assert f"Ask {STEWARD} to run" in lab.text(*withdrawing, expect=1).err
        assert lab.arno("withdraw").json["withdrawals"] == []
    assert "releases: notes@1" in approve("saw the letter")
    with group.acting(BEN) as lab:
        assert lab.arno(*withdrawing).json["erased"]

    # The audit trail lists who did what, and names no note.
    with group.acting(STEWARD) as lab:
        print(lab.text("audit").out)
        rows = list(csv.DictReader(io.StringIO(lab.text("audit", "--csv").out)))
        assert [each["state"] for each in lab.arno("approve", "--all").json["requests"]] == ["granted"] * 2
        assert lab.arno("verify").json["counts"] == {"ok": len(rows)}
    assert [(row["user"], row["action"], row["zone"]) for row in rows] == [
        (ADA, "run", "internal"),
        *[(ADA, "read", "restricted")] * 2,
        (ADA, "request", "restricted"),
        (STEWARD, "approve", "restricted"),
        (ADA, "declassify", "restricted"),
        (ADA, "publish", "internal"),
        (BEN, "get", "internal"),
        (BEN, "request", "restricted"),
        (STEWARD, "approve", "restricted"),
        (BEN, "withdraw", "restricted"),
    ]
    assert all(row["signed_by"] == row["user"] for row in rows)
    assert rows[2]["what"] == f"{clinic}/roster.txt"
    assert rows[4]["detail"] == "to declassify as internal: read every note"
    assert rows[-1]["in_words"].startswith(f"{BEN} withdrew data")
    assert f"erases release notes@1, the results of 1 run; it was read as {rows[1]['what']}" in rows[-1]["in_words"]
    assert "a.txt" not in str(rows)
