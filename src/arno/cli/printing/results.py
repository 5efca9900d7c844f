"""A run's result on the terminal: in the flow's own words if it gave some, and otherwise as JSON."""

import json
from typing import Any

from arno.cli.printing import output
from arno.text import printable

_SCORED = {"release", "scores", "winner", "differences", "queries", "synthetic"}
_MOST_ATTENTION = 25


def print_result(run: dict[str, Any], brief: bool) -> None:
    """Print a run's result and the notes that need attention. With `brief`, a long list of notes is cut short."""
    result = run["result"]
    attention = run["attention"]
    if run["flow"] in ("research", "sweep") and isinstance(result, dict) and result.keys() >= _SCORED:
        _print_scores(result)
    if not run["summary"]:
        print(json.dumps(result, indent=2, ensure_ascii=False))
    for line in run["summary"]:
        print(printable(line))
    shown = attention[:_MOST_ATTENTION] if brief else attention
    if attention:
        print(printable("\n  ".join(["Needs attention:", *shown])))
    if len(shown) < len(attention):
        print(f"  For the rest: arno show {run['id']}")


def _print_scores(result: dict[str, Any]) -> None:
    """Print a table of retrieval scores: the base model first, then the tuned models, then BM25."""
    from arno.tasks.research.evaluation import MEASURES

    scores = {name: found for name, found in result["scores"].items() if found}
    tuned = [name for name in scores if name not in ("base", "bm25")]
    systems = [name for name in ("base", *tuned, "bm25") if name in scores]
    rows = [(name, *(f"{scores[name][measure]:.4f}" for measure in MEASURES)) for name in systems]
    output.table(("Synthetic scores" if result["synthetic"] else "Scores", *MEASURES), rows)
