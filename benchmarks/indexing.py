"""Time `arno run index` at 10,000 and 100,000 files, with the tests' tiny model. Each file has two passages."""

import random
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.timing import HERE, arno, command, peak_memory, settle
from tests.support.corpora import WORDS

REPEATS = 1


def _write(folder: Path, numbers: range, edition: int) -> None:
    """Write a file of two made-up passages for each number. Another `edition` changes the second passage alone."""
    for number in numbers:
        generators = (random.Random(f"{folder.name} {number} {variant}") for variant in (-1, edition))
        passages = (" ".join(generator.choices(WORDS, k=30)) for generator in generators)
        file = folder / str(number // 1000) / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(". ".join(passages) + ".")
    time.sleep(2.5)  # Otherwise the files would be too fresh for Arno to trust their times.


def _index(source: Path, model: Path, what: str) -> tuple[float, int, Any]:
    """Index `source`, print a line that starts with `what`, and return the seconds, the peak memory and the result.

    The peak is in bytes, and is that of the command and all its workers, with shared pages counted once.
    """
    settle()
    with peak_memory() as memory:
        seconds, run = arno("run", "index", "--source", source, "--name", source.name, "--model", model)
    peak = memory.size
    steps = ", ".join(f"{step['name']} {step['ended'] - step['started']:.1f}" for step in run["steps"])
    print(f"{what:28}{seconds:7.1f} s {peak / 1e6:6.0f} MB {run['result']['embedded']:7} embedded  {steps}", flush=True)
    return seconds, peak, run["result"]


def run(folder: Path, repeats: int) -> None:
    model = folder / "model"
    command(sys.executable, "-P", HERE.parent / "tests/support/corpora.py", model)
    arno("ui")  # This starts Prefect's server.
    for round_ in range(repeats):
        sizes = {size: folder / f"files-{size}-{round_}" for size in (1, 10_000, 100_000)}
        built = {}
        for size, source in sizes.items():
            _write(source, range(size), edition=0)
            built[size] = _index(source, model, f"Building {size:,}")
        _write(sizes[1], range(1), edition=1)
        start_up = _index(sizes[1], model, "Start-up: 1 file changed")[0]
        _index(sizes[100_000], model, "No change in 100,000")
        _write(sizes[100_000], range(0, 100_000, 100), edition=1)
        change, _, result = _index(sizes[100_000], model, "1% of 100,000 changed")
        assert result["embedded"] == result["documents"]["changed"] == 1000
        small, small_peak, _ = built[10_000]
        large, large_peak, _ = built[100_000]
        memory_ratio = large_peak / small_peak
        print(f"Ten times the files: {large / small:.1f} times the time, {memory_ratio:.2f} times the memory")
        print(f"Start-up aside: {(large - start_up) / (small - start_up):.1f} times the time")
        print(f"Start-up aside, the 1% change takes {(change - start_up) / (large - start_up):.1%} of the build")
