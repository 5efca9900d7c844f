"""python -m infra.chaos: play seeds on a private testbed until enough faults have landed."""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from infra.chaos.faults import FAULTS
from infra.testbed import isolation
from infra.testbed.campus import Campus, missing


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="the least number in all")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--each", type=int, default=15, help="the most faults in one run")
    kinds = ["kill_driver", *(fault.__name__ for fault in FAULTS)]
    parser.add_argument("--only", nargs="+", default=(), choices=kinds, help="only these kinds of fault")
    arguments = parser.parse_args()
    if (lacking := missing()) or not isolation.enter_private():
        return f"The testbed lacks {', '.join(lacking) or 'a network namespace'}. As root: make testbed-install"
    from infra.chaos.campaign import play  # it starts threads, which must begin within the namespace

    campus, total, began = Campus(Path(tempfile.mkdtemp(prefix="arno-"))), Counter[str](), time.monotonic()
    os.environ.update(campus.variables | campus.prefect_variables, ARNO_HOME=str(campus.folder / "user"))
    try:
        campus.start_prefect()
        campus.start()
        undisturbed, _ = play(campus, "undisturbed", 0, most=0)
        for seed in itertools.count(arguments.seed):
            result, landed = play(campus, f"seed-{seed}", seed, arguments.each, arguments.only)
            if result != undisturbed:
                return f"Seed {seed} gave another result after {dict(landed)}"
            total += landed
            print(f"seed {seed}: held after {landed.total()} faults", flush=True)
            if total.total() >= arguments.faults:
                break
    finally:
        campus.stop()
        shutil.rmtree(campus.folder, ignore_errors=True)
    print(f"{total.total()} faults in {(time.monotonic() - began) / 60:.0f} minutes: {dict(total.most_common())}")
    return None


sys.exit(main())
