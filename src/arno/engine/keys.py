"""The key of a call, and the earlier keys whose results are also its own."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from arno.encoding import Json, decode, fingerprint, identity
from arno.engine.definitions import Definition, Definitions
from arno.errors import Damaged
from arno.namespace.jobs import Function, Spec
from arno.namespace.layout import AttemptFolder
from arno.ref import Ref
from arno.values import Level

if TYPE_CHECKING:  # a worker imports this module, and has no database library
    from arno.engine.workspace import Workspace


class Keys:
    """One for each run."""

    def __init__(self, workspace: "Workspace", definitions: Definitions, resumed: Collection[str]) -> None:
        """`resumed` holds the keys that the run had before it was resumed."""
        self.workspace, self.definitions, self.resumed = workspace, definitions, resumed
        self._known_forms: dict[Ref, str] = {}

    def choose(self, definition: Definition, level: Level, env: str, arguments: dict[str, Json]) -> str:
        """The key of the present code, unless the call is known under that of an earlier edit or of format 1."""
        inputs = {name: identity(value) for name, value in arguments.items()}
        forms = self._forms(definition.function, arguments)

        def key(digest: str, *more: Json) -> str:
            return fingerprint("key", [self.workspace.site.project, level, digest, env, inputs, *more])

        own = [key(digest, *([forms] if forms else [])) for digest in definition.digests]
        candidates = list(dict.fromkeys([*own, key(definition.format_1_digest)]))
        if len(candidates) == 1:
            return own[0]
        shared = self.workspace.claims.known(candidates)
        known = [each for each in candidates if each in shared]
        for each in sorted(known, key=lambda each: (each not in self.resumed, not shared[each])):
            if each in own or any(self.fitting(each, definition, arguments).values()):
                return each
        return own[0]

    def fitting(
        self, key: str, definition: Definition, arguments: dict[str, Json], only_open: bool = False
    ) -> dict[int, bool]:
        """For each generation that has been begun, whether it is of this very call."""
        claims, found = self.workspace.claims, {}
        for generation in claims.generations(key):
            if only_open and generation.output:
                continue
            if attempt := claims.newest(key, generation.number):
                with suppress(Damaged):
                    spec = Spec.load(self.workspace.storage, AttemptFolder(attempt.address).spec)
                    found[generation.number] = self.same_call(spec, definition, arguments)
        return found

    def same_call(self, spec: Spec, definition: Definition, arguments: dict[str, Json]) -> bool:
        """A key of format 1 told neither a file from its folder, nor two namesakes with one version apart."""
        if self._forms(spec.function, spec.arguments) != self._forms(definition.function, arguments):
            return False
        if spec.code_digest in definition.digests:
            return True
        snapshot = self.definitions.snapshot(definition, self.workspace.root(spec.sensitivity))
        return bool(snapshot and spec.code and snapshot.sha256 == spec.code.sha256)

    def _forms(self, function: Function, arguments: dict[str, Json]) -> list[str]:
        given = [arguments[name] for name in sorted(arguments)]
        return self._forms_in([*given, *(function.closure[name] for name in sorted(function.closure))])

    def _forms_in(self, data: Json) -> list[str]:
        """Which of its Refs are single files, which a digest does not say. Empty if none is."""
        forms: list[str] = []
        decode(data, lambda ref: forms.append(self._form(ref)))
        return forms if any(forms) else []

    def _form(self, ref: Ref) -> str:
        if ref not in self._known_forms:
            try:
                manifest = self.workspace.artifacts.manifest(ref)
            except Damaged:  # the step says so, if it reads it
                return ""
            held = self._forms_in(manifest.value)
            is_file = manifest.single and not manifest.changing and not ref.subpath
            self._known_forms[ref] = "file" if is_file else fingerprint("forms", held) if held else ""
        return self._known_forms[ref]
