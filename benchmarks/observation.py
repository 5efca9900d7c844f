"""Measure what observing a step costs: on a training run, on reading 50,000 small files, and on a trivial call."""

import itertools
import os
import random
from pathlib import Path

from benchmarks.timing import HERE, arno, in_turn

REPEATS = 3
FILES = 50_000
CALLS = 1000
WORKS = os.environ.get("ARNO_BENCH_WORK", "trivial,input,found,start,train").split(",")


def run(folder: Path, repeats: int) -> None:
    data = folder / "data"
    data.mkdir()
    (data / "train.bin").write_bytes(random.Random(0).randbytes(20_000_000))
    if "input" in WORKS or "found" in WORKS:
        for number in range(FILES):
            inner = folder / "small" / str(number // 1000)
            inner.mkdir(parents=True, exist_ok=True)
            (inner / f"{number}.txt").write_text(f"{number} " * 200)
    salts = itertools.count()
    loops: dict[tuple[str, bool], list[float]] = {}

    def once(work: str, is_observed: bool, calls: int = CALLS) -> float:
        """Run one kind of work afresh, keep the flow's result in `loops`, and return the whole command's seconds."""
        read = data if work in ("start", "train") else folder / "small"
        flags = ["--work", work, "--folder", read, "--salt", next(salts), "--calls", calls]
        if not is_observed:
            flags.append("--unobserved")
        seconds, view = arno("run", HERE / "peers/with_observation.py", *flags)
        assert {step["state"] for step in view["steps"]} == {"done"}
        loops.setdefault((work, is_observed), []).append(view["result"])
        return seconds

    once("trivial", is_observed=True, calls=1)  # This starts Prefect's server.
    for work in WORKS:
        if work == "input":
            once(work, is_observed=False)  # This hashes the source for the first time.
        contenders = {f"{work}, observed": True, f"{work}, not observed": False}
        timed = {name: lambda _, work=work, flag=flag: once(work, flag) for name, flag in contenders.items()}
        observed, plain = in_turn(timed, repeats).values()
        if work == "trivial":
            print(f"{1000 * (observed - plain) / CALLS:+.2f} ms a call")
        else:
            print(f"{100 * (observed / plain - 1):+.1f}% of the whole command")
        if work in ("input", "found"):
            print(f"The reading loop alone: {min(loops[work, True]):.2f} s against {min(loops[work, False]):.2f} s")
