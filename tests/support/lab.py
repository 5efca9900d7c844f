"""A lab is a researcher's folder, with the `arno` command as they would use it."""

import base64
import contextvars
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import invalidate_caches
from pathlib import Path

import pytest

from arno import cli
from arno.engine.workspace import Workspace
from infra.testbed.daemons import wait_for
from infra.testbed.users import as_root
from support.drivers import Forked

REPOSITORY = Path(__file__).parents[2]
SOURCE_FOLDERS = {"src/arno": "arno", "flows": "arno/flows", "tasks": "arno/tasks", "catalog": "arno/catalog"}
REAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
from arno import Context, Needs, Ref, flow, publish, source, step
"""


def unavailable(reason):
    """Skip the test because something that it needs is missing, or in CI fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    else:
        pytest.skip(reason)


def until(condition, seconds=200):
    """Wait until `condition` returns something true, and raise TimeoutError after `seconds`."""
    wait_for(condition, getattr(condition, "__name__", "a condition"), seconds)


def opened(data):
    """Return a stored file's bytes in a form that can be searched, unpacking a signed envelope, Parquet or a zip."""
    if data.startswith(b'{"format":1,"payload"'):
        return base64.b64decode(json.loads(data)["payload"])
    if data.startswith(b"PAR1"):
        import pyarrow.parquet as pq

        return repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return data


def holders(folder, word="PLANTED"):
    """Return the files under `folder` that hold `word`, whatever its case, even within an envelope or an archive."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if word.lower().encode() in opened(file.read_bytes()).lower()]


@dataclass
class Answer:
    """An answer holds a command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @cached_property
    def json(self):
        return json.loads(self.out)

    @property
    def result(self):
        return self.json["result"]

    @property
    def steps(self):
        return self.json["steps"]

    @property
    def states(self):
        return [step["state"] for step in self.steps]

    def step(self, name):
        """Return the first of the run's steps that is named `name`."""
        return next(step for step in self.steps if step["name"] == name)

    def endings(self, name):
        """Return the state of each attempt of the first step that is named `name`."""
        return [attempt["state"] for attempt in self.step(name)["attempts"]]


class Driver:
    """A driver runs a command in a session of its own, and keeps what it prints.

    With `forked`, `argv` holds only the arguments of `arno`, which is forked from a warm process, and `env` is unused.
    """

    def __init__(self, argv, env=None, forked=False):
        self.files = [tempfile.NamedTemporaryFile("a+") for _ in range(2)]  # noqa: SIM115
        if forked:
            self.process = Forked(list(map(str, argv)), self.files)
            return
        self.process = subprocess.Popen(
            list(map(str, argv)),
            stdout=self.files[0],
            stderr=self.files[1],
            env=env,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def _text(self, number):
        """Return what the command has printed so far: to standard output for `number` 0, and to standard error for 1."""
        return os.pread(self.files[number].fileno(), 10**8, 0).decode()

    @property
    def err(self):
        return self._text(1)

    @as_root()
    def signal(self, number):
        """Send the signal `number` to the command's whole process group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def wait(self, expect=0):
        """Wait for the command to end and return its Answer. Assert that its status is `expect`, unless that is None."""
        answer = Answer(self.process.wait(400), self._text(0), self.err)
        assert expect is None or answer.status == expect, answer.err
        return answer


@contextmanager
def _own_process_state(folder):
    """Restore the path, environment and working folder after the block, and forget the test's own modules.

    Those are the modules that were imported from `folder`, or from Arno's temporary copies of code.
    """
    path = list(sys.path)
    environment = dict(os.environ)
    cwd = os.getcwd()
    invalidate_caches()
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            if name in _KEPT:
                continue
            places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
            if any(str(folder) in str(place) or "arno-code-" in str(place) for place in places):
                del sys.modules[name]
        sys.path[:] = path
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(cwd)


_KEPT = ("torch.ops", "torch.classes")


class Lab:
    def __init__(self, folder, home):
        self.folder = folder
        self.home = home
        self.drivers = []

    def write(self, name, text):
        """Write `text`, dedented, to the file `name` in the lab's folder, and return its path."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def code(self, text, name="flow.py"):
        """Write a Python file that starts with the usual imports of a flow, and return its path."""
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def edit(self, name, old, new):
        """Replace every `old` by `new` in the file `name`, and assert that there was one."""
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def overlay(self, text):
        """Write `text` as the user's own site file, in their ARNO_HOME."""
        self.home.mkdir(exist_ok=True)
        (self.home / "site.toml").write_text(textwrap.dedent(text))

    def text(self, *words, expect=0):
        """Run an `arno` command in this process, which spares its start-up, and return its Answer.

        Assert that the exit status is `expect`, unless that is None.
        """
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            saved = os.dup(1)
            os.dup2(out.fileno(), 1)
            try:
                with _own_process_state(self.folder.parent), redirect_stdout(out), redirect_stderr(err):
                    status = contextvars.copy_context().run(cli.main, list(map(str, words)))
            finally:
                os.dup2(saved, 1)
                os.close(saved)
            out.seek(0)
            err.seek(0)
            answer = Answer(status, out.read(), err.read())
        assert expect is None or status == expect, answer.err or answer.out
        return answer

    def arno(self, *words, expect=0):
        """Run an `arno` command with `--json` in this process, and return its Answer."""
        return self.text(*words, "--json", expect=expect)

    def run(self, *words, expect=0):
        """Run the flow `flow.py:main` with the flags `words`, and return its Answer."""
        return self.arno("run", "flow.py:main", *words, expect=expect)

    def typing(self, keys, *words):
        """Run an `arno` command in its own process with `keys` as input, and return its status and all it printed."""
        streams = {"input": keys, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, "-m", "arno", *words], text=True, timeout=200, **streams)
        return done.returncode, done.stdout

    def spawn(self, *argv, env=None):
        """Start any command in the background, and return its Driver."""
        driver = Driver(argv, env)
        self.drivers.append(driver)
        return driver

    def start(self, *words):
        """Start an `arno` command with `--json` in the background, by default the lab's flow, and return its Driver."""
        words = words or ("run", "flow.py:main")
        driver = Driver(["--json", *words], forked=True)
        self.drivers.append(driver)
        return driver

    @property
    def workspace(self):
        return Workspace()

    def live(self, name=None):
        """Return the newest run's attempts that are under way, of every step or only of the step `name`."""
        index = self.workspace.index
        calls = []
        for run in index.runs(1):
            calls += [call for call in index.calls(run.id) if name in (None, call.name)]
        attempts = []
        for call in calls:
            attempts += index.attempts(call.key, call.generation)
        return [attempt for attempt in attempts if attempt.state == "live"]

    def close(self):
        """Kill the commands that are still running, and open the gate for any step that waits at it."""
        for driver in self.drivers:
            if driver.process.poll() is None:
                with suppress(ProcessLookupError):
                    driver.kill()
            for file in driver.files:
                file.close()
        # Steps that wait at a gate end by themselves once it is open.
        (self.folder / "gate").touch()
