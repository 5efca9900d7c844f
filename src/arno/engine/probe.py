"""The steps that Arno sends to a target to learn about it."""

import ctypes
import os
import sys
from importlib.util import find_spec
from typing import Any

from arno.engine.step import step
from arno.namespace.observations import Finding
from arno.system import host
from arno.version import __version__
from arno.worker.context import Context
from arno.worker.environments import activation, bootstrap
from arno.worker.observing.file_states import Digests, FindingChecker


@step(version=1, reuse=False)
def compare_findings(questions: list[tuple[list[Any], float, str]], workdir: str | None) -> list[tuple[int, str]]:
    """Return the number and the present state of each finding that no longer holds here."""
    checker = FindingChecker(Digests.shared(workdir), os.environ)
    changed = []
    for number, (fields, since, home) in enumerate(questions):
        finding = Finding(*fields)
        if (state := checker.state(finding, since, home)) != finding.state:
            changed.append((number, state[:40]))
    return changed


@step(version=1, reuse=False)
def probe(ctx: Context) -> dict[str, object]:
    """Say what `arno site check` needs to know of a target."""
    return {
        "arno": __version__,
        "python": sys.version.split()[0],
        "arch": host.arch(),
        "platform": bootstrap.this_platform(),
        "came_along": bool(activation.this_environment()),
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        "gpu_sizes": host.gpu_sizes() if ctx.gpus else [],
        "cuda_fault": _cuda_fault() if ctx.gpus else None,
    }


def _cuda_fault() -> str | None:
    """Try the CUDA driver, and torch if installed. Return why the GPU cannot be used, or None if all is well."""
    try:
        if status := ctypes.CDLL("libcuda.so.1").cuInit(0):
            return f"the CUDA driver does not start (error {status})"
    except OSError:
        return "the CUDA driver's library, libcuda.so.1, is not found"
    if not find_spec("torch"):
        return None
    import torch

    try:
        (torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot use the GPU: {str(error).strip().splitlines()[0]}"
    return None
