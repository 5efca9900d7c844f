"""Time `arno table`, as whole commands, over 100,000 calls.

One real run of 100 calls is made. Its rows are then copied under new ids, as running so many would take long.
"""

from pathlib import Path

from arno.catalog.archive import Archive
from benchmarks.catalog import multiply
from benchmarks.timing import ARNO, arno, command, in_turn

REPEATS = 5
STUDY = """
from arno import flow, step

@step
def solve(ctx, re: float, mesh: str, order: int):
    ctx.log_metrics(iteration=20, residual=1 / re)
    return {"converged": re <= 510, "drag": 24 / re}

@flow
def study():
    solve.map([10 * n for n in range(1, 101)], "fine", 2).result()
"""


def run(folder: Path, repeats: int) -> None:
    (folder / "study.py").write_text(STUDY)
    _, real = arno("run", folder / "study.py")
    keys = [step["key"] for step in real["steps"]]
    Archive().index.write("benchmark", lambda connection: multiply(connection, real["id"], keys, copies=999))
    commands = {
        "1,000 match": ["--where", "re > 500 and converged"],
        "1,000 match, as JSON": ["--where", "re > 500 and converged", "--json"],
        "half match, the lowest five": ["--where", "re > 500", "--sort", "drag", "-n", "5"],
        "half match, as JSON": ["--where", "re > 500", "--json"],
        "all, to Parquet": ["--to", str(folder / "calls.parquet")],
    }
    contenders = {name: lambda _, words=words: command(*ARNO, "table", *words)[0] for name, words in commands.items()}
    in_turn(contenders, repeats)
