"""Reading why Kueue has not admitted a Job, from the Workload that it keeps for the Job."""

import re

from arno.backends.kubernetes.cluster import Cluster, Json

API = {"group": "kueue.x-k8s.io", "version": "v1beta2"}
_NEVER_FITS = re.compile(r"> maximum capacity|resource \S+ unavailable in ClusterQueue")
_MAY_YET_FIT = "insufficient unused quota"


def why_pending(cluster: Cluster, job: Json) -> str:
    """Return Kueue's reason for giving a Job no quota, or "" if it gives none or the user may not list Workloads."""
    workloads = cluster.items(
        "CustomObjectsApi",
        "list_namespaced_custom_object",
        **API,
        plural="workloads",
        label_selector=f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}",
    )
    for workload in workloads or ():
        for condition in workload.get("status", {}).get("conditions", ()):
            if condition["type"] == "QuotaReserved" and condition["status"] == "False":
                return condition.get("message", "")
    return ""


def is_hopeless(reason: str) -> bool:
    """Tell whether a Job exceeds the whole quota. Kueue gives a reason for each flavor, and one may be only full."""
    return bool(_NEVER_FITS.search(reason)) and _MAY_YET_FIT not in reason
