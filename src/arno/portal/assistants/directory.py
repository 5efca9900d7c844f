"""The project's assistants as the portal knows them, who may use each, and what they hide."""

import logging
import threading
import time
from dataclasses import dataclass

from arno.catalog.archive import Archive
from arno.collection.assistants import definition as definitions
from arno.collection.assistants import rollouts
from arno.collection.assistants.definition import Assistant
from arno.collection.search.searcher import Searcher
from arno.errors import ArnoError, Refused
from arno.namespace import assistants
from arno.namespace.assistants import AssistantFolder, Rollout
from arno.namespace.signing import Untrusted
from arno.portal.library import Version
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

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._definitions: dict[str, Assistant] = {}
        self._open: dict[str, OpenAssistant] = {}
        self._read_at = float("-inf")
        self._lock = threading.Lock()
        self._warned_about: set[str] = set()

    @property
    def last_known(self) -> dict[str, OpenAssistant]:
        """The assistants as they were at the last look. This asks nothing of the storage."""
        return self._open

    def all(self, afresh: bool = False) -> dict[str, OpenAssistant]:
        """Return the assistants by name, as they were within the last second."""
        with self._lock:
            if afresh or time.monotonic() - self._read_at > FRESH_SECONDS:
                folders = assistants.folders(self._archive.storage)
                opened = {name: self._opened(name, folder) for name, folder in sorted(folders.items())}
                self._open = {name: assistant for name, assistant in opened.items() if assistant}
                self._read_at = time.monotonic()
            return self._open

    def _opened(self, name: str, folder: AssistantFolder) -> OpenAssistant | None:
        """Read an assistant. One that is untrusted or withdrawn is left out.

        After any other fault, the assistant is returned as it was last read. If it never was, the fault is raised.
        """
        try:
            if not (rollout := rollouts.find(self._archive, name)):
                return None
            labels = [label for label in (rollout.main, rollout.candidate) if label]
            for label in labels - self._definitions.keys():
                self._definitions[label] = rollouts.definition_of(self._archive, label)
        except (Untrusted, Refused) as error:
            if name not in self._warned_about:
                log.warning("The assistant %s is not offered: %s", name, error)
            self._warned_about.add(name)
            return None
        except ArnoError:
            if name not in self._open:  # What it hides is not known, so nothing can safely be shown.
                raise
            return self._open[name]
        return OpenAssistant(rollout, folder, {label: self._definitions[label] for label in labels})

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
        start conversations until they got the version that shows it.
        """
        return tuple(
            pattern
            for assistant in self.all().values()
            if not (reader and assistant.is_taught_by(reader))
            for version in assistant.current
            if collection in version.collections
            for pattern in version.patterns_in_force()
        )

    def without_hidden(self, version: Version, searcher: Searcher, reader: PortalReader | None) -> Searcher:
        """Return a searcher that leaves out what is hidden from a reader."""
        if not (patterns := self.hidden_patterns(version.release.name, reader)):
            return searcher
        note = f"hidden by {patterns}"
        if note not in version.notes:
            version.notes[note] = definitions.matching(patterns, version.searcher().sources())
        return searcher.without(version.notes[note])
