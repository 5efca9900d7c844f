"""python -m benchmarks [NAME...]"""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from arno.flows.research_flow import DEFAULT_MODEL
from arno.tasks import models
from infra.testbed import isolation

NAMES = ("chain", "fanout", "schedulers", "transfer", "embedding", "research", "indexing", "recall", "catalog")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--repeats", type=int, help="in place of each benchmark's own number")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    names = arguments.names or NAMES
    if {"embedding", "research", "recall"} & set(names):
        models.download(DEFAULT_MODEL)
    isolation.enter_private()
    for name in [name for name in os.environ if name.startswith(("ARNO_SITE", "ARNO_PROJECT", "PREFECT_"))]:
        del os.environ[name]
    os.environ.update(HF_HUB_OFFLINE="1", DO_NOT_TRACK="1")
    for name in names:
        print(f"\n## {name}", flush=True)
        # Its Prefect server exits when the folder goes.
        with tempfile.TemporaryDirectory(prefix="arno-", ignore_cleanup_errors=True) as folder:
            os.environ.update(ARNO_HOME=f"{folder}/home", PREFECT_HOME=f"{folder}/client")
            benchmark = import_module(f"benchmarks.{name}")
            benchmark.run(Path(folder), arguments.repeats or benchmark.REPEATS)


main()
