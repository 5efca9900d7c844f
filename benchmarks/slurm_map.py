"""Time 1,000 short calls on the testbed's Slurm, and count the jobs and the Slurm commands that they take."""

import os
import shutil
from collections import Counter
from pathlib import Path

from benchmarks.timing import HERE, arno, testbed

REPEATS = 1
CALLS = 1000


def run(folder: Path, repeats: int) -> None:
    used = folder / "used"
    wrappers = folder / "bin"
    wrappers.mkdir()
    for name in ("sbatch", "squeue", "sinfo"):
        (wrappers / name).write_text(f'#!/bin/sh\necho {name} >>{used}\nexec {shutil.which(name)} "$@"\n')
        (wrappers / name).chmod(0o755)
    (folder / "home").mkdir(exist_ok=True)
    (folder / "home/site.toml").write_text("targets.xe9640.ssh = []\n")
    with testbed(folder):
        os.environ["PATH"] = f"{wrappers}:{os.environ['PATH']}"
        for round_ in range(repeats):
            used.write_text("")
            words = ("--n", CALLS, "--salt", round_, "--on", "link=xe9640")
            seconds, done = arno("run", f"{HERE}/peers/with_arno.py:fanout", *words)
            assert [step["state"] for step in done["steps"]] == ["done"] * CALLS
            jobs = {attempt["job"] for step in done["steps"] for attempt in step["attempts"]}
            print(f"{seconds:.0f} s, {len(jobs)} jobs, {dict(Counter(used.read_text().split()))}")
