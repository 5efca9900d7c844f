"""Telling a whole save from a pause in the middle of one, by the order in which a program writes its files.

A folder that is still may hold a new `model.pt` beside the `optim.pt` of the save before. So two files are presumed to
belong together until one has been written twice without the other. This module does no I/O.
"""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from arno.encoding import Json
from arno.namespace.storage import Stat
from arno.worker.settling import DRAFT, NUMBERED, STILL_SECONDS

_NOTE_SUFFIXES = ("", ".json", ".txt", ".yaml", ".yml", ".toml")
_ANY_NUMBER = "<N>"


@dataclass(frozen=True)
class _Writes:
    """When a file was written. A turn is the time from one still state of the folder to the next."""

    turns: int  # Bit N is set if the file was written in turn N.
    modified: float

    @property
    def count(self) -> int:
        """The number of turns in which the file was written."""
        return self.turns.bit_count()

    @property
    def first(self) -> int:
        """The first turn in which the file was written."""
        return (self.turns & -self.turns).bit_length() - 1

    @property
    def last(self) -> int:
        """The latest turn in which the file was written."""
        return self.turns.bit_length() - 1


class Lockstep:
    def __init__(self, start: Mapping[str, Stat], history: Json = None) -> None:
        """`history` is what `history()` returned when the files of `start` were saved."""
        self._stats = dict(start)
        known = history if isinstance(history, dict) else {}
        self._writes = {part: _Writes(int(known.get(part, "1"), 16), 0) for part in map(_part_of, start)}
        self._turn = max((writes.last for writes in self._writes.values()), default=0)

    def observe(self, state: Mapping[str, Stat]) -> bool:
        """Take in a still state of the folder, without logs. Return whether any file has changed since the last."""
        changed = {name: stat for name, stat in state.items() if stat != self._stats.get(name)}
        if not changed:
            return False
        self._turn += 1
        self._stats |= changed
        for name, stat in sorted(changed.items(), key=lambda pair: pair[1].modified):
            if not DRAFT.fullmatch(name):
                earlier = self._writes.get(_part_of(name), _Writes(0, 0))
                self._writes[_part_of(name)] = _Writes(earlier.turns | 1 << self._turn, stat.modified)
        return True

    @property
    def rewritten(self) -> list[str]:
        """The files that have been written more than once."""
        return [part for part, writes in self._writes.items() if writes.count > 1]

    def awaited(self, ignored: Container[str] = ()) -> list[str]:
        """Return the files that the program has yet to write before its present save is whole."""
        parts = {part: writes for part, writes in self._writes.items() if part not in ignored}
        # Of the files that have always been written together, the newest stands for all.
        by_time = sorted(parts, key=lambda part: parts[part].modified)
        leaders = {(parts[part].turns, _ANY_NUMBER in part): part for part in by_time if parts[part].count > 1}
        return sorted(part for part in parts if any(self._lags(part, leader) for leader in leaders.values()))

    def history(self, names: Container[str]) -> Json:
        """Return what a later attempt needs to know of some files, in order to go on from here."""
        parts = {_part_of(name) for name in self._stats if name in names}
        return {part: f"{writes.turns:x}" for part, writes in self._writes.items() if part in parts}

    def _lags(self, part: str, leader: str) -> bool:
        """Tell whether `part` still belongs to the save before the one that `leader` was last written for."""
        behind = self._writes[part]
        ahead = self._writes[leader]
        if (ahead.last, ahead.modified) <= (behind.last, behind.modified):
            return False
        if behind.first < ahead.first:  # A save would have written it first, as it did before.
            return False
        if _ANY_NUMBER in part and _ANY_NUMBER in leader:  # `Settling` judges numbered checkpoints.
            return False
        if behind.count == 1 and _is_one_of_a_series(part, behind, ahead):
            return False
        if behind.last == ahead.last and _is_note(leader) and not _is_note(part):
            return False  # A file such as `state.json` is written at the start, and then right after each save.
        is_apart = behind.last < ahead.last or ahead.modified - behind.modified > STILL_SECONDS
        is_ahead = ahead.count > behind.count or (ahead.first < behind.first and is_apart)
        return is_ahead and _take_turns(ahead.turns, behind.turns, since=behind.first)


def _part_of(name: str) -> str:
    """Return the name of a file's part in a save, so that `epoch_3.pt` counts as `epoch_2.pt` written again."""
    return NUMBERED.sub(_ANY_NUMBER, name)


def _is_note(name: str) -> bool:
    """Tell whether a file's name suggests a note, not saved state: no suffix, or that of JSON, text, YAML or TOML."""
    return os.path.splitext(name)[1] in _NOTE_SUFFIXES


def _is_one_of_a_series(part: str, writes: _Writes, leader: _Writes) -> bool:
    """Tell whether a file, such as `sample_7.png`, has a number and came only after the first save."""
    leaders_turns_until_then = leader.turns & ((2 << writes.first) - 1)
    return any(map(str.isdigit, part)) and leaders_turns_until_then.bit_count() > 1


@lru_cache(maxsize=1024)
def _take_turns(one: int, other: int, since: int) -> bool:
    """Tell whether, after the turn `since`, neither of two files has been written twice without the other."""
    turns = range(since + 1, (one | other).bit_length())
    writers = ((one >> turn & 1, other >> turn & 1) for turn in turns)
    return not any(earlier == later and later != (1, 1) for earlier, later in pairwise(filter(any, writers)))
