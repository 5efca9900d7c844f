"""Giving a candidate its share of the conversations."""

import hashlib


def has(share: float, candidate: str, conversation: str) -> bool:
    """Tell whether a conversation is in a candidate's percentage. A hash decides, so each turn gets the same model."""
    digest = hashlib.sha256(f"{candidate} {conversation}".encode(errors="replace")).digest()
    return 100 * int.from_bytes(digest[:4]) / 2**32 < share
