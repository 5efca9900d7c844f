"""Telling a model's answer from the thinking that some models write before it."""

OPENING = "<think>"
CLOSING = "</think>"


def answer_in(reply: str) -> str:
    """Return what follows the thinking, which is nothing if the reply ends while the model still thinks."""
    answer = reply.rpartition(CLOSING)[2].strip()
    return "" if answer.startswith(OPENING) else answer


def closing_for(prompt: str) -> str:
    """Return the text that ends the thinking which a prompt has opened, or nothing if the prompt opens none."""
    if prompt.endswith(f"{OPENING}\n"):
        return f"\n{CLOSING}\n\n"
    return CLOSING if prompt.endswith(OPENING) else ""
