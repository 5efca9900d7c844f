"""What turns passages into vectors in a step: the model itself, or one of the site's inference servers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from arno import Context, Ref, Refused
from arno.models import embedding_models
from arno.models.embedding_server import EmbeddingServer
from arno.models.inference_server import require_clearance
from arno.models.plain_bert import MOST_TOKENS, PlainBert
from arno.tasks import tables
from arno.tasks.shared.models import device

_AGREEMENT = 0.98  # the least cosine of a server's vector with the model's, leaving room for a quantised copy
_PROBE = "The Arno flows through Pisa. L'Arno attraversa Pisa."


@dataclass(frozen=True)
class Encoder:
    """A way to turn passages into vectors: by the model in this process, or by a server that has the same model."""

    model: Ref
    precision: str
    server: dict[str, Any] | None = None
    is_small: bool = False  # the work is done sooner without the library

    @classmethod
    def of(cls, model: Ref, precision: str, server: dict[str, Any] | None, *data: Ref) -> "Encoder":
        """Return an encoder for some data. Refuse a server that disagrees with the model, which encodes the queries."""
        import numpy as np

        if precision not in embedding_models.PRECISIONS:
            raise Refused(f"precision is {precision!r}; choose from {', '.join(embedding_models.PRECISIONS)}.")
        encoder = cls(model, precision, server)
        if not server:
            return encoder
        require_clearance(server, data)
        [own] = embedding_models.kept(model).encode([_PROBE], "document")
        [served] = encoder._ask(server, [_PROBE])
        if own.shape != served.shape or own @ served < _AGREEMENT * np.linalg.norm(own) * np.linalg.norm(served):
            raise Refused(
                f"The inference server {server['name']} gives other vectors than this model does. "
                f"It serves {server['model']}: give that as --model."
            )
        return encoder

    def spread(self, ctx: Context, write: Callable[..., Any], items: Iterable[Any], tokens: float) -> list[Any]:
        """Call `write(encoder, item)` for each item through `ctx.map`, and return the results.

        `tokens` is about the size of all the work.
        """
        encoder = self
        if not (self.server or ctx.gpus):
            plain = PlainBert.load(ctx.path(self.model)) if tokens <= MOST_TOKENS else None
            is_small = bool(plain and self.precision == "float32" and plain.is_quicker_for(tokens))
            encoder = replace(self, is_small=is_small)
            if not encoder.is_small:
                import sentence_transformers  # noqa: F401 - once, for all the processes of the map
        return ctx.map(partial(write, encoder), items)

    def vectors(self, ctx: Context, passages: Any) -> Any:
        """Return the column of vectors for a table of passages."""
        return tables.vector_column(self.encode(ctx, passages["text"].to_pylist()))

    def encode(self, ctx: Context, texts: list[str]) -> Any:
        """Return a vector for each passage's text, from the server if there is one, and otherwise from the model."""
        if self.server:
            return self._ask(self.server, texts)
        model = embedding_models.kept(self.model)
        on = None if self.is_small else device(ctx)
        return model.encode(texts, "document", on=on, precision=self.precision)

    def _ask(self, server: dict[str, Any], texts: list[str]) -> Any:
        """Return the server's vectors for the texts, which first get the model's prefix and are cut to its window.

        The vectors are scaled to unit length if the model compares by cosine.
        """
        import numpy as np

        model = embedding_models.kept(self.model)
        inputs = [_within_window(model, model.prompts["document"] + text) for text in texts]
        vectors = EmbeddingServer(server).vectors(inputs)
        if not model.is_cosine:
            return vectors
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _within_window(model: embedding_models.Model, text: str) -> str:
    """Return as much of a text as the model would read here. A server may refuse the rest, or read it too."""
    room = model.window - model.tokenizer.num_special_tokens_to_add(False)
    # Cut again if need be, since the start of a word may take more tokens than it did within the word.
    while len(spans := model.tokenizer.encode(text, add_special_tokens=False).offsets) > room:
        text = text[: min(spans[room - 1][1], len(text) - 1)]
    return text
