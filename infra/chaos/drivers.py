"""The campaign drives its flow in two ways: by a command that stays with the run, and with `--detach`."""

import os
import re
import signal
from contextlib import suppress

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.index import Index
from arno.system import host
from infra.chaos.people import Command, Person
from infra.testbed.mirror import MIRROR

# The flow's packages come from a folder, since the testbed has no network.
_PACKAGES = {"UV_FIND_LINKS": str(MIRROR / "wheels"), "UV_OFFLINE": "1"}


def kill_driver_of(index: Index, run_id: str) -> bool:
    """Kill the process that drives one of the campaign's runs, and return whether that process was alive."""
    query = sa.select(schema.runs.c.driver).where(schema.runs.c.id == run_id)
    driver = index.read(lambda connection: connection.scalar(query)) or ""
    token = driver.partition("/")[2]
    if token and host.is_alive(token):
        with suppress(ProcessLookupError):
            os.kill(int(token.partition(":")[0]), signal.SIGKILL)
            return True
    return False


class Driver:
    """This runs `arno run` or `arno resume`, as `words` say, in a command that stays until the run ends."""

    def __init__(self, person: Person, index: Index, *words: object) -> None:
        self.person = person
        self.index = index
        self.command = self._start(*words)

    def _start(self, *words: object) -> Command:
        return Command(self.person, *words, "--json", "--project", self.index.project, **_PACKAGES)

    @property
    def is_running(self) -> bool:
        return self.command.is_running

    @property
    def has_failed(self) -> bool:
        return not self.is_running and bool(self.command.process.returncode)

    @property
    def log(self) -> str:
        return self.command.log

    @property
    def run_id(self) -> str | None:
        """The id of the run, or None if the driver has not yet begun one."""
        found = re.search(r"Run (\w{12}) ", self.log)
        return found[1] if found else None

    def kill(self) -> bool:
        """Kill the driver, and return whether it was there to be killed."""
        was_running = self.is_running
        self.command.kill()
        return was_running

    def result(self) -> dict:
        """Assert that the run is done, and return what its flow returned."""
        return self.command.result()["result"]


class DetachedDriver(Driver):
    """This starts the run with `--detach`, and then watches it with `arno show --follow`."""

    def __init__(self, person: Person, index: Index, *words: object) -> None:
        super().__init__(person, index, *words, "--detach")
        self._run_id: str | None = None

    @property
    def is_running(self) -> bool:
        if not self._run_id and self.command.process.poll() == 0:
            self._run_id = self.command.result()["id"]
            self.command = self._start("show", self._run_id, "--follow")
        return self.command.process.returncode is None and (not self._run_id or self.command.is_running)

    @property
    def log(self) -> str:
        """What the last command printed, and then the error that the run has recorded, if any."""
        error = self.index.run(self._run_id).error if self._run_id else None
        return f"{self.command.log}{error or ''}"

    @property
    def run_id(self) -> str | None:
        return self._run_id

    def kill(self) -> bool:
        """Kill the driver if it has begun its run, and wait for the command that follows the run to notice."""
        if not (self.is_running and self._run_id and kill_driver_of(self.index, self._run_id)):
            return False
        self.command.process.wait(120)
        return True
