"""Prefect's server goes away at the worst moment. `tests/campus` has a real outage."""

import threading

import httpx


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
