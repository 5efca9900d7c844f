"""Reading the public data sets that some benchmarks use, from the folder that ARNO_TEST_DATA names."""

import json
import os
from pathlib import Path
from typing import Any

from arno.documents.decoding import Decoder
from arno.tasks.research import judgments


def path(name: str) -> Path:
    """Return the path of a file or folder, such as `scifact/corpus.jsonl`, and exit if it is not there."""
    found = Path(os.environ.get("ARNO_TEST_DATA", ""), name)
    if not found.exists():
        raise SystemExit(f"ARNO_TEST_DATA must name a folder that holds {name}.")
    return found


def records(name: str) -> list[dict[str, Any]]:
    """Return the records of a JSONL file."""
    return list(map(json.loads, path(name).read_text().splitlines()))


def documents(data_set: str) -> dict[str, str]:
    """Return the title and text of each document by its id, for a data set in BEIR's layout."""
    return {each["_id"]: f"{each['title']} {each['text']}" for each in records(f"{data_set}/corpus.jsonl")}


def queries(data_set: str) -> dict[str, str]:
    """Return the text of each query by its id, for a data set in BEIR's layout."""
    return {each["_id"]: each["text"] for each in records(f"{data_set}/queries.jsonl")}


def relevance(data_set: str) -> dict[str, dict[str, int]]:
    """Return the judged documents of each test query, with their scores, for a data set in BEIR's layout."""
    judged: dict[str, dict[str, int]] = {}
    for row in judgments.judgments(path(f"{data_set}/qrels/test.tsv"), "test.tsv", Decoder()):
        judged.setdefault(row.query, {})[row.document] = row.score
    return judged
