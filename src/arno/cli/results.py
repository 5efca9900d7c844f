"""A flow's result on the terminal: a table for the built-in flows, and JSON for any other."""

import json
from typing import Any

from arno.cli import output
from arno.text import printable
from arno.values import counted

_CHANGES = ("added", "changed", "removed", "unchanged", "skipped")
_SCORED = {"release", "scores", "winner", "differences", "queries", "synthetic"}


def print_result(result: Any, flow: str) -> None:
    fields = result.keys() if isinstance(result, dict) else set()
    if flow in ("research", "sweep") and fields >= _SCORED:
        _print_scores(result)
    elif flow == "index" and fields >= {"release", "documents", "embedded", "skipped"} and _is_index(result):
        _print_index(result)
    else:
        print(json.dumps(output.plain(result), indent=2, ensure_ascii=False))


def _print_scores(result: dict[str, Any]) -> None:
    from arno.tasks.evaluation import MEASURES
    from arno.tasks.packaging import verdict

    scores, winner = {name: found for name, found in result["scores"].items() if found}, result["winner"]
    tuned = [name for name in scores if name not in ("base", "bm25")]
    rows = [
        (n, *(f"{scores[n][measure]:.4f}" for measure in MEASURES)) for n in ("base", *tuned, "bm25") if n in scores
    ]
    output.table(("Synthetic scores" if result["synthetic"] else "Scores", *MEASURES), rows)
    print(verdict(result))
    print(printable(f"Release {result['release']} holds the {winner} model."))


def _is_index(result: dict[str, Any]) -> bool:
    documents, skipped = result["documents"], result["skipped"]
    return (
        isinstance(documents, dict)
        and documents.keys() == set(_CHANGES)
        and isinstance(skipped, list)
        and all(isinstance(file, dict) and file.keys() >= {"path", "reason", "detail"} for file in skipped)
    )


def _print_index(result: dict[str, Any]) -> None:
    documents, skipped = result["documents"], result["skipped"]
    print(f"Documents: {', '.join(f'{documents[change]} {change}' for change in _CHANGES)}.")
    if skipped:
        output.table(("Skipped", "Reason", "Detail"), [(f["path"], f["reason"], f["detail"]) for f in skipped])
        if (more := documents["skipped"] - len(skipped)) > 0:
            print(f"and {more} more")
    print(f"Release {result['release']} is up to date, with {counted(result['embedded'], 'passage')} newly embedded.")
