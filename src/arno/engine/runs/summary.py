"""What came of a run, in a few plain lines, for someone who sees nothing else of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from arno.encoding import decode
from arno.namespace.history import Result, Run

MOST_LINES = 500
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Summary:
    headline: str
    lines: tuple[str, ...] = ()
    attention: tuple[str, ...] = ()
    reports: Mapping[str, bool] = field(default_factory=dict)  # each release's label, and whether it is restricted
    portal: str | None = None  # the address of a portal that shows the run
    run: str | None = None

    def text(self) -> str:
        """Return the summary as plain lines: the headline, the details, and then whatever needs attention."""
        attention = ["Needs attention:", *(f"- {line}" for line in self.attention)] if self.attention else []
        return "\n".join([self.headline, *self.lines, *attention])


def bounded(lines: list[str]) -> tuple[str, ...]:
    """Return at most `MOST_LINES` lines, each cut short if it is too long, and then a count of those left out."""
    kept = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines[:MOST_LINES]]
    return (*kept, f"and {len(lines) - MOST_LINES:,} more") if len(lines) > MOST_LINES else tuple(kept)


def of_run(run: Run, result: Result, warnings: list[str], reports: Mapping[str, bool]) -> Summary:
    """Return the summary of a run that has ended.

    The run's error and the warnings have been made safe to show already. The result has not.
    """
    if run.state == "cancelled":
        return Summary(cancelled(run.id), reports=reports)
    if run.state == "failed":
        return Summary(str(run.error), attention=bounded(warnings), reports=reports)
    headline = f"Run {run.id} is done." + (f" It published {', '.join(reports)}." if reports else "")
    if run.sensitivity == "restricted":
        lines = (f"Its result is restricted. To see it: arno show {run.id}",)
        return Summary(headline, lines, bounded(warnings), reports)
    if result.summary:  # A flow's own summary names its releases itself.
        return Summary(f"Run {run.id} is done.", result.summary, bounded([*result.attention, *warnings]), reports)
    value = json.dumps(decode(result.value), ensure_ascii=False, default=repr)
    result_lines = [] if result.value is None else [f"Result: {value}"]
    return Summary(headline, bounded(result_lines), bounded(warnings), reports)


def cancelled(run_id: str) -> str:
    """Return the message which says that a run was cancelled, and how to continue the run."""
    return (
        f"Run {run_id} was cancelled. Its results and any saved checkpoints are kept. "
        f"To continue from them, start the flow again with the same parameters, or run: arno resume {run_id}"
    )
