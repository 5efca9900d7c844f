"""Prefect's server goes away at the worst moment. `tests/campus` has a real outage."""

import threading

import httpx
import pytest

from arno import Refused
from arno.engine.runs.flow_names import find_flow


def test_a_run_starts_though_prefect_goes_away_just_after_its_first_answer(lab, monkeypatch):
    send = httpx.HTTPTransport.handle_request
    asked = []

    def refuse_the_second(transport, request):
        if threading.current_thread() is threading.main_thread():
            asked.append(request.url.path)
            if len(asked) == 2:
                raise httpx.ConnectError("Connection refused")
        return send(transport, request)

    lab.code("@step\ndef one(ctx): return 1\n@flow\ndef main(): return one().value")
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", refuse_the_second)
    assert lab.arno("run", "flow.py:main").result == 1
    assert asked[0] == "/api/health"
    assert asked[1] == asked[2]


@pytest.fixture
def refusals(monkeypatch):
    """Have Prefect refuse the first two checks of its health, and give the refusals that are still to come."""
    send = httpx.HTTPTransport.handle_request
    left = [httpx.ConnectError("Connection refused")] * 2

    def refuse_at_first(transport, request):
        if left and request.url.path == "/api/health":
            raise left.pop()
        return send(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", refuse_at_first)
    return left


def test_a_run_is_detached_once_prefect_is_back(lab, refusals):
    lab.code("@flow\ndef main(): return 1")
    started = lab.run("--detach")
    assert refusals == []
    assert lab.arno("show", started.json["id"], "--follow").result == 1


def test_handing_a_run_over_waits_until_prefect_is_back(lab, refusals):
    lab.code("@flow\ndef main(): return 1")
    with pytest.raises(Refused, match="Prefect has no deployment"):
        find_flow("flow.py:main").detach()
    assert refusals == []
