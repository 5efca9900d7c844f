"""Slurm's accounts, QOS and partitions, and an ordinary user who lives within them."""

import json
import os
import shutil
import sys
import tomllib

import pytest

from arno import Site
from infra.chaos import faults
from infra.testbed.accounting import TESTER
from infra.testbed.users import as_root
from support.corpora import write_beir
from support.lab import Driver, Lab, until

WORK = """
    @step(needs=Needs(interconnect=True, {}))
    def work(n): return n
    @flow
    def main(): return work(1).value
"""


@pytest.mark.parametrize(
    ("keys", "needs", "words"),
    [
        ('qos = "large"', "", "takes only jobs that ask for more cores (QOSMinCpu"),
        ('qos = "limited"', "minutes=200", "time=310 min. That QOS has MaxWall 02:00:00."),
        ('qos = "denying"', "", "Set the target's max_minutes"),
        ('qos = "narrow"', "memory='30GB'", "more memory than the QOS allows on one node"),
        ('qos = "narrow"', "cpus=4", "it alone asks for more cores than the QOS allows one user"),
        ('partition = "guests"', "", "does not take that account"),
        ('partition = "small", qos = "limited"', "", "does not take that QOS"),
        ('partition = "small"', "memory='30GB'", "partition=small, nodes=1, cpus-per-task=1, mem=28611M"),
        ('account = "none"', "", "may not use that account"),
        ('sbatch = ["--constraint=none"]', "", "constraint=none"),
    ],
)
def test_a_job_that_can_never_start_fails_with_the_limit_in_words(site_lab, campus, keys, needs, words):
    site_lab.code(WORK.format(needs))
    site_lab.overlay(f"targets.xe9640 = {{{keys}}}")
    answer = site_lab.run("--on", "work=xe9640", expect=1)
    assert words in answer.err, answer.err
    assert answer.endings("work") == ["barred"], answer.err
    until(lambda: not campus.run("squeue", "-h"), 30)


@pytest.mark.parametrize("qos", ["large", "denying"], ids=["pends", "is refused"])
def test_a_map_that_one_target_can_never_start_goes_to_another(site_lab, campus, qos):
    site_lab.code(WORK.format("").replace("work(1).value", "work.map(range(3))"))
    site_lab.overlay(f'targets.xe9640.qos = "{qos}"\ntargets.dgx.premium = false')
    answer = site_lab.run()
    assert [[(a["target"], a["state"]) for a in step["attempts"]] for step in answer.steps] == [
        [("xe9640", "barred"), ("dgx", "done")]
    ] * 3
    assert "work[n=0] leaves xe9640 for another target. Slurm will never start this job" in answer.err
    until(lambda: not campus.run("squeue", "-h"), 30)


class OrdinaryLab(Lab):
    """Its commands run as an ordinary user, who reaches a hidden partition through ssh and tcsh."""

    write = as_root()(Lab.write)
    close = as_root()(Lab.close)

    @as_root()
    def start(self, *words):
        for path in (self.folder, *self.folder.rglob("*")):
            shutil.chown(path, TESTER)
        kept = ("PATH", "PREFECT_API_URL", "PREFECT_API_AUTH_STRING", "HF_HUB_OFFLINE", "DO_NOT_TRACK")
        env = {name: os.environ[name] for name in kept} | {"HOME": str(self.folder), "ARNO_HOME": str(self.home)}
        become = ["setpriv", f"--reuid={TESTER}", f"--regid={TESTER}", "--clear-groups", "env", "-C", self.folder]
        self.drivers.append(driver := Driver([*become, sys.executable, "-m", "arno", *words, "--json"], env))
        return driver


@pytest.fixture
def tester(campus, prefect_server):
    yield (lab := _lab_of_the_tester(campus))
    lab.close()


@as_root()
def _lab_of_the_tester(campus):
    shutil.rmtree(folder := campus.folder / "tester", ignore_errors=True)
    shutil.copytree(campus.folder / "ssh", folder / "ssh")
    lab = OrdinaryLab(folder, folder / "a")
    lab.edit("ssh/config", f"{campus.folder}/ssh/user", f"{folder}/ssh/user")
    lab.edit("ssh/config", f"{campus.folder}/ssh/known", f"{folder}/ssh/known")
    lab.write(".tcshrc", "echo Welcome to the cluster\necho '1|RUNNING|x|0|None|y|z'\n")
    lab.write(".bashrc", "")
    lab.ssh = ["-F", f"{folder}/ssh/config", "login"]
    lab.overlay(f"""
        [targets.course]
        kind = "slurm"
        ssh = {json.dumps(lab.ssh)}
        partition = "course"
        cpus = 96
        memory = "1000GB"
        poll_seconds = 0.2
        envs.default.python = "{sys.executable}"
    """)
    return lab


def refusals(campus):
    return (campus.daemons.folder / "slurmctld.log").read_text().count("Job violates accounting/QOS policy")


def preempt_a_running_job(campus, name):
    def node():
        listed = campus.run("squeue", "-ah", "-u", TESTER, "-t", "running", "-o", "%B %j").splitlines()
        return next((line.split()[0] for line in listed if name in line), None)

    until(node)
    faults.preempt(campus, node())


@pytest.mark.parametrize("per_job", [20, pytest.param(1, marks=pytest.mark.long)])
def test_an_ordinary_users_map_of_200_passes_a_limit_of_4_jobs_and_a_preemption(tester, campus, per_job):
    tester.code(f"""
        @step(calls_per_job={per_job})
        def square(folder, n):
            if n == 30 and not os.path.exists(mark := folder + "/held"):
                open(mark, "w").close()
                time.sleep(300)
            return [n * n, os.getuid()]
        @flow
        def main(): return [ref.value for ref in square.map(os.getcwd(), range(200)).result()]
    """)
    before = refusals(campus)
    driver = tester.start("run", "flow.py")
    until(lambda: (tester.folder / "held").exists() or driver.process.poll() is not None, 400)
    preempt_a_running_job(campus, "square")
    answer = driver.wait()
    assert answer.result == [[n * n, tester.folder.stat().st_uid] for n in range(200)]
    endings = [attempt["state"] for step in answer.steps for attempt in step["attempts"]]
    assert "interrupted" in endings
    assert "lost" not in endings
    assert 1 <= refusals(campus) - before <= (5 if per_job > 1 else 15)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_an_ordinary_users_research_flow_is_undisturbed_by_a_preemption(tester, campus, site_lab, tiny_model):
    with as_root():
        write_beir(tester.folder / "data")
        shutil.copytree(tiny_model, tester.folder / "model")
    words = ["run", "research", "--source", tester.folder / "data", "--model", tester.folder / "model", "--name", "r"]
    words += ["--epochs", "150", "--needs", "finetune.cpus=1"]
    driver = tester.start(*words)
    until(lambda: "loss" in driver.err or driver.process.poll() is not None, 600)
    preempt_a_running_job(campus, "finetune")
    answer = driver.wait()
    calm = site_lab.arno(*words)
    assert answer.endings("finetune") == ["interrupted", "done"]
    assert answer.step("finetune")["attempts"][0]["checkpoints"]
    assert answer.step("finetune")["output"]["digest"] == calm.step("finetune")["output"]["digest"]
    assert answer.result["scores"] == calm.result["scores"]


def test_a_site_file_is_written_from_what_slurm_lets_a_user_do(tester):
    answer = tester.start("site", "init", "found.toml", "--from-slurm", " ".join(tester.ssh)).wait()
    assert answer.json["targets"] == ["xe9640", "brief", "dgx", "urgent"]
    text = (tester.folder / "found.toml").read_text()
    assert "guests is left out" in text
    assert tomllib.loads(text)["targets"]["xe9640"] == {
        **{"kind": "slurm", "ssh": tester.ssh, "partition": "xe9640", "account": "lab", "qos": "limited"},
        **{"arch": Site.load(tester.folder / "found.toml").targets["dgx"].arch, "nodes": 4, "cpus": 96},
        **{"memory": "1000000MiB", "max_minutes": 120, "gpus": 4, "gres": "gpu:h100", "gpu_memory": "80GB"},
        "interconnect": False,
    }
    assert Site.load(tester.folder / "found.toml").targets["brief"].max_minutes == 1


def test_the_accounting_database_shares_no_temporary_folder_with_another_testbed(campus):
    socket = f"--socket={campus.folder}/slurm/database.sock"
    folder = campus.run("mariadb", "--no-defaults", socket, "--skip-column-names", "--execute", "select @@tmpdir")
    assert folder.startswith(f"{campus.folder}/")
