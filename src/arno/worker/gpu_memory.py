"""Capping and measuring the GPU memory of all the processes of a step."""

import os
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

from arno.code import libraries
from arno.system import host
from arno.worker.job import Job

_SETTINGS = "PYTORCH_CUDA_ALLOC_CONF"
_READS_CAP_FROM = (2, 10)  # an earlier torch refuses to start with that setting
# Without these, JAX and TensorFlow take most of the machine's memory when they start.
_ONLY_AS_NEEDED = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_HOSTS_SHARE = 0.1  # of the memory that is free, which is never given to the GPU
_QUERY = ["nvidia-smi", "--query-compute-apps=pid,gpu_uuid,used_memory", "--format=csv,noheader,nounits"]
_PAUSE_SECONDS = 2.0


def limit(job: Job) -> int | None:
    """Return the bytes of GPU memory that the step may use, or None if it needs no limit.

    Only a GPU that shares the host's memory needs one, since it can exhaust that memory until the host hangs.
    """
    allocation = job.spec.allocation
    if not (allocation.gpus and allocation.unified_memory):
        return None
    return allocation.gpu_memory or int(host.memory("MemAvailable") * (1 - _HOSTS_SHARE))


def cap(job: Job) -> None:
    """Have torch raise its out-of-memory error at the limit, in this process and in each that it starts.

    JAX and TensorFlow are told to take memory only as they need it. Do nothing if the step needs no limit.
    """
    most = limit(job)
    if not most:
        return
    for name, value in _ONLY_AS_NEEDED.items():
        os.environ.setdefault(name, value)
    version = tuple(map(int, re.findall(r"\d+", libraries.installed().get("torch", "0.0"))[:2]))
    if version >= _READS_CAP_FROM:
        given = os.environ.get(_SETTINGS) or os.environ.get("PYTORCH_ALLOC_CONF")
        fraction = min(1, most / host.memory("MemTotal"))
        setting = f"per_process_memory_fraction:{fraction:.5f}"
        os.environ[_SETTINGS] = f"{given},{setting}" if given else setting


def report_own(job: Job) -> None:
    """Report the peak that torch has counted in this process. Unlike sampling, that count misses no moment.

    Do nothing unless this process has used CUDA through torch.
    """
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        job.emit("gpu_memory", torch.cuda.max_memory_reserved())


def in_use(pids: set[int]) -> int:
    """Return the bytes that these processes use together, on the GPU where they use the most.

    The result is 0 if nvidia-smi cannot be run.
    """
    by_gpu: Counter[str] = Counter()
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(_QUERY, capture_output=True, text=True, timeout=10).stdout
        for pid, gpu, megabytes in re.findall(r"(?m)^(\d+), (\S+), (\d+)$", answer):
            if int(pid) in pids:
                by_gpu[gpu] += int(megabytes) * 2**20
    return max(by_gpu.values(), default=0)


class GpuMemoryWatch:
    """Samples the GPU memory of this process's descendants with nvidia-smi, which sees every library's use.

    Making one starts the sampling, unless the job has no real GPU.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.peak = 0
        self.over = threading.Event()
        self.thread = threading.Thread(target=self._sample, daemon=True)
        if job.spec.allocation.gpus and not job.spec.allocation.nominal_gpus:
            self.thread.start()

    def _sample(self) -> None:
        """Measure the GPU memory in use at intervals until `close`, and emit an event for each new peak."""
        while not self.over.wait(_PAUSE_SECONDS):
            now = in_use(set(host.descendants(os.getpid())))
            if now > self.peak:
                self.peak = now
                with suppress(OSError):
                    self.job.emit("gpu_memory", now)

    def close(self) -> None:
        """Stop sampling, and wait for the sampling thread to end."""
        self.over.set()
        if self.thread.ident:
            self.thread.join()
