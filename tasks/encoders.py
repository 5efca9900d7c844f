"""What turns passages into vectors in a step: the model itself, or one of the site's inference servers."""

import os
import random
import time
from dataclasses import dataclass
from typing import Any

from arno import ArnoError, Context, Ref, Refused, Site
from arno.errors import choices
from arno.retrieval import models
from arno.tasks.models import device
from arno.values import highest, within

PATIENCE_SECONDS = 600.0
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
        import httpx
        import numpy as np

        key = os.environ.get(variable := server["key_variable"] or "", "").strip()
        if variable and not key:
            raise Refused(f"The inference server {server['name']} needs a key in {variable}, where the step runs.")
        rows = []
        with httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=300) as client:
            for start in range(0, len(texts), server["batch"]):
                batch = [self.prompt + text for text in texts[start : start + server["batch"]]]
                rows.append(_vectors(_post(client, server, batch, key), len(batch), server["name"]))
        vectors = np.concatenate(rows)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12) if self.cosine else vectors


def _post(client: Any, server: dict[str, Any], texts: list[str], key: str) -> Any:
    import httpx

    body = {"model": server["model"], "input": texts, "encoding_format": "float"}
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.25
    while True:
        try:
            answer = client.post(f"{server['url']}/embeddings", json=body)
        except httpx.TransportError as error:
            cause, asked = type(error).__name__, ""
        else:
            if answer.is_success:
                return answer
            cause, asked = f"status {answer.status_code}", answer.headers.get("Retry-After", "")
            if answer.status_code not in (408, 429) and not answer.is_server_error:
                said = answer.text.replace(key, "[key]") if key else answer.text
                raise Refused(f"The inference server {server['name']} refused with {cause}: {said[:300]}")
        wait = int(asked) if asked.isdecimal() else random.uniform(pause / 2, pause)
        if time.monotonic() + wait > deadline:
            raise ArnoError(
                f"The inference server {server['name']} does not answer ({cause}). Finished shards are kept."
            )
        time.sleep(wait)
        pause = min(30, 2 * pause)


def _vectors(answer: Any, count: int, name: str) -> Any:
    import numpy as np

    try:
        found = {row["index"]: row["embedding"] for row in answer.json()["data"]}
        vectors = np.array([found[index] for index in range(count)], "float32")
        if vectors.ndim == 2 and np.isfinite(vectors).all():
            return vectors
    except (ValueError, KeyError, TypeError):
        pass
    raise ArnoError(f"The inference server {name} did not give one finite vector for each of {count} passages.")
