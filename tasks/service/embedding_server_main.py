"""The program that offers a sentence-transformers model through OpenAI's `/v1/embeddings`, at a Unix socket."""

import asyncio
import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from aiohttp import web

from arno.models import embedding_models
from arno.tasks.service.dialects import BadRequest

MOST_TEXTS = 2048


def answer(model: Any, body: dict[str, Any]) -> dict[str, Any]:
    """Return the vectors of a request's texts as they are given, with no prefix. Refuse one that would be cut."""
    texts = [body["input"]] if isinstance(body.get("input"), str) else body.get("input")
    if not (isinstance(texts, list) and 0 < len(texts) <= MOST_TEXTS and all(isinstance(text, str) for text in texts)):
        raise BadRequest(f"input must be a text, or a list of up to {MOST_TEXTS:,} texts.")
    if body.get("dimensions") not in (None, model.get_embedding_dimension()):
        raise BadRequest(f"This model's vectors have {model.get_embedding_dimension()} dimensions.")
    lengths = list(map(len, model.tokenizer(texts, truncation=False, verbose=False)["input_ids"]))
    if max(lengths) > model.max_seq_length:
        place = f"Text {lengths.index(max(lengths))} has {max(lengths):,} tokens"
        raise BadRequest(f"{place}, and the model reads {model.max_seq_length:,}. Cut it into passages.")
    vectors = model.encode(texts, prompt="", normalize_embeddings=embedding_models.is_cosine(model)).astype("<f4")
    is_packed = body.get("encoding_format") == "base64"
    rows = [base64.b64encode(row.tobytes()).decode() if is_packed else row.tolist() for row in vectors]
    return {
        "object": "list",
        "model": body.get("model"),
        "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)],
        "usage": {"prompt_tokens": sum(lengths), "total_tokens": sum(lengths)},
    }


def main(order: dict[str, Any]) -> None:
    """Load the model that `order` names, and answer requests at the order's socket until this process is ended."""
    precision = "float32" if order["precision"] == "auto" else order["precision"]
    model = embedding_models.load(Path(order["weights"]), "cuda" if order["gpus"] else "cpu", precision)
    one_at_a_time = ThreadPoolExecutor(1)

    async def embeddings(request: web.Request) -> web.Response:
        body = await request.json()
        try:
            vectors = await asyncio.get_running_loop().run_in_executor(one_at_a_time, answer, model, body)
            return web.json_response(vectors)
        except BadRequest as error:
            return web.json_response({"error": {"message": str(error), "type": "invalid_request_error"}}, status=400)

    app = web.Application(client_max_size=2**30)
    app.router.add_post("/v1/embeddings", embeddings)
    web.run_app(app, path=order["socket"], print=None, access_log=None, handler_cancellation=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
