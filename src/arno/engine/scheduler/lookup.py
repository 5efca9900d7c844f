"""The first stage: key each call, and then reuse a recorded result or claim the right to compute one."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from arno.catalog import call_facts
from arno.catalog.claims import Claim, Generation
from arno.catalog.database import batches
from arno.engine import kept_sources
from arno.engine.futures import resolve
from arno.engine.keys import arguments
from arno.engine.keys.call_keys import Keys
from arno.engine.keys.freshness import ASKING, Freshness
from arno.engine.keys.inquiries import Inquiries
from arno.engine.keys.locations import identity_of_argument
from arno.engine.keys.replicates import Replicates
from arno.engine.keys.reuse import NOT_YET, Reuse
from arno.engine.readable import withheld_from
from arno.engine.reruns.replay import Replay
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler import printed
from arno.engine.scheduler.board import Board, ScheduledCall
from arno.engine.scheduler.call_labels import Labelling
from arno.engine.scheduler.call_states import Claimed, Found, Keyed, State
from arno.errors import Refused
from arno.namespace import history, layout
from arno.namespace.history import Record
from arno.ref import Ref


class Lookup:
    def __init__(self, run: ActiveRun, board: Board, inquiries: Inquiries, replicates: Replicates) -> None:
        self.run = run
        self.board = board
        self.workspace = run.workspace
        earlier = run.workspace.index.calls(run.id) if run.options.resumes else []
        self.earlier = {(call.key, call.occurrence): call for call in earlier}
        self.unfinished = {(call.position, call.name): call for call in earlier if not call.output}
        self.keys = Keys(run.workspace, run.definitions, {call.key for call in earlier})
        self.occurrences: Counter[str] = Counter()
        self.labelling = Labelling(run)
        self.inquiries = inquiries
        self.replicates = replicates
        self.freshness = Freshness(run, inquiries)
        self.reuse = Reuse(run.workspace, self.keys, self.freshness)
        self.asking: list[ScheduledCall] = []  # These wait for a target to say whether their recorded results hold.

    def key(self, works: Sequence[ScheduledCall]) -> None:
        """Give a key and a label to each of these calls, whose arguments are all there.

        An error, such as a failed or a withheld input, fails only the call concerned. In a rerun, a call before the
        starting point gets its recorded output at once.
        """
        candidates = {}
        available = self.run.variables.available() if works else {}
        withheld = cache(partial(withheld_from, self.run))
        for work in works:
            with self.board.failing(work):
                group = work.group
                resolve(work.given[0])  # raises if a call that it waits for has failed
                work.arguments = arguments.encoded(group.step, resolve(work.given[1]))
                work.inputs = arguments.inputs_of(self.run, group.definition, work.arguments)
                if work.inputs:
                    withheld().refuse_refs(work.inputs)
                work.sensitivity = arguments.sensitivity_of(work.inputs, group.floor)
                work.variables = arguments.variables_of(self.run, group.definition, work.arguments, available)
                candidates[work] = self._candidates(work)
            work.given = None
        doubtful = [key for keys in candidates.values() if len(keys) > 1 for key in keys]
        generations = self.workspace.claims.generations(doubtful)
        for work, keys in candidates.items():
            with self.board.failing(work):
                work.entry = self._entry(work, self.keys.choose(keys, generations))
                self.board.move(work, Keyed())
                if self.run.options.replay:
                    self._replay(work)
        self.labelling.label([work for work in candidates if work.entry])

    def _candidates(self, work: ScheduledCall) -> list[str]:
        """Return the keys under which a call's result may be recorded.

        A reusable call of a user's step is also given its number among the run's equal calls, in `work.replicate`.
        """
        step = work.group.step
        definition = work.group.definition
        keys = self.keys.candidates(step, definition, work.sensitivity, work.arguments, work.variables, work.group.lock)
        unfinished = self.unfinished.get((work.position, work.name))
        if unfinished and unfinished.key not in keys:
            stored = self.keys.of_format_1_checkpoint(unfinished, definition, work.arguments, work.sensitivity)
            if stored:
                return [stored]
        if definition.is_built_in or not step.options.reuse:
            return keys
        work.replicate = self.replicates.next_of(keys[0])
        return [work.replicate.key(key) for key in keys]

    def _entry(self, work: ScheduledCall, key: str) -> history.Call:
        """Count one more occurrence of `key`, and return a new history row for the call.

        The row keeps the generation that the same occurrence had before the run was resumed.
        """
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

    def _replay(self, work: ScheduledCall) -> None:
        """Prepare a call of a rerun. If the call cannot be repeated, note the refusal for the verdict and raise it."""
        replay = self.run.options.replay
        assert replay
        try:
            self._take_from_record(work, replay)
        except Refused as refusal:
            replay.refusals.append(refusal)
            raise

    def _take_from_record(self, work: ScheduledCall, replay: Replay) -> None:
        """Give a call before the rerun's starting point its recorded output. Check the inputs of any other call."""
        if not ((kept := replay.kept(work.name, work.position)) and kept.output):
            self._warn_of_changed_findings(work, replay.output_of(work.name, work.position))
            for ref in work.inputs:
                if layout.is_source(ref.address):
                    kept_sources.use_copy_if_changed(self.run, ref)
            return replay.require_inputs(self.workspace, work.name, work.position, work.inputs)
        work.amend_row(key=kept.key, occurrence=kept.occurrence)  # a later Arno may key it otherwise
        record = self.workspace.record(kept.output, trusted=True)
        if identity_of_argument(record.spec.arguments) != identity_of_argument(work.arguments):
            raise Refused(f"{kept.name} would get other arguments, so the rerun cannot start after it.")
        self._reuse(work, record)

    def _warn_of_changed_findings(self, work: ScheduledCall, output: Ref | None) -> None:
        """Warn if a file that the recorded call found by itself has changed.

        Arno keeps no copy of such a file, so a rerun gets the file as it is now.
        """
        if output and not work.group.definition.is_built_in:
            record = self.workspace.record(output)
            if change := self.freshness.changes_here(record, work.group.definition):
                work.warn(f"does not find what the recorded run found: {change}")

    def look_up(self) -> None:
        """Give each keyed call a recorded result, or else claim a generation in which to compute one.

        A call may instead have to wait for its equals, or for a target's answer. This sends the jobs that ask the
        targets.
        """
        for works in batches([work for work in self.board.take(State.KEYED) if not self._follows_equals(work)]):
            self.run.check()
            generations = self.workspace.claims.generations([work.row.key for work in works])
            self._claim(self._reuse_what_can_be(works, generations), generations)
        for target, _ in self.inquiries.send():
            self.run.page.say(f"Asking {target} whether what the recorded results used there has changed")

    def look_again(self) -> None:
        """Put the calls that wait for a target's answer back on the board, to be looked up again."""
        asking, self.asking = self.asking, []
        for work in asking:
            self.board.put_back(work, 0)

    def _follows_equals(self, work: ScheduledCall) -> bool:
        """Settle a call by the first two calls that equal it, if possible, and return whether no lookup is needed now.

        The call either waits for those two, or takes the result on which they agree.
        """
        if not work.replicate or work.call.attempt or work.row.generation:
            return False
        if self.replicates.should_wait(work.replicate):
            self.board.put_back(work, 0.1)
            return True
        with self.board.failing(work):
            record = self.replicates.shared_result(work.replicate)
            if not record or self.freshness.changes_here(record, work.group.definition):
                return False
            self.occurrences[record.spec.key] += 1
            work.amend_row(key=record.spec.key, occurrence=self.occurrences[record.spec.key])
            work.facts = call_facts.of_record(record, self.workspace.artifacts.manifest(record.output).value)
            self._reuse(work, record)
        return True

    def _reuse_what_can_be(
        self, works: Sequence[ScheduledCall], generations: dict[str, list[Generation]]
    ) -> list[ScheduledCall]:
        """Give calls their earlier results where these can be reused, and return the other calls."""
        reuse = self.reuse
        rest = []
        withdrawn = self._withheld_outputs(generations)

        def assess(pair: tuple[ScheduledCall, Generation]) -> Record | str | Exception:
            work, generation = pair
            if generation.output and generation.output.address in withdrawn:
                return "it was withdrawn"
            try:
                verdict = reuse.assess(generation, work.row.key, work.group.definition, work.arguments)
                if isinstance(verdict, Record):
                    work.facts = call_facts.of_record(verdict, self.workspace.artifacts.manifest(verdict.output).value)
                return verdict
            except Exception as error:
                return error

        while works:
            offers = {work: _candidate(work, generations.get(work.row.key, [])) for work in works}
            rest += [work for work in works if not offers[work]]
            pairs = [(work, generation) for work, generation in offers.items() if generation]
            # The outputs are noted before their files are looked at, so that an `arno gc` under way spares them.
            self.workspace.index.save_calls([work.row.model_copy(update={"output": g.output}) for work, g in pairs])
            verdicts = self.workspace.storage.each(assess, pairs)
            works = [pair[0] for pair, verdict in zip(pairs, verdicts, strict=True) if self._rejects(*pair, verdict)]
        for work in rest:
            if work.why_rejected:
                work.task.say_once(f"{work.task.name} is computed again: {work.why_rejected}")
        return rest

    def _withheld_outputs(self, generations: dict[str, list[Generation]]) -> set[str]:
        """Return the addresses of the recorded results that an unfinished withdrawal is to erase."""
        outputs = [each.output.address for of_key in generations.values() for each in of_key if each.output]
        return set(filter(withheld_from(self.run).covers_address, outputs)) if outputs else set()

    def _rejects(self, work: ScheduledCall, generation: Generation, verdict: Record | str | Exception) -> bool:
        """Act on the verdict about a recorded result, and return True if the call must look for another."""
        if isinstance(verdict, Exception):
            with self.board.failing(work):
                raise verdict
        elif isinstance(verdict, Record):
            self._reuse(work, verdict)
        elif verdict is ASKING:
            self.asking.append(work)
        elif verdict is NOT_YET and time.monotonic() < work.followed_until:
            self.board.put_back(work, 0.5)
        else:
            work.why_rejected = work.why_rejected or verdict
            work.rejected |= {generation.number}
            return True
        return False

    def _reuse(self, work: ScheduledCall, record: Record) -> None:
        """Give a call the result in `record`, and show the last lines that an unrestricted command had printed."""
        work.amend_row(target=record.attempt.target, generation=record.attempt.generation)
        work.raise_to(record.spec.sensitivity)
        work.task.reused(record.attempt)
        if work.group.definition.is_command and work.sensitivity != "restricted" and not work.group.task:
            for line in printed.last_lines(self.workspace.artifacts, record.output):
                work.task.say(f"{work.task.name} │ {line}")
        self.board.move(work, Found(record.output))

    def _claim(self, works: list[ScheduledCall], generations: dict[str, list[Generation]]) -> None:
        """Claim a generation in the catalog for each call, passing over any begun with other files or code."""
        workspace = self.workspace

        def highest_stored(work: ScheduledCall) -> int:
            folder = layout.step(workspace.root(work.sensitivity), work.row.key)
            return max(layout.numbered(workspace.storage.names(folder)), default=0)

        claims = []
        for work, stored in zip(works, workspace.storage.each(highest_stored, works), strict=True):
            # A generation that was begun with other files or other code is not to be continued.
            begun = [each for each in generations.get(work.row.key, ()) if not each.output and each.number <= stored]
            if begun := [each for each in begun if work.group.mode == "shared" or each.number == work.row.generation]:
                fitting = self.keys.fitting(work.row.key, begun, work.group.definition, work.arguments)
                work.rejected |= {number for number, fits in fitting.items() if not fits}
            claims.append(Claim(work.row, work.group.mode, work.rejected, stored))
        for work, (entry, newest) in zip(works, workspace.claims.claim(claims), strict=True):
            work.entry = entry
            if newest:
                work.raise_to(layout.level_of(newest.address))
            self.board.move(work, Claimed(newest))


def _candidate(work: ScheduledCall, generations: list[Generation]) -> Generation | None:
    """Choose a call's own generation if that has been committed, or else the newest that any run may use."""
    usable = [each for each in generations if each.output and each.number not in work.rejected]
    own = [each for each in usable if each.number == work.row.generation]
    return next(iter(own + [each for each in usable if not each.private and work.group.mode == "shared"]), None)
