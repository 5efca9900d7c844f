"""Giving each call of a run its label, and an earlier call a longer one when more arguments turn out to vary."""

from collections import defaultdict
from collections.abc import Sequence

from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler.board import ScheduledCall
from arno.labels import Labels
from arno.namespace.history import Call


class Labelling:
    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.labels: dict[str, Labels] = {}
        self.works: defaultdict[str, dict[int, ScheduledCall | Call]] = defaultdict(
            dict
        )  # A call that has ended is kept as just its row.

    def label(self, works: Sequence[ScheduledCall]) -> None:
        """Give labels to calls that have just been keyed.

        Earlier calls of the same step may get longer labels too. The rows of those that have ended are saved again.
        """
        fresh: defaultdict[str, dict[int, ScheduledCall]] = defaultdict(dict)
        for work in works:
            fresh[work.group.step.title][work.number] = work
        renamed = []
        for name, added in fresh.items():
            self.works[name] |= added
            shown = {n: None if work.sensitivity == "restricted" else work.arguments for n, work in added.items()}
            for number, label in self.labels.setdefault(name, Labels(name)).add(shown).items():
                known = self.works[name][number]
                if isinstance(known, ScheduledCall):
                    known.amend_row(title=label)
                    known.task.name = known.task.name if known.group.task else label
                elif known.title != label:
                    self.works[name][number] = row = known.model_copy(update={"title": label})
                    renamed.append(row)
        self.run.note(renamed)
        self.run.workspace.index.save_calls(renamed)

    def release(self, work: ScheduledCall) -> None:
        """Keep only the row of a call that has ended, so that a large map's calls do not stay in memory whole."""
        if work.entry and work.entry.ended:
            self.works[work.group.step.title][work.number] = work.entry
