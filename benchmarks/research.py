"""Compare the research flow on the demo's corpus with one plain script. Both are timed as whole commands."""

import json
import sys
from pathlib import Path

from arno.cli.running.demo_command import write_corpus
from arno.flows.research_flow import DEFAULT_MODEL
from benchmarks.timing import HERE, arno, command, in_turn, ratios

REPEATS = 3


def run(folder: Path, repeats: int) -> None:
    data = folder / "data"
    write_corpus(data)
    arno("ui")  # This starts Prefect's server.
    scores = {}

    def with_arno(round_: int) -> float:
        """Run the flow in a new project, keep its scores, and return its seconds."""
        seconds, run = arno("run", "research", "--source", data, "--name", "r", "--project", f"p{round_}")
        scores["Arno"] = {name: found["ndcg@10"] for name, found in run["result"]["scores"].items()}
        return seconds

    def script(round_: int) -> float:
        """Run the plain script, keep its scores, and return its seconds."""
        seconds, out = command(
            sys.executable, HERE / "peers/plain_research.py", data, DEFAULT_MODEL, folder / str(round_)
        )
        scores["Script"] = json.loads(out)
        return seconds

    ratios(in_turn({"Arno": with_arno, "Script": script}, repeats), "Arno")
    for name, found in scores.items():
        print(f"nDCG@10 of {name}:", ", ".join(f"{system} {score:.3f}" for system, score in sorted(found.items())))
