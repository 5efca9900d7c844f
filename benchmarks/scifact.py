"""SciFact is the public corpus that some benchmarks read."""

import json
import os
from pathlib import Path


def file(name: str) -> Path:
    """Return the path of `name` within SciFact's folder under ARNO_TEST_DATA, and exit if it is not there."""
    found = Path(os.environ.get("ARNO_TEST_DATA", ""), "scifact", name)
    if not found.exists():
        raise SystemExit("ARNO_TEST_DATA must name a folder that holds scifact/, in BEIR's layout.")
    return found


def records(name: str) -> list[dict[str, str]]:
    """Return the records of one of SciFact's JSONL files."""
    return list(map(json.loads, file(name).read_text().splitlines()))
