"""The Job that is sent for a submission."""

import getpass
import math
import os
import shlex
from pathlib import PurePosixPath
from typing import Any

from arno.backends import shell
from arno.backends.kubernetes import partitions
from arno.backends.kubernetes.cluster import Json
from arno.backends.kubernetes.partitions import Partitions
from arno.backends.kubernetes.settings import KubernetesTarget
from arno.backends.protocol import Submission
from arno.worker.nodes.membership import Membership

JOB_LABEL = "arno/job"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PODS_ANNOTATION = "arno/pods"  # how many pods a job has, if it has several
_HOME = "/arno-home"
_KEPT_SECONDS = 600  # how long a Job is kept after its end, if no driver is there to delete it
_LOST_NODE_SECONDS = 60  # Kubernetes would wait five minutes


def name_of(job: str) -> str:
    """Return the name that Kubernetes knows a job by: Arno's name in lower case, with hyphens for underscores."""
    return job.lower().replace("_", "-")


def job_for(job: Submission, target: KubernetesTarget, within: Partitions | None = None) -> Json:
    """Return the manifest of the Job that runs a submission, with the site's own pod settings merged in.

    `within` gives the NVLink partitions of which a job of several pods must take one.
    """
    settings = target.kubernetes
    name = name_of(job.name)
    labels = settings.labels | {"app.kubernetes.io/managed-by": "arno", JOB_LABEL: name}
    annotations = settings.annotations
    pod = _pod(job, target)
    several: Json = {}
    if (count := job.share.nodes) > 1:
        several = {"completionMode": "Indexed", "completions": count, "parallelism": count}
        annotations = annotations | {PODS_ANNOTATION: str(count)}
        pod["affinity"] = partitions.affinity({JOB_LABEL: name}, within)
    pod = _overlaid(pod, settings.pod)
    if within and within.names:
        pod = partitions.confine(pod, within)
    about = {"labels": labels, "annotations": annotations}
    queue = {QUEUE_LABEL: settings.queue} if settings.queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": about | {"name": name, "labels": labels | queue},
        "spec": {
            "backoffLimit": 0,  # Arno decides what is tried again
            "suspend": bool(queue),  # until Kueue admits the Job
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": about, "spec": pod},
            **several,
        },
    }


def _overlaid(own: Any, given: Any) -> Any:
    """Merge the site's fields into Arno's own: tables key by key, lists by joining, and other values by replacing."""
    if isinstance(own, dict) and isinstance(given, dict):
        return own | {key: _overlaid(own.get(key), value) for key, value in given.items()}
    return own + given if isinstance(own, list) and isinstance(given, list) else given


def _pod(job: Submission, target: KubernetesTarget) -> Json:
    """Return a pod's spec, which meets the `restricted` security level and writes as the user who submitted it."""
    settings = target.kubernetes
    gpus = int(job.share.each.gpus)
    volumes: dict[str, Json] = {_HOME: {"emptyDir": {}}, "/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    volumes |= {path: _volume(what) for path, what in settings.volumes.items()}
    mounts = [
        {"name": f"volume-{n}", "mountPath": path, "readOnly": settings.volumes.get(path, "").endswith(":ro")}
        for n, path in enumerate(volumes)
    ]
    user = {"runAsUser": os.getuid(), "runAsGroup": os.getgid(), "supplementalGroups": os.getgroups()}
    lost: Json = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LOST_NODE_SECONDS}
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": math.ceil(job.stop_seconds) + 5,
        "activeDeadlineSeconds": target.max_minutes and 60 * target.max_minutes,
        "schedulerName": settings.scheduler,
        "nodeSelector": {"kubernetes.io/arch": target.arch}
        | settings.node_selector
        | (settings.gpu_node_selector if gpus else {}),
        "tolerations": [
            *({"key": f"node.kubernetes.io/{state}", **lost} for state in ("not-ready", "unreachable")),
            *([{"key": settings.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}] if gpus else []),
        ],
        "securityContext": (user | {"runAsNonRoot": True} if os.getuid() else {})
        | {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "volumes": [{"name": f"volume-{n}", **volume} for n, volume in enumerate(volumes.values())],
        "containers": [_container(job, target) | {"volumeMounts": mounts}],
    }
    return {key: value for key, value in pod.items() if value is not None}


def _container(job: Submission, target: KubernetesTarget) -> Json:
    """Return the spec of the container that runs the worker, with the image, command, variables and resources."""
    env = job.environment or shell.default_environment(target)
    room = job.share.each
    gpus = int(room.gpus)
    script = "\n".join(shell.worker_lines(env, _arguments(job, target)))
    resources = {"cpu": str(int(room.cpus)), "memory": str(int(room.memory))}
    if gpus:
        resources[target.kubernetes.gpu_resource] = str(gpus)
    disk = _disk_for(job, target)
    # The disk has no limit, since a step's own files may take any room, and a pod that passes its limit is evicted.
    requests = resources | ({"ephemeral-storage": str(disk)} if disk else {})
    claims = [{"name": claim.get("name")} for claim in target.kubernetes.pod.get("resourceClaims", ())]
    variables = {"HOME": _HOME, "USER": getpass.getuser(), "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
    if not gpus:
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"  # An image may ask for all the node's GPUs.
    return {
        "name": "worker",
        "image": str(env.image).removeprefix("docker://").replace("#", "/"),
        # Doubling each `$` keeps Kubernetes from expanding $(NAME).
        "command": ["bash", "-c", script.replace("$", "$$")],
        "workingDir": _HOME,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in target.kubernetes.secrets],
        "resources": {"requests": requests, "limits": resources} | ({"claims": claims} if claims else {}),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _arguments(job: Submission, target: KubernetesTarget) -> str:
    """Return the worker's arguments as words of the shell. Kubernetes gives each of several pods its rank."""
    if job.share.nodes == 1:
        return shlex.join(job.arguments)
    assert target.workdir
    membership = Membership(nodes=job.share.nodes, interface=target.kubernetes.interface, workdir=target.workdir)
    return shlex.join([*job.arguments, membership.model_dump_json()]) + ' "$JOB_COMPLETION_INDEX"'


def _disk_for(job: Submission, target: KubernetesTarget) -> int:
    """Return the bytes of its node's disk that a pod asks for, to hold its cache.

    A job with a GPU may fill the cache with a model. Any other asks for the same share of the cache as it has of a
    node's cores, so that many small jobs still fit on one node.
    """
    settings = target.kubernetes
    if settings.ephemeral_storage is not None:
        return settings.ephemeral_storage
    folder = PurePosixPath(target.cache.folder or _HOME)
    if any(folder.is_relative_to(path) for path in settings.volumes):
        return 0
    room = job.share.each
    return target.cache.limit if room.gpus else int(target.cache.limit * room.cpus / target.cpus)


def _volume(what: str) -> Json:
    """Return the source of a pod's volume for a site file's entry, such as `claim:NAME` or `nfs:SERVER:/PATH:ro`."""
    kind, _, name = what.removesuffix(":ro").partition(":")
    server, _, path = name.partition(":/")
    return {
        "claim": {"persistentVolumeClaim": {"claimName": name}},
        "nfs": {"nfs": {"server": server, "path": f"/{path}"}},
        "host": {"hostPath": {"path": name}},
        "secret": {"secret": {"secretName": name}},
        "configmap": {"configMap": {"name": name}},
    }[kind]
