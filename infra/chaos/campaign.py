"""Playing one seed means running the flow under faults, and then checking what must hold afterwards."""

import os
import random
import shutil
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
from infra.chaos.drivers import DetachedDriver, Driver
from infra.chaos.faults import FAULTS, RUNS_ON, kill_builder
from infra.chaos.flow import CALLS, PLACES
from infra.chaos.library import Library, is_disk_full
from infra.chaos.people import Command, Person
from infra.chaos.service import Service
from infra.testbed import kubernetes
from infra.testbed.campus import Campus
from infra.testbed.daemons import wait_for

FLOW = f"{Path(__file__).with_name('flow.py')}:main"
ROUND_SECONDS = 600


def _attempts(workspace: Workspace, *conditions: Any) -> list[Attempt]:
    """Return the project's attempts that meet some conditions of the catalog, in the order of their addresses."""
    stored = workspace.index.documents(Attempt, schema.attempts.c.project == workspace.site.project, *conditions)
    return sorted((Attempt.parse(data, "The catalog") for data in stored), key=lambda attempt: attempt.address)


def _place(attempt: Attempt) -> tuple[str, str]:
    """Return the kind of target on which an attempt runs, and the name of the attempt's step."""
    return RUNS_ON[attempt.target], attempt.step


@dataclass
class Tally:
    """A tally counts the faults that have landed in all runs so far, so that the next fault can even out the counts."""

    kinds: Counter[str] = field(default_factory=Counter)
    # Each key is a kind of target and the step that was under way there.
    places: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass(frozen=True)
class Bystanders:
    """The library and the service, which go on through all the rounds and take their share of the faults."""

    library: Library
    service: Service


class Round:
    """Everyone runs the same flow in the same project at once, so they wait for and take over each other's jobs.

    The first person stays with the run, and any other detaches it.
    """

    def __init__(
        self, campus: Campus, project: str, seed: int, people: Sequence[Person], bystanders: Bystanders | None
    ) -> None:
        self.campus = campus
        self.project = project
        self.bystanders = bystanders
        self.generator = random.Random(seed)
        self.workspace = Workspace(Site.load(project=project), patient=True)
        first, *others = people
        self.drivers = [Driver(first, self.workspace.index, "run", FLOW)]
        self.drivers += [DetachedDriver(person, self.workspace.index, "run", FLOW) for person in others]
        self.logs: list[str] = []
        self.collections: list[Command] = []
        self.was_filled = False

    def _restart_driver(self, number: int) -> None:
        """Keep the log of a driver that has ended, and start another that by chance resumes its run or runs afresh."""
        driver = self.drivers[number]
        self.logs.append(driver.command.log)
        run_id = driver.run_id if self.generator.random() < 0.5 else None
        words = ("resume", run_id) if run_id else ("run", FLOW)
        self.drivers[number] = type(driver)(driver.person, driver.index, *words)

    def is_running(self) -> bool:
        """Tell whether any driver is running, after restarting the drivers that a full disk has ended.

        A full disk is the only fault that may end a run, so any other failure raises AssertionError.
        """
        for number, driver in enumerate(self.drivers):
            if driver.has_failed:
                assert self.was_filled and is_disk_full(driver.log), "a run failed"
                self._restart_driver(number)
        return any(driver.is_running or driver.has_failed for driver in self.drivers)

    def kill_driver(self) -> bool:
        """Kill one driver and start another in its place. Return whether that driver was there to be killed."""
        number = self.generator.randrange(len(self.drivers))
        was_killed = self.drivers[number].kill()
        if was_killed:
            self._restart_driver(number)
        return was_killed

    def fill_disk(self) -> bool:
        """Keep one person's working disk full for up to three seconds. Return False if that person has no such disk."""
        work = self.generator.choice(self.drivers).person.work
        if not os.path.ismount(work):
            return False
        self.was_filled = True
        with (work / "filler").open("wb", buffering=0) as filler:
            (work / "filler").unlink()
            for _ in pauses(self.generator.uniform(1, 3)):
                with suppress(OSError):
                    filler.write(bytes(2**26))
        return True

    def collect_garbage(self) -> bool:
        """Start `arno gc` with no grace period, unless an earlier one still runs. Return whether it was started."""
        if any(each.is_running for each in self.collections):
            return False
        person = self.generator.choice(self.drivers).person
        self.collections.append(
            Command(person, "gc", "--delete", "--grace-hours", 0, "--json", "--project", self.project)
        )
        return True

    def kill_library_command(self) -> bool:
        """Kill the command that is changing the library, and return whether there was one."""
        return bool(self.bystanders and self.bystanders.library.kill_command())

    def kill_replica(self) -> bool:
        return bool(self.bystanders and self.bystanders.service.kill_replica(self.generator))

    def kill_service_driver(self) -> bool:
        return bool(self.bystanders and self.bystanders.service.kill_driver())

    def strike(self, tally: Tally, only: Container[str], share: float) -> str | None:
        """Cause one fault, count it in `tally` and return its name, or return None if no fault could land.

        The kind of fault that has landed least is tried first, on the step and target that have been hit least. If
        `only` names any kinds, no others are tried. Otherwise a step and target that have had `share` faults are
        spared, or the first steps would take all the faults.
        """
        live = _attempts(self.workspace, schema.attempts.c.state == "live")
        live = [each for each in live if only or tally.places[_place(each)] < share]
        self.generator.shuffle(live)
        live.sort(key=lambda attempt: tally.places[_place(attempt)])
        shuffled_kinds = self.generator.sample(KINDS, len(KINDS))
        for name in sorted(shuffled_kinds, key=lambda kind: tally.kinds[kind]):
            # A kind that is not in FAULTS is a method of this class, and suits every target.
            fault = next((each for each in FAULTS if each.__name__ == name), None)
            aimed_at = FAULTS[fault] if fault else None
            victims = [attempt for attempt in live if aimed_at in (None, RUNS_ON[attempt.target])]
            if (only and name not in only) or not victims:
                continue
            victim = victims[0]
            aims = victims if fault is kill_builder else [victim]  # A build is over in seconds, so any one will do.
            has_landed = fault(self.campus, self.generator, aims) if fault else getattr(self, name)()
            if has_landed:
                tally.kinds[name] += 1
                tally.places[_place(victim)] += 1
                return name
        return None


KINDS = ["kill_driver", "fill_disk", "collect_garbage", "kill_library_command", "kill_replica", "kill_service_driver"]
KINDS += [fault.__name__ for fault in FAULTS]


def play(
    campus: Campus,
    project: str,
    seed: int,
    most: int,
    only: Container[str] = (),
    people: Sequence[Person] = (Person(),),
    bystanders: Bystanders | None = None,
    tally: Tally | None = None,
) -> tuple[Any, Counter[str]]:
    """Run the flow as each of `people` under at most `most` faults, and raise AssertionError if a check fails.

    Return the flow's result, with the rows of its index under the key `index`, and how many faults of each kind landed.
    """
    round_ = Round(campus, project, seed, people=people, bystanders=bystanders)
    landed = Counter[str]()
    tally = tally or Tally()
    deadline = time.monotonic() + ROUND_SECONDS + 20 * most
    share = (tally.places.total() + most) / PLACES
    try:
        while round_.is_running():
            assert time.monotonic() < deadline, "the run did not end"
            time.sleep(round_.generator.uniform(0.1, 1))
            if landed.total() < most:
                name = round_.strike(tally, only, share)
                if name:
                    landed[name] += 1
        results = [driver.result() for driver in round_.drivers]
        assert all(each["digests"] == results[0]["digests"] for each in results), "two users got different results"
        for collection in round_.collections:
            collection.result()
        _check(campus, round_.workspace)
    except (AssertionError, TimeoutError) as error:
        latest_logs = round_.logs[-2:] + [driver.log for driver in round_.drivers]
        logs = "\n-----\n".join(log[-5000:] for log in latest_logs)
        raise AssertionError(f"Seed {seed}, after {dict(landed)}: {error}\n{logs}") from error
    finally:
        for driver in round_.drivers:
            driver.kill()
        for person in people:  # The environments of all the rounds would not fit on a person's small disk.
            shutil.rmtree(person.work / "environments" / project, ignore_errors=True)
        campus.start_prefect()
    release = load_release(round_.workspace.storage, "chaos")
    index = round_.workspace.artifacts.path(release.parts["index"])
    rows = lancedb.connect(index).open_table("rows").to_arrow().to_pylist()
    return results[0] | {"index": rows}, landed


def _jobs(campus: Campus, workspace: Workspace) -> list[str]:
    """Return a line for each job that is still queued or running on any target, apart from the replicas."""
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
    on_slurm = [job for job in campus.run("squeue", "-h", "-o", "%j %T %R").splitlines() if "replica" not in job]
    return on_desk + on_ray + pods + on_slurm


def _check(campus: Campus, workspace: Workspace) -> None:
    """Assert that no job or attempt is left, that each call was committed once, and that no output lacks a file."""
    with suppress(TimeoutError):
        wait_for(lambda: not _jobs(campus, workspace), "every job to be gone", 90)
    left = _jobs(campus, workspace)
    assert not left, f"jobs are left: {left}\n{campus.run('sinfo', '-R')}"
    attempts = _attempts(workspace)
    storage = workspace.storage
    assert not [attempt for attempt in attempts if attempt.state == "live"], "an attempt is still live"
    steps = f"{workspace.root('internal')}/steps"
    records = [name for name in storage.walk(steps) if name.endswith("/record.json")]
    commits = Counter(attempt.key for attempt in attempts if attempt.state == "done")
    assert commits == Counter(name.partition("/")[0] for name in records), "the catalog and the namespace disagree"
    assert list(commits.values()) == [1] * CALLS, f"a step was committed twice: {commits}"
    for name in records:
        output: Ref = workspace.keyring.load(storage, f"{steps}/{name}", Record).output
        files = workspace.artifacts.files(output)
        faulty = wrong_files(storage, Folder(output.address).out, files, hash_after=0)
        assert not faulty, f"{name} points at missing bytes"
