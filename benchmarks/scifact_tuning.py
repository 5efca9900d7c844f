"""Run the research flow on SciFact with whole abstracts, and print the scores before and after one epoch."""

from pathlib import Path

from benchmarks import public_data
from benchmarks.timing import arno

REPEATS = 1


def run(folder: Path, repeats: int) -> None:
    seconds, done = arno(
        "run", "research", "--source", public_data.path("scifact"), "--name", "scifact", "--chunk-tokens", 0
    )
    for system, scores in done["result"]["scores"].items():
        print(f"{system:8}", ", ".join(f"{measure} {score:.4f}" for measure, score in scores.items()))
    print(f"{done['summary']}\nThe whole command took {seconds:.0f} s")
