"""The settings that an annotation gets from its flags, and remembers for its next run."""

from dataclasses import dataclass, replace
from typing import Any

from arno.tasks.shared.parameters import Parameters


@dataclass(frozen=True)
class AnnotationRequest(Parameters):
    """An annotation's settings, named as the flow's parameters. A new annotation starts from the defaults."""

    collection: str | None = None
    source: str | None = None
    name: str | None = None
    prompt: str | None = None
    schema: str | None = None
    choices: list[str] | None = None
    model: str | None = None
    server: str | None = None
    per: str = "document"
    text_columns: list[str] | None = None
    id_column: str | None = None
    truth_column: str | None = None
    system: str | None = None
    show_schema: bool | None = None
    max_characters: int = 8000
    max_tokens: int = 256
    precision: str = "auto"
    gpus: int | None = None
    sensitivity: Any = "internal"
    attach: bool = True
    encoding: str | None = None

    def changed_by(self, changes: dict[str, Any]) -> "AnnotationRequest":
        """Return the request with these changes. Giving one of two alternatives drops the other."""
        dropped: dict[str, Any] = {}
        for alternatives in (("schema", "choices"), ("model", "server"), ("collection", "source")):
            if any(changes.get(name) for name in alternatives):
                dropped |= dict.fromkeys(alternatives)
        if changes.get("collection") and self.source:  # These settings apply only to a table.
            dropped |= {"text_columns": None, "id_column": None, "encoding": None}
        changed = replace(self, **dropped | changes)
        return replace(changed, sensitivity="restricted") if self.sensitivity == "restricted" else changed
