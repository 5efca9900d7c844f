"""Where a run tells people how it goes. `Page` only logs, and `PrefectPage` also fills the run's page in Prefect.

Nothing restricted may come here, and nothing here fails a run.
"""

import logging
from collections.abc import Iterable
from typing import Any

from arno.engine.futures import StepFuture, StepFutures, listed
from arno.engine.runs.summary import Summary
from arno.errors import Shareable
from arno.namespace.history import Attempt, Decision
from arno.namespace.jobs import Progress

log = logging.getLogger("arno")
WITHHELD = "(shown when the run ends, unless it is restricted)"  # Prefect has this in place of a parameter
RELAYED = " │ "  # This stands between a call's label and a line that the call has printed.
_MOST_NOTICES = 250


def withheld_message(error: BaseException, run_id: str) -> str:
    """Return what may be said outside the restricted zone of an error that may quote restricted text."""
    return f"{type(error).__name__} in a flow that uses restricted data. See: arno logs {run_id}"


class Task:
    """One call as people see it, or all the calls of a large map."""

    computed_by: str | None = None  # the run whose result it has reused

    def __init__(self, page: "Page", name: str) -> None:
        self.name = name
        self._warnings = page.warnings
        self._said: set[str] = set()

    def start(self, after: Iterable["Task"]) -> None:
        """Show that the task has begun, and that the task follows those in `after`. A plain task shows nothing."""

    def end(self, error: BaseException | None) -> None:
        """Show that the task has ended, with `error` unless all went well. A plain task shows nothing."""

    def say(self, text: str, level: int = logging.INFO) -> None:
        """Log a line about this task."""
        log.log(level, "%s", text)

    def say_once(self, text: str, level: int = logging.INFO) -> None:
        """Log a text unless this task has logged it before, or has logged `_MOST_NOTICES` such texts already.

        The calls of a large map would otherwise say the same thing thousands of times.
        """
        if text not in self._said and len(self._said) < _MOST_NOTICES:
            self._said.add(text)
            self.say(text, level)

    def warn(self, text: str) -> None:
        """Add a warning to the run's warnings, and log the warning unless this task has done so before."""
        self._warnings[text] = None
        self.say_once(text, logging.WARNING)

    def has_warned(self, text: str) -> bool:
        """Tell whether the run, or any task of the run, has given this warning."""
        return text in self._warnings

    def progress(self, progress: Progress) -> None:
        """Show how far the task has come. A plain task shows nothing."""

    def failed(self, failures: dict[int, BaseException]) -> None:
        """Report the items of a large map that have failed, given by their indexes."""
        self.say("\n".join([f"These calls of {self.name} failed:", *listed(failures)]), logging.WARNING)

    def placed(self, decision: Decision, name: str) -> None:
        """Report which target was chosen. `name` is that of the call, or of its step if the whole map is placed."""
        reason = f": {decision.reason}" if len(decision.considered) > 1 else ""
        self.say(f"{name} → {decision.target}{reason}")

    def reused(self, attempt: Attempt) -> None:
        """Note that the call has reused the result which `attempt` computed."""
        self.computed_by = attempt.run


class Page:
    """A whole run as people see it."""

    name: str | None = None  # the flow's name, if it is not that of its function
    identity: dict[str, Any] = {}  # the fields of the run's entry that name this page
    chosen_name: str | None = None  # the run's name, if someone gave it one
    served = False  # whether someone whom Arno cannot name asked for the run
    shows_parameters = False  # whether the parameters were typed into Prefect's form, or sent to Prefect openly
    is_nested = False  # whether another Prefect flow called it, and will report its error
    most_calls: int | None = None  # how many calls the flow lets be under way at once

    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}  # in the order that they were given
        self.summary: Summary | None = None  # once the run has ended
        self.request: tuple[str, str] | None = None  # the ids of a signed request for the run, and of its deployment
        self.parameters: dict[str, Any] = {}  # as they were asked for
        self.is_repeated = False  # whether this page has had a run before
        self.is_restricted = False  # whether the run has touched restricted data
        # A name that is made from the parameters. The run gets it at its end, unless the run is restricted.
        self.pending_name: str | None = None
        self.held_records: list[logging.LogRecord] = []  # what the flow has logged of its parameters so far
        self.notifies = False  # whether the summary is also for a schedule's `notify`

    def open(self, run_id: str, project: str, name: str | None = None) -> None:
        """Tie the page to a run, which may bring a name for the page. A plain page does nothing."""

    def withholds(self, error: BaseException) -> bool:
        """Tell whether an error's text must stay off this page, because it may quote a restricted run's parameters.

        Nothing is withheld if the error is shareable, or if the page shows the parameters already.
        """
        return self.is_restricted and not self.shows_parameters and not isinstance(error, Shareable)

    def task(self, name: str) -> Task:
        """Return a new task on this page, for one call or for a large map."""
        return Task(self, name)

    def future(self, task: Task) -> StepFuture:
        """Return a new, unfinished future for a call that `task` shows."""
        return StepFuture()

    def futures(self, futures: Iterable[StepFuture]) -> StepFutures:
        """Gather the futures of a map into the kind of list that suits this page."""
        return StepFutures(futures)

    def say(self, text: str, level: int = logging.INFO) -> None:
        """Log a line about the whole run."""
        log.log(level, "%s", text)

    def trace(self, traceback: str) -> None:
        """Show the traceback of the error that ended the run. Whoever started the run gets the error itself."""

    def warn(self, text: str) -> None:
        """Give a warning, unless the run has given it before."""
        if text not in self.warnings:
            self.warnings[text] = None
            self.say(text, logging.WARNING)

    def scored(self, label: str, scores: Any) -> None:
        """Show the scores that were published under `label`. A plain page shows nothing."""

    def awaits_approval(self, is_waiting: bool) -> None:
        """Show that the run waits for an approval, or that it no longer does. A plain page shows nothing."""

    def send(self) -> None:
        """Pass on what is new since the last time."""

    def is_cancelled(self) -> bool:
        """Tell whether someone has cancelled the run from its page."""
        return False

    def is_stop(self, error: BaseException) -> bool:
        """Tell whether an exception is a request to stop the run."""
        return isinstance(error, KeyboardInterrupt)
