"""Compare `arno run annotate` on xSID's Italian requests with a plain loop, on the same model and the same server."""

import json
import os
import subprocess
import sys
from pathlib import Path

from arno.models.hub import download
from arno.tasks.annotation.schemas import of_fields
from benchmarks.models import CHAT
from benchmarks.timing import HERE, arno, command, settle
from benchmarks.tuning import read, write
from infra.testbed.campus import SERVERS
from infra.testbed.daemons import Daemons

REPEATS = 1
LOOPED = 40
SERVED = 150
PROMPT = "Classify the intent of this request."
URL = "http://127.0.0.1:18081"


def schema_of_intents() -> str:
    """Return, as JSON text, the schema of an answer whose field `intent` is one of xSID's intents."""
    intents = {row["intent"] for part in ("test", "train") for row in read(f"xsid-it/{part}.csv")}
    return json.dumps(of_fields(intent={"enum": sorted(intents)}))


def run(folder: Path, repeats: int) -> None:
    rows = read("xsid-it/test.csv")
    schema = schema_of_intents()
    arno("ui")  # This starts Prefect's server.

    def compare(title: str, count: int, model_flags: tuple[str, str], model_or_url: str) -> None:
        """Print the speeds of Arno on `count` rows and of the plain loop, which uses `model_or_url`.

        The loop is timed on the first rows only, and without its start. Arno is timed as a whole command.
        """
        settle()
        source = write(folder / f"{title}.csv", rows[:count])
        words = ("--source", source, "--prompt", PROMPT, "--schema", schema, "--truth-column", "intent")
        seconds, done = arno("run", "annotate", *words, *model_flags)
        settle()
        prompt = f"Answer in JSON that follows this schema:\n{schema}\n\n{PROMPT}"
        first = write(folder / "first.csv", rows[:LOOPED])
        _, printed = command(sys.executable, HERE / "peers/plain_annotation.py", first, prompt, schema, model_or_url)
        own = done["result"]["sent"] / seconds
        plain = LOOPED / json.loads(printed)["seconds"]
        print(f"{title}: Arno {own:.2f} distinct rows a second, the loop {plain:.2f}, so {own / plain:.1f} times")
        print(f"  {done['result']['failed']} failed; {done['result']['scores']}", flush=True)

    compare("model", count=len(rows), model_flags=("--model", CHAT), model_or_url=CHAT)
    gguf = folder / "model.gguf"
    daemons = Daemons(folder / "daemons")
    command(
        sys.executable,
        SERVERS / "llama/bin/convert_hf_to_gguf.py",
        download(CHAT),
        "--outtype=f16",
        f"--outfile={gguf}",
    )
    Path(os.environ["ARNO_HOME"], "site.toml").write_text(f'inference.chat = {{url = "{URL}", model = "m"}}')
    options = [
        "--model",
        gguf,
        "--host",
        "127.0.0.1",
        "--port",
        18081,
        "--offline",
        "--parallel",
        16,
        "--ctx-size",
        8192,
    ]
    daemons.start("server", [SERVERS / "llama/bin/llama-server", *options], {"PATH": os.defpath})
    try:
        daemons.wait_until(
            "server", lambda: not subprocess.run(["curl", "-fs", f"{URL}/health"], capture_output=True).returncode
        )
        compare("server", count=SERVED, model_flags=("--server", "chat"), model_or_url=URL)
    finally:
        daemons.stop("server")
