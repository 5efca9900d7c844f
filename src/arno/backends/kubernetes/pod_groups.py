"""Reading the state of a job of several pods. The pod with the index 0 runs the step."""

from dataclasses import replace

from arno.backends.kubernetes import states
from arno.backends.kubernetes.cluster import Json
from arno.backends.kubernetes.manifest import PODS_ANNOTATION
from arno.backends.protocol import JobState

_INDEX = "batch.kubernetes.io/job-completion-index"
_NEVER_STARTED = (1, 2, 126, states.CANNOT_START)


def index_of(pod: Json) -> int:
    """Return a pod's place in its job, which is 0 in a job of one pod."""
    return int(pod["metadata"].get("annotations", {}).get(_INDEX, 0))


def of_pods(name: str, pods: list[Json], around: states.Surroundings) -> JobState:
    """Return the state of a job from its pods, which are in order and start with the one that runs the step."""
    wanted = int(pods[0]["metadata"].get("annotations", {}).get(PODS_ANNOTATION, 1))
    pod_states = [states.of_pod(name, pod, around) for pod in pods]
    first, *others = pod_states
    nodes = tuple(node for state in pod_states for node in state.nodes)
    for other in others:  # The first pod's own end would only be a symptom of these.
        if other.ending == "barred" or other.status in _NEVER_STARTED:
            return replace(other, nodes=nodes)
        if other.ending == "memory" and first.phase == "ended" and first.status != 0:
            return replace(other, nodes=nodes)
    if first.phase == "ended" or "deletionTimestamp" in pods[0]["metadata"]:
        return replace(first, nodes=nodes)
    queued = next((state for state in pod_states if state.phase == "queued"), None)
    if 0 < len(nodes) < wanted and not any(state.phase == "ended" for state in others):
        detail = f"only {len(nodes)} of its {wanted} pods have a node"
        if max(map(states.seconds_on_a_node, pods)) > around.patience:  # It gives those nodes back, and queues anew.
            return JobState("ended", name, ending="unstarted", detail=detail)
        return JobState("queued", name, detail=detail)
    return replace(queued or first, nodes=nodes)
