"""The key of a call, and the keys of earlier edits of its code, whose results the call may also reuse."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from arno.catalog.claims import Generation
from arno.encoding import Json, decode, fingerprint, identity
from arno.engine.keys.definitions import Definition, Definitions
from arno.engine.keys.locations import identity_of_argument
from arno.engine.step import Step
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace.history import Call
from arno.namespace.jobs import Function, Spec
from arno.namespace.layout import AttemptFolder
from arno.namespace.packages import Lock
from arno.ref import Ref
from arno.values import Level


class Keys:
    """Gives the calls of one run their keys."""

    def __init__(self, workspace: Workspace, definitions: Definitions, resumed: Collection[str] = ()) -> None:
        """`resumed` holds the keys that the run had before it was resumed."""
        self.workspace = workspace
        self.definitions = definitions
        self.resumed = resumed
        self._known_forms: dict[Ref, str] = {}

    def candidates(
        self,
        step: Step,
        definition: Definition,
        level: Level,
        given: dict[str, Json],
        variables: Mapping[str, str],
        lock: Lock | None = None,
    ) -> list[str]:
        """Return the key of a call with its present code, and then its keys with the earlier edits of that code."""
        inputs = {name: identity_of_argument(value) for name, value in given.items()}
        extras: list[Json] = []
        if forms := self._forms(definition.function, given):
            extras.append(forms)
        if variables:
            extras.append({"variables": variables})
        if lock:
            extras.append({"lock": lock.digest})
        project = self.workspace.site.project
        env = step.options.env
        return [fingerprint("key", [project, level, digest, env, inputs, *extras]) for digest in definition.digests]

    def choose(self, candidates: list[str], generations: Mapping[str, list[Generation]]) -> str:
        """Return the key that a call is to use, out of the `candidates` that have generations, or else the first.

        A key that the run had before it was resumed is preferred, then one with a shared result, and then one with a
        shared generation that is only begun.
        """

        def rank(key: str) -> tuple[bool, bool, bool]:
            shared = [generation for generation in generations[key] if not generation.private]
            return key not in self.resumed, not shared, not any(generation.output for generation in shared)

        return min((key for key in candidates if key in generations), key=rank, default=candidates[0])

    def of_format_1_checkpoint(
        self, earlier: Call, definition: Definition, arguments: dict[str, Json], level: Level
    ) -> str | None:
        """Return the key under which format 1 stored the checkpoints of this very call of a resumed run, if it did."""
        attempts = self.workspace.index.attempts(earlier.key, earlier.generation)
        if not attempts or attempts[0].slot is not None or earlier.sensitivity != level:
            return None
        with suppress(Damaged):
            spec = Spec.load(self.workspace.storage, AttemptFolder(attempts[0].address).spec)
            if identity(spec.arguments) == identity(arguments) and self.same_call(spec, definition, arguments):
                return earlier.key
        return None

    def fitting(
        self, key: str, generations: Iterable[Generation], definition: Definition, arguments: dict[str, Json]
    ) -> dict[int, bool]:
        """Tell, for the number of each given generation that has an attempt, whether that attempt is of this call.

        A generation whose spec is damaged or may not be read is left out.
        """
        found = {}
        for attempt in self.workspace.claims.newest([(key, each.number) for each in generations]).values():
            with suppress(Damaged, PermissionError):
                spec = Spec.load(self.workspace.storage, AttemptFolder(attempt.address).spec)
                # A command's key leaves its files out, so a job that is under way may be running other ones.
                runs_other_files = (
                    definition.is_command and attempt.state == "live" and not self._has_snapshot(spec, definition)
                )
                found[attempt.generation] = self.same_call(spec, definition, arguments) and not runs_other_files
        return found

    def same_call(self, spec: Spec, definition: Definition, arguments: dict[str, Json]) -> bool:
        """Tell whether a stored spec is that of a call with this code and these arguments."""
        if self._forms(spec.function, spec.arguments) != self._forms(definition.function, arguments):
            return False
        return spec.code_digest in definition.digests or self._has_snapshot(spec, definition)

    def _has_snapshot(self, spec: Spec, definition: Definition) -> bool:
        """Tell whether a stored spec has the same snapshot of code that the definition has now."""
        snapshot = self.definitions.snapshot(definition, self.workspace.root(spec.sensitivity))
        return bool(snapshot and spec.code and snapshot.sha256 == spec.code.sha256)

    def _forms(self, function: Function, arguments: dict[str, Json]) -> list[str]:
        """Return the forms of the Refs among a call's arguments and in its closure. See `_forms_in`."""
        given = [arguments[name] for name in sorted(arguments)]
        return self._forms_in([*given, *(function.closure[name] for name in sorted(function.closure))])

    def _forms_in(self, data: Json) -> list[str]:
        """Return the form of each Ref in some data, or an empty list if no Ref has one.

        A form says what a digest does not: whether the Ref is a single file, and which of its files are programs.
        """
        forms: list[str] = []
        decode(data, lambda ref: forms.append(self._form(ref)))
        return forms if any(forms) else []

    def _form(self, ref: Ref) -> str:
        """Return what a Ref's digest does not say: "file" for a single file, or a hash of its programs and inner forms.

        Return "" if there is nothing to say, or if the manifest is damaged.
        """
        if ref not in self._known_forms:
            try:
                manifest = self.workspace.artifacts.manifest(ref)
            except Damaged:  # The step will report the damage, if it reads this input.
                return ""
            held = [*self._forms_in(manifest.value), *manifest.executable]
            is_file = manifest.single and not manifest.changing and not ref.subpath
            if is_file:
                self._known_forms[ref] = "file"
            else:
                self._known_forms[ref] = fingerprint("forms", held) if held else ""
        return self._known_forms[ref]
