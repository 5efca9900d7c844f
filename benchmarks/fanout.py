"""1,000 trivial steps side by side."""

from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import in_turn, ratios

REPEATS, CALLS = 3, 1000


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("chain", 1, -1)  # starts the server
    contenders = {
        "Arno": lambda n: tools.with_arno("fanout", CALLS, n),
        "Snakemake": lambda n: tools.with_snakemake(folder / f"snakemake{n}", "fanout", CALLS),
        "Parsl": lambda n: tools.with_parsl(folder / f"parsl{n}", CALLS),
    }
    ratios(in_turn(contenders, repeats), "Arno")
