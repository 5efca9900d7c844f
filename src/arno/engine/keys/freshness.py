"""Whether all that a recorded call was seen to depend on is still as it was."""

import hashlib
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from arno.engine.keys.definitions import Definition
from arno.engine.keys.inquiries import Inquiries, Place, Question, question_about
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler.watching import environment_digest
from arno.environments.target_notes import is_this_python
from arno.errors import ArnoError
from arno.namespace.history import Record
from arno.namespace.observations import ABSENT, CODE_KINDS, CONTENT_KINDS, Finding
from arno.worker.observing.file_states import UNREADABLE, FindingChecker, variable_state

ASKING = "its target has yet to be asked"
_MOST_READ_AHEAD = 200  # records of one step
_NOUNS = {"folder": "the folder ", "program": "the program ", "lookup": "the program "}
_NOUNS |= {"variable": "the variable ", "setting": "the variable "}


class Freshness:
    """Checks the records of one run. It looks at files anew each time, since a flow may change them between steps."""

    def __init__(self, run: ActiveRun, inquiries: Inquiries) -> None:
        self.run = run
        self.site = run.workspace.site
        self.inquiries = inquiries
        self.checker = FindingChecker(run.workspace.digests, os.environ)

    def change_since(self, record: Record, definition: Definition) -> str | None:
        """Return why a record is out of date, or None if the record still holds, as a built-in step's always does.

        Return `ASKING` if only the record's target can tell. The questions are then queued for `Inquiries.send`.
        """
        if definition.is_built_in:
            return None
        if not (record.outcome.observed and record.spec.watch):
            return "nothing is known of what it read"
        if record.outcome.unkeyed and record.attempt.run != self.run.id:
            return record.outcome.unkeyed
        if record.spec.version is None and (change := self._change_of_environment(record)):
            return change
        if self._has_become_restricted(record, definition):
            return "a file that it read is now restricted"
        own, on_target = self._split(record)
        states = [self._state_here(finding, record, definition) for finding in own]
        if change := _described(record, own, states):
            return change
        answers = self._states_there(record, on_target)
        if isinstance(answers, list):
            return _described(record, on_target, answers)
        if not answers:
            return ASKING
        return f"{record.attempt.target} cannot say whether what it used is unchanged: {answers}"

    def changes_here(self, record: Record, definition: Definition) -> str | None:
        """Return how the files that this process can check have changed since a record, or None if they have not.

        Unlike `change_since`, this asks no target, and passes over libraries and the step's variables.
        """
        own = [finding for finding in self._split(record)[0] if finding.kind not in ("library", "variable")]
        return _described(record, own, [self._state_here(finding, record, definition) for finding in own])

    def _change_of_environment(self, record: Record) -> str | None:
        """Return how the image or the settings that a record was computed with have changed, or None if neither has."""
        target = record.attempt.target
        env = record.attempt.env
        if image := self.run.workspace.images.of(target, env):
            was, now = (each.pinned.partition("@sha256:")[2] if each else "none" for each in (record.spec.image, image))
            if was != now:
                return f"its image changed ({was[:12]} → {now[:12]})"
        elif self.run.workspace.images.is_in_registry(target, env):
            return "its image's registry cannot say whether the tag has moved"
        if target not in self.site.targets:
            return f"the site no longer has the target {target}, where what it used could be checked"
        if record.spec.watch and record.spec.watch.environment != environment_digest(self.site, target, env):
            return f"the settings of the environment {env} on {target} changed"
        return None

    def _has_become_restricted(self, record: Record, definition: Definition) -> bool:
        """Tell whether a call that was not restricted read a file or a folder that is restricted now."""
        if record.spec.sensitivity == "restricted" or not record.outcome.observed:
            return False
        folder = self.run.original_folder(definition) or "/"
        read = (finding.name for finding in record.outcome.observed.findings if finding.kind in ("file", "folder"))
        return any(self.run.restricted_places.holds(os.path.normpath(os.path.join(folder, name))) for name in read)

    def _split(self, record: Record) -> tuple[list[Finding], list[Finding]]:
        """Return the findings that count: those that this process can check, and those that need the target."""
        own: list[Finding] = []
        on_target: list[Finding] = []
        is_this_process = self._is_this_process((record.attempt.target, record.attempt.env))
        for finding in record.outcome.observed.findings if record.outcome.observed else ():
            is_users = _is_in_users_folder(finding)
            if record.spec.version is not None and finding.kind in CODE_KINDS:
                continue
            if record.spec.image and finding.kind == "library":  # The image's digest vouches for those.
                continue
            if is_this_process or is_users or finding.kind == "variable":
                own.append(finding)
            else:
                on_target.append(finding)
        return own, on_target

    def _is_this_process(self, place: Place) -> bool:
        """Tell whether a job at a place sees the same files, libraries and variables as this process."""
        target = self.site.targets.get(place[0])
        return target is not None and is_this_python(target, place[1])

    def _state_here(self, finding: Finding, record: Record, definition: Definition) -> str:
        """Return the present state of a finding's subject, as this process sees it."""
        if finding.kind == "variable":
            value = self.run.variables.use([finding.name], self.run.variables.available()).get(finding.name)
            return variable_state(value)
        if not _is_in_users_folder(finding):
            return self.checker.state(finding, _began(record), _home(record))
        # A file that was sent counts as it was when the run began, which is how a new attempt would get it.
        sent = self.run.definitions.project.contents.get(
            Path(os.path.normpath(definition.home.path.parent / finding.name))
        )
        if sent and finding.kind in CONTENT_KINDS:
            return hashlib.sha256(sent.data).hexdigest()
        folder = self.run.original_folder(definition) or "/"
        return self.checker.state(finding._replace(name=os.path.normpath(os.path.join(folder, finding.name))))

    def _states_there(self, record: Record, findings: list[Finding]) -> list[str] | str | None:
        """Return the states of some findings on the record's target, or why it cannot say, or None if not yet known.

        Questions that have no answer yet are queued. The first ones about a place also queue those of the recorded
        run's other calls there.
        """
        place = record.attempt.target, record.attempt.env
        if not findings:
            return []
        if place[0] not in self.site.targets:
            return "the site no longer has it"
        is_first = self.inquiries.is_first(place)
        answers = self.inquiries.answers(place, _questions(record, findings), record.spec.sensitivity)
        if is_first and answers is None:
            self._ask_ahead(record.attempt.run, place)
        return answers

    def _ask_ahead(self, earlier_run: str, place: Place) -> None:
        """Add the questions of the steps that are likely to follow, so that one job answers for the whole run."""
        workspace = self.run.workspace
        taken = Counter[str]()
        for call in workspace.index.calls(earlier_run):
            taken[call.name] += 1
            if call.output and call.target == place[0] and taken[call.name] <= _MOST_READ_AHEAD:
                with suppress(ArnoError, OSError):  # It is looked at again if its turn comes.
                    record = workspace.record(call.output, trusted=True)
                    if record.attempt.env == place[1]:
                        questions = _questions(record, self._split(record)[1])
                        self.inquiries.answers(place, questions, record.spec.sensitivity)


def _is_in_users_folder(finding: Finding) -> bool:
    """Tell whether a finding is about a path that is relative to the step's own folder."""
    is_path = finding.kind not in ("lookup", "library", "variable", "setting", "image")
    return is_path and not finding.name.startswith("/")


def _began(record: Record) -> float:
    """Return when a recorded call's attempt started, or when it was submitted if no start was recorded."""
    return record.attempt.started or record.attempt.submitted


def _home(record: Record) -> str:
    """Return the home folder of the user who ran a recorded call, or "" if none was observed."""
    return record.outcome.observed.home if record.outcome.observed else ""


def _questions(record: Record, findings: list[Finding]) -> list[Question]:
    """Return, for each of a recorded call's findings, the question that asks a target for its present state."""
    return [question_about(finding, _began(record), _home(record)) for finding in findings]


def _described(record: Record, findings: list[Finding], states: list[str]) -> str | None:
    """Say in a few words how some findings differ from their present `states`, or return None if none differs.

    For a restricted record, no file or variable is named.
    """
    changed = [(finding, state) for finding, state in zip(findings, states, strict=True) if state != finding.state]
    if libraries := [_library_change(*pair) for pair in changed if pair[0].kind == "library"]:
        return f"its libraries changed ({', '.join(libraries[:3])})"
    if not changed:
        return None
    if record.spec.sensitivity == "restricted":
        return "something that it read has changed"
    changed.sort(key=lambda pair: pair[0].kind not in CONTENT_KINDS)
    description = _change(*changed[0])
    if len(changed) > 1:
        description += f", with {len(changed) - 1:,} more"
    return description


def _library_change(finding: Finding, state: str) -> str:
    """Describe how a library changed from a finding to its present `state`, as in "numpy 1.26 → 2.0"."""
    was, now = (each.replace(ABSENT, "none").split()[0].rstrip(",") for each in (finding.state, state))
    return f"{finding.name} {was} → {now}" if was != now else f"{finding.name} {was} was edited or built anew"


def _change(finding: Finding, state: str) -> str:
    """Describe for the user how a finding differs from its present `state`, as in "/data/a.csv is gone"."""
    if finding.kind == "image":
        return "its image was built anew"
    if finding.kind == "modules":
        names = sorted(set(finding.state.split()) ^ set(state.split())) or ["its modules"]
        path = os.path.join(finding.name.rpartition("/")[0], names[0])
        return f"{path} is new" if names[0] in state.split() else f"{path} is gone"
    subject = _NOUNS.get(finding.kind, "") + finding.name
    is_variable = finding.kind in ("variable", "setting")
    if finding.state == ABSENT:
        return f"{subject} is now set" if is_variable else f"{subject} is new"
    if state == ABSENT:
        return f"{subject} is no longer set" if is_variable else f"{subject} is gone"
    return f"{subject} cannot be read" if state == UNREADABLE else f"{subject} changed"
