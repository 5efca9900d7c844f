"""Which libraries differ between the records of a run and those of its rerun."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from arno.errors import some
from arno.namespace.history import Record


class LibraryChange(NamedTuple):
    name: str
    recorded: str
    now: str


@dataclass(frozen=True)
class LibraryChanges:
    changes: tuple[LibraryChange, ...]
    unmatched: tuple[str, ...]  # the libraries that only one of the two records of a call names
    is_checked: bool  # whether any call has both records

    @classmethod
    def between(cls, pairs: Iterable[tuple[Record, Record]]) -> "LibraryChanges":
        """Compare the recorded and the new record of each call that the rerun computed."""
        changes: set[LibraryChange] = set()
        # Calls that share a job also share imports, so a library is looked for in every call of the environment.
        named: set[tuple[str, str]] = set()
        compared: set[tuple[str, str]] = set()
        for old, new in pairs:
            was = _versions(old)
            now = _versions(new)
            shared = was.keys() & now.keys()
            changes.update(LibraryChange(name, was[name], now[name]) for name in shared if was[name] != now[name])
            named.update((old.spec.env, name) for name in was.keys() | now.keys())
            compared.update((old.spec.env, name) for name in shared)
        unmatched = {name for _, name in named - compared}
        return cls(tuple(sorted(changes)), tuple(sorted(unmatched)), is_checked=bool(compared))

    def differences(self) -> list[str]:
        """Return a line for each change, and one for the libraries that could not be compared."""
        lines = [f"{name} was {recorded}, and is now {now}" for name, recorded, now in self.changes]
        if self.unmatched:
            lines.append(f"Only one of the two runs recorded {some(self.unmatched, 20)}.")
        return lines

    def reassurance(self) -> str:
        """Return the sentence which says that nothing differs, as far as that was checked, or else an empty text."""
        if self.changes or not self.is_checked:
            return ""
        return "No library that both runs recorded differs." if self.unmatched else "No library differs."


def _versions(record: Record) -> dict[str, str]:
    """Return the version of each library that a call imported, and those of Arno and of the call's image."""
    image = record.spec.image.pinned if record.spec.image else "none"
    return record.outcome.libraries | {"arno": record.spec.arno, "image": image}
