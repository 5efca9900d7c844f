"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all of them."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from benchmarks.timing import end_private_server
from infra.testbed import isolation

NAMES = (
    "chain",
    "fanout",
    "first_command",
    "large_map",
    "observation",
    "environments",
    "slurm_map",
    "schedulers",
    "clusters",
    "transfer",
    "embedding",
    "research",
    "scifact_tuning",
    "training_loop",
    "tuning",
    "annotation",
    "intents",
    "documents",
    "indexing",
    "start_up",
    "search_quality",
    "answers",
    "portal",
    "gateway",
    "recall",
    "models",
    "prefixes",
    "encoder",
    "catalog",
    "table",
)
# These are the models that each benchmark needs, as expressions in the names that benchmarks/models.py defines.
MODELS = {
    "embedding": ("ENGLISH",),
    "research": ("ENGLISH",),
    "scifact_tuning": ("ENGLISH",),
    "training_loop": ("ENGLISH",),
    "recall": ("ENGLISH",),
    "tuning": ("CHAT",),
    "annotation": ("CHAT",),
    "gateway": ("CHAT",),
    "intents": ("CHAT",),
    "models": ("*MODELS",),
    "prefixes": ("E5",),
    "encoder": ("ENGLISH",),
    "start_up": ("DEFAULT_MODEL",),
    "answers": ("DEFAULT_MODEL", "*FOR_ANSWERS", "WRITER", "JUDGE"),
    "search_quality": ("DEFAULT_MODEL", "RERANKER"),
}


def main() -> None:
    """Download the models that are needed, leave the network, and run each chosen benchmark in a process of its own."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--repeats", type=int, help="in place of each benchmark's own number")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    names = arguments.names or NAMES
    # The models are downloaded now, while there is still a network.
    wanted = dict.fromkeys(model for name in names for model in MODELS.get(name, ()))
    fetch = f"from benchmarks.models import *; list(map(download, [{', '.join(wanted)}]))"
    subprocess.run([sys.executable, "-c", fetch], check=True)
    if not isolation.enter_private():
        print("Without the rights of root, the benchmarks' servers share this machine's network.", file=sys.stderr)
    site_variables = [name for name in os.environ if name.startswith(("ARNO_SITE", "ARNO_PROJECT", "PREFECT_"))]
    for name in site_variables:
        del os.environ[name]
    os.environ.update(HF_HUB_OFFLINE="1", DO_NOT_TRACK="1")
    failed = []
    for name in names:
        print(f"\n## {name}", flush=True)
        process = multiprocessing.get_context("fork").Process(target=one, args=(name, arguments.repeats))
        start = time.monotonic()
        process.start()
        process.join()
        print(f"({name} took {(time.monotonic() - start) / 60:.1f} minutes)", flush=True)
        if process.exitcode:
            failed.append(name)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}")


def one(name: str, repeats: int | None) -> None:
    """Run the benchmark `name` in a temporary home, and then kill the Prefect server that it may have started."""
    with tempfile.TemporaryDirectory(prefix="arno-", ignore_cleanup_errors=True) as folder:
        os.environ.update(ARNO_HOME=f"{folder}/home", PREFECT_HOME=f"{folder}/client")
        benchmark = import_module(f"benchmarks.{name}")
        try:
            benchmark.run(Path(folder), repeats or benchmark.REPEATS)
        finally:
            end_private_server(Path(folder, "home"))


if __name__ == "__main__":
    main()
