"""What the built-in steps add to a release's report."""

import json
from collections.abc import Sequence
from typing import Any

from arno import Context

_LISTED = 1000


def write(ctx: Context, sections: list[dict[str, Any]], aside: Sequence[Sequence[Any]], whole_list: str) -> None:
    """Write a step's sections of the report, followed by one on any files that were set aside.

    `aside` has the path, reason and detail of each such file, and `whole_list` names the file that lists them all.
    """
    listing = {
        "title": "Files set aside",
        "text": f"{whole_list} lists them all.",
        "columns": ["File", "Reason", "Detail"],
        "rows": aside[:_LISTED],
    }
    if aside:
        sections = [*sections, listing]
    (ctx.out / "report.json").write_text(json.dumps({"format": 1, "sections": sections}))
