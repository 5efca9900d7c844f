"""What is said to Slurm, and how its answers are read."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs, Refused
from arno.backends.protocol import JobId, Submission
from arno.backends.slurm import discovery, queue, reasons, sbatch
from arno.backends.slurm.backend import SlurmBackend
from arno.backends.slurm.settings import SlurmTarget
from arno.backends.slurm.states import job_state
from arno.backends.slurm.submit_limit import SubmitLimit
from arno.placement.load import share
from arno.site.site_file import Environment


def cluster(**keys):
    return SlurmTarget(kind="slurm", cpus=8, memory="20GB", gpus=1, gpu_memory="80GB", **keys)


def options(needs, **keys):
    target = cluster(**keys)
    return sbatch.options(Submission("n", (), None, share(needs, target), sbatch=needs.sbatch), target)


def test_one_answer_of_squeue_serves_every_job_for_five_seconds(monkeypatch):
    backend, asked, now = SlurmBackend("s", cluster()), [], [100.0]
    states = {"a": "RUNNING", "b": "RUNNING", "c": "RUNNING"}

    def squeue(command):
        asked.append(command)
        return "\n".join(f"1|{state}|n|0|None|/logs/{name}.out|my|name" for name, state in states.items())

    def phases(names):
        return [state.phase for state in backend.poll([JobId(name, "1") for name in names])]

    monkeypatch.setattr(backend.commands, "ask", squeue)
    monkeypatch.setattr(queue.time, "monotonic", lambda: now[0])
    assert phases("a") == ["running"]
    states["a"], now[0] = "COMPLETED", 104.9
    assert phases("bcaz") == ["running", "running", "running", "unknown"]
    assert len(asked) == 1
    now[0] = 105
    assert phases("ca") == ["running", "ended"]
    assert len(asked) == 2
    assert "squeue --me --all " in asked[0]


@pytest.mark.parametrize(
    ("handle", "output", "name"),
    [
        ("7", "/w/logs/arno-a-1f.out", "arno-a-1f"),
        ("7_3", "/w/logs/arno-a-1f_%a.out", "arno-a-1f_3"),
        ("7_3", "/w/logs/arno-a-1f_4294967294.out", "arno-a-1f_3"),
        ("7", "/w/logs/%x.out", "given"),
    ],
)
def test_a_job_is_known_by_its_output_file(handle, output, name):
    assert queue.name_of(handle, output, "given") == name


def test_a_step_that_names_no_time_or_memory_gets_modest_ones():
    assert {"--time=60", "--mem=7630M"} <= set(options(Needs(cpus=2)))
    assert {"--time=20", "--mem=19074M"} <= set(options(Needs(cpus=8), max_minutes=20))


def test_a_steps_own_options_come_after_the_targets_and_arnos():
    needs = Needs(gpus=1, sbatch="-C a100 --exclusive --job-name 'my $(job)' -Lmatlab:1 --gres=tmp:5G")
    found = options(needs, sbatch=["--constraint h100", "--mem-bind=local"])
    assert "--gres=gpu:1,tmp:5G" in found
    assert found[-6:] == [
        *("--constraint=h100", "--mem-bind=local"),
        *("--constraint=a100", "--exclusive", "--job-name=my $(job)", "--licenses=matlab:1"),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--output=x", "--output cannot be set"),
        ("--out=x", "--out cannot be set"),
        ("-ox", "--output cannot be set"),
        ("--array=1-3", "--array cannot be set"),
        ("--requeue", "--requeue cannot be set"),
        ("-t 5", r"Needs\(minutes=\)"),
        ("--gres=gpu:2", r"Needs\(gpus=\)"),
        ("-H", "long name"),
        ("exclusive", "not an option"),
        (["--comment=a\nb"], "not an option"),
        ("--comment='a", "closing quotation"),
    ],
)
def test_an_option_that_would_break_tracking_is_refused_by_name(given, message):
    with pytest.raises(Refused, match=message):
        Needs(sbatch=given)


def test_needs_without_options_are_stored_as_they_always_were():
    assert "sbatch" not in Needs().model_dump()


def test_the_options_in_needs_survive_storage():
    assert Needs(**Needs(sbatch="--exclusive").model_dump(mode="json")).sbatch == ("--exclusive",)


def test_a_job_inherits_settings_but_no_secret(monkeypatch):
    kept = ["LD_LIBRARY_PATH", "SLURM_CONF_SERVER", "AWS_SHARED_CREDENTIALS_FILE", "LMOD_CMD", "WANDB_API_KEY"]
    kept += ["DATASET", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "GIT_AUTHOR_NAME", "KEYWORDS", "OLDPWD", "N_PASSES"]
    by_value = {"https_proxy": "http://me:word@proxy", "HUB": "hf_" + "a" * 34, "ID": "-----BEGIN PRIVATE KEY-----"}
    dropped = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "GH_PAT", "MYSQL_PWD", "apikey2", *by_value]
    for name in kept + dropped:
        monkeypatch.setenv(name, by_value.get(name, "x"))
    assert set(sbatch.not_inherited(cluster(variables=["WANDB_*"]))) & {*kept, *dropped} == set(dropped)


@given(st.integers(1, 900), st.integers(0, 3), st.integers(1, 1000))
def test_a_submit_limit_is_found_with_few_refusals_and_then_kept_full(most, others, waiting):
    limit, queued, refusals, most = SubmitLimit(), others, 0, most + others
    while waiting:
        if not (sent := int(min(waiting, limit.room(queued, 0)))):
            assert queued == most
            queued -= 1
        elif queued + sent > most:
            limit.refused("limit", queued, sent, 0)
            refusals += 1
        else:
            limit.accepted(sent)
            queued, waiting = queued + sent, waiting - sent
    assert refusals <= 2 + most.bit_length()


def test_a_limit_that_others_had_used_up_is_tried_again():
    limit = SubmitLimit()
    limit.refused("AssocGrpSubmitJobsLimit", 0, 1, now=0)
    assert limit.room(0, 60) == 0
    assert limit.room(0, 121) == 1


NEVER = """QOSMinCpuNotSatisfied QOSMinGRES QOSMinMemory QOSMinNode QOSMinBilling QOSNotAllowed AccountNotAllowed
BadConstraints MaxMemPerLimit ReservationDeleted ReservationInvalid QOSMaxCpuPerNode QOSMaxGRESPerNode AssocMaxMemPerNode
QOSMaxWallDurationPerJobLimit AssocMaxCpuMinutesPerJobLimit QOSMaxUnknownPerJob AssocMaxLicensePerJob PartitionConfig
PartitionNodeLimit PartitionTimeLimit InvalidAccount InvalidQOS DependencyNeverSatisfied JobHoldMaxRequeue"""
CLEARS = """None Priority Resources Dependency BeginTime Licenses Reservation ReqNodeNotAvail PartitionDown JobHeldUser
QOSMaxJobsPerUserLimit QOSMaxNodePerUserLimit QOSMaxGRESPerUser MaxNodePerAccount QOSGrpCpuLimit AssocGrpBillingMinutes
AssocMaxJobsLimit JobArrayTaskLimit Constraints Prolog Cleaning AccountingPolicy QOSUsageThreshold OneOfALaterSlurm"""


def pending_states():
    return {reason: job_state("1", "PENDING", "", reason) for reason in f"{NEVER} {CLEARS}".split()}


def test_only_the_reasons_that_never_clear_end_a_job():
    states = pending_states()
    assert [reason for reason, state in states.items() if state.ending == "barred"] == NEVER.split()


def test_a_reason_is_named_and_explained_in_plain_words():
    states = pending_states()
    assert all(f"({reason})" in states[reason].detail for reason in NEVER.split())
    assert "more GPUs than the QOS allows on one node" in states["QOSMaxGRESPerNode"].detail
    assert "allocation is used up" in states["AssocGrpBillingMinutes"].detail


def test_only_limits_on_one_users_resources_count_as_exceeding_that_users_share():
    alone = [reason for reason in CLEARS.split() if reasons.exceeds_users_share(reason)]
    assert alone == ["QOSMaxNodePerUserLimit", "QOSMaxGRESPerUser"]


def test_time_limits_are_read():
    limits = ("2-00:30:00", "04:00:00", "00:00:30", "UNLIMITED", "")
    assert list(map(discovery.minutes_in, limits)) == [2910, 240, 1, None, None]


def job_in_an_image():
    """Return a resumable job for two nodes that runs in an image, and the job's target."""
    keys = {"partition": "p", "account": "a b", "qos": "q", "reservation": "r", "gres": "gpu:h100", "max_minutes": 60}
    target = SlurmTarget(
        kind="slurm", nodes=4, cpus=96, memory="1TB", gpus=4, gpu_memory="80GB", mounts={"s3://b": "/vast"}, **keys
    )
    needs = Needs(gpus=8, cpus=8, memory="1GiB")
    job = Submission("n", ("x",), Environment(image="harbor#a/b:1"), share(needs, target), minutes=600, resumable=True)
    return job, target


def test_the_options_of_a_job_come_from_its_needs_and_its_target():
    job, target = job_in_an_image()
    assert {
        *("--partition=p", "--account=a b", "--qos=q", "--reservation=r", "--gres=gpu:h100:4", "--nodes=2"),
        *("--mem=1024M", "--time=60", "--signal=B:USR1@85", "--no-requeue", "--cpus-per-task=8"),
        *("--container-image=harbor#a/b:1", "--container-mounts=/vast:/vast"),
    } <= set(sbatch.options(job, target))


def test_apptainer_is_given_the_image_the_gpus_and_the_mounts():
    job, target = job_in_an_image()
    apptainer = target.model_copy(update={"container": "apptainer"})
    script = sbatch.script(job, apptainer)
    assert re.search(r"exec apptainer --quiet exec --nv .* docker://harbor/a/b:1 bash -c", script)
    assert "--mount=type=bind,source=/vast,destination=/vast" in script


@pytest.mark.parametrize(
    ("state", "code", "expected"),
    [
        ("CANCELLED by 1000", "0:15", ("ended", "interrupted", None)),
        ("OUT_OF_MEMORY", "0:125", ("ended", "memory", None)),
        ("FAILED", "3:0", ("ended", None, 3)),
        ("FAILED", "9", ("ended", None, None)),
        ("COMPLETING", "0", ("running", None, None)),
        ("EXPEDITING", "0", ("running", None, None)),
    ],
)
def test_states(state, code, expected):
    found = job_state("1", state, "xe[1-2]", "", code)
    assert (found.phase, found.ending, found.status) == expected
