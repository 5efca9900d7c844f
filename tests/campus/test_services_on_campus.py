"""Services on the real schedulers, and with the real runtimes and clients."""

import json
import os
import signal
import time
import uuid

import httpx
import openai
import pytest

from arno.models.inference_server import client_for, of_service
from arno.services import routes
from infra.testbed import kubernetes
from infra.testbed.campus import SERVERS
from support import portals
from support.chats import pairs, write_chats
from support.lab import unavailable, until
from support.services import Served, failures, question, runtime_table, write_weights

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
long = pytest.mark.long


@pytest.fixture
def served(lab):
    served = Served(lab)
    yield served
    served.close()


def targets_of(responses):
    return {response.headers.get("x-arno-target") for response in responses}


def ask_through_the_relay(served, monkeypatch, name="helper", text="Hi"):
    """Ask from this process as if it could not reach the replica's node, and return the response."""
    [replica] = served.replicas("ready", name)
    direct = routes.ReplicaRoute._try
    with monkeypatch.context() as patch:
        patch.setattr(
            routes.ReplicaRoute,
            "_try",
            lambda self, host, port, seconds: port != replica.endpoint.port and direct(self, host, port, seconds),
        )
        plan = served.plan(name)
        with client_for(of_service(plan, plan.main)) as client:
            return client.post("chat/completions", json=question(text, name, max_tokens=5))


def test_a_service_bursts_from_the_desk_to_the_pool_and_shrinks_again(site_lab, on_campus, served):
    site_lab.overlay(
        "[serving]\ngrow_seconds = 1\nshrink_seconds = 3\n" + runtime_table(site_lab.folder, journal="/dev/null")
    )
    assert served.start(write_weights(site_lab.folder / "first")).json["target"] == "gb10"
    with served.under_load(6, "tokens=10 pause=0.1") as responses:
        until(lambda: targets_of(responses) == {"gb10", "xe7745"})
    assert failures(responses) == []
    burst = next(each for each in served.requests(len(responses)) if each["target"] == "xe7745")
    assert "gb10: it has a replica, and demand is greater" in burst["detail"]
    until(lambda: [entry.target for entry in served.replicas()] == ["gb10"])


@long
def test_on_slurm_a_successor_answers_before_the_time_limit_and_a_preempted_replica_is_replaced(
    site_lab, on_campus, served, monkeypatch
):
    site_lab.overlay("targets.xe9640.max_minutes = 2\n" + runtime_table(site_lab.folder))
    served.start(write_weights(site_lab.folder / "first"), "--target", "xe9640")
    assert ask_through_the_relay(served, monkeypatch).status_code == 200
    [first] = served.replicas()
    with served.under_load() as responses:
        until(lambda: time.time() > first.ends + 5)
        assert first.id not in {entry.id for entry in served.replicas()}
        victim = served.replicas("ready")[0]
        on_campus.run("scancel", victim.handle)
        until(lambda: any(entry.handle != victim.handle for entry in served.replicas("ready")))
        time.sleep(2)
    assert failures(responses) == []
    assert len({response.headers["x-arno-replica"] for response in responses}) >= 2
    site_lab.arno("service", "stop", "helper")
    until(lambda: not on_campus.run("squeue", "-h").strip(), 30)


@long
def test_with_two_replicas_one_may_be_killed(site_lab, on_campus, served):
    site_lab.overlay(runtime_table(site_lab.folder))
    served.start(write_weights(site_lab.folder / "first"), "--least-replicas", "2", "--target", "xe9640")
    with served.under_load() as responses:
        for victim in range(3):
            until(lambda: len(served.replicas("ready")) == 2 and len(served.journal("started")) == victim + 2)  # noqa: B023
            time.sleep(2)
            os.kill(served.journal("started")[victim]["pid"], signal.SIGKILL)
        time.sleep(2)
    assert all("lost before its answer ended" in text for text in failures(responses))
    assert len(failures(responses)) <= 3 * 2  # Two of the people stream.


@long
def test_a_replica_leaves_a_target_whose_budget_is_used_up(site_lab, on_campus, served):
    site_lab.overlay("budgets.gb10.core_hours = 0.005\n" + runtime_table(site_lab.folder, journal="/dev/null"))
    assert served.start(write_weights(site_lab.folder / "first")).json["target"] == "gb10"
    until(lambda: [entry.target for entry in served.replicas("ready")] == ["xe7745"])
    assert "over budget" in served.replicas("ready")[0].reason


@long
@pytest.mark.timeout(1800)
def test_a_tuned_model_is_served_on_each_kind_of_target_to_the_openai_client_and_open_webui(
    site_lab, pods, served, tiny_chat_model, tmp_path, monkeypatch
):
    lab = site_lab
    access = '[portal.tokens.chat]\nvariable = "CHAT_TOKEN"\ngroups = ["staff"]\nforwards_user = true\n[portal.services."*"]\ngroups = ["staff"]\n'
    lab.overlay(kubernetes.target(pods) + access)
    monkeypatch.setenv("CHAT_TOKEN", "chat-secret")
    write_chats(lab.folder / "chats.jsonl", 200)
    lab.arno(
        "run",
        "tune",
        "--source",
        "chats.jsonl",
        "--name",
        "t",
        "--model",
        tiny_chat_model,
        "--max-steps",
        80,
        "--learning-rate",
        0.005,
    )
    text, colour = pairs(1, seed=1)[0]
    ui = None
    for target in ("gb10", "xe7745", "xe9640", "pods"):
        assert served.start("t@1", "--target", target, name=target, runtime=None).json["target"] == target
        api = openai.OpenAI(base_url=served.url, api_key=served.key, max_retries=0)
        chunks = api.chat.completions.create(**question(text, target, stream=True, temperature=0))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks).strip() == colour
        ui = ui or portals.start_open_webui(lab, tmp_path, served.url, "chat-secret")
        ui.get("/api/models?refresh=true").raise_for_status()
        chat = ui.post("/api/v1/chats/new", json={"chat": {"history": {"messages": {}}}}).json()["id"]
        body = question(text, target, stream=True, chat_id=chat, id=str(uuid.uuid4()), params={"temperature": 0})
        ui.post("/api/chat/completions", json=body).raise_for_status()
        until(lambda: colour in ui.get(f"/api/v1/chats/{chat}").text, 90)  # noqa: B023
        until(lambda: any(each["conversation"] == chat for each in served.requests(1)), 30)  # noqa: B023
        record = next(each for each in served.requests(1) if each["conversation"] == chat)
        assert (record["user"], record["releases"], record["target"]) == ("ada@example.org", ["t@1"], target)
        if target == "pods":
            assert ask_through_the_relay(served, monkeypatch, target, text).status_code == 200
        lab.arno("service", "stop", target)


@long
def test_several_adapters_share_one_base_and_each_gives_its_own_answers(lab, served, tiny_chat_model):
    for name, word in (("reds", "red"), ("blues", "blue")):
        lab.write(
            f"{name}.jsonl", "".join(json.dumps({"prompt": text, "completion": word}) + "\n" for text, _ in pairs(60))
        )
        lab.arno(
            "run",
            "tune",
            "--source",
            f"{name}.jsonl",
            "--name",
            name,
            "--model",
            tiny_chat_model,
            "--max-steps",
            40,
            "--learning-rate",
            0.005,
        )
    assert "another base model" in served.start("reds", "--adapters", "blues", runtime=None, expect=2).err
    served.start(tiny_chat_model, "--adapters", "reds", "blues", runtime=None)
    api = openai.OpenAI(base_url=served.url, api_key=served.key, max_retries=0)
    assert [model.id for model in api.models.list()] == ["helper", "helper:blues", "helper:reds"]

    def answer(model):
        return (
            api.chat.completions.create(**question(pairs(1)[0][0], model, temperature=0, max_tokens=6))
            .choices[0]
            .message.content
        )

    base = answer("helper")
    assert [answer(f"helper:{name}").strip() for name in ("reds", "blues", "reds")] == ["red", "blue", "red"]
    assert answer("helper") == base


@long
@pytest.mark.parametrize(("runtime", "precision"), [("llama.cpp", "4bit"), ("ollama", "8bit")])
def test_a_gguf_is_made_as_a_step_and_served(lab, served, runtime, precision):
    if not (SERVERS / "ollama").exists():
        unavailable("As root: infra/testbed/install-long")
    lab.overlay(f"""
        targets.desk = {{kind = "process", cpus = 2, memory = "12GB", runtimes = ["{runtime}"]}}
        runtimes."llama.cpp".program = "{SERVERS}/llama/bin/llama-server"
        runtimes.ollama.program = "{SERVERS}/ollama/bin/ollama"
    """)
    assert served.start(SMOL, "--precision", precision, "--context", 512, runtime=None).json["runtime"] == runtime
    made = lab.arno("show", served.view()["run"]).step("make_gguf")
    assert made["state"] == "done"
    api = openai.OpenAI(base_url=served.url, api_key=served.key, max_retries=0)
    chunks = api.chat.completions.create(
        **question("What is the capital of Italy?", stream=True, temperature=0, max_tokens=20)
    )
    assert "Rome" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert served.requests(1)[0]["prompt_tokens"] == 37  # as under transformers, with the usual system message
    form = {
        "type": "json_schema",
        "json_schema": {
            "name": "it",
            "schema": {
                "type": "object",
                "properties": {"a": {"enum": ["yes"]}},
                "required": ["a"],
                "additionalProperties": False,
            },
        },
    }
    assert json.loads(api.chat.completions.create(**question(response_format=form)).choices[0].message.content) == {
        "a": "yes"
    }
    assert served.client().post("messages", json=question(max_tokens=5)).json()["content"]
    with pytest.raises(openai.BadRequestError):  # Ollama by itself would cut it.
        api.chat.completions.create(**question("river " * 700))
    for port in (8000, 8080, 11434):
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"http://127.0.0.1:{port}", trust_env=False)
