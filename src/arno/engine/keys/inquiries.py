"""Asking a target whether what a step found there is still as it was."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from arno.backends.protocol import Barred
from arno.engine.errands import run_errand
from arno.engine.probe import compare_findings
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace.observations import Finding
from arno.needs import Needs
from arno.placement.policy import PlacementRequest
from arno.system.threads import start_thread
from arno.values import Level, highest, within
from arno.worker.observing import file_states

Place = tuple[str, str]  # A target and an environment.
_MINUTES = 5


class Question(NamedTuple):
    """A finding whose present state a target is to report."""

    finding: Finding
    since: float  # When the step began, if the finding is of a library.
    home: str
    # How this machine sees the path, so that a question is asked anew after the flow has changed a shared file.
    stamp_here: str


def question_about(finding: Finding, since: float, home: str) -> Question:
    """Return the question that asks a target for a finding's present state, stamped with how the path looks here."""
    status = file_states.look_at(finding.name) if finding.name.startswith("/") else ""
    # A folder's stamp may change with every job, and the same question would then be asked without end.
    has_no_stamp = isinstance(status, str) or finding.kind == "presence"
    stamp = file_states.presence_of(status) if has_no_stamp else file_states.stamp_of(status)  # type: ignore[arg-type]
    return Question(finding, since if finding.kind == "library" else 0, home, stamp)


def _in_one_line(error: Exception) -> str:
    """Return why an inquiry failed, in a text that is never empty. Only Arno's own errors are quoted."""
    message = str(error).strip() if isinstance(error, ArnoError) else ""
    return message.partition("\n")[0] or type(error).__name__


@dataclass
class _Inquiry:
    """The questions of one run about one place."""

    answers: dict[Question, str] = field(default_factory=dict)
    waiting: dict[Question, Level] = field(default_factory=dict)
    asked: set[Question] = field(default_factory=set)
    failure: str | None = None
    thread: threading.Thread | None = None


class Inquiries:
    """Gathers questions, and sends those about one place together, in a job of their own."""

    def __init__(self, workspace: Workspace, wake: Callable[[], None], seconds: float = float("inf")) -> None:
        self.workspace = workspace
        self.wake = wake
        self.seconds = seconds
        self._inquiries: defaultdict[Place, _Inquiry] = defaultdict(_Inquiry)
        self._lock = threading.Lock()
        self._abandoned = threading.Event()

    def is_first(self, place: Place) -> bool:
        """Tell whether nothing has been asked about a place yet."""
        with self._lock:
            inquiry = self._inquiries[place]
            return not (inquiry.answers or inquiry.waiting or inquiry.asked or inquiry.failure)

    def answers(self, place: Place, questions: Sequence[Question], level: Level) -> list[str] | str | None:
        """Return the state that a place has reported for each question, or a text that says why the place cannot say.

        If some questions have no answer yet, queue them for the next `send` and return None. `level` is the sensitivity
        of the questions.
        """
        with self._lock:
            inquiry = self._inquiries[place]
            unanswered = [question for question in questions if question not in inquiry.answers]
            if not unanswered:
                return [inquiry.answers[question] for question in questions]
            if inquiry.failure:
                return inquiry.failure
            if not within(level, self.workspace.site.targets[place[0]].clearance):
                return f"it is no longer cleared for {level} data"
            inquiry.waiting |= {question: level for question in unanswered if question not in inquiry.asked}
            return None

    def send(self) -> list[Place]:
        """Start a job for each place that has questions waiting and none under way, and return those places."""
        with self._lock:
            places = [place for place, each in self._inquiries.items() if each.waiting and not each.asked]
            for place in places:
                inquiry = self._inquiries[place]
                questions = inquiry.waiting
                inquiry.waiting = {}
                inquiry.asked = set(questions)
                inquiry.thread = start_thread(partial(self._ask, place, list(questions), highest(questions.values())))
        return places

    def forget_files(self) -> None:
        """Drop the answers about paths, after a step of this run has written outside its result."""
        with self._lock:
            for inquiry in self._inquiries.values():
                answers = inquiry.answers.items()
                inquiry.answers = {question: state for question, state in answers if question.finding.name[0] != "/"}

    def wait(self) -> None:
        """Wait until every inquiry that has been sent has ended."""
        for inquiry in list(self._inquiries.values()):
            if inquiry.thread:
                inquiry.thread.join()

    def close(self) -> None:
        """Cancel the jobs that are under way, and wait until their threads have ended."""
        self._abandoned.set()
        self.wait()

    def _ask(self, place: Place, questions: list[Question], level: Level) -> None:
        """Put some questions to a place, keep the answers or the failure, and wake whoever waits."""
        changed: dict[int, str] = {}
        failure = None
        try:
            changed = dict(self._changes(place, questions, level))
        except Exception as error:
            failure = _in_one_line(error)
        with self._lock:
            inquiry = self._inquiries[place]
            if failure is not None:
                inquiry.failure = failure
                inquiry.waiting = {}
            else:
                for number, question in enumerate(questions):
                    inquiry.answers[question] = changed.get(number, question.finding.state)
            inquiry.asked = set()
        self.wake()

    def _changes(self, place: Place, questions: list[Question], level: Level) -> Iterable[tuple[int, str]]:
        """Run a job at a place, and return the number and the new state of each question whose subject has changed.

        Raise ArnoError if the target is down or the job gives no answer. A job that is barred is tried again with a
        GPU, if the target has any.
        """
        target, env = place
        if down := self.workspace.backend(target).load().down:
            raise ArnoError(down)
        settings = self.workspace.site.targets[target]
        arguments: dict[str, object] = {
            "questions": [[list(each.finding), each.since, each.home] for each in questions],
            "workdir": settings.workdir,
        }
        try:
            return self._run(target, arguments, PlacementRequest(Needs(minutes=_MINUTES), level, env))
        except Barred:
            if not settings.gpus:
                raise
            # Some partitions take no job without a GPU.
            return self._run(target, arguments, PlacementRequest(Needs(minutes=_MINUTES, gpus=1), level, env))

    def _run(self, target: str, arguments: dict[str, object], request: PlacementRequest) -> list[tuple[int, str]]:
        """Run a job on `target` that compares findings, and return the pairs of number and state that it reports.

        Raise ArnoError if the job delivers no answer.
        """
        end = run_errand(self.workspace, target, compare_findings, arguments, request, self.seconds, self._abandoned)
        if end.delivery:
            return [(number, state) for number, state in end.delivery.value]
        if end.state.phase != "ended":
            raise ArnoError(f"its job is still {end.state.phase}")
        raise ArnoError(f"its job ended with {end.outcome.error_type}" if end.outcome else "its job did not start")
