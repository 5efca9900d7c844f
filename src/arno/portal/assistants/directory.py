"""The project's assistants as the portal knows them, who may use each, and what they hide."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from arno.collection.assistants import definition as definitions
from arno.collection.assistants import rollouts
from arno.collection.assistants.definition import Assistant
from arno.collection.search.searcher import Searcher
from arno.errors import ArnoError, Refused
from arno.namespace import assistants, releases
from arno.namespace.assistants import AssistantFolder, Rollout
from arno.namespace.signing import Untrusted, peek
from arno.portal.library import Library, Version
from arno.portal.readers import PortalReader
from arno.services import shares
from arno.site.portal_settings import OWNER

log = logging.getLogger("arno")
FRESH_SECONDS = 1


@dataclass(frozen=True)
class OpenAssistant:
    """An assistant as the portal has read it: its rollout, and the definitions of the versions that answer."""

    rollout: Rollout
    folder: AssistantFolder
    versions: dict[str, Assistant]  # The main one, and any candidate, by label.

    @property
    def name(self) -> str:
        return self.rollout.name

    @property
    def main(self) -> Assistant:
        return self.versions[self.rollout.main]

    @property
    def title(self) -> str:
        return self.main.title or self.name

    @property
    def current(self) -> list[Assistant]:
        """The main version and any candidate."""
        return [self.versions[label] for label in (self.rollout.main, self.rollout.candidate) if label]

    def label_for(self, conversation: str, reader: PortalReader) -> str:
        """Return the version that answers a conversation."""
        rollout = self.rollout
        candidate = rollout.candidate
        if candidate and (rollout.group in reader.groups or shares.has(rollout.share, candidate, conversation)):
            return candidate
        return rollout.main

    def is_taught_by(self, reader: PortalReader) -> bool:
        return OWNER in reader.groups or _is_among(reader, self.main.teachers)

    def is_meant_for(self, reader: PortalReader) -> bool:
        is_student = not self.main.students or _is_among(reader, self.main.students)
        return reader.is_known and (is_student or self.is_taught_by(reader))


def _is_among(reader: PortalReader, named: tuple[str, ...]) -> bool:
    """Tell whether a list of groups and of people's names has a reader."""
    return reader.is_known and (
        not reader.groups.isdisjoint(named) or reader.name.casefold() in map(str.casefold, named)
    )


class Directory:
    """The project's assistants, which are read again from the namespace when the last look is a second old."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._archive = library.archive
        self._definitions: dict[str, Assistant] = {}
        self._open: dict[str, OpenAssistant] = {}
        # The versions of each assistant that is not offered, or None if they cannot be read.
        self._closed: dict[str, list[Assistant] | None] = {}
        self._unverified: dict[str, Assistant] = {}
        self._read_at = float("-inf")
        self._lock = threading.Lock()

    @property
    def last_known(self) -> dict[str, OpenAssistant]:
        """The assistants as they were at the last look. This asks nothing of the storage."""
        return self._open

    def all(self, afresh: bool = False) -> dict[str, OpenAssistant]:
        """Return the assistants by name, as they were within the last second."""
        with self._lock:
            if afresh or time.monotonic() - self._read_at > FRESH_SECONDS:
                self._read()
                self._read_at = time.monotonic()
            return self._open

    def _read(self) -> None:
        """Read every assistant. One that is untrusted or withdrawn is not offered, and goes on hiding documents."""
        opened = {}
        closed = {}
        for name, folder in sorted(assistants.folders(self._archive.storage).items()):
            try:
                if assistant := self._opened(name, folder):
                    opened[name] = assistant
            except (Untrusted, Refused) as error:
                if name not in self._closed:
                    log.warning("The assistant %s is not offered: %s", name, error)
                closed[name] = self._unverified_versions(name, folder)
        self._open = opened
        self._closed = closed

    def _opened(self, name: str, folder: AssistantFolder) -> OpenAssistant | None:
        """Read an assistant. Raise `Untrusted` or `Refused` if it is untrusted or withdrawn.

        After any other fault, the assistant is returned as it was last read. If it never was, the fault is raised.
        """
        try:
            if not (rollout := rollouts.find(self._archive, name)):
                return None
            labels = [label for label in (rollout.main, rollout.candidate) if label]
            for label in labels - self._definitions.keys():
                self._definitions[label] = rollouts.definition_of(self._archive, label)
        except (Untrusted, Refused):
            raise
        except ArnoError:
            if name not in self._open:  # What it hides is not known, so nothing can safely be shown.
                raise
            return self._open[name]
        return OpenAssistant(rollout, folder, {label: self._definitions[label] for label in labels})

    def _unverified_versions(self, name: str, folder: AssistantFolder) -> list[Assistant] | None:
        """Return every version of an assistant, whoever signed it, or None if one that is in use cannot be read.

        These serve only to hide documents. All versions count, so that an untrusted one cannot uncover anything.
        """
        storage = self._archive.storage
        try:
            rollout = peek(storage, folder.rollout, Rollout)
            found = [self._unverified_version(label) for label in (rollout.main, rollout.candidate) if label]
        except ArnoError:
            return None
        for number in releases.versions(storage, name):
            with suppress(Refused):  # A version that is out of use may have been withdrawn or collected.
                found.append(self._unverified_version(f"{name}@{number}"))
        return found

    def _unverified_version(self, label: str) -> Assistant:
        """Return the definition in the release `label`, without checking the release's signature."""
        if label not in self._unverified:
            release = releases.load(self._archive.storage, label)
            self._unverified[label] = rollouts.definition_in(self._archive, release)
        return self._unverified[label]

    def groups(self) -> set[str]:
        """Return the groups that any assistant gives a right or a candidate to."""
        found = self.all().values()
        named = {
            group for each in found for version in each.current for group in (*version.students, *version.teachers)
        }
        return named | {each.rollout.group for each in found if each.rollout.group}

    def hidden_patterns(self, collection: str, reader: PortalReader | None) -> tuple[str, ...]:
        """Return the patterns of a collection's files that a reader is not to see now. None stands for any student.

        What either the main version or the candidate hides is hidden under both, since a student could otherwise
        start conversations until they got the version that shows it. Raise `ArnoError` if what is hidden is not known.
        """
        if reader and OWNER in reader.groups:
            return ()
        self.all()
        with self._lock:
            offered = list(self._open.values())
            closed = self._closed
        versions = [
            version for each in offered if not (reader and each.is_taught_by(reader)) for version in each.current
        ]
        for name, unverified in closed.items():
            if unverified is None:
                raise ArnoError(
                    f"What the assistant {name} hides cannot be read, so no collection is shown. "
                    f"If it is no longer wanted, remove the folder assistants/{name} from the namespace."
                )
            versions += unverified
        own = (version for version in versions if collection in version.collections)
        return tuple(dict.fromkeys(pattern for version in own for pattern in version.patterns_in_force()))

    def without_hidden(self, version: Version, searcher: Searcher, reader: PortalReader | None) -> Searcher:
        """Return a searcher that leaves out what is hidden from a reader."""
        if not (patterns := self.hidden_patterns(version.release.name, reader)):
            return searcher
        latest = self._library.newest(version.release.name)
        newest = self._library.version(latest) if latest.version > version.release.version else version
        note = f"hidden by {patterns} in {newest.release.label}"
        if note not in version.notes:
            version.notes[note] = hidden_files(patterns, version, newest)
        return searcher.without(version.notes[note])


def hidden_files(patterns: Sequence[str], version: Version, newest: Version) -> set[str]:
    """Return the paths of the files that some patterns hide in one version of a collection.

    An earlier version shows only the files that the newest shows with the same contents, since any other may hold
    text that has been moved under a pattern.
    """
    paths = version.searcher().sources()
    hidden = definitions.matching(patterns, paths)
    if version is newest:
        return hidden
    paths_now = set(newest.searcher().sources())
    shown_now = paths_now - definitions.matching(patterns, paths_now)
    contents = {file.sha256 for path, file in newest.files.items() if path in shown_now}
    unchanged = {path for path, file in version.files.items() if file.sha256 in contents}
    return hidden | (set(paths) - unchanged)
