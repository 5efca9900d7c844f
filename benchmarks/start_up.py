"""Time whole commands that do next to nothing: a small change to a collection, and one search of it."""

import os
import sys
import time
from pathlib import Path

from arno.tasks.collection.index_plan import DEFAULT_MODEL
from benchmarks.timing import HERE, arno, command, in_turn

REPEATS = 3
TEXT = "Il {}° vampiro dorme nella cripta della vecchia pieve, e aspetta la notte."


def run(folder: Path, repeats: int) -> None:
    tiny = folder / "model"
    command(sys.executable, "-P", HERE.parent / "tests/support/corpora.py", tiny)
    for name, model in (("tiny", tiny), ("default", DEFAULT_MODEL)):
        print(f"With the {name} model")
        _measure(folder / name, model, repeats)


def _measure(source: Path, model: object, repeats: int) -> None:
    """Index twenty small files in `source` with `model`, and print the times of small changes and of searches."""
    source.mkdir()
    for number in range(20):
        (source / f"{number}.txt").write_text(TEXT.format(number))
    sheet = source.with_suffix(".csv")

    def index() -> float:
        """Bring the collection up to date, and return the command's seconds."""
        time.sleep(2.5)  # Otherwise the files would be too fresh for Arno to trust their times.
        flags = ("--source", source, "--name", source.name, "--model", model, "--metadata", sheet)
        seconds, _ = arno("run", "index", *flags)
        return seconds

    def change(round_: int) -> float:
        (source / "0.txt").write_text(TEXT.format(100 + round_))
        return index()

    def remove(round_: int) -> float:
        os.remove(source / f"{1 + round_}.txt")
        return index()

    def describe(round_: int) -> float:
        sheet.write_text(f"file,year\n0.txt,{1860 + round_}\n")
        return index()

    def search(mode: str) -> float:
        seconds, _ = arno("search", source.name, "vampiro", "--mode", mode)
        return seconds

    describe(-1)
    contenders = {"One file changed": change, "One file removed": remove, "The sheet edited": describe}
    contenders["Nothing changed"] = lambda _: index()
    for mode in ("keyword", "hybrid"):
        contenders[f"arno search, {mode}"] = lambda _, mode=mode: search(mode)
    in_turn(contenders, repeats)
