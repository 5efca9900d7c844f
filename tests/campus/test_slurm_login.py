"""A login node that Arno cannot enter by itself. A key that only the user holds stands for their second factor."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.lab import until

GATED = """
    @step(on="xe9640")
    def work(gate):
        print("working")
        while not os.path.exists(gate): time.sleep(0.1)
    @flow
    def main(): work(os.path.abspath("gate"))
"""


@pytest.fixture
def short_home(site_lab, monkeypatch):
    """A socket's path must be short."""
    site_lab.home = Path(tempfile.mkdtemp(prefix="arno-"))
    monkeypatch.setenv("ARNO_HOME", str(site_lab.home))
    yield site_lab.home
    shutil.rmtree(site_lab.home)


def denials(campus):
    return (campus.daemons.folder / "sshd.log").read_text().count("Connection closed by authenticating user")


@pytest.mark.parametrize("own_socket", [True, False], ids=["the user's socket", "Arno's socket"])
def test_a_run_waits_for_a_login_and_uses_that_connection(site_lab, campus, short_home, own_socket):
    settings = (Path.home() / "ssh/config").read_text().replace(f"{Path.home()}/ssh/user", "none")
    config = site_lab.write("config", settings + f"ControlPath {short_home}/mine\n" * own_socket)
    site_lab.overlay(f"targets.xe9640.ssh = {json.dumps(['-F', str(config), 'login'])}")
    site_lab.code(GATED)
    before = denials(campus)
    driver = site_lab.start()

    def log_in(times):
        until(lambda: driver.err.count("needs you to log in") >= times)
        time.sleep(2)  # in which a careless client would try again
        assert denials(campus) - before == times
        _, *words = shlex.split(re.findall(r"for Arno to use:\n +(ssh .* login)\n", driver.err)[-1])
        assert ("ControlPath" in " ".join(words)) != own_socket
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["ssh", "-i", Path.home() / "ssh/user", *words], check=True, **quiet)
        return ["ssh", "-O", "exit", *words[1:]]

    log_out = log_in(1)
    until(lambda: "working" in driver.err)
    subprocess.run(log_out, check=True)
    log_in(2)
    site_lab.write("gate", "")
    assert driver.wait().endings("work") == ["done"]
    subprocess.run(log_out, check=True)
