"""A build of an environment that is interrupted is tried again, and one that cannot succeed is not."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock
from urllib.error import HTTPError

import installer
import pytest

from arno.backends.protocol import JobState
from arno.engine.scheduler import worker_reports
from arno.system.waiting import Away
from arno.worker.environments import bootstrap, building, wheel_installing
from support.indexes import write_wheel


def is_tried_again(status):
    """Tell whether the driver tries a call again whose job has ended with this status, and has written nothing."""
    storage = Mock(**{"stat.return_value": None})
    attempt = Mock(address="internal/default/steps/key/1/1")
    return not worker_reports.never_started(storage, attempt, JobState("ended", status=status))


def status_of_build(monkeypatch, work):
    """Return the exit status of a build that calls `work` in place of installing a recipe."""
    monkeypatch.setattr(building, "Storage", Mock())
    monkeypatch.setattr(building, "Access", Mock())
    monkeypatch.setattr(building, "Builder", lambda *_: Mock(build=work))
    with pytest.raises(SystemExit) as ended:
        building.build({"access": {}, "recipe": "recipe"}, "folder", [])
    return ended.value.code


def test_a_build_is_tried_again_if_a_process_that_installs_wheels_is_killed(monkeypatch, tmp_path):
    wheel = write_wheel(tmp_path, "shapes", "1.0")
    monkeypatch.setattr(installer, "install", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    status = status_of_build(monkeypatch, lambda: list(wheel_installing.install_all([wheel], tmp_path, tmp_path)))
    assert is_tried_again(status)


@pytest.mark.parametrize(("script", "expected"), [("kill -KILL $$", True), ("kill -TERM $$", True), ("exit 1", False)])
def test_a_build_is_tried_again_if_its_program_is_killed_and_not_if_that_fails(monkeypatch, script, expected):
    status = status_of_build(monkeypatch, lambda: building._run(["/bin/sh", "-c", script], {}))
    assert is_tried_again(status) == expected


def test_a_build_is_tried_again_if_the_storage_stays_away(monkeypatch):
    assert is_tried_again(status_of_build(monkeypatch, Mock(side_effect=Away("The storage does not answer."))))


def fetch_worker(monkeypatch, answers, outage_seconds):
    """Fetch the worker from a server that gives these HTTP statuses in turn. For None it drops the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status := answers.pop(0):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(b"the worker")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        s3 = {"profile": None, "region": "here", "endpoint": f"http://127.0.0.1:{server.server_port}"}
        plan = {"files": "s3://bucket/files", "worker": "abc", "access": {"s3": s3, "outage_seconds": outage_seconds}}
        try:
            return bootstrap._read_worker(plan)
        finally:
            server.shutdown()


def test_fetching_the_worker_waits_out_an_outage(monkeypatch):
    assert fetch_worker(monkeypatch, [503, None, 200], outage_seconds=60) == b"the worker"


def test_a_job_is_tried_again_if_the_outage_lasts(monkeypatch):
    with pytest.raises(SystemExit) as ended:
        fetch_worker(monkeypatch, [503], outage_seconds=0)
    assert is_tried_again(ended.value.code)


def test_a_denial_of_the_worker_is_not_waited_out(monkeypatch):
    with pytest.raises(HTTPError, match="403"):
        fetch_worker(monkeypatch, [403, 200], outage_seconds=60)
