"""Whether a recorded result may stand for a call."""

from arno.catalog.claims import Generation
from arno.encoding import Json
from arno.engine.keys.call_keys import Keys
from arno.engine.keys.definitions import Definition
from arno.engine.keys.freshness import Freshness
from arno.engine.workspace import Workspace
from arno.errors import Damaged
from arno.namespace import tombstones
from arno.namespace.history import Record
from arno.namespace.signing import Untrusted

# A record also seems to be missing while a mount does not show it yet.
NOT_YET = "its record is missing or damaged"


class Reuse:
    def __init__(self, workspace: Workspace, keys: Keys, freshness: Freshness) -> None:
        self.workspace = workspace
        self.keys = keys
        self.freshness = freshness

    def assess(
        self, generation: Generation, key: str, definition: Definition, arguments: dict[str, Json]
    ) -> Record | str:
        """Return the record of a committed generation, or why it cannot be used, or `freshness.ASKING`."""
        assert generation.output
        verdict = self._assess(generation, key, definition, arguments)
        if isinstance(verdict, str):
            tombstone = tombstones.find(self.workspace.storage, generation.output.address)
            if tombstone:
                return f"it was {tombstone.kind}"
        return verdict

    def _assess(
        self, generation: Generation, key: str, definition: Definition, arguments: dict[str, Json]
    ) -> Record | str:
        """Return a generation's record if its result may stand for this call, and otherwise the reason why not."""
        assert generation.output
        try:
            record = self.workspace.record(generation.output, trusted=True)
        except Untrusted:
            return "its record is not signed by a trusted key"
        except Damaged:
            return NOT_YET
        if record.spec.key != key or not self.keys.same_call(record.spec, definition, arguments):
            return "the recorded result is of another call"
        if not self.workspace.artifacts.is_whole(generation.output):
            return "its files are missing or changed"
        return self.freshness.change_since(record, definition) or record
