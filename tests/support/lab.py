"""A researcher's folder, and the `arno` command as they would use it."""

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
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def until(condition, seconds=200):
    wait_for(condition, getattr(condition, "__name__", "a condition"), seconds)


def opened(data):
    """A stored file's bytes, with those that a signature's envelope or a compressed table hides."""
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
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if word.lower().encode() in opened(file.read_bytes()).lower()]


@dataclass
class Answer:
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
        return next(step for step in self.steps if step["name"] == name)

    def endings(self, name):
        return [attempt["state"] for attempt in self.step(name)["attempts"]]


class Driver:
    """`arno` in a process of its own."""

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
        return os.pread(self.files[number].fileno(), 10**8, 0).decode()

    @property
    def err(self):
        return self._text(1)

    @as_root()
    def signal(self, number):
        os.killpg(self.process.pid, number)  # to the group, as a terminal does

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def wait(self, expect=0):
        answer = Answer(self.process.wait(400), self._text(0), self.err)
        assert expect is None or answer.status == expect, answer.err
        return answer


@contextmanager
def _own_process_state(folder):
    path, environment, cwd = list(sys.path), dict(os.environ), os.getcwd()
    invalidate_caches()
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            places = [vars(module).get("__file__"), *vars(module).get("__path__", ())] if name not in _KEPT else []
            if any(str(folder) in str(place) or "arno-code-" in str(place) for place in places):
                del sys.modules[name]
        sys.path[:] = path
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(cwd)


_KEPT = ("torch.ops", "torch.classes")


class Lab:
    def __init__(self, folder, home):
        self.folder, self.home, self.drivers = folder, home, []

    def write(self, name, text):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def code(self, text, name="flow.py"):
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def overlay(self, text):
        self.home.mkdir(exist_ok=True)
        (self.home / "site.toml").write_text(textwrap.dedent(text))

    def text(self, *words, expect=0):
        """A command, in this process to spare the start-up of each."""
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
        return self.text(*words, "--json", expect=expect)

    def run(self, *words, expect=0):
        return self.arno("run", "flow.py:main", *words, expect=expect)

    def typing(self, keys, *words):
        """A command in a process of its own that reads the keyboard. Gives its status and all that it printed."""
        streams = {"input": keys, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, "-m", "arno", *words], text=True, timeout=200, **streams)
        return done.returncode, done.stdout

    def spawn(self, *argv, env=None):
        self.drivers.append(driver := Driver(argv, env))
        return driver

    def start(self, *words):
        self.drivers.append(driver := Driver(["--json", *(words or ("run", "flow.py:main"))], forked=True))
        return driver

    @property
    def workspace(self):
        return Workspace()

    def live(self, name=None):
        """The attempts of the newest run that are under way."""
        index = self.workspace.index
        calls = [call for run in index.runs(1) for call in index.calls(run.id) if name in (None, call.name)]
        return [a for call in calls for a in index.attempts(call.key, call.generation) if a.state == "live"]

    def close(self):
        for driver in self.drivers:
            if driver.process.poll() is None:
                with suppress(ProcessLookupError):
                    driver.kill()
            for file in driver.files:
                file.close()
        # Steps that wait at a gate end by themselves once it is open.
        (self.folder / "gate").touch()
