"""An environment is built once, by one of the processes that want it, and is never seen half built."""

import os
import signal
import subprocess
import sys
import time

import pytest

from arno.worker.environments import bootstrap

# The builder writes its second file late, and each process looks at both as soon as it is let go on.
RACE = """
import os, runpy, sys, time
build_once = runpy.run_path(sys.argv[1])["build_once"]
link, log, count = sys.argv[2:]
def build(folder):
    with open(log, "a") as file:
        file.write(f"{os.getpid()}\\n")
    open(f"{folder}/first", "w").close()
    time.sleep(1 if int(count) > 1 else 600)
    open(f"{folder}/second", "w").close()
gate, opener = os.pipe()
children = []
for _ in range(int(count)):
    if not (child := os.fork()):
        os.close(opener)
        os.read(gate, 1)
        build_once(link, build)
        os._exit(0 if {"first", "second"} <= set(os.listdir(link)) else 1)
    children.append(child)
os.close(opener)
sys.exit(any(os.waitpid(child, 0)[1] for child in children))
"""


def race(tmp_path, count):
    words = [bootstrap.__file__, tmp_path / "environment", tmp_path / "builders", str(count)]
    return subprocess.Popen([sys.executable, "-I", "-c", RACE, *words])


def test_two_hundred_processes_that_start_at_once_build_it_once_and_see_it_whole(tmp_path):
    assert race(tmp_path, 200).wait() == 0
    assert len((tmp_path / "builders").read_text().split()) == 1
    assert sorted(os.listdir(tmp_path)) == ["builders", "environment", "environment.1"]


def test_a_builder_that_is_killed_is_replaced(tmp_path):
    parent = race(tmp_path, 1)
    while not (tmp_path / "environment.1/first").exists():
        time.sleep(0.01)
    os.kill(int((tmp_path / "builders").read_text()), signal.SIGKILL)
    parent.wait()
    assert race(tmp_path, 5).wait() == 0
    assert os.readlink(tmp_path / "environment") == "environment.2"
    assert len((tmp_path / "builders").read_text().split()) == 2


def test_a_silent_builder_on_another_machine_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "_SILENCE_SECONDS", 0.2)
    (tmp_path / "environment.1").mkdir()
    (tmp_path / "environment.1/builder").symlink_to("another-node 1 1")
    bootstrap.build_once(str(tmp_path / "environment"), lambda folder: None)
    assert os.readlink(tmp_path / "environment") == "environment.2"


def test_a_builder_that_was_given_up_for_dead_leaves_the_published_one_alone(tmp_path):
    def lose_the_race(folder):
        (tmp_path / "environment.2").mkdir()
        (tmp_path / "environment").symlink_to("environment.2")

    bootstrap.build_once(str(tmp_path / "environment"), lose_the_race)
    assert sorted(os.listdir(tmp_path)) == ["environment", "environment.2"]


def test_a_build_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(SystemExit):
        bootstrap.build_once(str(tmp_path / "environment"), sys.exit)
    assert os.listdir(tmp_path) == []
