"""Compare a warm search through the portal with the bare queries, on 200,000 passages, and put the portal under load.

The model is the tests' tiny one, so that building is quick. It encodes in next to no time, which is the hardest
case for the portal. The words are drawn from 30,000 by Zipf's law.
"""

import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

import arno as library
from arno.collection.search import passage_table as search_index
from arno.collection.search.ranking import NEAR
from arno.models import embedding_models
from benchmarks.timing import ARNO, HERE, arno, command, seconds_of
from tests.support.corpora import WORDS

REPEATS = 1
PASSAGES = 200_000
QUERIES = 200
READERS = 20
REQUESTS = 10_000
VOCABULARY = list(map("".join, itertools.product(WORDS, WORDS, WORDS[:3])))
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def words(generator: random.Random, count: int) -> str:
    """Return a text of `count` words, drawn from the vocabulary by Zipf's law."""
    return " ".join(generator.choices(VOCABULARY, cum_weights=_WEIGHTS, k=count))


def build(folder: Path) -> None:
    """Write the tiny model and the made-up passages into `folder`, and index them as the collection `large`."""
    model = folder / "model"
    command(sys.executable, "-P", HERE.parent / "tests/support/corpora.py", model)
    generator = random.Random(0)
    (folder / "docs").mkdir()
    for number in range(20):
        records = (
            {"id": f"{number}-{n}", "text": words(generator, 60), "year": 1800 + n % 200} for n in range(PASSAGES // 20)
        )
        (folder / f"docs/{number}.jsonl").write_text("\n".join(map(json.dumps, records)))
    flags = ("--model", model, "--chunk-tokens", 0, "--language", "it")
    arno("run", "index", "--source", folder / "docs", "--name", "large", *flags)


def _bare(table: Any, model: embedding_models.Model, probes: int, mode: str, query: str) -> None:
    """Ask LanceDB directly what a script would need for the same answer. Fusion needs the best hundred of each kind."""
    columns = ["id", "text", "source", "metadata"]
    count = NEAR if mode == "hybrid" else 10
    if mode != "vector":
        table.search(query, query_type="fts").select([*columns, "_score"]).limit(count).to_list()
    if mode != "keyword":
        nearest = search_index.nearest(table, model.encode([query], "query")[0], probes)
        nearest.select([*columns, "_distance"]).limit(count).to_list()


def measure() -> None:
    """Start a portal, and print its time for each mode of search, and then its speed and memory under load."""
    import lancedb

    from arno.collection.search.words import Language

    parts = library.release("large")
    generator = random.Random(1)
    terms = Language("italian").terms
    table = lancedb.connect(parts["index"].path()).open_table(search_index.TABLE)
    model = embedding_models.kept(parts["model"])
    probes = parts["index"].value["approximate"]["probes"]
    queries = [words(generator, 4) for _ in range(QUERIES)]
    token = os.urandom(16).hex()
    portal = subprocess.Popen([*ARNO, "portal", "--port", "8499"], env=os.environ | {"ARNO_PORTAL_TOKEN": token})
    client = httpx.Client(base_url="http://127.0.0.1:8499", headers={"Authorization": f"Bearer {token}"}, timeout=60)

    def ask(query: str, mode: str = "hybrid") -> int:
        """Search through the portal, and return the HTTP status."""
        return client.get("/api/collections/large/search", params={"q": query, "mode": mode}).status_code

    def memory() -> str:
        """Return the portal's resident memory, as text with a unit."""
        status = Path(f"/proc/{portal.pid}/status").read_text()
        kilobytes = int(re.findall(r"VmRSS:.*?([0-9]+)", status)[0])
        return f"{kilobytes / 1000:.0f} MB"

    def time_both(query: str, mode: str) -> tuple[float, float]:
        """Return the seconds of one search through the portal, and of the same search asked of LanceDB directly."""
        through_portal = seconds_of(lambda: ask(query, mode))
        direct = seconds_of(lambda: _bare(table, model, probes=probes, mode=mode, query=terms(query)))
        return through_portal, direct

    try:
        for _ in range(120):
            with suppress(httpx.TransportError):
                if ask("warm") == 200:
                    break
            time.sleep(0.5)
        for mode in ("hybrid", "keyword", "vector"):
            for _ in ("to warm up", "to measure"):
                pairs = [time_both(query, mode) for query in queries]
            ours = 1000 * statistics.median(through_portal for through_portal, _ in pairs)
            bare = 1000 * statistics.median(direct for _, direct in pairs)
            print(f"{mode:8} through HTTP {ours:6.1f} ms, bare {bare:6.1f} ms: {ours / bare:.2f} times", flush=True)
        print(f"{memory()} before every word is asked for once, which fills LanceDB's cache of its keyword index")
        for first in range(0, len(VOCABULARY), 100):
            assert ask(" ".join(VOCABULARY[first : first + 100]), "keyword") == 200
        with ThreadPoolExecutor(READERS) as pool:
            for part in range(1, 6):
                some = [words(generator, 4) for _ in range(REQUESTS // 5)]
                start = time.perf_counter()
                statuses = dict(Counter(pool.map(ask, some)))
                rate = len(some) / (time.perf_counter() - start)
                print(
                    f"{READERS} readers, {part * len(some):,} requests: {statuses}, {rate:.0f} a second, {memory()}",
                    flush=True,
                )
    finally:
        portal.terminate()


def run(folder: Path, repeats: int) -> None:
    build(folder)
    measure()
