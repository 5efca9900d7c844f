"""A chain of 20 trivial steps: computed, and then with nothing to do."""

import sys
from pathlib import Path

from benchmarks import contenders as tools
from benchmarks.timing import command, in_turn, ratios

REPEATS, STEPS = 5, 20
_ARNOS_IMPORTS = "from prefect import flow_engine; import arno.cli.running.launching; from arno import flow, step"


def run(folder: Path, repeats: int) -> None:
    tools.with_arno("chain", STEPS, -1)  # starts the server
    computed = {
        "Arno": lambda n: tools.with_arno("chain", STEPS, n),
        "Snakemake": lambda n: tools.with_snakemake(folder / f"snakemake{n}", "chain", STEPS),
        "DVC": lambda n: tools.with_dvc(folder / f"dvc{n}", STEPS),
        "Metaflow": lambda n: tools.with_metaflow(folder / f"metaflow{n}", STEPS),
    }
    medians = in_turn(computed, repeats)
    ratios(medians | in_turn({"Dagster": lambda _: tools.with_dagster(folder / "dagster", STEPS)}, 1), "Arno")
    print("With nothing to do:")
    reused = computed | {"Arno": lambda n: tools.with_arno("chain", STEPS, n, "reused")}
    del reused["Metaflow"]  # which has no such case
    ratios(in_turn(reused | {"Prefect, one task a step": lambda _: tools.with_prefect(STEPS)}, repeats), "Arno")
    print("Of that, start-up:")
    imports = {"Prefect's imports": "from prefect import flow, flow_engine", "Arno's, with those": _ARNOS_IMPORTS}
    in_turn({name: lambda _, code=code: command(sys.executable, "-c", code)[0] for name, code in imports.items()}, 5)
