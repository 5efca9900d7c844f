"""The library is a collection that is indexed, withdrawn from and cleaned up over and over, while it is searched."""

import itertools
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import httpx

from infra.chaos.people import Command, Person
from infra.chaos.troubles import Troubles
from infra.testbed.campus import HERE, Campus
from infra.testbed.daemons import wait_for

_PORT = 18400
_LASTING = 3  # So many documents are never withdrawn, and every search must find them.


class Library:
    """A library changes and searches one collection in two threads until `close`, and lists errors in `troubles`."""

    def __init__(self, campus: Campus, keeper: Person) -> None:
        self.keeper = keeper
        self.project = ("--project", campus.add_project("library"))
        self.folder = campus.home_of(str(keeper.name)) / "documents"
        self.model = campus.folder / "model"
        subprocess.run(
            [sys.executable, "-P", HERE.parents[1] / "tests/support/corpora.py", self.model],
            check=True,
            capture_output=True,
        )
        subprocess.run(["chmod", "-R", "a+rX", self.model], check=True)
        self.folder.mkdir()
        shutil.chown(self.folder, keeper.name)
        self.command: Command | None = None
        self.withdrawn: list[str] = []
        self.troubles = Troubles()
        self.searches = 0
        self.over = threading.Event()
        for number in range(_LASTING):
            (self.folder / f"lasting-{number}.txt").write_text(f"river lasting {number}")
        self._index()
        self.portal = Command(keeper, "portal", "--port", _PORT, *self.project)
        wait_for(lambda: "token=" in self.portal.out, "the portal")
        self.threads = [self.troubles.start_thread(work) for work in (self._keep, self._read)]

    def _do(self, *words: object) -> None:
        """Run an `arno` command as the keeper, and raise AssertionError if it fails.

        The command is repeated if it is killed or meets a full disk, or if a withdrawal leaves something for next time.
        """
        while True:
            command = Command(self.keeper, *words, *self.project, "--json")
            self.command = command
            status = command.process.wait()
            if status:
                print(f"arno {words[0]} ended with {status}: {command.log.strip()[-300:]!r}", flush=True)
            left: list[str] = []
            if words[0] == "withdraw" and status == 1 and command.out:
                left = json.loads(command.out)["left"]
            if left:
                print(f"A withdrawal left: {left[0][:200]}", flush=True)
            elif status != -signal.SIGKILL and not (status and is_disk_full(command.log)):
                command.result()
                return

    def _index(self) -> None:
        self._do("run", "index", "--name", "library", "--source", self.folder, "--model", self.model)

    def _keep(self) -> None:
        """Until the library closes, keep indexing a document with a new word, withdrawing it and running `gc`."""
        for number in itertools.count():
            if self.over.wait(10):
                return
            word = f"secret{number}word"
            file = Path(self.folder, "passing.txt")
            file.write_text(f"river {word}")
            self._index()
            self._do("withdraw", file, "--yes")
            self.withdrawn.append(word)
            self._do("gc", "--delete", "--grace-hours", 0, "--keep-days", 0)

    def _read(self) -> None:
        """Search until the library closes, and complain of an error, a missing document or a withdrawn word."""
        token = self.portal.out.split()[-1].partition("token=")[2]
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=300) as client:
            wait_for(
                lambda: subprocess.run(["curl", "-fs", f"127.0.0.1:{_PORT}/healthz"], capture_output=True, check=True),
                "the portal",
            )
            while not self.over.wait(0.5):
                gone = list(self.withdrawn)
                answer = client.get(f"http://127.0.0.1:{_PORT}/api/collections/library/search", params={"q": "river"})
                self.searches += 1
                if answer.status_code != 200 or answer.text.count('"id":"lasting-') != _LASTING:
                    self.troubles.add(
                        f"A reader got {answer.status_code}: {answer.text[:300]}\n{self.portal.log[-3000:]}"
                    )
                for word in gone:
                    if word in answer.text:
                        self.troubles.add(f"A reader saw {word}, which was withdrawn")

    def kill_command(self) -> str | None:
        """Kill the keeper's running command and return its name, such as `index`, or return None if none is running."""
        command = self.command
        if not (command and command.is_running):
            return None
        command.kill()
        return "index" if command.words[0] == "run" else command.words[0]

    def close(self) -> None:
        """Stop changing and searching the collection, and kill the portal."""
        self.over.set()
        for thread in self.threads:
            thread.join(300)
        self.portal.kill()


def is_disk_full(log: str) -> bool:
    """Tell whether the end of a command's log says that a disk or a quota is full."""
    return bool(re.search(r"disk (or the quota that holds .* )?is full|No space left", log[-3000:]))
