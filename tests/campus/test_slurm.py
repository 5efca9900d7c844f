"""Slurm's own traps. Wrappers around its real commands inject the faults."""

import os
import shutil
from itertools import pairwise

import pytest

from arno.backends import shell
from infra.chaos.faults import preempt
from support.lab import until

GATED = """
    @step(needs=Needs(interconnect=True))
    def work(gate):
        print("working")
        while not os.path.exists(gate): time.sleep(0.1)
        return {name: value for name, value in os.environ.items() if name.startswith(("SLURM_", "SBATCH_", "PREFECT_"))}
    @flow
    def main(): return work(os.path.abspath("gate")).value
"""


@pytest.fixture
def wrap(site_lab, monkeypatch):
    site_lab.overlay("targets.xe9640.ssh = []")
    site_lab.code(GATED)
    monkeypatch.setenv("PATH", f"{site_lab.folder}/bin:{os.environ['PATH']}")

    def wrap(name, script):
        text = (
            f'#!/bin/bash\ncd {site_lab.folder}\nreal() {{ {shutil.which(name, path="/usr/bin")} "$@"; }}\n{script}\n'
        )
        site_lab.write("bin/.new", text).chmod(0o755)
        os.replace(site_lab.folder / "bin/.new", site_lab.folder / "bin" / name)

    return wrap


@pytest.mark.parametrize("fault", ["exit 1", "exec sleep 20", "exit 0"], ids=["fails", "hangs", "silent"])
def test_a_job_is_kept_while_squeue_gives_no_answer(site_lab, wrap, monkeypatch, fault):
    monkeypatch.setattr(shell, "TIMEOUT_SECONDS", 3)
    wrap("sacct", fault)
    wrap("sbatch", 'real "$@"; touch submitted')
    wrap(
        "squeue",
        f'[ -e submitted ] || {{ real "$@"; exit; }}; echo >>asked; [ $(wc -l <asked) -lt 2 ] || touch gate; {fault}',
    )
    assert site_lab.run().endings("work") == ["done"]


def test_a_submission_that_timed_out_is_found_by_name(site_lab, wrap):
    site_lab.write("gate", "")
    wrap("sbatch", 'real "$@" >>submitted; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1')
    [attempt] = site_lab.run().step("work")["attempts"]
    assert (site_lab.folder / "submitted").read_text().split() == [attempt["handle"]]


def test_arno_alone_retries_and_each_attempt_has_its_own_prefix(site_lab, wrap, campus):
    site_lab.edit("flow.py", "def work(gate):", "def work(ctx, gate):\n    (ctx.out / 'part').touch(exist_ok=False)")
    driver = site_lab.start()
    until(lambda: "working" in driver.err)
    [first] = site_lab.live()
    assert "Requeue=0" in campus.run("scontrol", "show", "job", first.handle)
    preempt(campus, campus.run("squeue", "-hj", first.handle, "-o", "%B").strip())
    until(lambda: driver.err.count("working") == 2)
    assert campus.run("squeue", "-hj", first.handle, "-t", "all", "-o", "%T").strip() == "PREEMPTED"
    site_lab.write("gate", "")
    answer = driver.wait()
    assert answer.endings("work") == ["interrupted", "done"]
    assert answer.step("work")["output"]["uri"].endswith("/1/2/out")


def test_inherited_variables_do_not_change_the_job(site_lab, wrap, monkeypatch):
    site_lab.write("gate", "")
    for name, value in {"SBATCH_PARTITION": "none", "SBATCH_ARRAY_INX": "1-3", "SLURM_MEM_PER_GPU": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SLURM_CONF_SERVER", "127.0.0.1:16800")
    wrap("sbatch", 'echo $SLURM_CONF_SERVER >server; real "$@"')
    seen = site_lab.run().result
    assert (site_lab.folder / "server").read_text() == "127.0.0.1:16800\n"
    assert seen["SLURM_JOB_PARTITION"] == "xe9640"
    assert seen["SLURM_CONF"] == os.environ["SLURM_CONF"]
    assert not [
        name for name in seen if name.startswith(("SBATCH_", "PREFECT_API", "SLURM_ARRAY", "SLURM_MEM_PER_GPU"))
    ]


def test_a_local_sbatch_passes_on_only_the_keys_that_the_site_names(site_lab, wrap, monkeypatch):
    site_lab.write("gate", "")
    site_lab.overlay('targets.xe9640 = {ssh = [], variables = ["WANDB_*"]}')
    site_lab.edit("flow.py", '("SLURM_", "SBATCH_", "PREFECT_")', '("HF_TOKEN", "OPENAI_", "WANDB_", "DATA_")')
    for name in ("HF_TOKEN", "OPENAI_API_KEY", "WANDB_API_KEY", "DATA_DIR"):
        monkeypatch.setenv(name, "x")
    assert sorted(site_lab.run().result) == ["DATA_DIR", "WANDB_API_KEY"]


def test_a_job_gets_only_the_keys_of_the_inference_servers_that_it_names(site_lab, wrap, monkeypatch):
    servers = {"chat": "CHAT_KEY", "embed": "EMBED_KEY", "plain": "CAMPUS_LOGIN"}
    lines = [
        f'inference.{n} = {{url = "https://{n}.example.org", model = "m", key_variable = "{v}"}}'
        for n, v in servers.items()
    ]
    site_lab.overlay("\n".join(["targets.xe9640.ssh = []", *lines]))
    for variable in servers.values():
        monkeypatch.setenv(variable, "made-up")
    site_lab.code("""
        from arno.tasks import server_named
        @step(on="xe9640")
        def keys(server): return sorted(name for name, value in os.environ.items() if value == "made-up")
        @flow
        def main(): return [keys(server).value for server in (None, server_named("chat", source("flow.py")))]
    """)
    assert site_lab.run().result == [[], ["CHAT_KEY"]]


def test_a_real_site_is_asked_for_its_queue_at_most_every_five_seconds(site_lab, wrap):
    site_lab.overlay("targets.xe9640 = {ssh = [], poll_seconds = 5}")
    site_lab.edit("flow.py", "def work(gate):", "def work(gate, n):")
    site_lab.edit(
        "flow.py", 'work(os.path.abspath("gate")).value', '[work.submit(os.path.abspath("gate"), n) for n in range(3)]'
    )
    wrap("squeue", 'date +%s.%N >>asked; [ $(wc -l <asked) -lt 2 ] || touch gate; real "$@"')
    assert site_lab.run().states == ["done"] * 3
    times = list(map(float, (site_lab.folder / "asked").read_text().split()))
    assert min(later - earlier for earlier, later in pairwise(times)) >= 5


def test_a_users_own_options_reach_slurm_and_the_job_is_still_followed(site_lab, campus):
    site_lab.code(GATED.replace("interconnect=True", "interconnect=True, sbatch='--exclusive'"))
    site_lab.overlay('targets.xe9640.sbatch = ["--constraint=hopper", "--mail-type=FAIL"]')
    driver = site_lab.start("run", "flow.py:main", "--needs", "work.sbatch=-J 'my | $(study)' -L matlab:1 --exclusive")
    until(lambda: "working" in driver.err)
    shown = campus.run("scontrol", "show", "job", site_lab.live()[0].handle)
    for words in ("JobName=my | $(study)", "Features=hopper", "Licenses=matlab:1", "OverSubscribe=NO", "MailType=FAIL"):
        assert words in shown
    driver.kill()
    again = site_lab.start()
    until(lambda: "attaches" in again.err)
    site_lab.write("gate", "")
    assert again.wait().endings("work") == ["done"]


def test_one_query_serves_all_jobs(site_lab, wrap):
    site_lab.edit("flow.py", "def work(gate):", "def work(gate, n):")
    site_lab.edit("flow.py", 'work(os.path.abspath("gate")).value', 'work.map(os.path.abspath("gate"), range(3))')
    wrap("squeue", 'echo "$*" >>asked; real "$@" | tee answer; [ $(grep -c RUNNING answer) != 3 ] || touch gate')
    assert site_lab.run().states == ["done"] * 3


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ('partition = "none"', 2, "no partition named none"),
        ('sbatch = ["--constrant=hopper"]', 2, "unrecognized option '--constrant=hopper'"),
        ('partition = "brief", max_minutes = 50', 1, "Slurm will never start this job"),
    ],
)
def test_a_job_that_slurm_would_never_run_fails_and_is_not_left(site_lab, campus, keys, status, message):
    site_lab.code(GATED)
    site_lab.overlay(f"targets.xe9640 = {{{keys}}}")
    assert message in site_lab.run("--on", "work=xe9640", expect=status).err
    until(lambda: not campus.run("squeue", "-h"), 30)
