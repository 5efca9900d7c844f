"""Telling the ways in which a step can end apart, since each is retried differently."""

import signal
import traceback
from pathlib import Path

from arno.code.absent_libraries import SetUpAbsent
from arno.errors import ArnoError, Refused, is_disk_full
from arno.namespace.jobs import Ending, Outcome
from arno.namespace.observations import Lack
from arno.namespace.sources import SourceChanged
from arno.system.waiting import Away
from arno.worker.environments import activation
from arno.worker.job import Job
from arno.worker.observing.originals import Lacking

_ENGINE = (str(Path(__file__).parent), str(Path(__file__).parents[1] / "code"), "<frozen importlib")
# These are the words in which libraries say that a GPU's memory is full.
GPU_FULL = (
    "CUDA out of memory",  # torch
    "CUDA error: out of memory",  # torch and llama.cpp
    "CUBLAS_STATUS_ALLOC_FAILED",
    "RESOURCE_EXHAUSTED: Out of memory while trying to allocate",  # JAX
    "RESOURCE_EXHAUSTED: Failed to allocate request for",  # JAX
    "by allocator GPU_",  # TensorFlow
    " bytes (allocated so far: ",  # CuPy, whose error is a MemoryError
)


class Stopping(SystemExit):
    """The job was told to stop, and has saved what it could."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)

    def __str__(self) -> str:
        return "The step was told to stop."


class Unfit(ArnoError):
    """The target cannot run the step as it is."""


class ProgramFailed(ArnoError):
    def __init__(self, name: str, status: int) -> None:
        super().__init__(f"{name} {describe_status(status)}.")
        self.status = status


class StepEnded(Exception):
    """Carries the outcome of a process that ran part of the step."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"{outcome.error_type}: {outcome.message}")
        self.outcome = outcome


def describe_status(status: int) -> str:
    """Say how a process ended, as in "exited with status 1". A negative status is the number of a signal."""
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def by_status(status: int) -> Ending:
    """Return the ending that an exit status stands for. A shell or launcher reports a signal as 128 plus its number."""
    signal_number = -status if status < 0 else status - 128
    if signal_number == signal.SIGKILL:
        return "lost"
    if signal_number == signal.SIGTERM:
        return "interrupted"
    return "error"


def lacking_outcome(lack: Lack) -> Outcome:
    """Return the outcome of an attempt that was stopped because the step needs something that it was not given."""
    message = "The step was stopped before it used something that this attempt was not given."
    return Outcome(ending="lacking", error_type=Lacking.__name__, message=message, lack=lack)


def outcome_of(error: BaseException, job: Job) -> Outcome:
    """Return the outcome of a step that has raised `error`."""
    if isinstance(error, Lacking):
        return lacking_outcome(error.lack)
    if isinstance(error, StepEnded):
        return error.outcome
    message = str(error).replace(str(job.mirror), "")[:4000]
    spec = job.spec
    ending: Ending = "error"
    if isinstance(error, Stopping | Away):
        ending = "interrupted"
    elif isinstance(error, ProgramFailed):
        ending = by_status(error.status)
    elif isinstance(error, Refused):
        ending = "refused"
    elif isinstance(error, Unfit | SourceChanged):
        ending = "unfit"
    elif any(sign in message for sign in GPU_FULL):
        ending = "gpu_memory"
    elif isinstance(error, MemoryError) or "can't allocate memory" in message:
        ending = "memory"
    elif is_disk_full(error):
        ending = "disk"
    elif isinstance(error, SetUpAbsent):
        ending = "unfit"
    elif isinstance(error, ModuleNotFoundError):
        ending = "unfit"
        message = (
            f"The environment {spec.env} on {spec.allocation.target} has no module {error.name}. "
            "Install it there, or name it in the step's `packages`."
        )
        if activation.is_locked():
            message = f"It needs the module {error.name}, which none of its packages gives. Add one that does."
    return Outcome(ending=ending, error_type=type(error).__name__, message=message, traceback=_traceback(error, job))


def _traceback(error: BaseException, job: Job) -> str | None:
    """Return the traceback without the worker's own frames, and with paths as they are in the project."""
    if isinstance(error, Stopping):
        return None
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_ENGINE)]
    return "".join(report.format()).replace(f"{job.code}/", "").replace(str(job.mirror), "")[-20_000:]
