"""Kubernetes with real pods is the testbed's fourth target. Its users have one namespace, and may list nodes."""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from arno.system import host

from . import registry, users
from .campus import HERE, SERVERS, Campus
from .daemons import wait_for
from .users import as_root

NODE = "127.0.0.1"
NAMESPACE = "lab"
IMAGE = f"{registry.ADDRESS}/arno:1"


def is_installed() -> bool:
    return (SERVERS / "kubernetes").exists()


@as_root()
def kubectl(campus: Campus, *words: object) -> str:
    """Run kubectl as the administrator in the users' namespace, and return its standard output."""
    settings = f"--kubeconfig={campus.folder}/kubernetes/admin.json"
    return campus.run(SERVERS / "kubernetes/bin/kubectl", settings, f"--namespace={NAMESPACE}", *words)


def listed(campus: Campus, kinds: str) -> list[dict[str, Any]]:
    """Return the objects that `kubectl get` lists for `kinds`, such as `pods`."""
    return json.loads(kubectl(campus, "get", kinds, "-o", "json"))["items"]


@as_root()
def apply(campus: Campus, kind: str, name: str, version: str = "v1", **fields: object) -> None:
    """Create or update one Kubernetes object, whose other top-level keys are `fields`."""
    whole = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
    kubectl(campus, "apply", "-f", campus.write("kubernetes/applied.json", json.dumps(whole)))


def target(campus: Campus) -> str:
    """Return the site file's text for the target `pods`, whose pods see the temporary folder of the tests."""
    volumes = {folder: f"host:{folder}:ro" for folder in registry.host_folders()}
    volumes[tempfile.gettempdir()] = f"host:{tempfile.gettempdir()}"
    return f"""
[targets.pods]
kind = "kubernetes"
arch = "{host.arch()}"
cpus = {host.cores()}
memory = "16GB"
default_memory = "500MB"
gpus = 4
gpu_memory = "96GB"
nominal_gpus = true
cache.limit = "2GB"
envs.default = {{ python = "{sys.executable}", image = "{IMAGE}" }}

[targets.pods.kubernetes]
secrets = ["s3-keys"]
patience_seconds = 8
pod.hostNetwork = true
volumes = {{ {", ".join(f'"{path}" = "{what}"' for path, what in volumes.items())} }}
"""


def _kubeconfig(campus: Campus, name: str, user: str) -> Path:
    """Write a kubeconfig for `user` to the testbed's file `name`, and return its path."""
    cluster = {
        "server": "https://127.0.0.1:16443",
        "certificate-authority": f"{campus.folder}/kubernetes/certs/apiserver.crt",
    }
    settings = {
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": f"{campus.secret}-{user}"}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user, "namespace": NAMESPACE}}],
    }
    return campus.write(
        name, json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "testbed"} | settings)
    )


@as_root()
def start(campus: Campus) -> None:
    """Start the registry and a cluster of one node with four nominal GPUs, and give the members their namespace."""
    registry.start(campus)
    registry.push("arno", "the default")
    folder = campus.folder / "kubernetes"
    folder.mkdir(exist_ok=True)
    groups = {"root": "system:masters"} | dict.fromkeys(users.MEMBERS, users.GROUP)
    tokens = (f"{campus.secret}-{user},{user},{user},{group}\n" for user, group in groups.items())
    campus.write("kubernetes/tokens", "".join(tokens))
    _kubeconfig(campus, "kubernetes/admin.json", "root")
    for user in groups:
        kubeconfig = _kubeconfig(campus, str(campus.home_of(user) / "kubeconfig"), user)
        shutil.chown(kubeconfig, user)
    apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    campus.daemons.start("kubernetes", [*apart, HERE / "kubernetes.sh", SERVERS, folder, IMAGE], campus.env())
    await_node(campus)
    gpus = {"nvidia.com/gpu": "4"}
    status = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
    kubectl(campus, "patch", "node", NODE, "--subresource=status", "--type=merge", "-p", status)
    apply(campus, "Namespace", NAMESPACE)
    kubectl(campus, "apply", "-f", HERE.parent / "kubernetes/users.yaml")
    for binding, role in (("rolebinding", "arno-user"), ("clusterrolebinding", "arno-node-viewer")):
        kubectl(campus, "create", binding, role, f"--clusterrole={role}", f"--group={users.GROUP}")
    keys = {"AWS_ACCESS_KEY_ID": "admin", "AWS_SECRET_ACCESS_KEY": campus.secret, "AWS_EC2_METADATA_DISABLED": "true"}
    apply(campus, "Secret", "s3-keys", stringData=keys)
    wait_for(lambda: kubectl(campus, "get", "serviceaccount", "default"), "the namespace's account")


def await_node(campus: Campus) -> None:
    """Wait until the cluster's node is ready and has no taints."""

    def is_ready() -> bool:
        kubectl(campus, "wait", "--for=condition=Ready", f"node/{NODE}", "--timeout=1s")
        return not listed(campus, "nodes")[0]["spec"].get("taints")

    campus.daemons.wait_until("kubernetes", is_ready)


@as_root()
def kill_kubelet(campus: Campus, for_good: bool = False) -> None:
    """Kill the kubelet, whose containers run on. It restarts by itself, or if `for_good` by `revive_kubelet`."""
    if for_good:
        campus.write("kubernetes/paused", "")
    cluster_pid = campus.daemons.pid("kubernetes")
    if not cluster_pid:
        return
    for pid in host.descendants(cluster_pid):
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "kubelet\n":
                os.kill(pid, signal.SIGKILL)


@as_root()
def revive_kubelet(campus: Campus) -> None:
    """Let a kubelet that was killed for good start again, and wait until its node is ready."""
    (campus.folder / "kubernetes/paused").unlink(missing_ok=True)
    await_node(campus)
