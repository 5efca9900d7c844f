"""What an annotation is told by its flags, and remembers for its next run."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from arno.tasks.parameters import Parameters


@dataclass(frozen=True)
class Request(Parameters):
    """Named as the flow's parameters, and with their defaults."""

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

    def laid_over(self, last: "Request") -> "Request":
        usual = asdict(Request())
        given = {key: value for key, value in asdict(self).items() if value != usual[key]}
        for alternatives in (("schema", "choices"), ("model", "server")):
            if given.keys() & alternatives:
                given = dict.fromkeys(alternatives) | given
        return replace(last, **given)
