"""Commands that the campaign runs as one of the testbed's ordinary users."""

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
    """With no name, it is whoever runs the campaign."""

    name: str | None = None
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def named(cls, campus: Campus, name: str) -> "Person":
        """Their key is trusted, and their working folder is a small disk of its own."""
        home = campus.home_of(name)
        (work := home / "arno/work").mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", work], check=True)
        for folder in (work.parent, work):
            shutil.chown(folder, name)
        own = {"HOME": str(home), "ARNO_HOME": str(work.parent), "PREFECT_HOME": f"{home}/prefect"}
        person = cls(name, tuple((campus.variables_of(name) | own | {"USER": name, "LOGNAME": name}).items()))
        key = Command(person, "site", "key", "--json").result()["file"]
        shutil.copy(key, campus.folder / f"keys/{name}.pub")
        return person

    @property
    def work(self) -> Path:
        return Path((os.environ | dict(self.variables))["ARNO_HOME"], "work")


class Command:
    def __init__(self, person: Person, *words: object) -> None:
        self.person, self.words = person, list(map(str, words))
        self._out, self._err = (tempfile.TemporaryFile("a+") for _ in range(2))  # noqa: SIM115
        user = pwd.getpwnam(person.name) if person.name else None
        self.process = subprocess.Popen(
            [sys.executable, "-m", "arno", *self.words],
            env=os.environ | dict(person.variables),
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
        return os.pread(self._out.fileno(), 10**8, 0).decode()

    @property
    def log(self) -> str:
        return os.pread(self._err.fileno(), 10**8, 0).decode()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def result(self) -> dict:
        assert not self.process.wait(), f"arno {' '.join(self.words)} failed:\n{self.log[-6000:]}"
        return json.loads(self.out)
