"""`arno run tune` on a part of the E2E data set, against one plain TRL script. Both are whole commands."""

import csv
import json
import random
import sys
from pathlib import Path

from benchmarks import scifact
from benchmarks.models import CHAT
from benchmarks.timing import HERE, arno, command, in_turn, ratios

REPEATS, TRAINING_ROWS, TEST_PROMPTS = 1, 320, 40


def read(name: str) -> list[dict[str, str]]:
    with (scifact.file("").parent / name).open(newline="") as lines:
        return list(csv.DictReader(lines))


def write(file: Path, rows: list[dict[str, str]]) -> Path:
    with file.open("w", newline="") as lines:
        (writer := csv.DictWriter(lines, list(rows[0]))).writeheader()
        writer.writerows(rows)
    return file


def run(folder: Path, repeats: int) -> None:
    held = read("e2e/test.csv")
    prompts = set(random.Random(0).sample(sorted({row["mr"] for row in held}), TEST_PROMPTS))
    train = write(folder / "train.csv", random.Random(0).sample(read("e2e/train.csv"), TRAINING_ROWS))
    test = write(folder / "test.csv", [row for row in held if row["mr"] in prompts])
    arno("ui")  # starts the server
    scores, training = {}, {}

    def with_arno(round_: int) -> float:
        words = ("--source", train, "--test", test, "--prompt-column", "mr", "--answer-column", "ref", "--epochs", 1)
        seconds, done = arno("run", "tune", *words, "--model", CHAT, "--name", "e2e", "--project", f"p{round_}")
        scores["Arno"] = done["result"]["scores"]
        training["Arno"] = next(step["ended"] - step["started"] for step in done["steps"] if step["name"] == "train")
        return seconds

    def script(round_: int) -> float:
        seconds, out = command(sys.executable, HERE / "peers/plain_tuning.py", train, test, CHAT, folder / str(round_))
        found = json.loads(out.splitlines()[-1])
        scores["Script"], training["Script"] = found["scores"], found["training"]
        return seconds

    ratios(in_turn({"Arno": with_arno, "Script": script}, repeats), "Arno")
    print(f"Arno's train step took {training['Arno']:.0f} s, and the script's train() {training['Script']:.0f} s")
    for name, found in scores.items():
        changes = (f"{m} {found['base'][m]:.2f} to {found['tuned'][m]:.2f}" for m in ("bleu", "chrf", "loss"))
        print(f"{name}: {', '.join(changes)}")
