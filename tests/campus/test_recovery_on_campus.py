"""Drivers, jobs and services die, and runs come through."""

import os
import signal
import subprocess

import pytest
from prefect.client.orchestration import get_client
from prefect.states import Cancelling

from arno.backends.protocol import JobId
from infra.chaos import faults
from infra.chaos.campaign import play
from infra.testbed import kubernetes
from support.corpora import write_beir
from support.counting import checkpointed, counting
from support.lab import until


@pytest.mark.parametrize("target", ["gb10", "xe7745", "xe9640"])
def test_a_new_driver_attaches_to_the_live_job(site_lab, target):
    counting(site_lab, "--on", f"count={target}").kill()
    [run] = site_lab.arno("runs").json["runs"]
    assert run["state"] == "interrupted"
    os.remove("flow.py")
    resumed = site_lab.start("resume", "last")
    until(lambda: "attaches" in resumed.err)
    assert "is still running" in site_lab.text("resume", "last", expect=2).err
    site_lab.write("gate", "")
    answer = resumed.wait()
    assert answer.json["id"] == run["id"]
    assert answer.states == ["done", "done"]
    assert answer.endings("count") == ["done"]


def test_show_asks_slurm_about_the_job_of_a_driver_that_died(site_lab):
    def left():
        return site_lab.arno("show", "last").step("count")["attempts"][-1]

    counting(site_lab, "--on", "count=xe9640").kill()
    assert left()["detail"] == "its job is still running"
    subprocess.run(["scancel", left()["handle"]], check=True)
    until(lambda: left()["state"] != "live")
    assert "no result" in site_lab.text("show", "last").out

    run_id = site_lab.arno("resume", "last", "--detach").json["id"]
    follower = site_lab.start("logs", run_id, "--follow")
    until(lambda: "count, attempt 2 │ counting from" in follower.err)
    site_lab.write("gate", "")
    assert "count → xe9640" in follower.wait().json["driver"]


def test_ctx_map_resumes_by_shard_on_another_target(site_lab):
    site_lab.code("""
        from functools import partial
        def shard(folder, n):
            assert n < 3 or os.path.exists(f"{folder}/gate")
            with open(f"{folder}/ran", "a") as file: file.write(str(n))
            (Context.current().out / str(n)).write_text(str(n))
            return n
        @step(needs=Needs(resumable=True))
        def spread(ctx, folder): return ctx.map(partial(shard, folder), range(5))
        @flow
        def main():
            done = spread(os.getcwd())
            return done.value, "".join(path.read_text() for path in sorted(done.path().iterdir()))
    """)
    [note] = site_lab.run("--on", "spread=xe9640", expect=1).step("spread")["attempts"][0]["checkpoints"]
    assert note["kind"] == "shards"
    assert note["number"] == 3
    site_lab.write("gate", "")
    assert site_lab.run("--on", "spread=xe7745").result == [[0, 1, 2, 3, 4], "01234"]
    assert (site_lab.folder / "ran").read_text() == "01234"


def test_the_time_limit_warning_takes_a_checkpoint(site_lab, campus):
    driver = counting(site_lab, "--on", "count=xe9640")
    campus.run("scancel", "--batch", "--signal=USR1", site_lab.live()[0].handle)
    until(lambda: driver.err.count("counting from") == 2)
    site_lab.write("gate", "")
    assert driver.wait().endings("count") == ["timeout", "done"]


def test_a_step_longer_than_the_partitions_limit_finishes(site_lab, campus):
    site_lab.overlay('targets.xe9640 = {partition = "brief", max_minutes = 1}')
    driver = counting(site_lab, "--on", "count=xe9640", "--needs", "count.minutes=600")
    handle = site_lab.live()[0].handle
    assert "TimeLimit=00:01:00" in campus.run("scontrol", "show", "job", handle)
    # Slurm looks at its limits every 30 seconds. So its warning comes before this end, and never together with TERM.
    campus.run("scontrol", "update", f"JobId={handle}", "EndTime=now+40")
    until(lambda: driver.err.count("counting from") == 2, 200)
    site_lab.write("gate", "")
    answer = driver.wait()
    assert answer.endings("count") == ["timeout", "done"]
    assert answer.result > 0


def test_a_lost_node_whose_job_lives_on_is_told_to_stop(site_lab, campus):
    site_lab.overlay("policy.checkpoint_minutes = 0.02")
    driver = counting(site_lab, "--on", "count=xe9640")
    checkpointed(site_lab)
    [first] = site_lab.live()
    storage = site_lab.workspace.storage
    faults.lose_node(campus, campus.run("squeue", "-hj", first.handle, "-o", "%B").strip())
    try:
        until(lambda: driver.err.count("counting from") == 2)
        until(lambda: storage.stat(f"{first.address}/outcome.json"))
    finally:
        campus.start_slurm()
    site_lab.write("gate", "")
    answer = driver.wait()
    assert answer.endings("count") == ["lost", "done"]
    assert answer.result > 0


@pytest.mark.parametrize(
    ("error", "field", "on_desk", "elsewhere"),
    [("MemoryError()", "memory", [9], 18), ("RuntimeError('CUDA out of memory')", "gpu_memory", [9, 12], 16.16)],
)
def test_out_of_memory_moves_to_a_larger_target_where_the_next_run_starts(site_lab, error, field, on_desk, elsewhere):
    site_lab.code(f"""
        @step(needs=Needs(gpus=1, {field}="9GB"))
        def hungry(n):
            if os.environ["ARNO_JOB"].startswith({str(site_lab.home)!r}): raise {error}
        @flow
        def main(n: int): hungry(n)
    """)
    attempts = site_lab.run("--n", 1).step("hungry")["attempts"]
    assert [(a["state"], a["target"] == "gb10") for a in attempts] == [(field, True)] * len(on_desk) + [("done", False)]
    assert [a["needs"][field] / 10**9 for a in attempts] == pytest.approx([*on_desk, elsewhere])
    assert site_lab.run("--n", 2).endings("hungry") == ["done"]


def test_a_job_killed_past_its_memory_is_retried_with_more(site_lab, campus):
    """The testbed enforces no limit, so the test kills the job as an enforcing cluster would."""
    site_lab.code("""
        @step(needs=Needs(memory="100MB", interconnect=True))
        def hungry():
            held = b"x" * 300_000_000
            if int(os.environ["SLURM_MEM_PER_NODE"]) < 300:
                time.sleep(2); print("holding"); time.sleep(60)
        @flow
        def main(): hungry()
    """)
    driver = site_lab.start()
    until(lambda: "holding" in driver.err)
    campus.run("scancel", "--full", "--signal=KILL", site_lab.live()[0].handle)
    assert driver.wait().endings("hungry") == ["memory", "done"]


def in_prefect(lab, driver):
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(lab.workspace.index.run("last").prefect_id, Cancelling(), force=True)


@pytest.mark.parametrize(
    ("target", "cancel"),
    [
        ("xe9640", lambda lab, driver: driver.signal(signal.SIGINT)),
        ("gb10", lambda lab, driver: driver.signal(signal.SIGTERM)),
        ("xe7745", lambda lab, driver: lab.text("cancel", "last")),
        ("xe9640", lambda lab, driver: driver.kill() or lab.text("cancel", "last")),
        pytest.param("xe9640", in_prefect, marks=pytest.mark.long),
    ],
    ids=["ctrl-c", "term", "command", "command-with-no-driver", "prefect"],
)
def test_cancel_stops_the_job_and_keeps_its_checkpoint(site_lab, target, cancel):
    driver = counting(site_lab, "--on", f"count={target}")
    [attempt] = site_lab.live()
    cancel(site_lab, driver)
    assert "Traceback" not in driver.wait(expect=None).err
    assert site_lab.workspace.backend(target).poll([JobId(attempt.job, attempt.handle)])[0].phase == "ended"
    shown = site_lab.arno("show", "last")
    assert shown.json["state"] == "cancelled"
    assert shown.states == ["cancelled"]
    assert shown.endings("count") == ["cancelled"]
    assert len(shown.step("count")["attempts"][0]["checkpoints"]) == 1
    if driver.process.returncode != -signal.SIGKILL:
        with get_client(sync_client=True) as client:
            assert client.read_flow_run(shown.json["prefect_id"]).state.is_cancelled()

    # The run resumes from that checkpoint.
    site_lab.write("gate", "")
    assert site_lab.arno("resume", "last", "--on", "count=gb10").result > 0


def test_every_service_may_be_away_for_a_minute(site_lab, campus):
    driver = counting(site_lab, "--on", "count=xe9640")
    for name in ("minio", "slurmctld", "prefect"):
        campus.daemons.stop(name)
    campus.daemons.stop("postgres", signal.SIGINT)
    try:
        site_lab.write("gate", "")
        late = site_lab.start()
        with pytest.raises(subprocess.TimeoutExpired):
            driver.process.wait(60)
    finally:
        campus.start_prefect(wait=False)
        campus.start()
        campus.start_prefect()
    assert driver.wait().endings("count") == late.wait().endings("count") == ["done"]


@pytest.mark.parametrize("full", ["namespace", "work"])
def test_a_full_disk_fails_the_step_and_commits_nothing(lab, campus, full):
    (folder := lab.home / full).mkdir(parents=True)
    campus.run("mount", "-t", "tmpfs", "-o", f"size=2m,mode=755,uid={os.getuid()}", "tmpfs", folder)
    try:
        place = "out" if full == "namespace" else "scratch"
        lab.code(f"@step\ndef big(ctx): (ctx.{place} / 'x').write_bytes(b'x' * 5_000_000)\n@flow\ndef main(): big()")
        answer = lab.run(expect=1)
        assert "a disk is full" in answer.err
        assert answer.endings("big") == ["disk"]
        assert not [*lab.home.rglob("record.json"), *lab.home.rglob("x")]
    finally:
        campus.run("umount", "--lazy", folder)


@pytest.mark.long
def test_tuning_that_is_preempted_twice_and_loses_its_driver_ends_with_the_same_weights(site_lab, campus, tiny_model):
    write_beir(site_lab.folder / "data")
    site_lab.code(f"""
        from arno import tasks
        @flow
        def main():
            model = source({str(tiny_model)!r})
            return tasks.finetune(tasks.ingest(source("data"), model), model, epochs=20)
    """)
    words = ("run", "flow.py:main", "--on", "finetune=xe9640", "--needs", "finetune.cpus=1")
    undisturbed = site_lab.arno(*words, "--project", campus.add_project("calm"))
    driver = site_lab.start(*words)

    def preempt_while_training(number):
        def training():
            live = [attempt for attempt in site_lab.live("finetune") if attempt.number == number]
            return live and site_lab.workspace.storage.stat(f"{live[0].address}/metrics.jsonl")

        until(training, 200)
        handle = site_lab.live("finetune")[0].handle
        faults.preempt(campus, campus.run("squeue", "-hj", handle, "-o", "%B").strip())

    preempt_while_training(1)
    until(lambda: "trying again" in driver.err)
    driver.kill()
    driver = site_lab.start("resume", "last")
    preempt_while_training(2)
    answer = driver.wait()
    assert answer.endings("finetune").count("interrupted") == 2
    assert site_lab.text("logs", "last", "finetune").out.count("Continuing after step") == 2
    assert answer.result["digest"] == undisturbed.result["digest"]


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("seed", [1, 2])
def test_chaos(site_lab, campus, pods, undisturbed, seed):
    site_lab.overlay(kubernetes.target(pods))
    project = os.environ["ARNO_PROJECT"]
    if not undisturbed:
        undisturbed.update(play(campus, campus.add_project(f"{project}-calm"), 0, most=0)[0])
    result, landed = play(campus, project, seed, most=6)
    assert result == undisturbed
    assert landed.total() >= 3


@pytest.mark.parametrize("ending", [pytest.param("timeout", marks=pytest.mark.long), "interrupted"])
def test_ranks_on_two_nodes_get_the_time_to_save(site_lab, campus, ending):
    site_lab.write(
        "rank.py",
        """
        import os, time
        from arno import Context
        ctx = Context.current()
        if not ctx.restore():
            ctx.checkpoint_due
            print("rank is up")
            while not ctx.checkpoint_due: time.sleep(0.05)
            time.sleep(2)
            (folder := ctx.scratch / os.environ["RANK"]).mkdir()
            (folder / "state").write_text("saved")
            ctx.checkpoint(folder)
        """,
    )
    site_lab.code("""
        @step(files="rank.py", needs=Needs(nodes=2, interconnect=True, resumable=True))
        def train(ctx): ctx.run(["rank.py"], launcher="torchrun")
        @flow
        def main(): train()
    """)
    driver = site_lab.start()
    until(lambda: driver.err.count("rank is up") == 2)
    handle = site_lab.live()[0].handle
    if ending == "timeout":
        campus.run("scancel", "--batch", "--signal=USR1", handle)
    else:
        faults.preempt(campus, campus.run("squeue", "-hj", handle, "-o", "%B").strip())
    answer = driver.wait()
    assert answer.endings("train") == [ending, "done"]
    assert answer.step("train")["attempts"][0]["checkpoints"]
