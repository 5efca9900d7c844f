"""What is withdrawn is gone, stays out, and takes no more with it than it must."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

import arno
from arno.namespace.storage import Storage
from arno.system import host
from support.lab import holders, until
from support.withdrawing import everywhere, in_prefect, with_artifact_event
from support.withdrawing import word as word


@contextmanager
def unwritable(folder):
    """Permissions do not hold root back, and the immutable flag does."""
    lock, unlock = (["chmod", "a-w"], ["chmod", "u+w"]) if os.geteuid() else (["chattr", "+i"], ["chattr", "-i"])
    subprocess.run([*lock, folder], check=True)
    try:
        yield
    finally:
        subprocess.run([*unlock, folder], check=True)


@pytest.mark.slow
def test_the_text_leaves_prefect_too_and_a_release_from_before_the_read_stays(lab, word):
    lab.run()
    lab.run("--fail", expect=1)
    until(lambda: in_prefect(word) == ["logs", "artifacts", "flow_runs"])
    answer, event = with_artifact_event(lambda: lab.arno("withdraw", "notes/patient.txt", "--yes").json)
    assert word not in event.model_dump_json()
    assert answer["releases"] == ["after@1"]
    assert answer["left"] == []
    assert everywhere(lab, word) == []
    assert arno.release("before")["it"].value == "harmless"
    assert lab.arno("verify", "before").json["counts"].keys() == {"ok"}
    assert answer["limits"][0] == "Searched project default."


@pytest.mark.slow
def test_withdrawn_contents_stay_out_under_any_name_until_that_is_lifted(lab, word):
    shutil.copytree("notes", "backup")
    lab.run("--folder", "backup")
    lab.text("withdraw", "notes/patient.txt", "--yes", "--reason", "consent withdrawn")
    assert holders(lab.home, word) == []

    # The contents are refused under their own name and under another.
    lab.write("notes/third.txt", "new")
    os.rename("backup/patient.txt", "backup/renamed.dat")
    assert "withdrew this source's patient.txt" in lab.run(expect=2).err
    assert "withdrew this source's renamed.dat" in lab.run("--folder", "backup", expect=2).err

    # A listing leaves the contents out, and a step that declares the file is refused.
    lab.code(
        """
        from arno import listing
        @step
        def gather(ctx, files): return {f.path: ctx.fetch(files, f, ctx.out / f.path) for f in files.files()}
        @step(files="notes")
        def declared(): pass
        @flow
        def main(): return gather(listing("backup")).value, listing("backup").value
        @flow
        def shipped(): declared()
        """,
        "other.py",
    )
    fetched = {"other.txt": True, "renamed.dat": False}
    assert lab.arno("run", "other.py:main").result == [fetched, {"withdrawn": ["renamed.dat"]}]
    assert "patient.txt, whose contents were withdrawn" in lab.text("run", "other.py:shipped", expect=2).err
    assert holders(lab.home, word) == []

    # Lifting takes a reason, and lets the contents in again.
    assert "add --reason" in lab.text("withdraw", "notes/patient.txt", "--lift", expect=2).err
    lab.text("withdraw", "notes/patient.txt", "--lift", "--reason", "consent was given again")
    os.rename("backup/renamed.dat", "backup/patient.txt")
    assert lab.run("--folder", "backup").result[0] == f"ordinary {word}"
    assert lab.arno("verify", "last").json["counts"].keys() == {"ok"}
    [listed] = lab.arno("withdraw").json["withdrawals"]
    assert listed["state"] == "lifted"
    assert listed["reason"] == "consent withdrawn"
    assert listed["lifts"][0]["reason"] == "consent was given again"

    # A lift counts only while the key that signed it is trusted.
    (lab.home / "keys").rename(lab.home / "keys of a stranger")
    assert "withdrew this source's patient.txt" in lab.run(expect=2).err


def test_the_refusal_of_a_restricted_source_names_the_withdrawn_file_only_in_the_logs(lab, word):
    lab.code("""
        @flow
        def main(): source("notes", "restricted")
    """)
    lab.text("withdraw", "notes/patient.txt", "--yes", "--all-projects")
    assert "patient.txt" not in lab.run(expect=2).json["error"]
    assert "patient.txt" in lab.text("logs", "last").out


@pytest.mark.slow
def test_a_withdrawal_that_stops_half_way_says_what_is_left_and_can_be_repeated(lab, word):
    run = lab.run()
    attempt = os.path.dirname(run.step("read")["output"]["uri"])
    with unwritable(attempt):
        for _ in range(2):
            answer = lab.arno("withdraw", "notes/patient.txt", "--yes", expect=1).json
            assert not answer["erased"]
            assert f"{attempt}/log.txt" in str(answer["left"])
            assert "unfinished" in lab.text("verify", run.json["id"], expect=1).out
        assert "is unfinished" in lab.text("withdraw", "notes/patient.txt", "--lift", "--reason", "x", expect=2).err
        assert set(map(str, holders(lab.home, word))) <= {f"{attempt}/{name}" for name in os.listdir(attempt)}

    # Once the folder is writable, repeating the command finishes the withdrawal, even with the source gone.
    shutil.rmtree("notes")
    assert lab.arno("withdraw", "notes/patient.txt", "--yes").json["erased"]
    assert everywhere(lab, word) == []
    assert lab.arno("verify", run.json["id"]).json["ok"]
    assert len(lab.arno("withdraw").json["withdrawals"]) == 1


@pytest.mark.slow
def test_a_deletion_that_reports_success_and_deletes_nothing_is_noticed(lab, word, monkeypatch):
    lab.run()
    remove = Storage.remove
    monkeypatch.setattr(Storage, "remove", lambda storage, at: None if at.endswith("/out") else remove(storage, at))
    assert "out: It is still there" in lab.text("withdraw", "notes/patient.txt", "--yes", expect=1).out


@pytest.mark.slow
def test_prefect_being_away_leaves_the_withdrawal_unfinished(lab, word, monkeypatch):
    lab.run()
    with monkeypatch.context() as patch:
        patch.setenv("PREFECT_API_URL", "http://127.0.0.1:9/api")
        assert "logs and artifacts in Prefect" in lab.text("withdraw", "notes/patient.txt", "--yes", expect=1).out
    lab.text("verify", "last", expect=1)
    lab.text("withdraw", lab.arno("withdraw").json["withdrawals"][0]["id"], "--yes")
    assert everywhere(lab, word) == []


@pytest.mark.slow
def test_it_goes_by_the_namespace_when_the_catalog_lacks_the_run(lab, word):
    lab.text("exec", "--", "true")
    with closing(sqlite3.connect(lab.home / "catalog.db")) as catalog:
        catalog.execute("VACUUM INTO ?", [str(lab.folder / "earlier.db")])
    lab.run()
    lab.run("--fail", expect=1)
    lab.overlay(f'catalog = "sqlite:///{lab.folder}/earlier.db"')
    assert len(lab.arno("withdraw", "notes/patient.txt", "--yes").json["runs"]) == 2
    assert holders(lab.home / "namespace", word) == []
    assert in_prefect(word) == []
    lab.overlay("")
    lab.text("withdraw", "notes/patient.txt", "--yes")
    assert everywhere(lab, word) == []


@pytest.mark.slow
def test_every_project_that_may_be_written_is_covered_and_the_others_are_named(lab, word):
    for project in ("default", "theirs", "closed"):
        shutil.copytree("notes", project)
        lab.run("--folder", project, "--project", project)
    shutil.rmtree("default")
    namespace = lab.home / "namespace/internal"
    with unwritable(namespace / "closed"):
        assert "may not write project closed" in lab.text("withdraw", "default/patient.txt", "--yes").out
    assert {file.relative_to(namespace).parts[0] for file in holders(namespace, word)} == {"closed"}
    assert "withdrew this source" in lab.run("--project", "theirs", expect=2).err

    lab.text("withdraw", "notes/patient.txt", "--lift", "--reason", "consent was given again")
    lab.run("--project", "theirs")


@pytest.mark.slow
def test_a_withdrawal_in_one_named_project_stays_there_until_all_projects_are_asked_for(lab, word):
    lab.run()
    lab.run("--project", "theirs")
    theirs = lab.home / "namespace/internal/theirs"
    [name] = lab.arno("withdraw", "notes/patient.txt", "--yes", "--project", "default").json["ids"]
    lab.text("withdraw", name, "--yes")
    assert holders(theirs, word)
    lab.text("withdraw", name, "--yes", "--all-projects")
    assert everywhere(lab, word) == []


@pytest.mark.slow
def test_a_file_of_an_unknown_kind_keeps_a_withdrawal_unfinished(lab, word):
    run = lab.run().json["id"]
    zone = lab.home / "namespace/internal/default"
    lab.write(zone / "answers/1/text.json", word)
    lab.write(zone / f"runs/{run}/notes.txt", word)
    left = lab.arno("withdraw", "notes/patient.txt", "--yes", expect=1).json["left"]
    assert [line.partition(" is of a kind that Arno does not know")[0] for line in left] == [
        f"{zone}/answers",
        f"{zone}/runs/{run}/notes.txt",
    ]
    assert lab.arno("withdraw").json["withdrawals"][0]["state"] == "unfinished"

    shutil.rmtree(zone / "answers")
    (zone / f"runs/{run}/notes.txt").unlink()
    assert lab.arno("withdraw", "notes/patient.txt", "--yes").json["erased"]


@pytest.mark.slow
def test_it_finds_what_was_made_by_ways_other_than_a_steps_inputs(lab, word):
    lab.code("""
        from arno import Catalog
        @step
        def shout(ctx, data): (ctx.out / "loud").write_text(ctx.path(data).read_text() + "!")
        @step
        def echo(text): return text
        @step(files="notes")
        def declared(): return Path("notes/patient.txt").read_text()
        @flow
        def first(): return source("notes/patient.txt").path().read_text(), shout(source("notes/patient.txt"))
        @flow
        def from_the_catalog(run: str): echo(Catalog().result(run)[0] + "?")
        @flow
        def from_an_artifacts_folder(uri: str): shout(source(f"{uri}/loud"))
        @flow
        def shipped(): declared()
        @flow
        def killed():
            echo(source("notes/patient.txt").path().read_text() + ".")
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    first = lab.arno("run", "flow.py:first")
    lab.arno("run", "flow.py:from_the_catalog", "--run", first.json["id"])
    lab.arno("run", "flow.py:from_an_artifacts_folder", "--uri", first.result[1]["uri"])
    shipped = lab.arno("run", "flow.py:shipped")
    lab.start("run", "flow.py:killed").wait(expect=-signal.SIGKILL)
    lab.text("withdraw", "notes/patient.txt", "--yes")
    assert everywhere(lab, word) == []
    assert lab.arno("verify", shipped.json["id"]).json["ok"]


def test_a_step_that_another_run_calls_without_the_data_is_not_withdrawn(lab, word):
    lab.code("""
        @step
        def setup(): return "harmless"
        @flow
        def main(): source("notes/patient.txt").path(); setup()
        @flow
        def other(): return publish("unrelated", {"it": setup()})
    """)
    lab.run()
    lab.arno("run", "flow.py:other")
    assert lab.arno("withdraw", "notes/patient.txt", "--yes").json["releases"] == []


@pytest.mark.parametrize("what", ["nothing.txt", "last", "after", "empty.txt"])
def test_what_names_no_data_is_refused(lab, word, what):
    lab.write("empty.txt", "")
    lab.run()
    lab.text("withdraw", what, "--yes", expect=2)
    assert lab.arno("withdraw").json["withdrawals"] == []
    assert "Did you mean default?" in lab.text("withdraw", "notes/patient.txt", "--project", "defalt", expect=2).err


@pytest.mark.slow
def test_the_private_prefect_server_keeps_no_byte_of_it(lab, word):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    env["ARNO_PREFECT_IDLE_MINUTES"] = "0.5"
    lab.spawn(sys.executable, "-m", "arno", "run", "flow.py:main", "--fail", env=env).wait(expect=1)
    until(lambda: holders(lab.home / "prefect", word))
    lab.spawn(sys.executable, "-m", "arno", "withdraw", "notes/patient.txt", "--yes", env=env).wait()
    assert holders(lab.home, word) == []
    (lab.home / "prefect/in-use").unlink()  # which ends the server, once it has written what it had in hand
    server = json.loads((lab.home / "prefect/server.json").read_text())["process"]
    until(lambda: not host.is_alive(server))
    assert holders(lab.home, word) == []


@pytest.mark.long
def test_a_colleagues_private_prefect_server_keeps_a_withdrawal_unfinished_until_they_clear_it(lab, word, tmp_path):
    zones = "\n".join(f'zones.{level} = "{tmp_path}/{level}"' for level in ("public", "internal"))
    site = lab.write("site.toml", f'trusted_keys = "{tmp_path}/keys"\n{zones}')
    (tmp_path / "keys").mkdir()

    def as_user(name, *words, expect=0):
        env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_API")}
        env |= {"LOGNAME": name, "ARNO_HOME": str(tmp_path / name), "ARNO_SITE": str(site)}
        env["ARNO_PREFECT_IDLE_MINUTES"] = "0.5"
        return lab.spawn(sys.executable, "-m", "arno", *words, "--json", env=env).wait(expect).json

    shutil.copy(as_user("ada", "site", "key")["file"], tmp_path / "keys/ada-laptop.pub")
    as_user("ada", "run", "flow.py:main")
    until(lambda: holders(tmp_path / "ada/prefect", word))
    [left] = as_user("ben", "withdraw", "notes/patient.txt", "--yes", expect=1)["left"]
    assert left.startswith("The logs in the Prefect server of ada-laptop. Ask")
    assert as_user("ada", *left.partition("to run: arno ")[2].split())["erased"]
    assert holders(tmp_path / "ada", word) == []


@pytest.mark.long
def test_a_collection_stays_whole_through_a_withdrawal_that_is_killed_again_and_again(
    lab, word, tiny_model, monkeypatch
):
    lab.arno("run", "index", "--source", "notes", "--name", "c", "--model", tiny_model)
    generator = random.Random(0)
    point = 0
    status = None
    while status != 0:
        monkeypatch.setenv("ARNO_TEST_DIE_AT", str(point := point + generator.randint(2, 10)))
        print(answer := lab.start("withdraw", "notes/patient.txt", "--yes").wait(expect=None))
        status = answer.status
        assert status in (0, -signal.SIGKILL)
        found = [hit.id for hit in arno.search("c", "ordinary")]
        is_ordered = bool(lab.arno("withdraw").json["withdrawals"])
        assert found == (["other.txt"] if is_ordered else ["other.txt", "patient.txt"])
    assert [hit.id for hit in arno.search("c", "ordinary")] == ["other.txt"]
    assert everywhere(lab, word) == []
    assert lab.arno("verify", "c").json["ok"]
