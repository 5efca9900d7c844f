"""Compare `arno run tune` on a part of the E2E data set with one plain TRL script. Both are timed as whole commands."""

import csv
import json
import random
import sys
from pathlib import Path

from benchmarks import public_data
from benchmarks.models import CHAT
from benchmarks.timing import HERE, arno, command, in_turn, ratios

REPEATS = 1
TRAINING_ROWS = 320
TEST_PROMPTS = 40


def read(name: str) -> list[dict[str, str]]:
    """Return the rows of the CSV file `name` under ARNO_TEST_DATA."""
    with public_data.path(name).open(newline="") as lines:
        return list(csv.DictReader(lines))


def write(file: Path, rows: list[dict[str, str]]) -> Path:
    """Write rows to a CSV file with a header, and return the file's path."""
    with file.open("w", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def run(folder: Path, repeats: int) -> None:
    held = read("e2e/test.csv")
    prompts = set(random.Random(0).sample(sorted({row["mr"] for row in held}), TEST_PROMPTS))
    train = write(folder / "train.csv", random.Random(0).sample(read("e2e/train.csv"), TRAINING_ROWS))
    test = write(folder / "test.csv", [row for row in held if row["mr"] in prompts])
    arno("ui")  # This starts Prefect's server.
    scores = {}
    training = {}

    def with_arno(round_: int) -> float:
        """Run the flow in a new project, keep its scores and its training time, and return its seconds."""
        words = ("--source", train, "--test", test, "--prompt-column", "mr", "--answer-column", "ref", "--epochs", 1)
        seconds, done = arno("run", "tune", *words, "--model", CHAT, "--name", "e2e", "--project", f"p{round_}")
        scores["Arno"] = done["result"]["scores"]
        training["Arno"] = next(step["ended"] - step["started"] for step in done["steps"] if step["name"] == "train")
        return seconds

    def script(round_: int) -> float:
        """Run the plain script, keep its scores and its training time, and return its seconds."""
        seconds, out = command(sys.executable, HERE / "peers/plain_tuning.py", train, test, CHAT, folder / str(round_))
        found = json.loads(out.splitlines()[-1])
        scores["Script"] = found["scores"]
        training["Script"] = found["training"]
        return seconds

    ratios(in_turn({"Arno": with_arno, "Script": script}, repeats), "Arno")
    print(f"Arno's train step took {training['Arno']:.0f} s, and the script's train() {training['Script']:.0f} s")
    for name, found in scores.items():
        changes = (
            f"{measure} {found['base'][measure]:.2f} to {found['tuned'][measure]:.2f}"
            for measure in ("bleu", "chrf", "loss")
        )
        print(f"{name}: {', '.join(changes)}")
