"""Making a process a warm parent: importing once what each of its forked children would import."""

import encodings.cp437  # noqa: F401 - zipfile imports it
import gc
import importlib
import resource  # noqa: F401 - os.wait4 imports it
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress

from arno.code import libraries
from arno.namespace.access import Access
from arno.namespace.jobs import Delivery, Installed, JobSpec, Outcome, Spec, Status
from arno.namespace.manifests import Manifest
from arno.namespace.observations import Observed
from arno.system import host
from arno.worker import tracking
from arno.worker.job import Job
from arno.worker.observing import places, seccomp
from arno.worker.step_process import StepReport

# Slow to import, and safe to fork once imported.
_LIBRARIES = ("sentence_transformers", "peft", "transformers", "torch", "lancedb", "sklearn", "pandas", "numpy")
# What a step's module imports from Arno.
_ARNO = ("arno.engine.flow", "arno.engine.inputs", "arno.engine.publishing", "arno.engine.step")


def modules_for(imports: Iterable[str], real_gpu: bool, chosen: Iterable[str] | None = None) -> tuple[str, ...]:
    """Return the modules that a warm parent should import for a step with these `imports`.

    The first heavy library that the step imports brings most of the others, so only that one is taken, unless `chosen`
    names the libraries. With a real GPU none is taken, since importing one may touch CUDA.
    """
    wanted = set(imports)
    heavy = [name for name in _LIBRARIES if name in wanted and not real_gpu][:1]
    if chosen is not None and not real_gpu:
        heavy = list(chosen)
    # A flow's module imports Prefect for `unmapped`, which would take each call of its map most of a second.
    prefect = ["prefect.main"] if "prefect" in wanted else []
    return (*_ARNO, *heavy, *prefect)


def preload(modules: Iterable[str]) -> None:
    """Import these modules, and do the other start-up work that each forked child would repeat.

    A module that fails to import is passed over, since the step will import it again and report the failure.
    """
    gc.disable()  # imports make little garbage
    for model in (Access, Spec, JobSpec, Status, Outcome, Installed, Manifest, Delivery, Job, StepReport, Observed):
        model.model_rebuild()
    libraries.providing([])
    places.prepare()
    seccomp.filter_program()
    seccomp.is_supported()
    host.oom_kills()  # compiles its pattern
    for name in modules:
        if not name.startswith("arno."):  # the libraries count as the step's own
            tracking.baseline = tracking.baseline or libraries.loaded()
        with suppress(Exception):  # the step will import it again, and report the failure as its own
            importlib.import_module(name)
    tracking.baseline = tracking.baseline or libraries.loaded()
    gc.freeze()
    gc.enable()
    warnings.filterwarnings("ignore", "lancedb fork support")  # its runtime starts on first use, which is never here


def reseed() -> None:
    """Seed NumPy and torch anew in a forked child, or all the children would draw the same "random" numbers."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
