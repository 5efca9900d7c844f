"""The public corpus that some benchmarks read."""

import json
import os
from pathlib import Path


def records(name: str) -> list[dict[str, str]]:
    if not (file := Path(os.environ.get("ARNO_TEST_DATA", ""), "scifact", name)).exists():
        raise SystemExit("ARNO_TEST_DATA must name a folder that holds scifact/, in BEIR's layout.")
    return list(map(json.loads, file.read_text().splitlines()))
