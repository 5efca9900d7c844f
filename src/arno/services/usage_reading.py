"""Reading the counts of tokens from an answer as it passes, in the forms of OpenAI's APIs and of Anthropic's."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_HAS_USAGE = re.compile(rb'"usage":\s*\{')
_HAS_ERROR = re.compile(rb'(?m)^(?:data: ?\{\s*"error"|event: ?error|error:)')
_HAS_TEXT = re.compile(
    rb'"(?:content|reasoning|reasoning_content|delta|text|thinking|partial_json)":\s*"[^"]|"tool_calls":\s*\[\s*\{'
)
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_KEPT_BYTES = 2**16  # The counts come at the start or at the end of an answer, which may be megabytes of vectors.


@dataclass
class Usage:
    prompt: int = 0  # This is 0 if the answer has not stated it.
    answer: int = 0


class UsageReader:
    """Reads one answer, whole or streamed. With `hides_usage`, the event that holds only the counts is taken out."""

    def __init__(self, is_stream: bool, hides_usage: bool = False) -> None:
        self.is_stream = is_stream
        self.has_text = False  # Whether the first token has passed.
        self.has_error = False  # Whether a stream has reported a failure.
        self._hides_usage = hides_usage
        self._usage = Usage()
        self._is_counted = False  # Whether the stated counts cover all the text that has passed.
        self._events = 0
        self._unfinished = b""
        self._head = b""
        self._tail = b""

    def passed(self, chunk: bytes) -> bytes:
        """Read the next bytes, and return those to pass on. The start of an event is held until its end comes."""
        if not self.is_stream:
            self._head += chunk[: _KEPT_BYTES - len(self._head)]
            self._tail = (self._tail + chunk[-_KEPT_BYTES:])[-_KEPT_BYTES:]
            return chunk
        whole = self._unfinished + chunk
        self._unfinished = b""
        if not whole.endswith(b"\n\n"):
            *events, self._unfinished = _EVENT_END.split(whole)
            whole = b"".join(events)
        self._events += whole.count(b"\n\n") + whole.count(b"\r\n\r\n")
        self.has_text = self.has_text or bool(_HAS_TEXT.search(whole))
        self.has_error = self.has_error or (b"error" in whole and bool(_HAS_ERROR.search(whole)))
        if _HAS_USAGE.search(whole):
            return b"".join(event for event in _EVENT_END.split(whole) if self._read_event(event))
        self._note_text(whole)
        return whole

    def rest(self) -> bytes:
        """Return what is still held when the answer has ended."""
        return self._unfinished

    def usage(self) -> Usage:
        """Return the counts of what has passed so far.

        If a stream has gone on since it last stated its counts, each of its events is taken for a token.
        """
        if not self.is_stream and not self._read_counts(self._tail):
            self._read_counts(self._head)
        if self._is_counted:
            return self._usage
        return Usage(prompt=self._usage.prompt, answer=max(self._usage.answer, self._events))

    def _note_text(self, events: bytes) -> None:
        """Take the stated counts for outdated if these events of a stream carry more of the answer."""
        if self._is_counted and _HAS_TEXT.search(events):
            self._is_counted = False

    def _read_event(self, event: bytes) -> bool:
        """Take in the counts in one event of a stream, and tell whether the event is to be passed on."""
        self._note_text(event)
        has_counts = self._read_counts(event)
        return not (has_counts and self._hides_usage and re.search(rb'"choices":\s*\[\]', event))

    def _read_counts(self, text: bytes) -> bool:
        """Take in the last `usage` of some JSON, and tell whether there was one.

        The model's own words cannot pass for it, since a quotation mark within a string is escaped.
        """
        for found in reversed(list(_HAS_USAGE.finditer(text))):
            with suppress(ValueError):
                counts, _ = json.JSONDecoder().raw_decode(text[found.end() - 1 :].decode(errors="replace"))
                self._usage.prompt = _count(counts, "prompt_tokens", "input_tokens") or self._usage.prompt
                self._usage.answer = _count(counts, "completion_tokens", "output_tokens") or self._usage.answer
                self._is_counted = True
                return True
        return False


def _count(counts: dict[str, Any], *names: str) -> int:
    """Return the first whole number that `counts` has under one of these names, or else 0."""
    return next((counts[name] for name in names if isinstance(counts.get(name), int)), 0)
