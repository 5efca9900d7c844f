"""The record from which a run can be started again: its code, its parameters and its variables.

Whether a run is restricted shows only as it goes, so the record is written as late as it can be: just before the first
step, or as soon as the run touches restricted data. The internal zone has a stand-in until then, and keeps one if the
record goes to the restricted zone.
"""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from arno.code import libraries, variables
from arno.encoding import Json, encode
from arno.engine.keys.run_variables import texts_in
from arno.engine.runs import detaching
from arno.engine.runs.active_run import ActiveRun
from arno.engine.runs.launch_options import Launch
from arno.engine.runs.own_texts import OwnTexts
from arno.errors import Refused
from arno.namespace import layout
from arno.namespace.history import Git, Start
from arno.values import Level
from arno.version import __version__


def encoded_parameters(arguments: dict[str, Any]) -> dict[str, Json]:
    """Return those of a flow's arguments that can be stored. A Path, a date or a model is read back by its type."""
    parameters = {}
    for name, value in arguments.items():
        try:
            parameters[name] = encode(value, name)
        except Refused:
            with suppress(Refused, PydanticSerializationError):
                parameters[name] = encode(to_jsonable_python(value), name)
    return parameters


class StartRecorder:
    """Writes the start of one run, and again when the run has more files or variables, or becomes restricted."""

    def __init__(self, run: ActiveRun, body: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.run = run
        self.body = body
        self.parameters = encoded_parameters(arguments)
        self.unrecorded = tuple(arguments.keys() - self.parameters.keys())
        self.folder = os.getcwd()
        self.available_variables = run.variables.available()
        self.libraries = libraries.installed() | {"arno": __version__}
        self.texts = OwnTexts(run)
        self._covered: tuple[int, ...] | None = None  # How many declared files, variables and locks the record has.
        self._level: Level | None = None  # The zone that the record was last written to.

    def begin(self) -> None:
        """Read the flow's code as it is now, and store a stand-in for the record of the run's start.

        A run that is restricted already gets its whole record at once. A resumed run keeps the record that it has.
        """
        if self.run.options.resumes:
            self._level = "restricted" if self.run.options.resumes.is_restricted else "internal"
            return
        self.run.definitions.read_flow(self.body)
        if self.run.is_restricted:
            self.record("restricted")
        else:
            self._save_stand_in(is_restricted=False)

    def record(self, level: Level) -> None:
        """Write the record of the run's start to the zone of `level`, unless the record there is up to date.

        The first write to the restricted zone also leaves a stand-in in the internal zone, and moves the run's request
        out of that zone.
        """
        run = self.run
        with run.lock:
            self.texts.place_in(level)
            if level == self._level and (run.options.resumes or self._counts() == self._covered):
                return
            start = run.options.resumes or self._present(level)
            self._save(level, start.model_copy(update={"is_restricted": level == "restricted"}))
            if level == "restricted" and self._level != level:
                self._save_stand_in(is_restricted=True)
                detaching.move_request_to_restricted_zone(run.workspace, run.id)
            self._level = level
            self._covered = self._counts()

    def _counts(self) -> tuple[int, int, int]:
        """Return how many declared files, variables and locks the run has now."""
        run = self.run
        return len(run.definitions.declared), len(run.variables.named), len(run.locks.digests)

    def _present(self, level: Level) -> Start:
        """Return the run's start as it stands now, and store the flow's code in the zone of `level`."""
        run = self.run
        available = self.available_variables
        function, snapshot, top = run.definitions.of_flow(self.body, run.workspace.root(level))
        named = run.definitions.variables_named_anywhere(available)
        run.variables.use(named | variables.named_in_texts(texts_in(self.parameters), available), available)
        repository = top / snapshot.folder if top and snapshot and not run.options.copied_from else Path(self.folder)
        return Start(
            id=run.id,
            flow=run.entry.flow,
            function=function,
            code=snapshot,
            folder=self.folder,
            code_folder=_code_folder(run.options, top),
            parameters=self.parameters,
            unrecorded=self.unrecorded,
            on=run.options.overrides.on,
            needs=run.options.overrides.needs,
            libraries=self.libraries,
            locks=dict(run.locks.digests),
            variables={name: available[name] for name in run.variables.named if name in available},
            git=_git(repository),
            restricts_calls=run.options.restricts_calls,
        )

    def _save_stand_in(self, is_restricted: bool) -> None:
        """Save to the internal zone a start record that has no code, parameters or variables."""
        stand_in = Start(
            id=self.run.id,
            flow=self.run.entry.flow,
            function=None,
            code=None,
            folder="",
            code_folder=None,
            parameters={},
            libraries=self.libraries,
            git=None,
            is_stand_in=True,
            is_restricted=is_restricted,
        )
        self._save("internal", stand_in)

    def _save(self, level: Level, start: Start) -> None:
        """Sign a start record, and write the record to the zone of `level`."""
        workspace = self.run.workspace
        workspace.keyring.save(workspace.storage, layout.run_start(workspace.root(level), self.run.id), start)


def _code_folder(options: Launch, top: Path | None) -> str | None:
    """Return where the user keeps the code, which may have been run from a copy."""
    if options.recorded:
        return options.recorded.code_folder
    if top and options.copied_from and options.code_folder:
        return os.path.normpath(Path(options.copied_from, os.path.relpath(top, options.code_folder)))
    return str(top) if top else None


def _git(folder: Path) -> Git | None:
    """Return the commit that a folder has checked out and whether tracked files have changed, or None without one."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["git", "-C", str(folder), "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
        lines = subprocess.run(query, capture_output=True, errors="replace", check=True, timeout=10).stdout.splitlines()
        commit = lines[0].split()[-1]
        if commit != "(initial)":
            return Git(commit=commit, dirty=any(not line.startswith("#") for line in lines))
    return None
