"""Submitting, following and deleting Jobs, and the room that a cluster has."""

import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

from arno.backends import shell
from arno.backends.kubernetes import capacity, kueue, manifest, partitions, pod_groups, states
from arno.backends.kubernetes.cluster import Cluster, ClusterRejected, Json, NoClusterLogin
from arno.backends.kubernetes.manifest import JOB_LABEL, name_of
from arno.backends.kubernetes.partitions import Partitions
from arno.backends.kubernetes.settings import KubernetesTarget
from arno.backends.protocol import Barred, Busy, JobId, JobState, Submission
from arno.errors import ArnoError, Refused
from arno.placement.load import Load, Room, Share
from arno.system import sockets
from arno.system.waiting import Away

_MOST_JOBS = 100  # so that their names fit in one selector
_LIVE = "status.phase!=Succeeded,status.phase!=Failed"


class KubernetesBackend:
    def __init__(self, name: str, target: KubernetesTarget) -> None:
        self.name = name
        self.target = target
        self.settings = target.kubernetes
        self.cluster = Cluster(name, self.settings)
        self._seen_running: set[str] = set()
        self._failing_since: dict[str, float] = {}
        self._spans: dict[tuple[str, ...], str | None] = {}

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        whole_quota = cache(lambda: capacity.quota_left(self._quotas(), self.settings.gpu_resource, if_unused=True))

        def answer(job: Submission) -> str | ArnoError:
            try:
                each = job.share.each
                nodes = job.share.nodes
                if not whole_quota().holds(Room(nodes * each.cpus, nodes * each.memory, nodes * each.gpus)):
                    return Barred(f"The job is larger than the whole quota of the namespace {self.cluster.namespace}.")
                return self._create(job)
            except (Away, Refused, Busy, Barred) as error:
                return error

        return list(map(answer, jobs))

    def _create(self, job: Submission) -> str:
        """Create a submission's Job unless the Job exists already, and return the Job's name.

        Raise `Busy` if a quota is used up, and `Refused` if no image is named or the cluster rejects the Job.
        """
        if not (job.environment or shell.default_environment(self.target)).image:
            raise Refused(f"{self.name} runs images, and the step's environment names none.")
        within = self._partitions_for(job) if job.share.nodes > 1 else None
        try:
            self.cluster.ask(
                "BatchV1Api",
                "create_namespaced_job",
                body=manifest.job_for(job, self.target, within),
                field_validation="Strict",
            )
        except ClusterRejected as error:
            if "exceeded quota" in str(error) or "Operation cannot be fulfilled" in str(error):
                raise Busy(f"{self.name} takes no more jobs now: {error}") from None
            if error.status != 409:  # 409 says that the Job exists already.
                raise Refused(f"{self.name} refused the job: {error}") from None
        return name_of(job.name)

    def _partitions_for(self, job: Submission) -> Partitions | None:
        """Return the NVLink partitions that a job of several pods may take, or None if it may take any nodes.

        Raise `Busy` if there is no room for all the pods and the cluster has no queue, and `Barred` if there never is.
        """
        labels = self.settings.partition_labels
        if (nodes := self.cluster.items("CoreV1Api", "list_node")) is None:
            return Partitions(labels[0]) if labels and job.share.needs_interconnect else None
        # A job that is submitted again does not compete with its own pods.
        selectors = {"field_selector": _LIVE, "label_selector": f"{JOB_LABEL}!={name_of(job.name)}"}
        pods = self.cluster.items("CoreV1Api", "list_pod_for_all_namespaces", **selectors)
        pods = pods or self.cluster.items("CoreV1Api", "list_namespaced_pod", **selectors) or []
        spec = manifest.job_for(job, self.target)["spec"]["template"]["spec"]
        may_queue = bool(self.settings.queue or self.settings.scheduler)
        return partitions.choose(job.share, spec, nodes, pods, labels, self.settings.gpu_resource, may_queue)

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        try:
            batches = (jobs[start : start + _MOST_JOBS] for start in range(0, len(jobs), _MOST_JOBS))
            return [state for batch in batches for state in self._states(batch)]
        except (Away, NoClusterLogin, ClusterRejected) as error:
            return [JobState("unknown", detail=str(error), awaits_login=isinstance(error, NoClusterLogin))] * len(jobs)

    def _states(self, jobs: Sequence[JobId]) -> list[JobState]:
        """Return the state of each job in a batch, from the cluster's Jobs and pods. Remember which are running."""
        selector = f"{JOB_LABEL} in ({','.join(name_of(job.name) for job in jobs)})"

        listed = self.cluster.ask("BatchV1Api", "list_namespaced_job", label_selector=selector)["items"]
        stored = {each["metadata"]["name"]: each for each in listed}
        pods: dict[str, list[Json]] = {}
        for pod in self._pods(selector):
            pods.setdefault(pod["metadata"]["labels"][JOB_LABEL], []).append(pod)
        nodes = cache(partial(self.cluster.items, "CoreV1Api", "list_node"))
        around = states.Surroundings(
            self.settings.patience_seconds,
            self._warning,
            nodes,
            self._failing_since,
            why_pending=partial(kueue.why_pending, self.cluster),
        )

        def state(job: JobId) -> JobState:
            name = name_of(job.name)
            if name in pods and pod_groups.index_of(pods[name][0]) == 0:
                found = self._with_span(pod_groups.of_pods(name, pods[name], around), nodes)
            elif name in stored:
                found = states.of_job(stored[name], around)
            else:
                return JobState("ended", name, detail="its Job was deleted") if job.handle else JobState("absent")
            if found.phase == "running":
                self._seen_running.add(name)
            elif found.phase == "queued" and name in self._seen_running:  # Kueue preempts a Job by suspending it
                return JobState("ended", name, ending="interrupted", detail="its queue preempted it")
            return found

        return list(map(state, jobs))

    def _pods(self, selector: str) -> list[Json]:
        """Return the pods that a label selector matches, in the order of their places in their jobs."""
        found = self.cluster.ask("CoreV1Api", "list_namespaced_pod", label_selector=selector)["items"]
        return sorted(found, key=pod_groups.index_of)

    def _with_span(self, state: JobState, nodes: Callable[[], list[Json] | None]) -> JobState:
        """Return a job's state with the NVLink partitions that its nodes are in, if it has several nodes."""
        if len(state.nodes) < 2:
            return state
        if state.nodes not in self._spans:
            self._spans[state.nodes] = partitions.span(state.nodes, nodes() or [], self.settings.partition_labels)
        return replace(state, span=self._spans[state.nodes])

    def _warning(self, of: Json, reason: str) -> str | None:
        """Return the message of the newest event with this reason about a Kubernetes object, or else None."""
        selector = f"involvedObject.uid={of['metadata']['uid']},reason={reason}"
        events = self.cluster.items("CoreV1Api", "list_namespaced_event", field_selector=selector) or ()
        return max(events, key=lambda event: event.get("lastTimestamp") or "", default={}).get("message")

    def cancel(self, jobs: Sequence[JobId]) -> None:
        """Delete each Job, and ignore one that is gone already.

        The pod gets TERM and its grace period, and is found by its label until it has gone.
        """
        for job in jobs:
            try:
                self.cluster.ask(
                    "BatchV1Api", "delete_namespaced_job", name=name_of(job.name), propagation_policy="Background"
                )
            except ClusterRejected as error:
                if error.status != 404:
                    raise

    def forget(self, jobs: Sequence[JobId]) -> None:
        """Delete the Jobs from the cluster, which also stops any that still run."""
        self.cancel(jobs)

    def relay(self, job: JobId, host: str, port: int, connection: socket.socket) -> None:
        """Join `connection` to a port of a job's first pod, through the API server."""
        selector = f"{JOB_LABEL}={name_of(job.name)}"
        for pod in self._pods(selector)[:1]:
            with closing(self.cluster.port_of(pod["metadata"]["name"], port)) as forwarded:
                sockets.join(connection, forwarded)

    def load(self) -> Load:
        try:
            return Load(tuple(self._free()))
        except NoClusterLogin as error:
            return Load(down=str(error), login=str(error))
        except (Away, ClusterRejected) as error:
            return Load(down=str(error))

    def _free(self) -> list[Room]:
        """Return the free room on each suitable node within the quotas, or none while work waits in Kueue's queue."""
        target = self.target
        gpu = self.settings.gpu_resource
        whole = Room(target.cpus, target.memory, target.gpus)
        # The user's own pods are asked for first, since the target is down for a user who may not even list them.
        own_pods = self.cluster.ask("CoreV1Api", "list_namespaced_pod", field_selector=_LIVE)["items"]
        if self._queue_is_waiting():
            return []
        if (nodes := self.cluster.items("CoreV1Api", "list_node")) is None:  # the cluster's own queue then decides
            rooms = [whole] * target.nodes
        else:
            job = Submission("any", (), None, Share(1, target.gpus, whole))
            spec = manifest.job_for(job, target)["spec"]["template"]["spec"]
            pods = self.cluster.items("CoreV1Api", "list_pod_for_all_namespaces", field_selector=_LIVE) or own_pods
            rooms = capacity.free_on((node for node in nodes if capacity.suits(node, spec)), pods, gpu)
        return capacity.within(rooms, capacity.quota_left(self._quotas(), gpu))

    def _quotas(self) -> list[Json]:
        """Return the namespace's ResourceQuotas, or an empty list if the user may not list them."""
        return self.cluster.items("CoreV1Api", "list_namespaced_resource_quota") or []

    def _queue_is_waiting(self) -> bool:
        """Tell whether the target's Kueue queue holds work that is waiting for quota.

        Return False if the target names no queue, or if the user may not list queues. Raise `ClusterRejected` if the
        named queue does not exist.
        """
        name = self.settings.queue
        if not name:
            return False
        which = kueue.API | {"plural": "localqueues"}
        queues = self.cluster.items("CustomObjectsApi", "list_namespaced_custom_object", **which)
        if queues is None:
            return False
        for queue in queues:
            if queue["metadata"]["name"] == name:
                return bool(queue.get("status", {}).get("pendingWorkloads"))
        raise ClusterRejected(404, f"the namespace {self.cluster.namespace} has no LocalQueue named {name}")

    def most_jobs(self) -> int:
        return _MOST_JOBS

    def most_alike(self) -> int:
        return 1

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return min(5.0, 0.5 + quiet_seconds / 25)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []
