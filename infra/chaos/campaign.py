"""One seed: run the flow under faults, then check what must hold."""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lancedb

from arno import Ref, Site
from arno.catalog import schema
from arno.engine.workspace import Workspace
from arno.namespace.history import Attempt, Record
from arno.namespace.layout import Folder
from arno.namespace.manifests import faults as wrong_files
from arno.namespace.releases import load as load_release
from arno.system import host
from arno.system.waiting import pauses
from infra.chaos.faults import FAULTS, RUNS_ON
from infra.chaos.flow import CALLS, PLACES
from infra.chaos.library import Library, is_disk_full
from infra.chaos.people import Command, Person
from infra.testbed import kubernetes
from infra.testbed.campus import Campus
from infra.testbed.daemons import wait_for

FLOW = f"{Path(__file__).with_name('flow.py')}:main"
ROUND_SECONDS = 600


def _attempts(workspace: Workspace) -> list[Attempt]:
    stored = workspace.index.documents(Attempt, schema.attempts.c.project == workspace.site.project)
    return sorted((Attempt.parse(data, "The catalog") for data in stored), key=lambda attempt: attempt.address)


def _place(attempt: Attempt) -> tuple[str, str]:
    return RUNS_ON[attempt.target], attempt.step


@dataclass
class Tally:
    """Of all the runs so far, which the choice of the next fault evens out."""

    kinds: Counter[str] = field(default_factory=Counter)
    places: Counter[tuple[str, str]] = field(default_factory=Counter)  # the kind of target, and the step under way


class Round:
    """Everyone runs the same flow in the same project at once, so they wait for and take over each other's jobs."""

    def __init__(
        self, campus: Campus, project: str, seed: int, people: Sequence[Person], library: Library | None
    ) -> None:
        self.campus, self.project, self.library, self.generator = campus, project, library, random.Random(seed)
        self.workspace = Workspace(Site.load(project=project), patient=True)
        self.drivers = [self._command(person, "run", FLOW) for person in people]
        self.logs, self.collections, self.was_filled = list[str](), list[Command](), False

    def _command(self, person: Person, *words: object) -> Command:
        return Command(person, *words, "--json", "--project", self.project)

    def _again(self, number: int) -> None:
        self.logs.append((driver := self.drivers[number]).log)
        run = re.search(r"Run (\w{12}) ", driver.log) if self.generator.random() < 0.5 else None
        self.drivers[number] = self._command(driver.person, *(("resume", run[1]) if run else ("run", FLOW)))

    def is_running(self) -> bool:
        """A full disk is the one fault that may end a run, which is then taken up again."""
        for number, driver in enumerate(self.drivers):
            if not driver.is_running and driver.process.returncode:
                assert self.was_filled and is_disk_full(driver.log), "a run failed"
                self._again(number)
        return any(driver.is_running for driver in self.drivers)

    def kill_driver(self) -> bool:
        if running := [number for number, driver in enumerate(self.drivers) if driver.is_running]:
            self.drivers[number := self.generator.choice(running)].kill()
            self._again(number)
        return bool(running)

    def fill_disk(self) -> bool:
        if not os.path.ismount(work := self.generator.choice(self.drivers).person.work):
            return False
        self.was_filled = True
        with (work / "filler").open("wb", buffering=0) as filler:
            (work / "filler").unlink()
            for _ in pauses(self.generator.uniform(1, 3)):
                with suppress(OSError):
                    filler.write(bytes(2**26))
        return True

    def collect_garbage(self) -> bool:
        if any(each.is_running for each in self.collections):
            return False
        self.collections.append(
            self._command(self.generator.choice(self.drivers).person, "gc", "--delete", "--grace-hours", 0)
        )
        return True

    def kill_library_command(self) -> bool:
        return bool(self.library and self.library.kill_command())

    def strike(self, tally: Tally, only: Container[str], share: float) -> str | None:
        """The kind of fault that has landed least, on the step and target that have been hit least.

        One that has had its share is spared, or the first steps would take all the faults.
        """
        live = [each for each in _attempts(self.workspace) if each.state == "live"]
        live = [each for each in live if only or tally.places[_place(each)] < share]
        self.generator.shuffle(live)
        live.sort(key=lambda attempt: tally.places[_place(attempt)])
        for name in sorted(self.generator.sample(KINDS, len(KINDS)), key=tally.kinds.__getitem__):
            fault = next((each for each in FAULTS if each.__name__ == name), None)
            victim = [each for each in live if not fault or FAULTS[fault] in (None, RUNS_ON[each.target])][:1]
            if (only and name not in only) or not victim:
                continue
            if fault(self.campus, self.generator, victim) if fault else getattr(self, name)():
                tally.kinds[name] += 1
                tally.places[_place(victim[0])] += 1
                return name
        return None


KINDS = ["kill_driver", "fill_disk", "collect_garbage", "kill_library_command", *(fault.__name__ for fault in FAULTS)]


def play(
    campus: Campus,
    project: str,
    seed: int,
    most: int,
    only: Container[str] = (),
    people: Sequence[Person] = (Person(),),
    library: Library | None = None,
    tally: Tally | None = None,
) -> tuple[Any, Counter[str]]:
    """The flow's result, with its index as rows, and the faults that landed. Raises if anything does not hold."""
    now, landed, tally = Round(campus, project, seed, people, library), Counter[str](), tally or Tally()
    deadline = time.monotonic() + ROUND_SECONDS + 20 * most
    share = (tally.places.total() + most) / PLACES
    try:
        while now.is_running():
            assert time.monotonic() < deadline, "the run did not end"
            time.sleep(now.generator.uniform(0.1, 1))
            if landed.total() < most and (name := now.strike(tally, only, share)):
                landed[name] += 1
        results = [driver.result()["result"] for driver in now.drivers]
        assert all(each["digests"] == results[0]["digests"] for each in results), "two users got different results"
        for collection in now.collections:
            collection.result()
        _check(campus, now.workspace)
    except (AssertionError, TimeoutError) as error:
        logs = "\n-----\n".join(log[-5000:] for log in (*now.logs[-2:], *(driver.log for driver in now.drivers)))
        raise AssertionError(f"Seed {seed}, after {dict(landed)}: {error}\n{logs}") from error
    finally:
        for driver in now.drivers:
            driver.kill()
        campus.start_prefect()
    index = now.workspace.artifacts.path(load_release(now.workspace.storage, "chaos").parts["index"])
    return results[0] | {"index": lancedb.connect(index).open_table("rows").to_arrow().to_pylist()}, landed


def _jobs(campus: Campus, workspace: Workspace) -> list[str]:
    on_ray = [
        f"{job['submission_id']} {job['status']}"
        for job in campus.ray("/api/jobs/")
        if job["type"] == "SUBMISSION" and job["status"] in ("PENDING", "RUNNING")
    ]
    on_desk = [
        f"{attempt.job} on the desk"
        for attempt in _attempts(workspace)
        if attempt.target == "gb10" and attempt.handle and host.is_alive(attempt.handle.partition("/")[2])
    ]
    # A Job that has ended while no driver was there is deleted by Kubernetes ten minutes later.
    pods = [
        pod["metadata"]["name"]
        for pod in kubernetes.listed(campus, "pods")
        if pod["status"]["phase"] in ("Pending", "Running")
    ]
    return on_desk + on_ray + pods + campus.run("squeue", "-h", "-o", "%j %T %R").splitlines()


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
