"""Time a map of 10,000 trivial calls as it is computed, looked at and reused, and a map of a tenth of that size.

ARNO_BENCH_CALLS sets another size.
"""

import os
from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import ARNO, command, in_turn, peak_memory

REPEATS = 3
CALLS = int(os.environ.get("ARNO_BENCH_CALLS", "10000"))
TENTH = CALLS // 10


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("chain", steps=1, salt=-1)  # This starts Prefect's server.
    peaks = []

    def large(round_: int, expected: str) -> float:
        """Run the large map, note its peak memory, and return its seconds."""
        with peak_memory() as peak:
            seconds = tools.with_arno("fanout", CALLS, salt=2 * round_ + 1, expected=expected)
        peaks.append(peak.size)
        return seconds

    contenders = {
        f"{TENTH:,}": lambda round_: tools.with_arno("fanout", TENTH, salt=2 * round_),
        f"{CALLS:,}": lambda round_: large(round_, "done"),
        "show": lambda _: command(*ARNO, "show", "last")[0],
        "lineage": lambda _: command(*ARNO, "lineage", "last")[0],
        "All reused": lambda round_: large(round_, "reused"),
    }
    small, computed, _, _, reused = in_turn(contenders, repeats).values()
    files = sum(len(names) for _, _, names in os.walk(folder / "home/namespace"))
    print(f"{computed / small:.1f} times the {TENTH:,}; reused in {reused / computed:.2f} of that")
    print(f"At most {max(peaks[::2]) / 1e6:.0f} MB, and {max(peaks[1::2]) / 1e6:.0f} MB when reused")
    print(f"{files / (repeats * (CALLS + TENTH)):.2f} files a call")
