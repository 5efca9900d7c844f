"""The same trivial steps in each tool. Every function runs one whole command in a folder, and gives its seconds."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks.timing import HERE, arno, command

PEERS = Path(os.environ.get("ARNO_PEERS", HERE.parent / ".venv-peers")).absolute() / "bin"
CORES = len(os.sched_getaffinity(0))


def with_arno(flow: str, steps: int, salt: int, expected: str = "done") -> float:
    seconds, run = arno("run", f"{HERE}/peers/with_arno.py:{flow}", "--n", steps, "--salt", salt)
    assert [step["state"] for step in run["steps"]] == [expected] * steps
    return seconds


def with_prefect(steps: int) -> float:
    from arno.engine.prefect import server

    local = server.local()
    env = {"PREFECT_API_URL": f"{local.url}/api", "PREFECT_API_AUTH_STRING": local.auth}
    return command(sys.executable, HERE / "peers/with_prefect.py", steps, cwd=None, **env)[0]


def with_snakemake(folder: Path, rule: str, steps: int) -> float:
    folder.mkdir(exist_ok=True)
    shutil.copy2(HERE / "peers/Snakefile", folder)
    return command(PEERS / "snakemake", rule, "--cores", CORES, "--config", f"steps={steps}", cwd=folder)[0]


def with_parsl(folder: Path, steps: int) -> float:
    folder.mkdir()
    argv = (PEERS / "python", HERE / "peers/with_parsl.py", steps, CORES)
    return command(*argv, cwd=folder, PATH=f"{PEERS}:{os.environ['PATH']}")[0]


def with_dvc(folder: Path, steps: int) -> float:
    if not folder.exists():
        folder.mkdir()
        command(PEERS / "dvc", "init", "--no-scm", cwd=folder, DVC_NO_ANALYTICS="1")
        command(PEERS / "dvc", "config", "core.check_update", "false", cwd=folder, DVC_NO_ANALYTICS="1")
        stages = {
            f"link{n}": {"cmd": f"echo {n} > out{n}", "deps": [f"out{n - 1}"] * bool(n), "outs": [f"out{n}"]}
            for n in range(steps)
        }
        (folder / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    return command(PEERS / "dvc", "repro", cwd=folder, DVC_NO_ANALYTICS="1")[0]


def with_metaflow(folder: Path, steps: int) -> float:
    """Its steps are methods, so the flow is written out. `start` and `end` count among them."""
    names = ["start", *(f"link{n}" for n in range(steps - 2)), "end"]
    lines = ["from metaflow import FlowSpec, step", "class Chain(FlowSpec):"]
    for number, name in enumerate(names):
        lines += ["    @step", f"    def {name}(self):", f"        self.n = {number}"]
        lines += [f"        self.next(self.{after})" for after in names[number + 1 : number + 2]]
    folder.mkdir(exist_ok=True)
    (folder / "chain.py").write_text("\n".join([*lines, "Chain()"]))
    return command(PEERS / "python", "chain.py", "--no-pylint", "run", cwd=folder, METAFLOW_USER="bench")[0]


def with_dagster(folder: Path, steps: int) -> float:
    folder.mkdir(exist_ok=True)
    (folder / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    argv = (PEERS / "dagster", "job", "execute", "-f", HERE / "peers/with_dagster.py")
    return command(*argv, cwd=folder, DAGSTER_HOME=str(folder), STEPS=str(steps))[0]
