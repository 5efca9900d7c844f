"""100 and 1,000 trivial steps side by side."""

from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import in_turn, ratios

REPEATS = 3


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("fanout", 2, -1)  # starts the server
    contenders = {
        "Arno, 100": lambda n: tools.with_arno("fanout", 100, 2 * n),
        "Arno, 1,000": lambda n: tools.with_arno("fanout", 1000, 2 * n + 1),
        "Snakemake, 1,000": lambda n: tools.with_snakemake(folder / f"snakemake{n}", "fanout", 1000),
    }
    ratios(in_turn(contenders, repeats), "Arno, 1,000")
