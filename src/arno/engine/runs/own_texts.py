"""Keeping a live run's note, and what its detached driver prints, in the zone that the run belongs to."""

from arno.catalog import run_texts
from arno.engine.runs.active_run import ActiveRun
from arno.namespace import layout
from arno.values import Level


class OwnTexts:
    """Stores one run's texts. Like the run's start, they are first written when the run's zone is known."""

    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self._level: Level | None = None  # The zone that the texts lie in, once they have been written.
        self._unsaved_note = run.options.note
        self._saved_log = b""
        is_log_continued = run.options.resumes and run.options.display.printed
        self._earlier_log = run_texts.driver_log_of(run.workspace, run.entry) if is_log_continued else b""

    def place_in(self, level: Level) -> None:
        """Store the texts in the zone of `level`, which is where they belong from now on."""
        with self.run.lock:
            if level == "restricted" and self._level != level:
                run_texts.move_to_restricted_zone(self.run.workspace, self.run.id)
            self._level = level
            if self._unsaved_note is not None:
                run_texts.save_note(self.run.workspace, self.run.id, level, self._unsaved_note)
                self._unsaved_note = None

    def save_log(self) -> None:
        """Store what a detached driver has printed so far, if that has changed and the run's zone is known."""
        printed = self.run.options.display.printed
        if not printed:
            return
        if self.run.closed and self._level != self.run.entry.sensitivity:
            return  # The run became restricted after its end, when nothing is moved any more.
        with self.run.lock:  # The lock keeps the run from becoming restricted between the reading and the writing.
            if self._level and (log := printed()) != self._saved_log:
                workspace = self.run.workspace
                address = layout.driver_log(workspace.root(self._level), self.run.id)
                workspace.storage.write(address, self._earlier_log + log)
                self._saved_log = log
