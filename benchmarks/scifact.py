"""The public corpus that some benchmarks read."""

import json
import os
from pathlib import Path


def file(name: str) -> Path:
    if not (found := Path(os.environ.get("ARNO_TEST_DATA", ""), "scifact", name)).exists():
        raise SystemExit("ARNO_TEST_DATA must name a folder that holds scifact/, in BEIR's layout.")
    return found


def records(name: str) -> list[dict[str, str]]:
    return list(map(json.loads, file(name).read_text().splitlines()))
