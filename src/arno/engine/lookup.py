"""The first stage: key each call, and then reuse a recorded result or claim the right to compute one."""

import time
from collections import Counter
from collections.abc import Sequence

from arno.catalog import facts
from arno.catalog.claims import Claim, Generation
from arno.catalog.database import batches
from arno.encoding import identity
from arno.engine import arguments
from arno.engine.board import Board, Work
from arno.engine.call import Claimed, Found, Keyed, State
from arno.engine.futures import resolve
from arno.engine.keys import Keys
from arno.engine.labelling import Labelling
from arno.engine.reuse import NOT_YET, Reuse
from arno.engine.run import ActiveRun
from arno.errors import Refused
from arno.namespace import history, layout
from arno.namespace.history import Record


class Lookup:
    def __init__(self, run: ActiveRun, board: Board) -> None:
        self.run, self.board, self.workspace = run, board, run.workspace
        earlier = run.workspace.index.calls(run.id) if run.options.resumes else []
        self.earlier = {(call.key, call.occurrence): call for call in earlier}
        self.keys = Keys(run.workspace, run.definitions, {call.key for call in earlier})
        self.occurrences: Counter[str] = Counter()
        self.labelling = Labelling(run)

    def key(self, works: Sequence[Work]) -> None:
        """Of calls whose arguments are all there."""
        candidates = {}
        for work in works:
            with self.board.failing(work):
                group = work.group
                resolve(work.given[0])  # raises if a call that it waits for has failed
                work.arguments = arguments.encoded(group.step, resolve(work.given[1]))
                work.inputs = arguments.inputs_of(self.run, group.definition, work.arguments)
                work.sensitivity = arguments.sensitivity_of(work.inputs, group.floor)
                candidates[work] = self.keys.candidates(group.step, group.definition, work.sensitivity, work.arguments)
            work.given = None
        doubtful = [key for keys in candidates.values() if len(keys) > 1 for key in keys]
        generations = self.workspace.claims.generations(doubtful)
        for work, keys in candidates.items():
            with self.board.failing(work):
                work.entry = self._entry(
                    work, self.keys.choose(keys, generations, work.group.definition, work.arguments)
                )
                self.board.move(work, Keyed())
                if self.run.options.replay:
                    self._replay(work)
        self.labelling.label([work for work in candidates if work.entry])

    def _entry(self, work: Work, key: str) -> history.Call:
        self.occurrences[key] += 1
        earlier = self.earlier.get((key, self.occurrences[key]))
        return history.Call(
            run=self.run.id,
            key=key,
            occurrence=self.occurrences[key],
            position=work.position,
            item=work.item if work.group.is_map else None,
            project=self.workspace.site.project,
            name=work.name,
            label=work.group.step.options.label,
            sensitivity=work.sensitivity,
            inputs=tuple(dict.fromkeys(each.whole() for each in work.inputs)),
            generation=earlier.generation if earlier else None,
            started=earlier.started if earlier and not earlier.ended else time.time(),  # its job may have run on
        )

    def _replay(self, work: Work) -> None:
        """A rerun takes the recorded outputs of the steps before its first, and insists on the recorded inputs."""
        replay = self.run.options.replay
        assert replay
        if not ((kept := replay.kept(work.name, work.position)) and kept.output):
            return replay.require_inputs(self.workspace, work.name, work.position, work.inputs)
        work.amend_row(key=kept.key, occurrence=kept.occurrence)  # a later Arno may key it otherwise
        record = self.workspace.record(kept.output, trusted=True)
        if identity(record.spec.arguments) != identity(work.arguments):
            raise Refused(f"{kept.name} would get other arguments, so the rerun cannot start after it.")
        self._reuse(work, record)

    def look_up(self) -> None:
        for works in batches(self.board.take(State.KEYED)):
            self.run.check()
            generations = self.workspace.claims.generations([work.row.key for work in works])
            self._claim(self._reuse_what_can_be(works, generations), generations)

    def _reuse_what_can_be(self, works: Sequence[Work], generations: dict[str, list[Generation]]) -> list[Work]:
        """Gives the rest."""
        reuse, rest = Reuse(self.workspace, self.keys), []

        def assess(pair: tuple[Work, Generation]) -> Record | str | Exception:
            work, generation = pair
            try:
                verdict = reuse.assess(generation, work.row.key, work.group.definition, work.arguments)
                if isinstance(verdict, Record):
                    work.facts = facts.of_record(verdict, self.workspace.artifacts.manifest(verdict.output).value)
                return verdict
            except Exception as error:
                return error

        while works:
            offers = {work: _candidate(work, generations.get(work.row.key, [])) for work in works}
            rest += [work for work in works if not offers[work]]
            pairs = [(work, generation) for work, generation in offers.items() if generation]
            # Said before the files are looked at, so that a collection under way spares them.
            self.workspace.index.save_calls([work.row.model_copy(update={"output": g.output}) for work, g in pairs])
            verdicts = self.workspace.storage.each(assess, pairs)
            works = [pair[0] for pair, verdict in zip(pairs, verdicts, strict=True) if self._rejects(*pair, verdict)]
        return rest

    def _rejects(self, work: Work, generation: Generation, verdict: Record | str | Exception) -> bool:
        if isinstance(verdict, Exception):
            with self.board.failing(work):
                raise verdict
        elif isinstance(verdict, Record):
            self._reuse(work, verdict)
        elif verdict is NOT_YET and time.monotonic() < work.followed_until:
            self.board.put_back(work, 0.5)
        else:
            if not work.rejected:
                work.task.say_once(f"{work.task.name} is computed again: {verdict}")
            work.rejected |= {generation.number}
            return True
        return False

    def _reuse(self, work: Work, record: Record) -> None:
        work.amend_row(target=record.attempt.target, generation=record.attempt.generation)
        work.task.reused(record.attempt)
        self.board.move(work, Found(record.output))

    def _claim(self, works: list[Work], generations: dict[str, list[Generation]]) -> None:
        workspace = self.workspace

        def highest_stored(work: Work) -> int:
            folder = layout.step(workspace.root(work.sensitivity), work.row.key)
            return max(layout.numbered(workspace.storage.names(folder)), default=0)

        claims = []
        for work, stored in zip(works, workspace.storage.each(highest_stored, works), strict=True):
            # Under a key of format 1 there may be another call's checkpoints, which are not to be continued.
            begun = [each for each in generations.get(work.row.key, ()) if not each.output and each.number <= stored]
            if begun := [each for each in begun if work.group.mode == "shared" or each.number == work.row.generation]:
                fitting = self.keys.fitting(work.row.key, begun, work.group.definition, work.arguments)
                work.rejected |= {number for number, fits in fitting.items() if not fits}
            claims.append(Claim(work.row, work.group.mode, work.rejected, stored))
        for work, (entry, newest) in zip(works, workspace.claims.claim(claims), strict=True):
            work.entry = entry
            self.board.move(work, Claimed(newest))


def _candidate(work: Work, generations: list[Generation]) -> Generation | None:
    """Its own generation if that has been committed, or else the newest that any run may use."""
    usable = [each for each in generations if each.output and each.number not in work.rejected]
    own = [each for each in usable if each.number == work.row.generation]
    return next(iter(own + [each for each in usable if not each.private and work.group.mode == "shared"]), None)
