"""Whether a recorded result may stand for a call."""

import sys

from arno.catalog.claims import Generation
from arno.code import libraries
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.history import Record
from arno.namespace.layout import Folder
from arno.namespace.signing import Untrusted
from arno.ref import Ref


def record_of(workspace: Workspace, output: Ref, wait: float = 0) -> Record:
    address = layout.record(Folder(output.address).parent)
    record = workspace.keyring.load(workspace.storage, address, Record, wait)
    if record.output != output.whole():
        raise Damaged(f"{workspace.storage.uri(address)} is the record of another artifact.")
    return record


def assess(workspace: Workspace, generation: Generation, wait: float = 0) -> Record | str:
    """The record of a committed generation, or why it cannot be used."""
    assert generation.output
    try:
        record = record_of(workspace, generation.output, wait)
    except Untrusted:
        return "its record is not signed by a trusted key"
    except Damaged:
        return "its record is missing or damaged"
    if record.spec.version is None and (now := _libraries(workspace, record.attempt.target, record.attempt.env)):
        changed = [
            f"{name} {was} → {now.get(name, 'none')}"
            for name, was in record.outcome.libraries.items()
            if now.get(name) != was
        ]
        if changed:
            return f"its libraries changed ({', '.join(changed[:3])})"
    return record if workspace.artifacts.is_whole(generation.output) else "its files are missing or changed"


def _libraries(workspace: Workspace, name: str, env: str) -> dict[str, str] | None:
    target = workspace.site.targets.get(name)
    if target and target.here:
        chosen = target.envs.get(env)
        if not chosen or (chosen.python == sys.executable and not chosen.setup):
            return libraries.installed()
    return workspace.index.libraries(name, env)
