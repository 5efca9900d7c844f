"""The campaign runs its commands as the testbed's ordinary users."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from infra.testbed.campus import Campus


@dataclass(frozen=True)
class Person:
    """A person is a user who runs commands, with their environment variables. With no name, it is the current user."""

    name: str | None = None
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def named(cls, campus: Campus, name: str) -> "Person":
        """Set up the user `name` with a trusted key and a small disk as their working folder, and return the person."""
        home = campus.home_of(name)
        work = home / "arno/work"
        work.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", work], check=True)
        for folder in (work.parent, work):
            shutil.chown(folder, name)
        folders = {"HOME": str(home), "ARNO_HOME": str(work.parent), "PREFECT_HOME": f"{home}/prefect"}
        variables = campus.variables_of(name) | folders | {"USER": name, "LOGNAME": name}
        person = cls(name, tuple(variables.items()))
        key = Command(person, "site", "key", "--json").result()["file"]
        shutil.copy(key, campus.folder / f"keys/{name}.pub")
        return person

    @property
    def work(self) -> Path:
        """Return the working folder within this person's ARNO_HOME."""
        return Path((os.environ | dict(self.variables))["ARNO_HOME"], "work")


class Command:
    """This starts `arno` with `words` as `person`, and keeps what it prints. The command runs in the background."""

    def __init__(self, person: Person, *words: object, **variables: str) -> None:
        self.person = person
        self.words = list(map(str, words))
        self._out = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self._err = tempfile.TemporaryFile("a+")  # noqa: SIM115
        user = pwd.getpwnam(person.name) if person.name else None
        self.process = subprocess.Popen(
            [sys.executable, "-m", "arno", *self.words],
            env=os.environ | dict(person.variables) | variables,
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            cwd=user and dict(person.variables)["HOME"],
            user=user and user.pw_uid,
            group=user and user.pw_gid,
            extra_groups=user and os.getgrouplist(user.pw_name, user.pw_gid),
        )

    @property
    def out(self) -> str:
        """Return what the command has written to standard output so far."""
        return os.pread(self._out.fileno(), 10**8, 0).decode()

    @property
    def log(self) -> str:
        """Return what the command has written to standard error so far."""
        return os.pread(self._err.fileno(), 10**8, 0).decode()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def result(self) -> dict:
        """Wait for the command to end, assert that it succeeded, and return the JSON that it printed."""
        assert not self.process.wait(), f"arno {' '.join(self.words)} failed:\n{self.log[-6000:]}"
        return json.loads(self.out)
