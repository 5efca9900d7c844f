"""Time `runs`, `show` and `lineage`, as whole commands, over a catalog of 100,000 recorded steps.

One real run of 20 steps is made. Its rows are then copied under new ids, as running so many would take hours.
"""

import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.archive import Archive

FLOW = """
from arno import flow, step
@step
def link(before, n): return n
@flow
def chain():
    ref = None
    for n in range(20):
        ref = link(ref, n)
"""
TABLES = (schema.runs, schema.calls, schema.generations, schema.attempts, schema.edges)


def arno(*words: str) -> str:
    return subprocess.run([sys.executable, "-m", "arno", *words], capture_output=True, text=True, check=True).stdout


def multiply(connection: sa.Connection, run: str, keys: list[str], copies: int) -> None:
    rows = json.dumps(
        {table.name: [dict(row) for row in connection.execute(table.select()).mappings()] for table in TABLES}
    )
    for _ in range(copies):
        text = rows
        for name in (run, *keys):
            text = text.replace(name, secrets.token_hex(len(name) // 2))
        copied = json.loads(text)
        for table in TABLES:
            connection.execute(table.insert(), copied[table.name])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ARNO_HOME"] = folder  # its Prefect server exits when the folder goes
        os.environ.pop("ARNO_SITE", None)
        Path(folder, "chain.py").write_text(FLOW)
        run = json.loads(arno("run", f"{folder}/chain.py", "--json"))
        index = Archive().index
        index.write("benchmark", lambda c: multiply(c, run["id"], [step["key"] for step in run["steps"]], 4999))
        print(index.read(lambda c: c.scalar(sa.select(sa.func.count()).select_from(schema.calls))), "recorded steps")
        for words in (["runs"], ["show", run["id"]], ["lineage", run["id"]]):
            times = []
            for _ in range(7):
                start = time.perf_counter()
                arno(*words)
                times.append(time.perf_counter() - start)
            print(f"arno {words[0]}: median {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
