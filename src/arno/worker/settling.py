"""Telling, from what is seen of a program's folder over time, which files are a whole checkpoint. It does no I/O.

A save may be several files in several folders, so it counts as whole only once all of them are still. Two things are
not waited for: logs, and a newer numbered checkpoint beside those that are whole. `lockstep.py` then tells whether the
program has only paused between two files.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass

from arno.namespace.storage import Stat

STILL_SECONDS = 2.0
OPEN_SECONDS = 30.0  # for a file that its writer still has open
_LOG = re.compile(
    r".*\.(log|out|err|stdout|stderr|lock|pid|wandb)|.*tfevents.*|log([._-]\w*Foam|\.\d+)?|std(out|err)"
    r"|(.*[._-])?(logs?|metrics|history|progress|loss(es)?|residuals?)([._-].*)?\.(txt|dat)",
    re.I,
)
_TABLE = re.compile(r".*\.(csv|tsv|jsonl|ndjson)", re.I)
DRAFT = re.compile(r".*[._-](tmp|temp|part|partial)(\.\w+)?", re.I)
# `ckpt_0.pt` may be one rank's part of a save, where the folder `ckpt_0` or the file `epoch_0.pt` is all of one.
NUMBERED = re.compile(r"(?:(?:checkpoint|ckpt)(?=[-_=]?\d+/)|step|epoch|iter(?:ation)?)[-_=]?(\d+)", re.I)


@dataclass
class _Seen:
    """What has been seen of one file. A spell is a run of changes between which the file was never still."""

    stat: Stat | None  # None once it is deleted
    began: float  # when the latest spell began
    changed: float
    busy_until: float
    was_rewritten: bool = False
    rewrites: int = 0  # changes within the latest spell that did not make the file longer
    saves_outlasted: int = 0  # saves of other files that began and settled within the latest spell


@dataclass(frozen=True)
class ChosenSave:
    """The files that can go into a checkpoint now."""

    state: dict[str, Stat]  # these must stay as they are while they are copied
    logs: dict[str, Stat]  # these are copied as far as they have been written


class Settling:
    def __init__(
        self, start: Mapping[str, Stat], is_named_log: Callable[[str], bool], is_text: Callable[[str], bool]
    ) -> None:
        never = float("-inf")
        self.seen = {name: _Seen(stat, began=never, changed=never, busy_until=never) for name, stat in start.items()}
        self.is_named_log = is_named_log
        self.is_text = is_text
        self.unnamed_logs: set[str] = set()
        self.now = self._last_save = never

    def observe(self, files: Mapping[str, Stat], being_written: Container[str], now: float) -> None:
        """Take in the folder's files as they are at the time `now`."""
        for name in files.keys() | self.seen.keys():
            stat = files.get(name)
            seen = self.seen.get(name)
            if not seen:
                seen = _Seen(stat, began=now, changed=now, busy_until=now)
                self.seen[name] = seen
            elif stat != seen.stat:
                if seen.busy_until < self.now:  # the time of the last look, since copying may have taken minutes
                    seen.began = now
                    seen.rewrites = 0
                    seen.saves_outlasted = 0
                has_grown = stat and seen.stat and stat.size > seen.stat.size
                if not has_grown:
                    seen.was_rewritten |= seen.changed > float("-inf")
                    seen.rewrites += 1
                seen.stat = stat
                seen.changed = now
            seen.busy_until = seen.changed + (OPEN_SECONDS if name in being_written else STILL_SECONDS)
            if not stat and seen.busy_until < now:
                del self.seen[name]
        self.now = now
        self._find_unnamed_logs()

    def is_log(self, name: str) -> bool:
        """Whether a file counts as a log. A table, such as a CSV file, counts until it is seen to be rewritten."""
        base = name.rpartition("/")[2]
        seen = self.seen.get(name)
        is_table = _TABLE.fullmatch(base) and not (seen and seen.was_rewritten)
        return bool(is_table or _LOG.fullmatch(base) or name in self.unnamed_logs or self.is_named_log(name))

    def is_busy(self, name: str) -> bool:
        """Whether the file was changed or deleted too recently to count as still."""
        return self.seen[name].busy_until > self.now

    def _find_unnamed_logs(self) -> None:
        """Count as a log any file that was busy well before a save began, and still is once the save has settled."""
        others = [name for name, seen in self.seen.items() if seen.changed > float("-inf") and not self.is_log(name)]
        settled = sorted((self.seen[name] for name in others if not self.is_busy(name)), key=lambda s: -s.changed)
        if not settled or settled[0].changed <= self._last_save:
            return
        self._last_save = settled[0].changed
        began = self._last_save
        for seen in settled:
            if seen.changed >= began - STILL_SECONDS:
                began = min(began, seen.began)
        for name in filter(self.is_busy, others):
            seen = self.seen[name]
            if seen.stat and seen.began < began - STILL_SECONDS:
                seen.saves_outlasted += 1
                # Large weights may be written from before a save's small files until after them, but not of two saves.
                if seen.saves_outlasted >= (1 if self.is_text(name) else 2):
                    self.unnamed_logs.add(name)

    def choose(self, all_is_whole: bool = False) -> ChosenSave | None:
        """Return the files that can be saved now, or None while a save may be under way.

        With `all_is_whole`, every present file is chosen, whether or not it is still, and the result is never None.
        """
        present = {name: seen.stat for name, seen in self.seen.items() if seen.stat}
        logs = {name: stat for name, stat in present.items() if self.is_log(name)}
        others = [name for name in self.seen if not self.is_log(name)]
        chosen = others if all_is_whole else self._whole(others)
        if chosen is None:
            return None
        return ChosenSave(state={name: present[name] for name in chosen if name in present}, logs=logs)

    def choose_around_a_restless_file(self) -> tuple[ChosenSave, str] | None:
        """Return the other files that can be saved, and the name of the one file that is never still, or None.

        This is for a program whose saves are one file each, and come too close together for that file to settle.
        Only the file's contents can show that it is whole.
        """
        others = [name for name in self.seen if not self.is_log(name) and not DRAFT.fullmatch(name)]
        busy = [name for name in others if self.is_busy(name)]
        if len(busy) != 1 or NUMBERED.search(busy[0]):
            return None
        restless = busy[0]
        seen = self.seen[restless]
        choice = self.choose(all_is_whole=True)
        # A save of several files would have changed another of them by its second round.
        alone_since = max([seen.began, *(self.seen[name].changed for name in others if name != restless)])
        if not choice or seen.rewrites < 3 or seen.changed - alone_since < 2 * STILL_SECONDS:
            return None
        rest = self._whole([name for name in others if name != restless])
        if rest is None:
            return None
        state = {name: choice.state[name] for name in rest if name in choice.state}
        return ChosenSave(state=state, logs=choice.logs), restless

    def _whole(self, names: list[str]) -> list[str] | None:
        """Return the names without those of unfinished numbered checkpoints, or None if nothing can be saved yet."""
        numbered: dict[int, list[str]] = defaultdict(list)
        plain: list[str] = []
        for name in names:
            if match := NUMBERED.search(name):
                numbered[int(match[1])].append(name)
            else:
                plain.append(name)
        if any(map(self.is_busy, plain)):
            return None
        whole: list[list[str]] = []
        unfinished: list[str] = []
        for files in (numbered[number] for number in sorted(numbered)):
            if not all(self.seen[name].stat for name in files) and not any(map(self._is_growing, files)):
                continue  # this checkpoint is being deleted, to make room for a newer one
            if unfinished or any(map(self.is_busy, files)):
                unfinished += files
            else:
                whole.append(files)
        if whole and _lacks_a_part(whole[-1], before=whole[-2] if len(whole) > 1 else ()):
            unfinished += whole.pop()
        if numbered and not whole:
            return None
        # A file such as `latest` that was written with an unfinished checkpoint may point to it.
        began = min((self.seen[name].began for name in unfinished), default=float("inf"))
        if any(self.seen[name].changed > began - STILL_SECONDS for name in plain):
            return None
        return [*plain, *(name for files in whole for name in files)]

    def _is_growing(self, name: str) -> bool:
        """Whether the file exists and was changed too recently to count as still."""
        return bool(self.seen[name].stat) and self.is_busy(name)


def _lacks_a_part(files: Collection[str], before: Collection[str]) -> bool:
    """Tell whether a numbered checkpoint has only some of the files of the one `before`, or lacks its Trainer state.

    Hugging Face's Trainer writes its state last.
    """
    parts, earlier = ({re.sub(r"[\d.]*\d", "0", name) for name in names} for names in (files, before))
    bases = {name.rpartition("/")[2] for name in files}
    return parts < earlier or ("training_args.bin" in bases and "trainer_state.json" not in bases)
