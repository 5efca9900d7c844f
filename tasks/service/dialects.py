"""Adapting a request to a runtime that would otherwise ignore a part of it, or answer it wrongly without a word."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Body = dict[str, Any]
_TOKENS_OF_A_TEMPLATE = 32  # What a chat template adds at most, besides a few for each message.
_TOKENS_OF_A_TURN = 8
_MARK = "\ue000"  # This stands for a message's text, so that its place in a template's output can be found.


class BadRequest(Exception):
    """A request that the runtime would answer wrongly, if it answered at all."""


def for_ollama(weights: Path, context: int) -> Callable[[str, Body], Body]:
    """Return what adapts a request to Ollama, which cuts a long prompt, and swaps the model's template for its own."""
    from arno.tasks.language import loading

    tokenizer = loading.tokenizer_of(weights)
    usual_system = _usual_system_message(tokenizer)

    def adapt(path: str, body: Body) -> Body:
        if usual_system and path == "/v1/chat/completions" and body["messages"][0]["role"] != "system":
            body = body | {"messages": [{"role": "system", "content": usual_system}, *body["messages"]]}
        turns = body.get("messages") or body.get("input") or []
        turns = turns if isinstance(turns, list) else [turns]
        texts = [turn.get("content") if isinstance(turn, dict) and len(turn) == 2 else turn for turn in turns]
        texts += filter(None, (body.get(name) for name in ("tools", "system", "instructions")))
        words = (text if isinstance(text, str) else json.dumps(text, ensure_ascii=False) for text in texts)
        tokens = _TOKENS_OF_A_TEMPLATE + sum(_TOKENS_OF_A_TURN + len(tokenizer.encode(text)) for text in words)
        if tokens >= context:
            raise BadRequest(f"The prompt has about {tokens:,} tokens, and the model's context is {context:,}.")
        return _with_max_tokens(body) | {"model": "served"}

    return adapt


def _with_max_tokens(body: Body) -> Body:
    """Return a request whose `max_completion_tokens` is also given as `max_tokens`, which every runtime obeys."""
    limit = body.get("max_completion_tokens")
    return body | {"max_tokens": limit} if limit and body.get("max_tokens") is None else body


def _usual_system_message(tokenizer: Any) -> str | None:
    """Return the system message that a model's template adds to a chat that has none, if it adds one."""
    from jinja2 import TemplateError

    question = {"role": "user", "content": "Hello"}
    plain = tokenizer.apply_chat_template([question], tokenize=False)
    try:
        marked = tokenizer.apply_chat_template([{"role": "system", "content": _MARK}, question], tokenize=False)
    except TemplateError:  # The model takes no system message.
        return None
    before, _, after = marked.partition(_MARK)
    return plain[len(before) : -len(after)] if after and plain.startswith(before) and plain.endswith(after) else None


def for_transformers(path: str, body: Body) -> Body:
    """Return a request in the form in which `transformers_server.py` learns of its adapter and its schema."""
    if "generation_config" in body:
        raise BadRequest("generation_config is not part of this API.")
    if body.get("n") not in (None, 1) or body.get("logprobs"):
        raise BadRequest("This model's runtime, transformers, gives one answer to a request, and no logprobs.")
    if body.get("tool_choice") not in (None, "auto", "none"):
        raise BadRequest("This model's runtime, transformers, cannot be made to call a tool. Give tool_choice auto.")
    wanted: Any = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    if wanted.get("type") == "json_object":
        schema = {"type": "object"}
    else:
        schema = wanted.get("json_schema", wanted).get("schema")
    extras: Body = {"arno_adapter": str(body.get("model")).partition(":")[2], "arno_schema": json.dumps(schema)}
    if body.get("temperature"):  # Otherwise transformers samples only if the model's own settings say so.
        extras["do_sample"] = True
    left_out = ("model", "tools") if body.get("tool_choice") == "none" else ("model",)
    kept = {name: part for name, part in _with_max_tokens(body).items() if name not in left_out}
    return kept | {"generation_config": json.dumps(extras)}
