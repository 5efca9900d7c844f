"""Whether a recorded result may stand for a call."""

import sys

from arno.catalog.claims import Generation
from arno.code import libraries
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace import tombstones
from arno.namespace.history import Record
from arno.namespace.signing import Untrusted


def assess(workspace: Workspace, generation: Generation, wait: float = 0) -> Record | str:
    """The record of a committed generation, or why it cannot be used."""
    assert generation.output
    if tombstone := tombstones.find(workspace.storage, generation.output.address):
        return f"it was {tombstone.kind}"
    try:
        record = workspace.record(generation.output, trusted=True, wait=wait)
    except Untrusted:
        return "its record is not signed by a trusted key"
    except Damaged:
        return "its record is missing or damaged"
    if record.spec.version is None and (now := libraries_in(workspace, record.attempt.target, record.attempt.env)):
        changed = [
            f"{name} {was} → {now.get(name, 'none')}"
            for name, was in record.outcome.libraries.items()
            if now.get(name) != was
        ]
        if changed:
            return f"its libraries changed ({', '.join(changed[:3])})"
    return record if workspace.artifacts.is_whole(generation.output) else "its files are missing or changed"


def libraries_in(workspace: Workspace, name: str, env: str) -> dict[str, str] | None:
    target = workspace.site.targets.get(name)
    if target and target.here:
        chosen = target.envs.get(env)
        if not chosen or (chosen.python == sys.executable and not chosen.setup):
            return libraries.installed()
    return workspace.index.libraries(name, env)
