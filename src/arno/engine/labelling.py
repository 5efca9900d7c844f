"""Giving each call of a run its label, and an earlier call a longer one when more arguments turn out to vary."""

from collections import defaultdict
from collections.abc import Sequence

from arno.engine.board import Work
from arno.engine.run import ActiveRun
from arno.labels import Labels


class Labelling:
    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.labels: dict[str, Labels] = {}
        self.works: defaultdict[str, dict[int, Work]] = defaultdict(dict)

    def label(self, works: Sequence[Work]) -> None:
        """Of calls that have just been keyed."""
        fresh: defaultdict[str, dict[int, Work]] = defaultdict(dict)
        for work in works:
            fresh[work.group.step.title][work.number] = work
        renamed = []
        for name, added in fresh.items():
            self.works[name] |= added
            shown = {n: None if work.sensitivity == "restricted" else work.arguments for n, work in added.items()}
            for number, label in self.labels.setdefault(name, Labels(name)).add(shown).items():
                work = self.works[name][number]
                if work.row.title != label:
                    work.amend_row(title=label)
                    renamed += [work.row] * bool(work.row.ended)
                if not work.group.task:
                    work.task.name = label
        self.run.note(renamed)
        self.run.workspace.index.save_calls(renamed)
