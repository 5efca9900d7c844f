"""Measure what reading costs: the CPU for a small text file, and the memory of the child that parses a table."""

import random
import time
from pathlib import Path

from arno.documents import Reader, Reading
from tests.support.corpora import WORDS

REPEATS = 1
READINGS = 10_000
ROWS = (10_000, 150_000)


def run(folder: Path, repeats: int) -> None:
    generator = random.Random(0)
    text = folder / "small.txt"
    text.write_text(" ".join(generator.choices(WORDS, k=300))[:1000])
    with Reader(Reading(), folder) as reader:
        list(reader.read(text, ".txt"))  # The first reading pays for the imports.
        start = time.process_time()
        for _ in range(READINGS):
            list(reader.read(text, ".txt"))
        print(f"A text file of 1 KB: {1000 * (time.process_time() - start) / READINGS:.2f} ms of CPU")
    for rows in ROWS:
        lines = (f"{number},{' '.join(generator.choices(WORDS, k=80))}\n" for number in range(rows))
        table = folder / f"{rows}.csv"
        table.write_text("id,text\n" + "".join(lines))
        with Reader(Reading(), folder) as reader:
            assert sum(1 for _ in reader.read(table, ".csv")) == rows
            print(f"{rows:,} rows ({table.stat().st_size / 1e6:.0f} MB): the child peaked at {_peak(reader)} MB")


def _peak(reader: Reader) -> int:
    """Return the most memory that the reader's child process has held, in megabytes."""
    assert reader._child
    status = Path(f"/proc/{reader._child.process.pid}/status").read_text()
    kibibytes = int(status.partition("VmHWM:")[2].split()[0])
    return round(kibibytes * 1024 / 1e6)
