"""`benchmarks.observation` runs this flow with and without an observer."""

import os
import time

from arno import Context, Needs, Ref, flow, source, step

UPDATES = {"start": 1, "train": 300}  # A training of one update shows what its start costs.


def read_all(folder: str) -> int:
    """Read every file under `folder`, and return the number of bytes read."""
    size = 0
    for inner, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(inner, name), "rb") as file:
                size += len(file.read())
    return size


@step
def trivial(number: int) -> int:
    return number


@step
def read_found(folder: str, salt: int) -> float:
    """Read a folder that is not a declared input, and return the seconds that the reading took."""
    start = time.perf_counter()
    read_all(folder)
    return time.perf_counter() - start


@step
def read_input(ctx: Context, texts: Ref, salt: int) -> float:
    """Read a folder that is a declared input, and return the seconds that the reading took."""
    folder = str(ctx.path(texts))
    start = time.perf_counter()
    read_all(folder)
    return time.perf_counter() - start


@step(needs=Needs(cpus=2))
def train(ctx: Context, folder: str, updates: int, salt: int) -> None:
    ctx.run(["python", "plain_training.py", folder, ctx.out, str(updates)])


@flow
def main(work: str, folder: str, salt: int, unobserved: bool = False, calls: int = 0) -> float | None:
    if unobserved:  # Arno has no switch for this.
        from unittest.mock import patch

        patch("arno.engine.scheduler.watching.Watching.watch", return_value=None).start()
    if work == "trivial":
        trivial.map(range(salt * calls, (salt + 1) * calls)).result()
    elif work in UPDATES:
        train.with_options(files="plain_training.py")(folder, UPDATES[work], salt)
    elif work == "found":
        return read_found(folder, salt).value
    else:
        return read_input(source(folder), salt).value
    return None
