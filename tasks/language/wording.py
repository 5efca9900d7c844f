"""Prompts with placeholders. Tuning and annotation fill them alike, so that a model meets what it learnt."""

import re
from collections.abc import Callable

TEXT = "text"
_PLACEHOLDER = re.compile(r"\{(\w(?:[\w .-]*\w)?)\}")  # the braces of a JSON example are no placeholder


def template(prompt: str | None) -> str:
    """Return a prompt as a template. A prompt that has no placeholder gets `{text}` at its end."""
    if prompt and _PLACEHOLDER.search(prompt):
        return prompt
    return f"{prompt}\n\n{{{TEXT}}}" if prompt else f"{{{TEXT}}}"


def placeholders(template: str) -> list[str]:
    """Return the distinct names of a template's placeholders, in order of first use."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(template)))


def fill(template: str, value_of: Callable[[str], str]) -> str:
    """Replace each placeholder with `value_of(name)`, in one pass, so that braces in the data stay text."""
    return _PLACEHOLDER.sub(lambda match: value_of(match[1]), template)
