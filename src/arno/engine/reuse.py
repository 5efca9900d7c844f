"""Whether a recorded result may stand for a call."""

import sys
from functools import cache, partial

from arno.catalog.claims import Generation
from arno.code import libraries
from arno.encoding import Json
from arno.engine.definitions import Definition
from arno.engine.keys import Keys
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace import tombstones
from arno.namespace.history import Record
from arno.namespace.signing import Untrusted

NOT_YET = "its record is missing or damaged"  # which it also seems to be while a mount does not show it yet


class Reuse:
    """For one batch of calls, which see the same libraries."""

    def __init__(self, workspace: Workspace, keys: Keys) -> None:
        self.workspace, self.keys = workspace, keys
        self.libraries_in = cache(partial(libraries_in, workspace))

    def assess(
        self, generation: Generation, key: str, definition: Definition, arguments: dict[str, Json]
    ) -> Record | str:
        """The record of a committed generation, or why it cannot be used."""
        assert generation.output
        verdict = self._assess(generation, key, definition, arguments)
        if isinstance(verdict, str) and (
            tombstone := tombstones.find(self.workspace.storage, generation.output.address)
        ):
            return f"it was {tombstone.kind}"
        return verdict

    def _assess(
        self, generation: Generation, key: str, definition: Definition, arguments: dict[str, Json]
    ) -> Record | str:
        assert generation.output
        try:
            record = self.workspace.record(generation.output, trusted=True)
        except Untrusted:
            return "its record is not signed by a trusted key"
        except Damaged:
            return NOT_YET
        if record.spec.key != key or not self.keys.same_call(record.spec, definition, arguments):
            return "the recorded result is of another call"
        if record.spec.version is None and (change := self._change_around(record)):
            return change
        return record if self.workspace.artifacts.is_whole(generation.output) else "its files are missing or changed"

    def _change_around(self, record: Record) -> str | None:
        """In the environment that it ran in: of its image where that is known, and otherwise of its libraries."""
        place = record.attempt.target, record.attempt.env
        if image := self.workspace.images.of(*place):
            was, now = (each.pinned.partition("@sha256:")[2] if each else "none" for each in (record.spec.image, image))
            return None if was == now else f"its image changed ({was[:12]} → {now[:12]})"
        if not (installed := self.libraries_in(*place)):
            return None
        used = record.outcome.libraries.items()
        changed = [f"{name} {was} → {installed.get(name, 'none')}" for name, was in used if installed.get(name) != was]
        return f"its libraries changed ({', '.join(changed[:3])})" if changed else None


def libraries_in(workspace: Workspace, name: str, env: str) -> dict[str, str] | None:
    target = workspace.site.targets.get(name)
    if target and target.here:
        chosen = target.envs.get(env)
        if not chosen or (chosen.python == sys.executable and not (chosen.setup or chosen.image)):
            return libraries.installed()
    return workspace.index.libraries(name, env)
