"""The key of a call, and the earlier keys whose results are also its own."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from arno.catalog.claims import Generation
from arno.encoding import Json, decode, fingerprint, identity
from arno.engine.keys import floats
from arno.engine.keys.definitions import Definition, Definitions
from arno.engine.step import Step
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace.jobs import Function, Spec
from arno.namespace.layout import AttemptFolder
from arno.ref import Ref
from arno.values import Level


class Keys:
    """One for each run."""

    def __init__(self, workspace: Workspace, definitions: Definitions, resumed: Collection[str] = ()) -> None:
        """`resumed` holds the keys that the run had before it was resumed."""
        self.workspace, self.definitions, self.resumed = workspace, definitions, resumed
        self._known_forms: dict[Ref, str] = {}

    def candidates(
        self, step: Step, definition: Definition, level: Level, given: dict[str, Json], variables: Mapping[str, str]
    ) -> dict[str, bool]:
        """The key of the present code, those of its earlier edits, and that of format 1. Each with whether it is sure
        to be this call's."""
        named = [{"variables": variables}] if variables else []
        present = {name: identity(value) for name, value in given.items()}
        forms, found = self._forms(definition.function, given), dict[str, bool]()

        def key(digest: str, inputs: dict[str, Json], *more: Json) -> str:
            parts = [self.workspace.site.project, level, digest, step.options.env, inputs]
            return fingerprint("key", [*parts, *more, *named])

        for inputs in (present, *floats.earlier_spellings(present, step.floats)):
            found |= {key(digest, inputs, *([forms] if forms else [])): True for digest in definition.digests}
            if forms or definition.format_1_digest != definition.digest:
                found.setdefault(key(definition.format_1_digest, inputs), False)
        return found

    def choose(
        self,
        candidates: dict[str, bool],
        generations: Mapping[str, list[Generation]],
        definition: Definition,
        arguments: dict[str, Json],
    ) -> str:
        """The first, unless the call is known under another."""

        def rank(key: str) -> tuple[bool, bool, bool]:
            shared = [generation for generation in generations[key] if not generation.private]
            return key not in self.resumed, not shared, not any(generation.output for generation in shared)

        for key in sorted((key for key in candidates if key in generations), key=rank):
            if candidates[key] or any(self.fitting(key, generations[key], definition, arguments).values()):
                return key
        return next(iter(candidates))

    def fitting(
        self, key: str, generations: Iterable[Generation], definition: Definition, arguments: dict[str, Json]
    ) -> dict[int, bool]:
        """For each of some generations that has been begun, whether it is of this very call."""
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
        """A key of format 1 told neither a file from its folder, nor two namesakes with one version apart."""
        if self._forms(spec.function, spec.arguments) != self._forms(definition.function, arguments):
            return False
        return spec.code_digest in definition.digests or self._has_snapshot(spec, definition)

    def _has_snapshot(self, spec: Spec, definition: Definition) -> bool:
        snapshot = self.definitions.snapshot(definition, self.workspace.root(spec.sensitivity))
        return bool(snapshot and spec.code and snapshot.sha256 == spec.code.sha256)

    def _forms(self, function: Function, arguments: dict[str, Json]) -> list[str]:
        given = [arguments[name] for name in sorted(arguments)]
        return self._forms_in([*given, *(function.closure[name] for name in sorted(function.closure))])

    def _forms_in(self, data: Json) -> list[str]:
        """Which of its Refs are single files or hold programs, which a digest does not say. Empty if none does."""
        forms: list[str] = []
        decode(data, lambda ref: forms.append(self._form(ref)))
        return forms if any(forms) else []

    def _form(self, ref: Ref) -> str:
        if ref not in self._known_forms:
            try:
                manifest = self.workspace.artifacts.manifest(ref)
            except Damaged:  # the step says so, if it reads it
                return ""
            held = [*self._forms_in(manifest.value), *manifest.executable]
            is_file = manifest.single and not manifest.changing and not ref.subpath
            self._known_forms[ref] = "file" if is_file else fingerprint("forms", held) if held else ""
        return self._known_forms[ref]
