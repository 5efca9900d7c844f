"""Time a chain of 20 trivial steps in each tool: when the steps are computed, and then with nothing to do."""

import sys
from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import command, in_turn, ratios

REPEATS = 5
STEPS = 20
_ARNOS_IMPORTS = "from prefect import flow_engine; import arno.cli.running.launching; from arno import flow, step"


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("chain", STEPS, salt=-1)  # This starts Prefect's server.
    computed = {
        "Arno": lambda round_: tools.with_arno("chain", STEPS, salt=round_),
        "Snakemake": lambda round_: tools.with_snakemake(folder / f"snakemake{round_}", "chain", STEPS),
        "DVC": lambda round_: tools.with_dvc(folder / f"dvc{round_}", STEPS),
        "Metaflow": lambda round_: tools.with_metaflow(folder / f"metaflow{round_}", STEPS),
    }
    medians = in_turn(computed, repeats)
    medians |= in_turn({"Dagster": lambda _: tools.with_dagster(folder / "dagster", STEPS)}, repeats=1)
    ratios(medians, "Arno")
    print("With nothing to do:")
    reused = computed | {"Arno": lambda round_: tools.with_arno("chain", STEPS, salt=round_, expected="reused")}
    del reused["Metaflow"]  # Metaflow has no such case.
    reused["Prefect, one task a step"] = lambda _: tools.with_prefect(STEPS)
    ratios(in_turn(reused, repeats), "Arno")
    print("Of that, start-up:")
    imports = {"Prefect's imports": "from prefect import flow, flow_engine", "Arno's, with those": _ARNOS_IMPORTS}
    importers = {name: lambda _, code=code: command(sys.executable, "-c", code)[0] for name, code in imports.items()}
    in_turn(importers, repeats=5)
