"""Compare the portal's `/v1` with LiteLLM's proxy and with asking the runtime directly, and put it under load.

The overhead is measured on a runtime with no model, which is the hardest case for a gateway. The speed of generation is
measured on SmolLM2-135M under llama.cpp. Arno's figures include the key's check, the limits, the audit trail, and TLS
to the replica. LiteLLM checks only its master key, and has no database.
"""

import asyncio
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import psutil

from arno.engine.workspace import Workspace
from arno.namespace import portals
from arno.system.waiting import pauses
from benchmarks.models import CHAT, LLAMA_CPP_SITE_LINE
from benchmarks.timing import HERE, arno

sys.path.append(str(HERE.parent / "tests"))
from support.portals import free_port
from support.services import runtime_table, write_weights

REPEATS = 3
LITELLM = Path(os.environ.get("ARNO_BENCH_LITELLM", HERE.parent / ".venv-litellm/bin/litellm"))
KILLS = 3
LIMITS = '[portal.services."*"]\ngroups = []\nrequests_per_minute = 1000000\ntokens_per_day = 1000000000\n'


@dataclass
class Api:
    url: str
    key: str = "none"
    socket: str | None = None

    def session(self) -> aiohttp.ClientSession:
        connector = aiohttp.UnixConnector(self.socket, limit=0) if self.socket else aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(connector=connector, headers={"Authorization": f"Bearer {self.key}"})


async def _stream(session: aiohttp.ClientSession, api: Api, text: str, **more: Any) -> tuple[float, int, str]:
    """Stream one answer. Return the seconds to its first token, its number of events, and how it ended."""
    body = {"model": "helper", "messages": [{"role": "user", "content": text}], "stream": True, **more}
    start = time.perf_counter()
    first = 0.0
    whole = b""
    async with session.post(f"{api.url}/chat/completions", json=body) as answer:
        async for chunk in answer.content.iter_any():
            whole += chunk
            if not first and b'"content":' in chunk:
                first = time.perf_counter() - start
    ending = "ok" if b"[DONE]" in whole else "cut" if answer.status == 200 else f"status {answer.status}"
    return first, whole.count(b"data:"), ending


async def first_token(api: Api) -> float:
    """Return the median milliseconds to the first token, of 300 requests one after another."""
    async with api.session() as session:
        waits = [(await _stream(session, api, "tokens=3 pause=0.003"))[0] for _ in range(330)]
    return 1000 * statistics.median(waits[30:])


async def load(api: Api, people: int, text: str, requests: int = 0, seconds: float = 0) -> tuple[float, Counter[str]]:
    """Have so many people ask without a pause, and return the requests a second with a count of their endings."""
    endings: Counter[str] = Counter()
    left = iter(range(requests or 10**9))
    start = time.perf_counter()

    async def person() -> None:
        while next(left, None) is not None and (not seconds or time.perf_counter() - start < seconds):
            endings[(await _stream(session, api, text))[2]] += 1

    async with api.session() as session:
        await asyncio.gather(*(person() for _ in range(people)))
    return endings.total() / (time.perf_counter() - start), endings


async def generation(api: Api) -> float:
    """Return the tokens a second of one answer of 200 tokens."""
    async with api.session() as session:
        start = time.perf_counter()
        await _stream(session, api, "Tell a story.", max_tokens=200, ignore_eos=True, temperature=0)
        return 200 / (time.perf_counter() - start)


@contextmanager
def _program(*argv: object, ready: str, **env: str) -> Iterator[None]:
    process = subprocess.Popen(
        list(map(str, argv)), env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for _ in pauses(180):
            with suppress(httpx.TransportError):
                httpx.get(ready, trust_env=False)
                break
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def _service(*words: object) -> Iterator[Api]:
    url = arno("service", "start", "helper", *words)[1]["url"]
    try:
        yield Api(url, arno("service", "key", "helper", "--for", "someone")[1]["key"])
    finally:
        arno("service", "stop", "helper")


def _own_processes(word: str, folder: Path) -> list[psutil.Process]:
    """Return the processes that this benchmark has caused to be started, and whose command line has `word`."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()) and process.environ().get("ARNO_HOME") == str(folder / "home"):
                found.append(process)
    return sorted(found, key=psutil.Process.create_time)


def against_litellm(folder: Path, through_arno: Api, repeats: int) -> None:
    backend, port = free_port(), free_port()
    direct = Api(f"http://127.0.0.1:{backend}/v1")
    model = {
        "model_name": "helper",
        "litellm_params": {"model": "openai/helper", "api_base": direct.url, "api_key": "none"},
    }
    key = f"sk-{os.urandom(16).hex()}"
    (folder / "litellm.yaml").write_text(json.dumps({"model_list": [model], "general_settings": {"master_key": key}}))
    contenders = {"direct": direct, "Arno": through_arno, "LiteLLM": Api(f"http://127.0.0.1:{port}/v1", key)}
    runtime = (sys.executable, folder / "faulty_runtime.py", folder / "weights", backend, os.devnull)
    proxy = (
        LITELLM,
        "--config",
        folder / "litellm.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--telemetry",
        "False",
    )
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    with (
        _program(*runtime, ready=direct.url),
        _program(*proxy, ready=f"http://127.0.0.1:{port}/health/liveliness", **quiet),
    ):
        waits: dict[str, list[float]] = {name: [] for name in contenders}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(repeats):
            for name, api in contenders.items():
                waits[name].append(asyncio.run(first_token(api)))
                rate, endings = asyncio.run(load(api, 32, "tokens=3", seconds=4))
                assert set(endings) == {"ok"}, (name, endings)
                rates[name].append(rate)
    for name in contenders:
        added = statistics.median(waits[name]) - statistics.median(waits["direct"])
        print(
            f"{name}: {added:.2f} ms added to the first token, {statistics.median(rates[name]):.0f} requests a second"
        )


def under_load(folder: Path, api: Api) -> None:
    [gateway] = _own_processes("--while-serving", folder)
    print(f"200 streams at once, of 100 tokens: {dict(asyncio.run(load(api, 200, 'tokens=100 pause=0.03', 200))[1])}")
    for _ in range(4):
        _, endings = asyncio.run(load(api, 32, "tokens=3", 5000))
        print(f"5,000 more requests: {dict(endings)}, and the portal holds {gateway.memory_info().rss / 1e6:.0f} MB")


async def with_kills(folder: Path, api: Api) -> None:
    async def kill() -> None:
        for _ in range(KILLS):
            await asyncio.sleep(30)
            _own_processes("faulty_runtime.py", folder)[0].send_signal(signal.SIGKILL)
            await asyncio.sleep(30)

    (_, endings), _ = await asyncio.gather(load(api, 8, "tokens=20 pause=0.02", seconds=60 * KILLS), kill())
    print(f"Two replicas and 8 people, with one replica killed each minute for {KILLS} minutes: {dict(endings)}")


def run(folder: Path, repeats: int) -> None:
    desks = "".join(f'targets.{name} = {{kind = "process", cpus = 2, memory = "8GB"}}\n' for name in ("one", "two"))
    (folder / "home").mkdir()
    (folder / "home/site.toml").write_text(
        desks + LLAMA_CPP_SITE_LINE + LIMITS + runtime_table(folder, journal=os.devnull)
    )
    quick = ("--model", write_weights(folder / "weights"), "--runtime", "quick")
    with _service(*quick, "--most-replicas", 1) as api:
        against_litellm(folder, api, repeats)
        under_load(folder, api)
    with _service("--model", CHAT, "--runtime", "llama.cpp", "--precision", "8bit") as api:
        words = _own_processes("llama-server", folder)[0].cmdline()
        direct = Api("http://runtime/v1", socket=words[words.index("--host") + 1])
        speeds = [(asyncio.run(generation(direct)), asyncio.run(generation(api))) for _ in range(3 * repeats)]
        alone, through = map(statistics.median, zip(*speeds, strict=True))
        print(f"Tokens a second: {through:.1f} through the portal, and {alone:.1f} directly ({through / alone:.3f})")
    with _service(*quick, "--precision", "auto", "--least-replicas", 2, "--most-replicas", 2) as api:
        asyncio.run(with_kills(folder, api))
    for _ in pauses(30):
        if not portals.running(Workspace().storage, portals.FOR_SERVICES):
            break
