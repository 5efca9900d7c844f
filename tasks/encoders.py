"""What turns passages into vectors in a step: the model itself, or one of the site's inference servers."""

from dataclasses import dataclass
from typing import Any

from arno import Context, Ref, Refused, Site
from arno.errors import choices
from arno.retrieval import models
from arno.tasks.embedding_server import EmbeddingServer
from arno.tasks.models import device
from arno.values import highest, within

_AGREEMENT = 0.98  # the least cosine, which leaves room for a quantised copy
_PROBE = "The Arno flows through Pisa. L'Arno attraversa Pisa."


def server_named(name: str | None, *data: Ref) -> dict[str, Any] | None:
    """For a flow: the settings of one of the site's servers, if it is cleared for the data."""
    if not name:
        return None
    if name not in (servers := Site.load().inference):
        raise Refused(f"The site has no inference server named {name}. {choices(name, servers)}")
    _require_clearance(server := servers[name].model_dump() | {"name": name}, data)
    return server


def _require_clearance(server: dict[str, Any], data: tuple[Ref, ...]) -> None:
    if not within(level := highest(ref.sensitivity for ref in data), server["clearance"]):
        raise Refused(
            f"The inference server {server['name']} is cleared for {server['clearance']} data, and this is {level}. "
            "Embed without it, or have the site clear it."
        )


@dataclass(frozen=True)
class Encoder:
    model: Ref
    precision: str
    server: dict[str, Any] | None = None
    prompt: str = ""
    cosine: bool = True

    @classmethod
    def of(cls, model: Ref, precision: str, server: dict[str, Any] | None, *data: Ref) -> "Encoder":
        """A server must agree with the model, since that is what will encode the queries."""
        import numpy as np

        if precision not in models.PRECISIONS:
            raise Refused(f"precision is {precision!r}; choose from {', '.join(models.PRECISIONS)}.")
        if not server:
            return cls(model, precision)
        _require_clearance(server, data)
        local = models.kept(model)
        encoder = cls(model, precision, server, models.prompt(local, "document"), models.is_cosine(local))
        [own], [served] = models.encode(local, [_PROBE], "document"), encoder._ask(server, [_PROBE])
        if own.shape != served.shape or own @ served < _AGREEMENT * np.linalg.norm(own) * np.linalg.norm(served):
            raise Refused(
                f"The inference server {server['name']} gives other vectors than this model does. "
                f"It serves {server['model']}: give that as --model."
            )
        return encoder

    def encode(self, ctx: Context, texts: list[str]) -> Any:
        if self.server:
            return self._ask(self.server, texts)
        return models.encode(models.kept(self.model, device(ctx), self.precision), texts, "document")

    def _ask(self, server: dict[str, Any], texts: list[str]) -> Any:
        import numpy as np

        inputs = _within_window(models.kept(self.model), [self.prompt + text for text in texts])
        vectors = EmbeddingServer(server).vectors(inputs)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12) if self.cosine else vectors


def _within_window(model: Any, texts: list[str]) -> list[str]:
    """Each text as far as the model would read it here. A server may refuse the rest, or read it too."""
    if not (getattr(model.tokenizer, "is_fast", False) and model.max_seq_length):
        return texts
    room = model.max_seq_length - model.tokenizer.num_special_tokens_to_add()

    def cut(text: str) -> str:
        # Again, since the start of a word may take more tokens than it did within the word.
        while (
            len(spans := model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping)
            > room
        ):
            text = text[: min(spans[room - 1][1], len(text) - 1)]
        return text

    return list(map(cut, texts))
