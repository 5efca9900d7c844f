"""The part of `make gpu-check` that serves a model, with vLLM if that is installed and otherwise with transformers."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from arno import step, tasks
from arno.engine.workspace import Workspace
from arno.namespace import services


@step(reuse=False)
def time_answers(server: dict[str, Any], requests: int) -> dict[str, float]:
    """Ask a service several questions at once, and return the tokens that it wrote and the seconds that it took."""

    def ask(number: int) -> int:
        body = {
            "model": server["model"],
            "messages": [{"role": "user", "content": f"Count to {number}."}],
            "max_tokens": 32,
        }
        return client.post("chat/completions", json=body).raise_for_status().json()["usage"]["completion_tokens"]

    with tasks.client_for(server) as client, ThreadPoolExecutor(4) as pool:
        ask(0)
        start = time.perf_counter()
        tokens = sum(pool.map(ask, range(requests)))
        return {"tokens": tokens, "seconds": time.perf_counter() - start}


def serve(model: str, on_gpu: bool) -> list[tuple[str, bool, str]]:
    """Serve a release, and return a row with whether it answered and how quickly."""
    start = time.monotonic()
    with tasks.temporary_service(model, name="check", users=4) as server:
        ready = time.monotonic() - start
        storage = Workspace().storage
        state = services.find_state(storage, services.folders(storage)["check"])
        runtime = state.replicas[0].runtime if state else None
        timing = time_answers(server, 64 if on_gpu else 4).value
    detail = f"{runtime} answered after {ready:.0f} s, at {timing['tokens'] / timing['seconds']:.0f} tokens a second"
    return [("Serving", timing["tokens"] > 0, detail)]
