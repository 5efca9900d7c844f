"""Time `runs`, `show` and `lineage`, as whole commands, over a catalog of 100,000 recorded steps.

One real run of 20 steps is made. Its rows are then copied under new ids, as running so many would take hours.
"""

import json
import secrets
from pathlib import Path

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.archive import Archive
from benchmarks.timing import ARNO, HERE, arno, command, in_turn

REPEATS = 7
TABLES = (schema.runs, schema.calls, schema.generations, schema.attempts, schema.edges)


def multiply(connection: sa.Connection, run: str, keys: list[str], copies: int) -> None:
    """Insert `copies` copies of the catalog's rows, each with random ids in place of `run` and the steps' `keys`."""
    rows = json.dumps(
        {table.name: [dict(row) for row in connection.execute(table.select()).mappings()] for table in TABLES}
    )
    for _ in range(copies):
        text = rows
        for name in (run, *keys):
            text = text.replace(name, secrets.token_hex(len(name) // 2))
        copied = json.loads(text)
        for table in TABLES:
            if copied[table.name]:
                connection.execute(table.insert(), copied[table.name])


def run(folder: Path, repeats: int) -> None:
    _, real = arno("run", f"{HERE}/peers/with_arno.py:chain", "--n", 20, "--salt", 0)
    index = Archive().index
    keys = [step["key"] for step in real["steps"]]
    index.write("benchmark", lambda connection: multiply(connection, real["id"], keys, copies=4999))
    count_calls = sa.select(sa.func.count()).select_from(schema.calls)
    print(index.read(lambda connection: connection.scalar(count_calls)), "recorded steps")
    commands = (["runs"], ["show", real["id"]], ["lineage", real["id"]])
    contenders = {f"arno {words[0]}": lambda _, words=words: command(*ARNO, *words)[0] for words in commands}
    in_turn(contenders, repeats)
