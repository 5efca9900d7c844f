"""The type `Collection`. Only this module knows the names of the parts of a collection or other searchable release."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from arno.encoding import decode
from arno.namespace.history import Record
from arno.ref import Ref

ANNOTATION_PREFIX = "labels."  # starts the name of each part that is an annotation
ReadRecord = Callable[[Ref], Record]  # returns the record of the call that made an output


@dataclass(frozen=True)
class Searchable:
    """The parts that a release needs to be searched. The research flow publishes them, among others."""

    model: Ref
    index: Ref

    @staticmethod
    def of(parts: Mapping[str, Ref]) -> "Searchable | None":
        """Return what can be searched in a release with these parts, which is a `Collection` if the release is one."""
        if "model" not in parts or "index" not in parts:
            return None
        return Collection.of(parts) or Searchable(parts["model"], parts["index"])

    @property
    def built(self) -> Ref:
        """The whole output of the step that wrote the index. Its value holds the settings and the counts."""
        return self.index.whole()

    def documents(self, read_record: ReadRecord) -> Ref | None:
        """Return the pin of the files that were indexed, or None if no built-in flow made the index."""
        arguments = read_record(self.built).spec.arguments
        corpus = _ref_named("corpus", arguments)
        if corpus:  # The research flow indexes the output of an earlier step.
            arguments = read_record(corpus).spec.arguments
        return _ref_named("documents", arguments) or _ref_named("source", arguments)


@dataclass(frozen=True)
class Collection(Searchable):
    """One version of what the index flow keeps up to date, with the annotations that are attached to it."""

    inventory: Ref  # the folder that says what became of each file
    annotations: Mapping[str, Ref] = field(default_factory=dict)  # the table of each annotation, by name

    @staticmethod
    def of(parts: Mapping[str, Ref]) -> "Collection | None":
        """Return the collection that a release with these parts is, or None if the release is something else."""
        if not {"model", "index", "collection"} <= parts.keys():
            return None
        annotations = {
            name.removeprefix(ANNOTATION_PREFIX): table
            for name, table in sorted(parts.items())
            if name.startswith(ANNOTATION_PREFIX)
        }
        return Collection(parts["model"], parts["index"], parts["collection"], annotations)

    @staticmethod
    def from_output(model: Ref, built: Ref, annotations: Mapping[str, Ref]) -> "Collection":
        """Return the collection whose index and inventory are in `built`, an output of the update step."""
        return Collection(model, built / "index", built / "collection", annotations)

    @property
    def built(self) -> Ref:
        """The whole output of the update step. Its value holds the settings, the counts and the layers."""
        return self.inventory.whole()

    @property
    def annotation_parts(self) -> dict[str, Ref]:
        """The table of each annotation, by the name of its part."""
        return {ANNOTATION_PREFIX + name: table for name, table in self.annotations.items()}

    @property
    def parts(self) -> dict[str, Ref]:
        """The parts to publish this collection with."""
        return {"model": self.model, "index": self.index, "collection": self.inventory} | self.annotation_parts


def _ref_named(name: str, arguments: Mapping[str, Any]) -> Ref | None:
    """Return the encoded argument `name` as a Ref, or None if the argument is absent or is not a Ref."""
    found = decode(arguments.get(name))
    return found if isinstance(found, Ref) else None
