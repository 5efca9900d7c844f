"""The portal's API in front of one running service. Each way in which other gateways have failed has a test here."""

import json
import os
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import openai
import pytest

from arno.services import keys
from support import portals
from support.lab import Lab, holders, until
from support.services import Served, events_of, failures, question, runtime_table, write_weights

SITE = """
[serving]
stall_seconds = 2
[portal.services.helper]
groups = ["students"]
requests_per_minute = 30
tokens_per_day = 1000
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory, prefect_server):
    top = tmp_path_factory.mktemp("gateway")
    lab = Lab(top / "project", top / "home")
    lab.folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARNO_HOME", str(lab.home))
        lab.overlay(SITE + runtime_table(lab.folder))
        served = Served(lab)
        served.start(write_weights(lab.folder / "first"))
        yield served
        served.close()
        lab.close()


def key_for(served, person):
    return served.lab.arno("service", "key", "helper", "--for", person).json["key"]


def requests_of(served, person, count):
    def own():
        return [each for each in served.requests(0) if each["user"] == person]

    until(lambda: len(own()) >= count, 30)
    return own()


def test_the_official_client_chats_and_streams_with_tool_calls(served):
    api = openai.OpenAI(base_url=served.url, api_key=served.key)
    assert [model.id for model in api.models.list()] == ["helper"]
    assert api.chat.completions.create(**question()).choices[0].message.content == "word word word "
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
    chunks = list(api.chat.completions.create(**question(stream=True, tools=tools)))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "word word word "
    assert chunks[-1].choices[0].delta.tool_calls[0].function.name == "look_up"


@pytest.mark.slow
def test_an_idle_connection_stays_open_for_longer_than_clients_keep_theirs(served):
    address = httpx.URL(served.url)
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        assert connection.recv(10_000).startswith(b"HTTP/1.1")
        connection.settimeout(7)  # httpx, and so OpenAI's client, uses a connection again within 5 s.
        with pytest.raises(TimeoutError):
            connection.recv(1)


def test_a_request_keeps_its_bytes_and_a_stream_its_fields(served):
    raw = '{"model":"helper",  "new_option": 1.50, "messages":[{"role":"user","content":"perché"}]}'
    with served.client() as api:
        assert api.post("chat/completions", content=raw.encode()).status_code == 200
    assert served.journal("asked")[-1]["raw"] == raw
    assert served.journal("asked")[-1]["authorization"] is None
    plain = events_of(served.ask(stream=True))
    assert all(event["novel_field"] == {"kept": True} and event["choices"] for event in plain)
    counted = events_of(served.ask(stream=True, stream_options={"include_usage": True}))
    assert counted[-1]["usage"]["completion_tokens"] == 3


def test_each_request_is_audited_with_its_route_and_no_text_is_stored(served):
    key = key_for(served, "audited@example.org")
    answer = served.ask("PLANTED tokens=4", key, {"X-Arno-Conversation": "chat-7"}, stream=True)
    assert served.ask("PLANTED poison", key).status_code == 500
    first, second = requests_of(served, "audited@example.org", 2)
    assert first["conversation"] == "chat-7"
    assert first["releases"] == [answer.headers["x-arno-model"]] == ["first"]
    assert first["digests"] == [answer.headers["x-arno-digest"]] == [served.plan().main.weights.digest]
    assert first["replica"] == answer.headers["x-arno-replica"]
    assert first["target"] == "local"
    assert first["detail"].startswith("it is the main model; it is the only target")
    assert (first["prompt_tokens"], first["answer_tokens"]) == (7, 4)
    assert second["outcome"] == "failed"
    usage = served.lab.arno("usage", "--by", "user").json["usage"]
    assert next(row["answer_tokens"] for row in usage if row["user"] == "audited@example.org") == 4
    assert holders(served.lab.home) == []
    assert holders(served.lab.home, key) == []
    assert served.lab.arno("verify").status == 0


def test_anthropics_form_passes_where_the_runtime_has_it_and_another_path_says_so(served):
    with portals.client(served.url, **{"x-api-key": served.key}) as api:
        assert api.post("messages", json=question()).json()["content"][0]["text"] == "word"
        absent = api.post("responses", json={"model": "helper", "input": "Hi"})
        assert (absent.status_code, absent.json()["error"]["message"]) == (
            404,
            "This model's runtime, quick, does not have /v1/responses.",
        )
        assert "is a model for chat" in api.post("embeddings", json={"model": "helper", "input": "Hi"}).text


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not JSON"),
        (b"[]", 400, "names a"),
        (json.dumps(question(model="other")).encode(), 404, "no model named other"),
        (json.dumps(question(model="helper:none")).encode(), 404, "no model named helper:none"),
        (b'{"model": "helper", "messages": "Hi"}', 400, "messages must be a list"),
        (
            json.dumps(question([{"type": "image_url", "image_url": {"url": "/etc/hostname"}}])).encode(),
            400,
            "data: URL",
        ),
        (b" " * 20_000_001, 413, "may have"),
    ],
    ids=range(7),
)
def test_a_bad_request_is_told_its_fault(served, body, status, words):
    with served.client() as api:
        answer = api.post("chat/completions", content=body)
    assert answer.status_code == status
    assert words in answer.json()["error"]["message"]


def test_a_key_is_needed_and_a_revoked_one_stops_working(served):
    with portals.client(served.url) as api:
        assert api.get("models").status_code == 401
    assert served.ask(key="arno-key-../../mistyped").status_code == 401
    key = key_for(served, "leaver@example.org")
    assert served.ask(key=key).status_code == 200
    assert "Revoked" in served.lab.text("service", "key", "--revoke", "leaver@example.org").out
    until(lambda: served.ask(key=key).status_code == 401, 10)


@pytest.mark.parametrize("stream", [True, False])
def test_generation_stops_when_the_client_leaves_and_its_reservation_is_freed(served, stream):
    key = key_for(served, f"impatient-{stream}")
    left = len(served.journal("left"))
    with served.client(key) as api, pytest.raises(httpx.ReadTimeout):
        api.post("chat/completions", json=question("tokens=900 pause=2", max_tokens=900, stream=stream), timeout=0.5)
    until(lambda: len(served.journal("left")) > left, 10)
    assert requests_of(served, f"impatient-{stream}", 1)[0]["outcome"] == "left"
    assert served.ask(key=key, max_tokens=900).status_code == 200


def test_parallel_requests_cannot_overrun_a_persons_tokens(served):
    key = key_for(served, "greedy")
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda _: served.ask("tokens=300 pause=0.002", key, max_tokens=300), range(10)))
    while (last := served.ask("tokens=300", key)).status_code == 200:
        answers.append(last)
    assert 900 < sum(answer.json()["usage"]["total_tokens"] for answer in answers if answer.is_success) <= 1000
    assert "1,000 tokens a day" in last.text
    assert int(last.headers["retry-after"]) > 0
    assert served.ask(key=key_for(served, "modest")).status_code == 200
    # A second portal, or the first after a restart, knows what was spent.
    until(lambda: list(served.lab.home.glob("namespace/internal/*/gateway/spending/*/*.json")), 10)
    time.sleep(2.5)
    other, _ = portals.start(served.lab)
    with portals.client(f"{other}/v1", key) as api:
        assert api.post("chat/completions", json=question("tokens=300 " * 20)).status_code == 429


def test_requests_are_limited_for_each_person(served):
    with served.client(key_for(served, "hasty")) as api:
        statuses = [api.post("chat/completions", json=question("tokens=1")).status_code for _ in range(34)]
    assert statuses[:30] == [200] * 30
    assert statuses[-1] == 429


def test_a_replica_admits_no_one_but_its_callers_and_hides_the_runtimes_other_paths(served):
    until(lambda: served.replicas("ready"))
    endpoint = served.replicas("ready")[0].endpoint
    trusting = ssl.create_default_context(cadata=endpoint.certificate)
    trusting.check_hostname = False
    with httpx.Client(base_url=f"https://127.0.0.1:{endpoint.port}", verify=trusting, trust_env=False) as direct:
        for headers in ({}, {"Authorization": f"Bearer {served.key}"}):
            assert direct.post("/v1/chat/completions", json=question(), headers=headers).status_code == 401
    folder = os.path.dirname(served.journal("started")[-1]["address"])
    assert os.stat(folder).st_mode & 0o077 == 0
    with served.client() as api:
        assert api.post("../reset").status_code in (404, 405)


@pytest.mark.slow
def test_a_busy_runtime_is_not_taken_for_dead(served):
    until(lambda: served.replicas("ready"))
    before = served.journal("started")
    assert failures([served.ask("tokens=5 pause=1 and all others wait", stream=True)]) == []
    assert served.journal("started") == before


@pytest.mark.parametrize("fault", ["killed", "dead", "hung"])
def test_a_runtime_that_is_lost_is_replaced_whatever_its_health_check_says(served, fault):
    assert served.ask().status_code == 200
    pid = served.journal("started")[-1]["pid"]
    if fault == "killed":
        os.kill(pid, signal.SIGKILL)
        assert served.ask().status_code == 200
    else:
        (served.lab.folder / f"{fault}-{pid}").touch()
        served.ask()
    until(lambda: served.ask().status_code == 200)
    assert served.journal("started")[-1]["pid"] != pid
    until(lambda: not os.path.exists(f"/proc/{pid}"), 10)


def test_many_streams_at_once(served):
    with ThreadPoolExecutor(60) as pool, served.client() as api:
        body = question("tokens=10 pause=0.03", stream=True)
        answers = list(pool.map(lambda _: api.post("chat/completions", json=body), range(60)))
    assert failures(answers) == []
    assert {len(events_of(answer)) for answer in answers} == {12}


def test_prometheus_has_the_services_figures(served):
    served.ask(stream=True)
    metrics = httpx.get(served.url.replace("/v1", "/metrics"), trust_env=False).text
    assert 'arno_service_requests_total{model="first",outcome="ok",service="helper"}' in metrics
    assert 'arno_service_first_token_seconds_count{model="first",service="helper"}' in metrics


def test_a_person_who_signs_in_makes_a_key_for_their_groups_models(served):
    provider = portals.start_provider(served.lab, {"student": ["students"], "visitor": []})
    site = served.lab.write("portal.toml", f'[portal.oidc]\nissuer = "{provider}"\nclient_id = "arno"\n')
    base, _ = portals.start(served.lab, "--site", site, ARNO_PORTAL_OIDC_SECRET="secret")

    def signed_in(name):
        browser = httpx.Client(base_url=base, trust_env=False, follow_redirects=True)
        browser.post(browser.get("/sign-in?to=/models").url, data={"sub": name})
        return closing(browser)

    with signed_in("student") as browser:
        page = browser.get("/models").text
        token = page.split('name="form_token" value="')[1].split('"')[0]
        assert browser.post("/models", data={}).status_code == 401  # as another site's form would be
        key = browser.post("/models", data={"form_token": token}).text.split('id="new-key">')[1].split("<")[0]
        assert served.ask(key=key).status_code == 200
        assert "It is answering." in browser.get("/models/helper").text
        assert requests_of(served, "student@example.org", 1)[0]["token"] in browser.get("/models").text
        browser.post(
            "/models", data={"form_token": token, "revoke": requests_of(served, "student@example.org", 1)[0]["token"]}
        )
        until(lambda: served.ask(key=key).status_code == 401, 10)
    with signed_in("visitor") as browser:
        assert "There is no model for you to use" in browser.get("/models").text
        assert browser.get("/models/helper").status_code == 404


def test_an_outside_server_stands_behind_the_api_with_the_portals_own_key(served):
    port = portals.free_port()
    journal = served.lab.folder / "outside.jsonl"
    program = served.lab.folder / "faulty_runtime.py"
    served.lab.spawn("python", program, write_weights(served.lab.folder / "outside"), port, journal)
    site = f'[inference.far]\nurl = "http://127.0.0.1:{port}"\nmodel = "large-v2"\nkey_variable = "FAR_KEY"\n'
    site += '[portal.tokens.chat]\nvariable = "CHAT_TOKEN"\ngroups = ["staff"]\nforwards_user = true\n'
    site += '[portal.services.far]\ngroups = ["staff"]\n'
    base, _ = portals.start(
        served.lab, "--site", served.lab.write("far.toml", site), FAR_KEY="far-secret", CHAT_TOKEN="chat-token"
    )
    socket.create_connection(("127.0.0.1", port)).close()
    with portals.client(f"{base}/v1", "chat-token", **{"X-OpenWebUI-User-Email": "far@example.org"}) as api:
        assert [model["id"] for model in api.get("models").json()["data"]] == ["far"]
        assert api.post("chat/completions", json=question()).status_code == 404
        assert api.post("chat/completions", json=question(model="far")).json()["model"] == "large-v2"
    assert json.loads(journal.read_text().splitlines()[-1])["authorization"] == "Bearer far-secret"
    assert requests_of(served, "far@example.org", 2)[1]["target"] == "far"
    key_for(served, "far@example.org")
    [own] = keys.listed(served.lab.workspace, "far@example.org")
    with portals.client(base, "chat-token", **{"X-OpenWebUI-User-Email": "far@example.org"}) as posing:
        assert own.id not in posing.get("/models").raise_for_status().text
        assert posing.post("/models").status_code == 403
        assert posing.post("/models", data={"revoke": own.id}).status_code == 403
    with portals.client(f"{base}/v1", served.key) as api:  # That key is for one service.
        assert api.post("chat/completions", json=question(model="far")).status_code == 404
