"""One seed: run the flow under faults, then check what must hold."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import lancedb

from arno import Ref, Site
from arno.backends.local_ledger import Ledger
from arno.catalog import schema
from arno.engine.workspace import Workspace
from arno.namespace.history import Attempt, Record
from arno.namespace.layout import Folder
from arno.namespace.manifests import faults as wrong_files
from arno.namespace.releases import load as load_release
from infra.chaos.faults import FAULTS
from infra.chaos.flow import CALLS
from infra.testbed.campus import Campus
from infra.testbed.daemons import wait_for

FLOW = f"{Path(__file__).with_name('flow.py')}:main"
ROUND_SECONDS = 400


def _attempts(workspace: Workspace) -> list[Attempt]:
    stored = workspace.index.documents(Attempt, schema.attempts.c.project == workspace.site.project)
    return sorted((Attempt.parse(data, "The catalog") for data in stored), key=lambda attempt: attempt.address)


def play(campus: Campus, project: str, seed: int, most: int, only: Container[str] = ()) -> tuple[Any, Counter[str]]:
    """The flow's result, with its index as rows, and the faults that landed. Raises if anything does not hold."""
    workspace, generator, landed = (
        Workspace(Site.load(project=project), patient=True),
        random.Random(seed),
        Counter[str](),
    )
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("a+") as log:

        def drive(*words: str) -> subprocess.Popen[bytes]:
            out.seek(0)
            out.truncate()
            return subprocess.Popen(
                [sys.executable, "-m", "arno", *words, "--json", "--project", project], stdout=out, stderr=log
            )

        driver, deadline = drive("run", FLOW), time.monotonic() + ROUND_SECONDS
        try:
            while driver.poll() is None:
                assert time.monotonic() < deadline, "the run did not end"
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(generator.uniform(0.5, 5))
                if driver.poll() is not None or landed.total() >= most:
                    continue
                live = [attempt for attempt in _attempts(workspace) if attempt.state == "live"]
                for fault in generator.sample([None, *FAULTS], len(FAULTS) + 1):
                    name = fault.__name__ if fault else "kill_driver"
                    if only and name not in only:
                        continue
                    if fault is None:
                        driver.kill()
                        driver.wait()
                        resumable = workspace.index.runs(1) and generator.random() < 0.5
                        driver = drive("resume", "last") if resumable else drive("run", FLOW)
                    if fault is None or fault(campus, generator, live):
                        landed[name] += 1
                        break
            assert driver.returncode == 0, "the run failed"
            _check(campus, workspace)
        except (AssertionError, TimeoutError) as error:
            log.seek(0)
            raise AssertionError(f"Seed {seed}, after {dict(landed)}: {error}\n{log.read()}") from error
        finally:
            driver.kill()
        out.seek(0)
        result = json.load(out)["result"]
    index = workspace.artifacts.path(load_release(workspace.storage, "chaos").parts["index"])
    return result | {"index": lancedb.connect(index).open_table("rows").to_arrow().to_pylist()}, landed


def _jobs(campus: Campus, workspace: Workspace) -> list[str]:
    on_ray = [
        f"{job['submission_id']} {job['status']}"
        for job in campus.ray("/api/jobs/")
        if job["type"] == "SUBMISSION" and job["status"] in ("PENDING", "RUNNING")
    ]
    desk = workspace.site.targets["gb10"]
    busy = Ledger(desk.workdir, desk.cpus, desk.memory, desk.gpus, True).load()[0] != desk.cpus
    return ["a worker on the desk"] * busy + on_ray + campus.run("squeue", "-h", "-o", "%j %T %R").splitlines()


def _check(campus: Campus, workspace: Workspace) -> None:
    with suppress(TimeoutError):
        wait_for(lambda: not _jobs(campus, workspace), "every job to be gone", 90)
    assert not (left := _jobs(campus, workspace)), f"jobs are left: {left}\n{campus.run('sinfo', '-R')}"
    attempts, storage = _attempts(workspace), workspace.storage
    assert not [attempt for attempt in attempts if attempt.state == "live"], "an attempt is still live"
    steps = f"{workspace.root('internal')}/steps"
    records = [name for name in storage.walk(steps) if name.endswith("/record.json")]
    commits = Counter(attempt.key for attempt in attempts if attempt.state == "done")
    assert commits == Counter(name.partition("/")[0] for name in records), "the catalog and the namespace disagree"
    assert list(commits.values()) == [1] * CALLS, f"a step was committed twice: {commits}"
    for name in records:
        output: Ref = workspace.keyring.load(storage, f"{steps}/{name}", Record).output
        files = workspace.artifacts.files(output)
        assert not wrong_files(storage, Folder(output.address).out, files, hash_after=0), (
            f"{name} points at missing bytes"
        )
