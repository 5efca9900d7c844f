import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from arno import host
from support.lab import until


def answers_to_writes_that_meet(client):
    flow = client.post("/api/flows/", json={"name": "f"}).json()["id"]
    deployment = client.post("/api/deployments/", json={"name": "d", "flow_id": flow}).json()["id"]
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda _: client.post(f"/api/deployments/{deployment}/create_flow_run", json={}), range(20))
        return [answer.status_code for answer in answers]


def test_a_private_server_starts_on_demand_stays_and_exits_when_idle(lab):
    lab.code("@step\ndef one(): return 1\n@flow\ndef main(): return one().value")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    env["ARNO_PREFECT_IDLE_MINUTES"] = "0.2"
    state = lab.home / "prefect" / "server.json"
    try:
        drivers = [lab.spawn("arno", "run", "flow.py:main", "--json", env=env) for _ in range(2)]
        answers = [driver.wait() for driver in drivers]
        assert sum("Starting a local Prefect server" in answer.err for answer in answers) == 1
        found = lab.spawn("arno", "ui", "--json", env=env).wait().json
        password = Path(found["password_file"])
        assert found["url"].startswith("http://127.0.0.1:")
        assert password.stat().st_mode & 0o077 == 0
        assert not any("Traceback" in a.err or password.read_text() in a.err + a.out for a in answers)
        with httpx.Client(base_url=found["url"], trust_env=False, timeout=60) as client:
            assert client.post("/api/flow_runs/count").status_code == 401
            auth = tuple(password.read_text().split(":"))
            assert client.post("/api/flow_runs/count", auth=auth).json() == 2
            until(lambda: client.post("/api/task_runs/count", auth=auth).json() >= 3)
            assert client.get("/api/admin/settings", auth=auth).json()["server"]["analytics_enabled"] is False
            client.auth = auth
            assert answers_to_writes_that_meet(client) == [201] * 20
            assert client.post("/api/flow_runs/count").json() == 22
        until(lambda: not host.is_alive(json.loads(state.read_text())["process"]))
    finally:
        if state.exists() and host.is_alive(token := json.loads(state.read_text())["process"]):
            os.kill(int(token.partition(":")[0]), signal.SIGKILL)
