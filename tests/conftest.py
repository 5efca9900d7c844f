"""The tests run in a network namespace that holds only loopback, where the machine allows one."""

import gc
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from arno.collection.answers import reading_models
from infra.testbed import isolation, kubernetes, users
from infra.testbed.campus import Campus, missing
from support import people
from support.chats import write_chat_model
from support.corpora import write_model
from support.indexes import Index
from support.lab import REAL_MODEL, Lab, unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the command does
FOLDER = Path(tempfile.mkdtemp(prefix="arno-"))  # short, because Ray puts sockets in it


def pytest_configure(config):
    # The downloads are made while there is still a network.
    fetch = f"from arno.models.hub import download; download({REAL_MODEL!r})"
    config.has_real_model = not subprocess.run([sys.executable, "-c", fetch], capture_output=True).returncode
    fetch = f"from arno.models.hub import download; list(map(download, {reading_models.NAMES!r}))"
    config.has_reading_models = not subprocess.run([sys.executable, "-c", fetch], capture_output=True).returncode
    config.isolated = isolation.enter_private()
    if config.isolated:
        isolation.share_python()
    for name in list(os.environ):
        if name.startswith(("ARNO_", "PREFECT_", "AWS_", "RAY_", "SLURM_")) and not name.startswith("ARNO_TEST"):
            del os.environ[name]
    os.environ.update(
        HF_HUB_OFFLINE="1", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true", PREFECT_HOME=str(FOLDER / "client")
    )
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # for those with another home
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # torch's threads spin otherwise, on cores that the other tests need
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    config.campus = Campus(FOLDER, frugal=True)
    if not config.isolated:  # the workers share the machine's ports
        with socket.create_server(("127.0.0.1", 0)) as free:
            config.campus.prefect_port = free.getsockname()[1]
    os.environ.update(config.campus.prefect_variables)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "campus":
            item.add_marker("campus")
        else:
            assert "campus" not in item.fixturenames, f"{item.nodeid} needs the testbed, so it belongs in tests/campus"


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    """Before a worker of xdist reports that it is done: it is interrupted a few seconds after that."""
    Campus(FOLDER).stop()
    shutil.rmtree(FOLDER, ignore_errors=True)


@pytest.fixture(scope="session")
def prefect_server(request):
    (campus := request.config.campus).start_prefect()
    yield campus
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # While the server is up. At exit they would retry it for minutes.
    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=20)


@pytest.fixture(scope="session")
def campus(request):
    if lacking := missing() or ["a network namespace"] * (not request.config.isolated):
        unavailable(f"The testbed lacks {', '.join(lacking)}. As root: make testbed-install")
    (campus := request.config.campus).start()
    return campus


@pytest.fixture(scope="session")
def pods(campus):
    """The campus, with Kubernetes too."""
    if not kubernetes.is_installed():
        unavailable("As root: infra/testbed/install-long")
    kubernetes.start(campus)
    return campus


@pytest.fixture(autouse=True)
def ordinary_user(request):
    """The campus tests act as a member of a group, since root's rights would hide a fault."""
    if request.path.parent.name != "campus":
        yield
        return
    if not (users.exist() and request.config.isolated):
        unavailable("The testbed lacks its users, or the rights of root. As root: make testbed-install")
    people.give(request.getfixturevalue("tmp_path"), users.ADA)
    with people.acting_as(users.ADA, request.config.campus):
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ARNO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def lab(tmp_path, home, monkeypatch, prefect_server):
    """A researcher's folder, with no site file."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield (lab := Lab(tmp_path / "project", home))
    lab.close()


@pytest.fixture
def on_campus(campus, home, monkeypatch):
    """The testbed's site, in a project of this test's own."""
    for name, value in campus.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ARNO_PROJECT", campus.add_project(f"p{secrets.token_hex(4)}"))
    return campus


@pytest.fixture
def package_index(tmp_path, monkeypatch):
    """The user's index of packages, which has two versions of `shapes`."""
    index = Index(tmp_path / "index")
    index.become_the_users(monkeypatch)
    index.add("shapes", "1.0", "def area(side): return side * side")
    index.add("shapes", "2.0", "def area(side): return side * side + 0.5")
    yield index
    index.close()


@pytest.fixture
def site_lab(lab, on_campus):
    return lab


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "tiny"
    write_model(folder)
    subprocess.run(["chmod", "-R", "a+rX", folder.parent], check=True)
    return folder


@pytest.fixture(scope="session")
def tiny_chat_model(tmp_path_factory):
    write_chat_model(folder := tmp_path_factory.mktemp("chat") / "tiny-chat")
    subprocess.run(["chmod", "-R", "a+rX", folder.parent], check=True)
    return folder


@pytest.fixture
def shared_data():
    if not (folder := os.environ.get("ARNO_TEST_DATA")) or not Path(folder).is_dir():
        pytest.skip("ARNO_TEST_DATA does not name the folder of public data")
    return Path(folder)
