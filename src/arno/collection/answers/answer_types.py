"""`Answer` and `Citation`: what asking a collection gives."""

from dataclasses import dataclass, field, fields
from typing import Any

from arno.collection.search.hits import Hit


@dataclass(frozen=True)
class Citation:
    """The words of a document that an answer rests on.

    `number` is the `[n]` by which the answer cites them, and `quote` has them exactly as they are in their passage.
    `id`, `source` and `title` name the document, and `release` the version of the collection. `label` is the printed
    page, the range of pages or the time in a recording, if there is one. `link` is the portal's permanent link to the
    words. `hit` is the whole passage, in whose `text` the quote lies at `hit.cited`.
    """

    number: int
    source: str
    label: str | None
    quote: str
    link: str
    title: str
    release: str
    hit: Hit = field(repr=False)
    id: str = ""

    def as_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, with the passage's text as `passage` in place of `hit`."""
        named = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "hit"}
        return named | {"passage": self.hit.text}


@dataclass(frozen=True)
class Answer:
    """What a collection says to a question.

    `answer` is Markdown, in which each statement ends with the numbers of its `citations`. `withheld` counts the
    statements that a model wrote and that the passages do not support. If `found` is false, `answer` says that the
    collection does not answer the question, and `nearest` has the passages that come closest. If a model was asked,
    `route` has the `X-Arno-*` headers of its response, named in lower case, `tokens` counts what it read and wrote,
    and `sent` has the passages that it was given.
    """

    found: bool
    answer: str
    citations: list[Citation] = field(default_factory=list)
    withheld: int = 0
    nearest: list[Citation] = field(default_factory=list)
    route: dict[str, str] = field(default_factory=dict)
    tokens: int = 0
    sent: list[Hit] = field(default_factory=list, repr=False)

    def as_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, without `sent`."""
        cited = {name: [each.as_json() for each in getattr(self, name)] for name in ("citations", "nearest")}
        return {name: value for name, value in vars(self).items() if name != "sent"} | cited
