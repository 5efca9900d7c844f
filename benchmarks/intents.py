"""Run the annotation guide's two commands on xSID's Italian requests. `annotation` scores the base model."""

import json
from pathlib import Path

from benchmarks import public_data
from benchmarks.annotation import schema_of_intents
from benchmarks.models import CHAT
from benchmarks.timing import arno

REPEATS = 1


def run(folder: Path, repeats: int) -> None:
    data = public_data.path("xsid-it")
    columns = ("--prompt-column", "text", "--answer-column", "intent")
    _, tuned = arno("run", "tune", "--source", data / "train.csv", *columns, "--name", "intents", "--model", CHAT)
    training = next(step["ended"] - step["started"] for step in tuned["steps"] if step["name"] == "train")
    print(f"{tuned['summary']}\nThe step train took {training:.0f} s")
    words = ("--source", data / "test.csv", "--schema", schema_of_intents(), "--truth-column", "intent")
    _, annotated = arno("run", "annotate", "--model", "intents", *words)
    print(json.dumps(annotated["result"]["scores"]))
