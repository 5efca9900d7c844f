"""A map of 10,000 trivial calls: computed, reused and looked at. ARNO_BENCH_CALLS sets another size."""

import os
from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import ARNO, command, in_turn, peak_memory

REPEATS, CALLS = 3, int(os.environ.get("ARNO_BENCH_CALLS", "10000"))


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("chain", 1, -1)  # starts the server
    peaks = []

    def large(round_: int, expected: str) -> float:
        with peak_memory() as peak:
            seconds = tools.with_arno("fanout", CALLS, 2 * round_ + 1, expected)
        peaks.append(peak.size)
        return seconds

    contenders = {
        "1,000": lambda n: tools.with_arno("fanout", 1000, 2 * n),
        f"{CALLS:,} ": lambda n: large(n, "done"),
        "show": lambda _: command(*ARNO, "show", "last")[0],
        "lineage": lambda _: command(*ARNO, "lineage", "last")[0],
        "All reused": lambda n: large(n, "reused"),
    }
    small, computed, _, _, reused = in_turn(contenders, repeats).values()
    files = sum(len(names) for _, _, names in os.walk(folder / "home/namespace"))
    print(f"{computed / small:.1f} times the 1,000; reused in {reused / computed:.2f} of that")
    print(f"At most {max(peaks) / 1e6:.0f} MB; {files / (repeats * (CALLS + 1000)):.2f} files a call")
