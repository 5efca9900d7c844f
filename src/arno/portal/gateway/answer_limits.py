"""How long a request lets its answers be, and how to hold them to fewer tokens."""

from collections.abc import Mapping
from typing import Any

from arno.portal.gateway.api_errors import ApiError

# The fields that limit an answer at each path, the most widely known first. A runtime may ignore any other field.
_OWN_FIELDS = {
    "/v1/chat/completions": ("max_tokens", "max_completion_tokens"),
    "/v1/messages": ("max_tokens",),
    "/v1/responses": ("max_output_tokens",),
}
# A runtime may also obey any of these in place of the path's own field. The last is llama.cpp's.
_ALL_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


def most_tokens(path: str, body: Mapping[str, Any], context: int) -> int:
    """Return the most tokens that a request's answers may have in all, whichever of its limits a runtime obeys."""
    if path not in _OWN_FIELDS:
        return 0
    return _answers(body) * max(_limits(path, body, context).values())


def lowered(path: str, body: Mapping[str, Any], context: int, tokens: int) -> dict[str, int]:
    """Return the fields to set in a request so that its answers have at most `tokens` in all."""
    each = max(1, tokens // _answers(body))  # Some runtimes take 0 for no limit.
    return {field: min(limit, each) for field, limit in _limits(path, body, context).items()}


def _limits(path: str, body: Mapping[str, Any], context: int) -> dict[str, int]:
    """Return the tokens that each of a request's limits allows. One that is missing or unsound allows a context."""
    given = {field: body[field] for field in _ALL_FIELDS if body.get(field) is not None}
    own = _OWN_FIELDS[path]
    if given.keys().isdisjoint(own):
        given[own[0]] = context
    return {field: limit if _is_count(limit) else context for field, limit in given.items()}


def _answers(body: Mapping[str, Any]) -> int:
    """Return how many answers a request asks for. Raise `ApiError` if that is not a whole number."""
    count = body.get("n")
    if count is None:
        return 1
    if not _is_count(count):
        raise ApiError(400, "n must be a whole number, from 1.")
    return int(count)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0
