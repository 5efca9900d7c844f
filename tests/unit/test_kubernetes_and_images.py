"""What the testbed cannot show for real: the endings that take cgroups, registries with logins, and other runtimes."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arno import Needs, Refused, Site, backends
from arno.backends import container_scripts, registry
from arno.backends.kubernetes import capacity, kueue, manifest, states
from arno.backends.kubernetes.settings import KubernetesTarget
from arno.backends.protocol import JobId, Submission
from arno.backends.slurm import sbatch
from arno.backends.slurm.settings import SlurmTarget
from arno.placement.load import Room, share
from arno.placement.policy import PlacementRequest, obstacle
from arno.site.site_file import Cache, Environment, Target
from arno.system.waiting import Away

LONG_AGO, DIGEST = "2020-01-01T00:00:00Z", "sha256:" + "a" * 64
SIZES = {"cpus": 8, "memory": "64GB", "gpus": 2, "gpu_memory": "80GB"}


def pods(**settings):
    return KubernetesTarget(
        kind="kubernetes", nodes=2, arch="arm64", envs={"default": {"image": "h.org/a:1"}}, kubernetes=settings, **SIZES
    )


def job_on(target, image=None, **needs):
    return Submission("arno-My_step-1", ("x y",), image and Environment(image=image), share(Needs(**needs), target))


def state_of(status, nodes=None, node="n1", failing_for=0):
    spec = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "4"}}}], "nodeSelector": {"a": "b"}}
    pod = {"metadata": {"creationTimestamp": LONG_AGO}, "spec": spec, "status": status}
    failing = {"job": time.monotonic() - failing_for} if failing_for else {}
    found = states.of_pod("job", pod, states.Surroundings(60, lambda *_: None, lambda: nodes, failing, lambda _: ""))
    return found.phase, found.ending or found.status


def ended(reason, code, message=""):
    state = {"terminated": {"reason": reason, "exitCode": code, "message": message}}
    return {"phase": "Failed", "containerStatuses": [{"name": "worker", "state": state}]}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (ended("OOMKilled", 137), "memory"),
        (ended("Error", 137) | {"reason": "Evicted"}, "interrupted"),
        (ended("Error", 3) | {"reason": "DeadlineExceeded"}, "timeout"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, "interrupted"),
        (ended("StartError", 128, 'unable to start container process: exec: "bash": executable file not found'), 127),
        # The kubelet was killed as it started the container.
        (
            ended("StartError", 128, "failed to create containerd task: failed to create shim task: context canceled"),
            "lost",
        ),
        (ended("StartError", 128, "container init was OOM-killed (memory limit too low?)"), "memory"),
        (ended("Error", 3), 3),
    ],
)
def test_how_a_pod_ended(status, expected):
    assert state_of(status) == ("ended", expected)


@pytest.mark.parametrize(
    ("reason", "message", "at_last"),
    [
        ("ErrImagePull", "context canceled", 127),
        ("CreateContainerConfigError", 'secret "a" not found', 127),
        ("CreateContainerError", "failed to reserve container name", "lost"),
    ],
)
def test_patience_counts_from_the_first_failure_and_not_from_the_pods_start(reason, message, at_last):
    state = {"waiting": {"reason": reason, "message": message}}
    status = {"startTime": LONG_AGO, "containerStatuses": [{"name": "worker", "state": state}]}
    assert state_of(status) == state_of(status, failing_for=30) == ("queued", None)
    assert state_of(status, failing_for=90) == ("ended", at_last)


def test_a_pod_waits_only_if_some_node_could_ever_hold_it():
    def node(cpu="8", ready="True", taints=(), label="b"):
        status = {"allocatable": {"cpu": cpu}, "conditions": [{"type": "Ready", "status": ready}]}
        return {
            "metadata": {"labels": {"a": label}},
            "spec": {"taints": [{"key": k, "effect": "NoSchedule"} for k in taints]},
            "status": status,
        }

    def phase(nodes, message="1 Insufficient cpu."):
        return state_of({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}, nodes, None)[
            0
        ]

    may_run = [node(), node(cpu="0", ready="Unknown", taints=["node.kubernetes.io/unreachable"])]
    never = [node(cpu="3500m"), node(taints=["reserved"]), node(label="c")]
    assert [phase([each]) for each in may_run + never] == ["queued"] * 2 + ["ended"] * 3
    assert [phase(None), phase(None, "2 node(s) didn't match Pod's node selector.")] == ["queued", "ended"]


def test_a_quota_is_shared_among_the_nodes():
    quota = {
        "spec": {"hard": {"requests.cpu": "12", "limits.memory": "1Ki"}},
        "status": {"used": {"requests.cpu": "2"}},
    }
    rooms = capacity.within([Room(8, 600, 1), Room(8, 600, 2)], capacity.quota_left([quota], "nvidia.com/gpu"))
    assert rooms == [Room(8, 600, 2), Room(2, 424, 1)]


def volcano_target():
    volumes = {"/vast": "nfs:vast.example.org:/arno", "/ca": "configmap:ca:ro"}
    return pods(
        scheduler="volcano", gpu_node_selector={"gpu": "l40"}, volumes=volumes, pod={"tolerations": [{"key": "k"}]}
    )


def volcano_job(gpus):
    target = volcano_target()
    return manifest.job_for(job_on(target, gpus=gpus), target)


def test_a_job_gets_a_name_that_kubernetes_allows():
    assert volcano_job(gpus=1)["metadata"]["name"] == "arno-my-step-1"


def test_a_job_for_volcano_names_its_scheduler_and_is_not_suspended():
    job = volcano_job(gpus=1)
    assert not job["spec"]["suspend"]
    assert job["spec"]["template"]["spec"]["schedulerName"] == "volcano"


def test_a_pod_gets_the_sites_volumes():
    pod = volcano_job(gpus=1)["spec"]["template"]["spec"]
    assert pod["volumes"][2]["nfs"] == {"server": "vast.example.org", "path": "/arno"}
    assert [mount["readOnly"] for mount in pod["containers"][0]["volumeMounts"]] == [False, False, False, True]


def test_a_pod_with_a_gpu_gets_the_sites_selectors_and_tolerations():
    pod = volcano_job(gpus=1)["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"kubernetes.io/arch": "arm64", "gpu": "l40"}
    assert [each["key"] for each in pod["tolerations"]][-2:] == ["nvidia.com/gpu", "k"]


def test_a_pod_without_a_gpu_neither_selects_nor_sees_one():
    pod = volcano_job(gpus=0)["spec"]["template"]["spec"]
    assert "gpu" not in pod["nodeSelector"]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in pod["containers"][0]["env"]


def test_a_pod_asks_for_the_disk_that_its_cache_takes():
    def disk(target, **needs):
        resources = manifest.job_for(job_on(target, **needs), target)["spec"]["template"]["spec"]["containers"][0][
            "resources"
        ]
        assert "ephemeral-storage" not in resources["limits"]
        return int(resources["requests"].get("ephemeral-storage", 0))

    assert disk(pods(), gpus=1) == 50 * 10**9
    assert disk(pods(), cpus=4) == 25 * 10**9
    assert disk(pods(ephemeral_storage="1GB"), gpus=1) == 10**9
    assert disk(pods(ephemeral_storage=0), gpus=1) == 0
    on_a_claim = pods(volumes={"/scratch": "claim:a"}).model_copy(update={"cache": Cache(folder="/scratch/arno")})
    assert disk(on_a_claim, gpus=1) == 0


def test_only_a_job_that_no_flavor_could_ever_hold_is_hopeless():
    too_large = "insufficient quota for cpu in flavor a, request > maximum capacity (24 > 16)"
    only_full = "insufficient unused quota for cpu in flavor b, 8 more needed"
    assert kueue.is_hopeless(too_large)
    assert kueue.is_hopeless("resource ephemeral-storage unavailable in ClusterQueue")
    assert not any(map(kueue.is_hopeless, ("", only_full, f"{too_large}, {only_full}")))


def test_jobs_are_followed_again_once_a_failed_sign_in_plug_in_works(tmp_path, monkeypatch):
    class ApiServer(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Bearer fresh"
            refusal = {"message": 'jobs.batch is forbidden: User "system:anonymous" cannot list resource "jobs"'}
            self.send_response(200 if is_known else 403)
            self.end_headers()
            self.wfile.write(json.dumps({"items": []} if is_known else refusal).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), ApiServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        version = "client.authentication.k8s.io/v1"
        plug_in = {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "login")]}
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "u", "user": {"exec": plug_in}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        backend = backends.connect("pool", pods())
        [state] = backend.poll([JobId("a", None)])
        assert state.awaits_login
        login = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}}
        (tmp_path / "login").write_text(json.dumps(login))
        assert backend.poll([JobId("a", None)])[0].phase == "absent"
        server.shutdown()


def test_a_job_on_kubernetes_must_fit_on_one_node():
    target = volcano_target()
    assert "one node" in obstacle(PlacementRequest(Needs(gpus=3)), "pods", target)


def test_a_user_with_no_kubeconfig_finds_the_target_down(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    backend = backends.connect("pods", pods())
    assert "needs a kubeconfig" in backend.load().down
    assert backend.poll([JobId("arno-x", "x")])[0].awaits_login


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('kind = "kubernetes"', "needs envs.default"),
        ('kind = "process", envs.a.image = "a:1"', "say what runs its images"),
    ],
)
def test_a_target_that_cannot_run_its_images_is_refused(home, keys, cause):
    home.mkdir()
    (home / "site.toml").write_text(f'targets.t = {{ {keys}, cpus = 1, memory = "1GB" }}')
    with pytest.raises(Refused, match=cause):
        Site.load()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("python", ("docker.io", "library/python", "latest")),
        ("lab/tool:1.2", ("docker.io", "lab/tool", "1.2")),
        ("harbor.example.org#a/b:1", ("harbor.example.org", "a/b", "1")),
        (f"docker://localhost:5000/a:1@{DIGEST}", ("localhost:5000", "a", DIGEST)),
        ("/vast/a.sqsh", None),
        ("images/a.sif", None),
        ("oras://h.org/a:1", None),
    ],
)
def test_the_names_of_images(given, expected):
    assert registry.parse(given) == expected


def test_a_registry_with_a_login_and_one_that_alters_an_image(tmp_path, monkeypatch):
    config = b'{"architecture": "amd64"}'
    blob = f"sha256:{hashlib.sha256(config).hexdigest()}"
    image = json.dumps({"config": {"digest": blob}}).encode()
    login = base64.b64encode(b"robot:secret").decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_token = self.path.startswith("/token")
            allowed = self.headers["Authorization"] == (f"Basic {login}" if is_token else "Bearer t")
            self.send_response(200 if allowed else 401)
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{address}/token",service="s"')
            self.end_headers()
            self.wfile.write(b'{"token": "t"}' if is_token else config if "/blobs/" in self.path else image)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        (tmp_path / "config.json").write_text("{}")
        with pytest.raises(Away, match="Log in to it"):
            registry.resolve(registry.parse(f"{address}/a:1"), "amd64")
        (tmp_path / "config.json").write_text(json.dumps({"auths": {address: {"auth": login}}}))
        found = registry.resolve(registry.parse(f"{address}/a:1"), "amd64")
        assert found.pinned == f"{address}/a@sha256:{hashlib.sha256(image).hexdigest()}"
        with pytest.raises(Refused, match="was altered"):
            registry.resolve(registry.parse(f"{address}/a@{DIGEST}"), "amd64")
        server.shutdown()


def test_harbors_reason_for_refusing_an_unsigned_architecture_is_shown():
    listed = {"manifests": [{"digest": DIGEST, "platform": {"os": "linux", "architecture": "amd64"}}]}
    refusal = {"errors": [{"code": "PROJECTPOLICYVIOLATION", "message": "The image is not signed by cosign."}]}

    class Harbor(BaseHTTPRequestHandler):
        def do_GET(self):
            is_signed = self.path.endswith("/manifests/1")
            self.send_response(200 if is_signed else 412)
            self.end_headers()
            self.wfile.write(json.dumps(listed if is_signed else refusal).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Harbor) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(Refused, match=r"It says: The image is not signed by cosign\. .*--recursive"):
            registry.resolve(registry.parse(f"127.0.0.1:{server.server_port}/a:1"), "amd64")
        server.shutdown()


def test_podman_is_given_the_image_the_gpus_and_the_mounts_that_exist(tmp_path):
    (folder := tmp_path / "a, $(b)").mkdir()
    (tmp_path / "podman").write_text('#!/bin/bash\nprintf "%s\\0" "$@"')
    (tmp_path / "podman").chmod(0o755)
    target = Target(kind="process", container="podman", mounts={"s3://a": str(folder), "s3://b": "/absent"}, **SIZES)
    script = "\n".join(container_scripts.worker_lines(job_on(target, f"h.org/a@{DIGEST}", gpus=1), target, "'x y'"))
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": "/home/me"}
    *options, image, flag, inner, _ = subprocess.check_output(["bash", "-c", script], env=env, text=True).split("\0")
    assert (image, flag) == (f"h.org/a@{DIGEST}", "-c")
    assert inner.endswith("-m arno.worker 'x y'")
    assert {"--device=nvidia.com/gpu=all", "--volume=/home/me:/home/me"} <= set(options)
    assert [each for each in options if each.startswith("--mount")] == [
        f'--mount=type=bind,"source={folder}","destination={folder}"'
    ]


def test_pyxis_is_given_a_pinned_image_in_its_own_notation():
    slurm = SlurmTarget(kind="slurm", **SIZES)
    assert f"--container-image=h.org#a:{DIGEST}" in sbatch.options(job_on(slurm, f"h.org/a@{DIGEST}"), slurm)


def test_pyxis_is_told_to_let_the_job_write_its_home_folder():
    slurm = SlurmTarget(kind="slurm", **SIZES)
    assert "--container-writable" in sbatch.options(job_on(slurm, "h.org/a:1"), slurm)
    assert "--container-writable" not in sbatch.options(job_on(slurm), slurm)


def podman_on_slurm(folder, visible):
    """Run a job's script with stand-ins for Podman and for nvidia-smi, which shows the job two GPUs of the node."""
    stand_ins = {
        "podman": 'printf "%s\\n" "$CUDA_VISIBLE_DEVICES" "$@"',
        "nvidia-smi": 'case $1 in --id=0) echo GPU-sixth;; --id=1) echo GPU-seventh;; *) echo "No devices"; exit 6;; esac',
    }
    for name, script in stand_ins.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}")
        (folder / name).chmod(0o755)
    target = SlurmTarget(kind="slurm", container="podman", **SIZES)
    script = sbatch.script(job_on(target, f"h.org/a@{DIGEST}", gpus=2), target)
    env = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": "/home/me", "CUDA_VISIBLE_DEVICES": visible}
    return subprocess.run(["bash", "-c", script], env=env, text=True, capture_output=True)


@pytest.mark.parametrize(("visible", "uuids"), [("0,1", ["GPU-sixth", "GPU-seventh"]), ("MIG-a", ["MIG-a"])])
def test_podman_on_slurm_stays_in_the_jobs_cgroup_and_gets_only_the_jobs_gpus(tmp_path, visible, uuids):
    visible_within, *options = podman_on_slurm(tmp_path, visible).stdout.splitlines()
    assert visible_within == ",".join(uuids)
    assert [each for each in options if each.startswith("--device")] == [f"--device=nvidia.com/gpu={u}" for u in uuids]
    assert "--cgroups=disabled" in options
    assert "--env=SLURM*" in options


@pytest.mark.parametrize("visible", ["", "0,5"])
def test_podman_is_not_started_if_the_jobs_gpus_cannot_be_named(tmp_path, visible):
    ended = podman_on_slurm(tmp_path, visible)
    assert ended.returncode == 1
    assert ended.stdout == ""
    assert "nvidia-smi gives no UUIDs" in ended.stderr


@pytest.mark.parametrize("container", ["apptainer", "podman", "pyxis"])
def test_python_in_an_image_takes_no_library_from_the_home_folder_or_the_host(tmp_path, monkeypatch, container):
    """The stand-in runs its last argument with all of the host's variables, as Apptainer and Pyxis do."""
    monkeypatch.setenv("PYTHONPATH", "/host/libraries")
    python = os.path.realpath(sys.executable)  # A virtual environment would ignore the home folder by itself.
    probe = 'import os, site; print(site.ENABLE_USER_SITE, os.environ.get("PYTHONPATH"))'
    for name, script in {container: 'exec bash -c "${@: -1}"', "python3": f"exec {python} -c '{probe}'"}.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}")
        (tmp_path / name).chmod(0o755)
    target = SlurmTarget(kind="slurm", container=container, **SIZES)
    script = sbatch.script(job_on(target, f"h.org/a@{DIGEST}"), target)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(tmp_path), "PYTHONPATH": "/host/libraries"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "False None\n"


def test_an_eviction_is_an_interruption_in_the_clusters_words():
    evicted = {"type": "DisruptionTarget", "status": "True", "message": "Eviction API: evicting"}
    pod = {"metadata": {}, "spec": {}, "status": ended("Error", 143) | {"conditions": [evicted]}}
    found = states.of_pod("job", pod, states.Surroundings(60, lambda *_: None, list, {}, str))
    assert found.ending == "interrupted"
    assert found.detail == "Eviction API: evicting"
