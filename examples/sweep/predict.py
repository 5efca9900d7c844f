"""Writes a table of what a model from fit.py predicts."""

import json
import sys
from pathlib import Path

slope = json.loads(Path(sys.argv[1]).read_text())["slope"]
rows = [f"{x},{slope * x:.2f}" for x in range(5)]
Path("predictions.csv").write_text("\n".join(["x,y", *rows]) + "\n")
