"""A Kubernetes target with real pods. `test_backends.py` has the contract that it meets too."""

import json
import os
import shutil

import pytest

from arno import Needs, Site, backends
from arno.engine import site_checks
from arno.placement.load import is_busy, share
from infra.testbed import kubernetes, registry
from infra.testbed.kubernetes import NODE, apply, kubectl, listed
from infra.testbed.users import as_root
from support.lab import REPOSITORY, until

pytestmark = pytest.mark.long
COUNTING = """
    @step(needs=Needs(gpus=1, resumable=True), on="pods")
    def count(ctx, gate):
        saved = ctx.restore()
        starts = int((saved / "starts").read_text()) + 1 if saved else 1
        Path(f"{gate}-{starts}").touch()
        while not os.path.exists(gate):
            if ctx.checkpoint_due:
                (ctx.scratch / "starts").write_text(str(starts))
                ctx.checkpoint(ctx.scratch)
            time.sleep(0.1)
        return [starts, os.getuid(), Path("/note").read_text()]
    @flow
    def main():
        return count(os.path.abspath("gate")).value
"""


@pytest.fixture
def lab(lab, pods, on_campus):
    lab.settings = kubernetes.target(pods)
    lab.overlay(lab.settings)
    lab.code(COUNTING)
    yield lab
    (lab.folder / "gate").touch()
    until(lambda: not listed(pods, "jobs,pods"), 60)  # nothing is left behind


def has_started(lab, driver, number):
    until(lambda: (lab.folder / f"gate-{number}").exists() or driver.process.poll() is not None)
    assert driver.process.poll() is None, driver.err


def test_a_job_survives_its_driver_an_eviction_and_a_preemption(lab, pods):
    has_started(lab, driver := lab.start(), 1)
    [job] = listed(pods, "jobs")
    [pod] = listed(pods, "pods")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1", "memory": "500M", "nvidia.com/gpu": "1"}
    assert "@sha256:" in pod["spec"]["containers"][0]["image"]
    assert pods.secret not in json.dumps(job)

    # The driver is killed, and the resumed run attaches to the job.
    driver.kill()
    driver = lab.start("resume", "last")
    until(lambda: "attaches to job" in driver.err)

    # The pod is evicted.
    eviction = pods.write(
        "eviction.json",
        json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}),
    )
    kubectl(pods, "create", "--raw", f"/api/v1/namespaces/lab/pods/{pod['metadata']['name']}/eviction", "-f", eviction)
    has_started(lab, driver, 2)

    # An urgent pod preempts the second attempt.
    apply(pods, "PriorityClass", "urgent", "scheduling.k8s.io/v1", value=1000)
    urgent = {
        "name": "c",
        "image": kubernetes.IMAGE,
        "command": ["/busybox", "true"],
        "resources": {"limits": {"nvidia.com/gpu": 4}},
    }
    spec = {"priorityClassName": "urgent", "hostNetwork": True, "restartPolicy": "Never", "containers": [urgent]}
    apply(pods, "Pod", "urgent", spec=spec)
    has_started(lab, driver, 3)

    # The third attempt finishes.
    kubectl(pods, "delete", "pod", "urgent")
    (lab.folder / "gate").touch()
    done = driver.wait()
    assert done.result == [3, os.getuid(), "the default"]
    assert done.endings("count") == ["interrupted", "interrupted", "done"]
    # In the pod's own words, or in Arno's if the pod had gone before the next poll.
    assert "evict" in done.steps[0]["attempts"][0]["detail"].lower()
    assert "│ 143" not in driver.err


def test_a_lost_node_is_an_interruption(lab, pods):
    lab.overlay(f"policy.stop_seconds = 1\n{lab.settings}")
    has_started(lab, driver := lab.start(), 1)
    kubernetes.kill_kubelet(pods, for_good=True)
    try:
        # The node controller would do this within two minutes.
        kubectl(pods, "taint", "node", NODE, "example.org/lost=:NoExecute")
        until(lambda: "trying again" in driver.err)
    finally:
        kubectl(pods, "taint", "node", NODE, "example.org/lost-")
        kubernetes.revive_kubelet(pods)
    (lab.folder / "gate").touch()
    assert driver.wait().endings("count") == ["lost", "done"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("pod.host", 'node_selector.pool = "none"\npod.host', "can never be scheduled: 0/1 nodes are available"),
        ('["s3-keys"]', '["absent"]', 'secret "absent" not found'),
        ("pod.hostNetwork", "pod.hostNetwrok", "hostNetwrok"),
        (kubernetes.IMAGE, f"{registry.ADDRESS}/broken:1", "Pull"),
    ],
)
def test_a_job_that_cannot_start_fails_with_the_cause(lab, pods, old, new, cause):
    registry.push("broken", "its layer is lost")
    with as_root():
        shutil.rmtree(pods.folder / "registry/docker/registry/v2/repositories/broken/_layers")
    lab.overlay(lab.settings.replace(old, new))
    failed = lab.run(expect=None)
    assert failed.status
    assert cause in failed.err


def test_site_check_points_at_the_table_that_names_an_absent_secret(lab):
    lab.overlay(lab.settings.replace('["s3-keys"]', '["absent"]'))
    with pytest.raises(site_checks.SiteFault, match='secret "absent" not found') as fault:
        site_checks.check_target(lab.workspace, "pods", "default")
    assert "targets.pods.kubernetes" in fault.value.mend


def test_a_quota_counts_as_load_and_bars_what_is_larger(lab, pods):
    target = Site.load().targets["pods"]
    backend = backends.connect("pods", target)
    wanted = share(Needs(gpus=1), target)
    assert not is_busy(wanted, backend.load())
    apply(pods, "ResourceQuota", "quota", spec={"hard": {"requests.nvidia.com/gpu": 0}})
    try:
        assert is_busy(wanted, backend.load())
        assert "larger than the whole quota" in lab.run(expect=1).err
    finally:
        kubectl(pods, "delete", "resourcequota", "quota")


def test_what_is_sent_for_kueue_and_kuberay_fits_their_schemas_and_a_queued_job_waits(lab, pods, shared_data):
    """No controller runs. The test admits and preempts as Kueue does, by the Job's `suspend`."""
    kubectl(pods, "apply", "--server-side", "-f", shared_data / "crds")
    until(lambda: kubectl(pods, "wait", "--for=condition=Established", "crd", "--all"))
    kubectl(pods, "apply", "--namespace=arno", "-f", REPOSITORY / "infra/kubernetes/namespace.yaml")
    checked = kubectl(
        pods,
        "apply",
        "--namespace=arno",
        "--dry-run=server",
        "--validate=strict",
        "-k",
        REPOSITORY / "infra/kubernetes",
    )
    assert all(f"{kind}." in checked for kind in ("raycluster", "clusterqueue", "localqueue", "resourceflavor"))

    lab.overlay(lab.settings + 'queue = "arno"')
    assert "no LocalQueue named arno" in backends.connect("pods", Site.load().targets["pods"]).load().down
    apply(pods, "LocalQueue", "arno", "kueue.x-k8s.io/v1beta2", spec={"clusterQueue": "any"})
    driver = lab.start()
    seen = set()

    def suspend(name, value):
        kubectl(pods, "patch", "job", name, "-p", json.dumps({"spec": {"suspend": value}}))

    def admit():
        until(lambda: any(job["metadata"]["name"] not in seen for job in listed(pods, "jobs")))
        [job] = [job for job in listed(pods, "jobs") if job["metadata"]["name"] not in seen]
        assert job["spec"]["suspend"]
        assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "arno"
        seen.add(name := job["metadata"]["name"])
        suspend(name, False)
        return name

    until(lambda: "its queue has not admitted it" in driver.err)
    first = admit()
    has_started(lab, driver, 1)
    suspend(first, True)
    admit()
    (lab.folder / "gate").touch()
    assert driver.wait().endings("count") == ["interrupted", "done"]


def test_a_job_above_kueues_whole_quota_fails_with_kueues_reason(lab, pods, shared_data):
    """No controller runs. The test writes the Workload's condition as Kueue's scheduler does."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    kind = {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": schema}],
    }
    apply(pods, "CustomResourceDefinition", "workloads.kueue.x-k8s.io", "apiextensions.k8s.io/v1", spec=kind)
    kubectl(pods, "apply", "--server-side", "-f", shared_data / "crds")
    until(lambda: kubectl(pods, "wait", "--for=condition=Established", "crd", "--all"))
    kubectl(
        pods, "apply", "--dry-run=server", "--validate=strict", "-f", REPOSITORY / "infra/kubernetes/jobs-queue.yaml"
    )
    lab.overlay(lab.settings + 'queue = "small"')
    apply(pods, "LocalQueue", "small", "kueue.x-k8s.io/v1beta2", spec={"clusterQueue": "any"})
    driver = lab.start()
    until(lambda: listed(pods, "jobs"))
    [job] = listed(pods, "jobs")
    reason = "insufficient quota for cpu in flavor a, request > maximum capacity (1 > 500m)"
    condition = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": reason}
    apply(pods, "Workload", "large", "kueue.x-k8s.io/v1beta2", status={"conditions": [condition]})
    kubectl(pods, "label", "workload", "large", f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}")
    until(lambda: driver.process.poll() is not None, 90)
    assert driver.process.returncode
    assert reason in " ".join(driver.err.split())


def test_the_same_flow_gives_the_same_digests_on_all_four_kinds_of_target(lab, pods):
    lab.write("texts/a.txt", "Arno")
    lab.code("""
        def shard(number):
            (Context.current().out / f"{number}.txt").write_text(str(number) * 1000)
            return number ** 0.5
        @step(reuse=False, needs=Needs(resumable=True))
        def spread(ctx, texts):
            return [ctx.map(shard, range(5)), list({*ctx.path(texts / "a.txt").read_text()})]
        @step(reuse=False)
        def size(ctx, made, number):
            (ctx.out / "copy").write_bytes(ctx.path(made / f"{number}.txt").read_bytes())
        @flow
        def main():
            made = spread(source("texts"))
            return [ref.digest for ref in (made, *size.map(made, range(3)).result())]
    """)
    runs = {
        name: lab.run("--on", f"spread={name}", "--on", f"size={name}") for name in ("gb10", "xe7745", "xe9640", "pods")
    }
    assert all({step["target"] for step in run.steps} == {name} for name, run in runs.items())
    assert len({tuple(run.result) for run in runs.values()}) == 1
    checks = {each["check"]: each["ok"] for each in lab.arno("site", "check", expect=None).json["checks"]}
    assert checks["target pods"]
