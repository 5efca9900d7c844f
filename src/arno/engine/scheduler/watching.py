"""Telling a worker how to observe a call, and giving the next attempt what an earlier one turned out to lack."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

from arno.backends import shell
from arno.code import neighbourhood
from arno.encoding import fingerprint
from arno.engine.keys.definitions import Definition
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler import supplies
from arno.engine.step import Step
from arno.errors import Refused, some
from arno.namespace.access import Access
from arno.namespace.observations import FolderEntry, Lack, Neighbourhood, Watch
from arno.ref import Ref
from arno.site.site_file import Site
from arno.system.threads import start_thread
from arno.values import Level, show_size

MOST_COPIED_INPUT_BYTES = 20_000_000_000


def environment_digest(site: Site, target: str, env: str) -> str:
    """Return a hash of an environment's settings. An image that has a digest is compared by that."""
    settings = site.targets[target].envs.get(env)
    if not settings:
        return ""
    return fingerprint("environment", [settings.python, settings.setup, settings.image])[:16]


@dataclass
class _Learnt:
    """What the attempts of one step have lacked in this run. All its later attempts get it."""

    supplies: list[Future[Ref]] = field(default_factory=list)
    asked_for: dict[str, Future[Ref]] = field(default_factory=dict)  # Each file that was lacked, with its supply.
    guessed: set[str] = field(default_factory=set)  # The files that were sent along, in case they are needed.
    folders: dict[str, dict[str, FolderEntry]] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    copies_inputs: bool = False
    unobservable: str | None = None


class Watching:
    def __init__(self, run: ActiveRun, wake: Callable[[], None]) -> None:
        self.run = run
        self.site = run.workspace.site
        self.wake = wake
        self._learnt: defaultdict[tuple[Definition, Level], _Learnt] = defaultdict(_Learnt)
        self._surveyed: set[tuple[Definition, Level]] = set()

    def watch(self, step: Step, definition: Definition, level: Level, target_name: str) -> Watch | None:
        """Return the watch that all the calls of a step on a target share, or None for a built-in step.

        `with_variables` completes the watch for one call.
        """
        if definition.is_built_in:
            return None
        target = self.site.targets[target_name]
        learnt = self._learnt[definition, level]
        env = target.envs.get(step.options.env) or shell.default_environment(target)
        is_on_this_machine = target.here and not env.image
        folder = self.run.original_folder(definition)
        folder_here = folder
        if folder and not is_on_this_machine:
            location = self.run.workspace.access.unmounted(os.path.realpath(folder))
            mounts = Access.of(self.site, target).model_copy(update={"mounts": target.mounts})
            folder_here = mounts.mounted(location)
        return Watch(
            folder=folder,
            folder_here=folder_here,
            supplies=tuple(supply.result() for supply in learnt.supplies if supply.done() and not supply.exception()),
            inherits_variables=is_on_this_machine,
            restricted_places=() if level == "restricted" else self.run.restricted_places.locations,
            has_restrictions=level != "restricted" and not self.run.workspace.restrictions.is_empty,
            environment=environment_digest(self.site, target_name, step.options.env),
            is_command=step.options.command is not None,
            own_places=tuple(step.options.command or ()),
            copies_inputs=learnt.copies_inputs,
            unobservable=learnt.unobservable,
        )

    def with_variables(self, watch: Watch, definition: Definition, level: Level, named: Mapping[str, str]) -> Watch:
        """Return the watch of one call, whose code and arguments name some variables."""
        learnt = self._learnt[definition, level].variables
        if watch.inherits_variables and not named and not learnt:
            return watch
        available = self.run.variables.available()
        sent = {**self.run.variables.use(learnt, available), **named}
        unsent = () if watch.inherits_variables else tuple(sorted(available.keys() - sent.keys()))
        return watch.model_copy(update={"variables": sent, "unsent_variables": unsent})

    def neighbourhood(self, definition: Definition, level: Level, watch: Watch) -> Neighbourhood | None:
        """Return the names in the user's folders, or None if the target can see those folders for itself."""
        if not watch.folder or watch.folder_here:
            return None
        learnt = self._learnt[definition, level]
        if (definition, level) not in self._surveyed:
            self._surveyed.add((definition, level))
            sent = (self.run.original_of(path.parent) for path in self.run.definitions.sent_paths(definition))
            learnt.folders = neighbourhood.list_around({watch.folder, *sent}, self._is_hidden(level)) | learnt.folders
            # Python looks in these for every library that the step imports. That of a package lies above the package.
            for root in map(self.run.original_of, self.run.definitions.import_roots(definition)):
                if root not in learnt.folders:
                    learnt.folders[root] = neighbourhood.list_folder(root, self._is_hidden(level))
        return Neighbourhood.model_construct(folders=learnt.folders)

    def _is_hidden(self, level: Level) -> Callable[[str], bool]:
        """Return a test for the paths that a call at `level` must not see: restricted ones, unless the call is too."""
        return (lambda _: False) if level == "restricted" else self.run.restricted_places.holds

    def is_ready(self, definition: Definition, level: Level) -> bool:
        """Return whether the files that the step has lacked are all in the namespace."""
        return all(supply.done() for supply in self._learnt[definition, level].supplies)

    def provide(self, definition: Definition, level: Level, lack: Lack, target: str, input_bytes: int) -> str:
        """Arrange for later attempts to have what an attempt lacked. Return a message to follow the call's name.

        Refuse if a file may not be sent, or if the inputs are too large to copy for a command that writes within them.
        """
        learnt = self._learnt[definition, level]
        if lack.variables:
            learnt.variables.update(lack.variables)
            return f"reads the variable {some(lack.variables)}, so it starts again with that"
        if lack.unobservable:
            learnt.unobservable = lack.unobservable
            return "does something that cannot be observed, so it starts again unobserved"
        if lack.copies_inputs:
            if input_bytes > MOST_COPIED_INPUT_BYTES:
                raise Refused(
                    f"The command tried to write within an input, and was stopped before it did. Its inputs are over "
                    f"{show_size(MOST_COPIED_INPUT_BYTES)}, too large to copy for it. Have it write to {{out}}."
                )
            learnt.copies_inputs = True
            return "writes within an input, so it starts again on a copy of its inputs"
        if lack.folders:
            self._add_folders(learnt, level, lack.folders)
        else:
            self._add_files(learnt, level, lack.files, target)
        wanted = (os.path.relpath(path, self.run.original_folder(definition)) for path in lack.files or lack.folders)
        shown = f"the names in {some(f'{path}/' for path in wanted)}" if lack.folders else some(wanted)
        if level == "restricted":
            shown = "more of your files"
        return f"needs {shown}, so it starts again with that on {target}"

    def _add_folders(self, learnt: _Learnt, level: Level, folders: tuple[str, ...]) -> None:
        """Add to `learnt` the listings of these folders, and of the folders beneath and above them."""
        learnt.folders = learnt.folders | neighbourhood.list_around(folders, self._is_hidden(level))
        for folder in folders:
            while (folder := os.path.dirname(folder)) not in learnt.folders:  # Tools look upwards for their settings.
                learnt.folders[folder] = neighbourhood.list_folder(folder, self._is_hidden(level))

    def _add_files(self, learnt: _Learnt, level: Level, paths: tuple[str, ...], target: str) -> None:
        """Start sending, on a thread, the files that an attempt lacked and any likely to be next, and tell `learnt`.

        Refuse a file that may not be sent, and raise the error of an earlier sending of one of `paths` that failed.
        """
        for earlier in (learnt.asked_for[path] for path in paths if path in learnt.asked_for):
            if earlier.done() and (error := earlier.exception()):
                raise error
        if not (wanted := [path for path in paths if path not in learnt.asked_for]):
            return  # Another call has asked for them meanwhile.
        supplies.require_sendable(wanted, level, target, self._is_hidden(level))
        alike = supplies.likely_next(wanted, learnt.asked_for, self._is_hidden(level))
        guessed = [path for path in alike if path not in learnt.guessed]
        supply: Future[Ref] = Future()
        learnt.supplies.append(supply)
        learnt.asked_for |= dict.fromkeys(wanted, supply)
        learnt.guessed.update(guessed)

        def send() -> None:
            try:
                supply.set_result(supplies.send(self.run.workspace, wanted, guessed, level))
            except Exception as error:
                supply.set_exception(error)
            self.wake()

        start_thread(send)
