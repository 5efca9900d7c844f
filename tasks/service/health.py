"""Telling a dead runtime from a busy one, by what it does and not by what its health check says."""

import asyncio
import json
import time

import aiohttp

from arno import ArnoError
from arno.tasks.service.front import Front

QUIET_SECONDS = 30  # A runtime that has answered nothing for this long is asked for one token.
_MOST_FAILURES = 3
_POLL_SECONDS = 0.25


class Health:
    """Watches a replica's runtime, by sending the smallest possible request through the front."""

    def __init__(self, front: Front, service: str, kind: str, stall_seconds: float) -> None:
        self.front = front
        self.stall_seconds = stall_seconds
        question = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        self.path = "/v1/chat/completions" if kind == "chat" else "/v1/embeddings"
        self.body = json.dumps({"model": service, **(question if kind == "chat" else {"input": "Hello"})}).encode()

    async def _ask(self) -> tuple[int, str]:
        """Ask the runtime for the least that it can do. Return the status, or 0 for no answer, and what it said."""
        try:
            async with self.front.post(self.path, self.body) as answer:
                said = await answer.text(errors="replace")
        except aiohttp.ClientError as error:
            return 0, type(error).__name__
        if answer.status == 200:
            self.front.note_progress()
        return answer.status, said[:500]

    async def until_ready(self) -> None:
        """Wait, however long the model takes to load, until the runtime answers. Raise if it answers with errors."""
        failures = 0
        denials = 0
        while True:
            status, said = await self._ask()
            if status == 200:
                return
            if status == 404:  # While it starts, a runtime may deny that it has the model.
                denials += 1
            elif status not in (0, 502, 503):
                failures += 1
            if failures >= _MOST_FAILURES or denials * _POLL_SECONDS > self.stall_seconds:
                raise ArnoError(f"{self.front.launch.name} cannot answer a first request. Status {status}: {said}")
            await asyncio.sleep(_POLL_SECONDS)

    async def watch(self) -> None:
        """Raise an error once the runtime has failed several times in a row, or has answered nothing for too long."""
        failures = 0
        while failures < _MOST_FAILURES:
            await asyncio.sleep(_POLL_SECONDS)
            quiet_seconds = time.monotonic() - self.front.last_progress
            if self.front.is_suspect or quiet_seconds > min(QUIET_SECONDS, self.stall_seconds / 2):
                failures = 0 if await self._answers() else failures + 1
            else:
                failures = 0
        raise ArnoError(f"{self.front.launch.name} is running, and fails every request.")

    async def _answers(self) -> bool:
        """Tell whether the runtime answers. The question may wait behind others for as long as those are answered."""
        asked = time.monotonic()
        asking = asyncio.ensure_future(self._ask())
        try:
            while not (await asyncio.wait([asking], timeout=_POLL_SECONDS))[0]:
                if time.monotonic() - max(asked, self.front.last_progress) > self.stall_seconds:
                    raise ArnoError(f"{self.front.launch.name} has answered nothing for {self.stall_seconds:g} s.")
        finally:
            asking.cancel()
        return asking.result()[0] in (200, 429) or self.front.last_progress > asked
