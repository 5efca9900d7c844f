"""A service's life: rollouts, restarts, idleness, withdrawal, and its use by flows."""

import os
import signal
import time

import httpx
import openai
import pytest

from arno.catalog import schema
from arno.catalog.retention import Retention, Wishes
from arno.errors import Refused
from arno.governance.withdrawal import procedure
from support import serving
from support.lab import until
from support.services import Served, failures, question, runtime_table, write_weights

long = pytest.mark.long


@pytest.fixture
def served(lab):
    lab.overlay(runtime_table(lab.folder))
    served = Served(lab)
    yield served
    served.close()


def models_of(responses):
    return {response.headers.get("x-arno-model") for response in responses}


def driver_of(served):
    run = served.view()["run"]
    query = schema.runs.select().with_only_columns(schema.runs.c.driver).where(schema.runs.c.id == run)
    return int(served.lab.workspace.index.read(lambda c: c.scalar(query)).rpartition("/")[2].partition(":")[0])


@pytest.mark.slow
def test_no_request_fails_in_a_promotion_or_a_rollback(served, lab):
    served.start(write_weights(lab.folder / "first"))
    with served.under_load() as responses:
        served.start(write_weights(lab.folder / "second"), "--share", "50")
        until(lambda: models_of(responses[-20:]) == {"first", "second"})
        for chat in "abcdef":
            turns = [served.ask(f"turn {turn}", headers={"X-Arno-Conversation": chat}) for turn in range(3)]
            assert len(models_of(turns)) == 1
        assert lab.arno("service", "promote", "helper").json["model"] == "second"
        until(lambda: [entry.label for entry in served.replicas()] == ["second"])
        assert models_of(responses[-4:]) == {"second"}

        # A stream outlasts its replica's retirement.
        with (
            served.client() as api,
            api.stream("POST", "chat/completions", json=question("tokens=70 pause=0.1", stream=True)) as stream,
        ):
            lab.arno("service", "rollback", "helper")
            assert stream.read().count(b"word") == 70
        until(lambda: [entry.label for entry in served.replicas()] == ["first"])

        served.start(write_weights(lab.folder / "broken", fails=True), "--share", "50", expect=None)
        until(lambda: "The candidate broken was rolled back, since" in served.plan().news)
        assert "requests failed" in served.plan().news
    assert failures(responses) == []
    assert models_of(responses) == {"first", "second"}
    assert any("the candidate could not answer" in each["detail"] for each in served.requests(len(responses)))

    lab.arno("service", "stop", "helper")
    assert served.view()["condition"] == "stopped"
    until(lambda: not any(os.path.exists(f"/proc/{each['pid']}") for each in served.journal("started")), 10)
    assert lab.arno("show", served.view()["run"]).json["state"] == "done"


@long
def test_a_candidate_gets_one_group_and_a_slow_or_unloadable_one_is_rolled_back(served, lab):
    served.start(write_weights(lab.folder / "first"), "--first-token-seconds", "0.3")
    served.start(write_weights(lab.folder / "slow", slow=0.5), "--group", "pilots")
    pilot = lab.arno("service", "key", "helper", "--for", "pilot", "--groups", "pilots").json["key"]
    assert models_of(served.ask(str(number)) for number in range(20)) == {"first"}
    until(lambda: served.ask(key=pilot).headers["x-arno-model"] == "slow")
    until(lambda: served.ask(key=pilot, stream=True).headers["x-arno-model"] == "first")
    assert "took more than 0.3 s to begin" in served.plan().news

    refusal = served.start(write_weights(lab.folder / "unfit", cannot_load=True), expect=1)
    assert "The weights do not fit this runtime." in refusal.err
    assert served.ask().headers["x-arno-model"] == "first"


@long
def test_promotion_requires_a_candidate_to_do_no_worse_on_the_test_prompts(served, lab):
    chats = "".join(f'{{"prompt": "Question {n}", "completion": "river river river"}}\n' for n in range(12))
    served.start(
        write_weights(lab.folder / "first", answer="rivers"), "--test-prompts", lab.write("chats.jsonl", chats)
    )
    assert "has no candidate" in lab.arno("service", "promote", "helper", expect=2).err
    served.start(write_weights(lab.folder / "worse", answer="stone"), "--share", "0")
    assert (
        "worse does worse than first, and was not promoted. On 12 test prompts"
        in lab.arno("service", "promote", "helper", expect=2).err
    )
    served.start(write_weights(lab.folder / "better", answer="river"), "--share", "0")
    assert "its chrF is 100.0" in lab.text("service", "promote", "helper").out
    assert {each["releases"][0] for each in served.requests(48)} == {"first", "worse", "better"}


@long
def test_a_model_that_keeps_failing_is_given_up_with_its_log(served, lab):
    refusal = served.start(write_weights(lab.folder / "unfit", cannot_load=True), expect=1)
    assert "3 replicas of unfit failed in a row" in refusal.err
    assert "The weights do not fit this runtime." in refusal.err
    assert len(served.journal("started")) == 3
    until(lambda: served.view()["condition"] == "stopped")
    assert "do not fit" in lab.text("logs", served.view()["run"]).out


@long
def test_an_idle_service_has_no_replica_and_a_slow_start_is_answered_with_retry_after(served, lab):
    lab.overlay("[serving]\nwait_seconds = 1\nstall_seconds = 1\n" + runtime_table(lab.folder))
    served.start(write_weights(lab.folder / "first", loading=4), "--idle-minutes", "0.1")
    until(lambda: served.view()["condition"] == "idle")
    kept = Retention(lab.workspace, Wishes(keep_seconds=0, gives_up_old=True)).needed
    assert kept[served.plan().main.weights.address] == "service helper"
    cold = served.ask()
    assert cold.status_code == 503, cold.text
    assert cold.headers["retry-after"] == "15"
    until(lambda: served.ask().status_code == 200)
    assert len(served.journal("started")) == 2


@pytest.mark.slow
def test_a_service_answers_while_its_driver_is_restarted_and_a_withdrawal_stops_it(served, lab, monkeypatch):
    weights = write_weights(lab.folder / "first")
    served.start(weights)
    run = served.view()["run"]
    [before] = served.replicas()
    with served.under_load(2) as responses:
        os.kill(killed := driver_of(served), signal.SIGKILL)
        until(lambda: driver_of(served) != killed and served.view()["condition"] == "answering")
        time.sleep(2)
    assert failures(responses) == []
    assert served.view()["run"] == run
    assert [entry.endpoint for entry in served.replicas()] == [before.endpoint]

    assert (
        "The service helper has a model that was made from it"
        in lab.text("withdraw", weights / "model.safetensors").out
    )
    with monkeypatch.context() as patch:
        patch.setattr("arno.catalog.withdrawal.orders.users", lambda *_: [run, "another"])
        with pytest.raises(Refused, match="Run another is still using it"):
            procedure.withdraw(lab.workspace, str(weights / "model.safetensors"))
    assert served.ask().status_code == 200
    lab.arno("withdraw", weights / "model.safetensors", "--yes")
    assert served.plan().news == "Its model was withdrawn."
    assert not os.path.exists(f"/proc/{served.journal('started')[0]['pid']}")
    assert served.start(None, expect=2).err


@long
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_arno_serve_takes_a_service_up_after_a_restart_of_the_machine(served, lab, how):
    served.start(write_weights(lab.folder / "first"))
    portal = (
        next(lab.home.glob("namespace/internal/*/portals/*.json")).read_text().split('"process":"')[1].split(":")[0]
    )
    for pid in (int(portal), driver_of(served), served.journal("started")[0]["pid"]):
        os.kill(pid, how)
    until(lambda: served.view()["condition"] == "without a driver")
    lab.start("serve")

    def answers():
        try:
            return served.ask().status_code == 200
        except httpx.TransportError:
            return False

    until(answers)
    assert len(served.journal("started")) == 2
    lab.arno("cancel", served.view()["run"])
    assert served.plan().news == "Its run was cancelled."


@long
def test_withdrawing_a_candidate_leaves_the_main_model_served(served, lab):
    served.start(write_weights(lab.folder / "first"))
    served.start(second := write_weights(lab.folder / "second"), "--share", "100")
    lab.arno("withdraw", second / "model.safetensors", "--yes")
    until(lambda: served.ask().headers.get("x-arno-model") == "first")
    assert served.plan().candidate is None


@long
def test_a_restricted_model_is_only_for_its_named_readers_on_cleared_targets(served, lab):
    weights = write_weights(lab.folder / "clinic" / "notes")
    rules = f'[sensitivity]\n"{lab.folder}/clinic" = "restricted"\n' + runtime_table(lab.folder)
    lab.overlay(rules + '[targets.desk]\nkind = "process"\ncpus = 2\nmemory = "8GB"\n')
    assert "desk: not cleared for restricted data" in served.start(weights, expect=2).err
    lab.overlay(
        rules + '[portal]\nclearance = "restricted"\nreaders.helper = ["ward"]\nservices."*".groups = ["signed-in"]\n'
    )
    served.start(weights)
    assert served.ask().status_code == 404
    nurse = lab.arno("service", "key", "helper", "--for", "nurse", "--groups", "ward").json["key"]
    assert served.ask(key=nurse).status_code == 200
    assert {each["zone"] for each in served.requests(2)} == {"restricted"}
    assert "helper" not in httpx.get(served.url.replace("/v1", "/metrics"), trust_env=False).text
    assert not list(lab.home.glob("namespace/internal/*/services"))


@long
def test_a_server_with_no_key_runs_in_a_network_of_its_own(served, lab):
    lab.overlay(runtime_table(lab.folder, "{port}"))
    served.start(write_weights(lab.folder / "first"))
    assert served.ask().status_code == 200
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{served.journal('started')[0]['address']}/health", trust_env=False)


def test_a_flow_has_a_service_for_its_own_duration(served, lab):
    write_weights(lab.folder / "first")
    lab.code("""
        from arno import tasks

        @step(needs=Needs(cpus=2))
        def ask(server: dict) -> str:
            with tasks.client_for(server) as client:
                body = {"model": server["model"], "messages": [{"role": "user", "content": "Hi"}]}
                return client.post("chat/completions", json=body).json()["choices"][0]["message"]["content"]

        @flow
        def main() -> str:
            with tasks.temporary_service("first", runtime="quick") as server:
                return ask(server).value
    """)
    run = lab.run()
    assert run.result == "word word word "
    assert run.states == ["cancelled", "done"]
    assert served.requests(1)[0]["answer_tokens"] == 3
    assert lab.arno("service", "list").json["services"] == []
    until(lambda: not os.path.exists(f"/proc/{served.journal('started')[0]['pid']}"), 10)


def test_a_second_copy_of_the_weights_is_not_counted(served, lab):
    folder = write_weights(lab.folder / "first")
    (folder / "model.safetensors").rename(folder / "consolidated.safetensors")
    assert "has no safetensors weights" in lab.text("service", "start", "helper", "--model", "first", expect=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["start", "helper"], "Say what to serve with --model"),
        (["start", "helper", "--model", "first", "--context", "9000"], "can attend to 512 tokens"),
        (["start", "helper", "--model", "first", "--runtime", "vlm"], "vllm"),
        (["start", "helper", "--model", "first", "--share", "5"], "helper is not running"),
        (["stop", "helper"], "has no service named helper"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(served, lab, words, message):
    write_weights(lab.folder / "first")
    assert message in lab.text("service", *words, expect=2).err
    assert lab.arno("service", "list").json["services"] == []


@pytest.mark.slow
def test_transformers_serves_a_chat_model_that_is_held_to_a_schema_and_that_annotate_uses(served, lab, tiny_chat_model):
    served.start(tiny_chat_model, runtime=None)
    api = openai.OpenAI(base_url=served.url, api_key=served.key, max_retries=0)
    schema = {
        "type": "object",
        "properties": {"a": {"enum": ["yes"]}},
        "required": ["a"],
        "additionalProperties": False,
    }
    form = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
    answer = api.chat.completions.create(**question(response_format=form, max_tokens=40))
    assert answer.choices[0].message.content.replace(" ", "") == '{"a":"yes"}'
    stopped = question(response_format=form, max_tokens=40, stop=["es"])
    assert api.chat.completions.create(**stopped).choices[0].message.content.replace(" ", "") == '{"a":"y'
    pieces = [chunk.choices[0].delta.content or "" for chunk in api.chat.completions.create(**stopped, stream=True)]
    assert "".join(pieces).replace(" ", "") == '{"a":"y'
    with pytest.raises(openai.BadRequestError, match="The prompt has"):
        api.chat.completions.create(**question("river " * 9000))
    lab.write("rows.csv", "id,text\n1,The river rose.\n2,The bridge held.\n")
    words = ["--source", "rows.csv", "--prompt", "Is it wet? {text}", "--choices", "yes", "no", "--name", "wet"]
    labelled = lab.arno("run", "annotate", *words, "--server", "helper")
    assert labelled.result["labelled"] == 2
    assert "tiny-chat" in lab.text("lineage", "wet").out


@long
def test_an_embedding_model_is_served_and_indexes_a_collection(served, lab, tiny_model):
    served.start(tiny_model, runtime=None, name="vectors")
    api = openai.OpenAI(base_url=served.url, api_key=served.key, max_retries=0)
    first, second = api.embeddings.create(model="vectors", input=["the river", "the bridge"]).data
    assert sum(number**2 for number in first.embedding) == pytest.approx(1, abs=1e-4)
    assert first.embedding != second.embedding
    with pytest.raises(openai.BadRequestError, match="Cut it into passages"):
        api.embeddings.create(model="vectors", input="river " * 5000)
    lab.write("texts/flood.txt", "The river rose over the bridge.")
    lab.arno("run", "index", "--source", "texts", "--name", "notes", "--model", tiny_model, "--server", "vectors")
    assert lab.arno("search", "notes", "river").json["hits"]
    assert len(served.requests(4)) >= 4


@long
def test_the_form_starts_a_service_that_outlives_arno_serve(served, lab, monkeypatch):
    from prefect import get_client

    monkeypatch.setenv("ARNO_PROJECT", "forms")
    given = {"name": "helper", "model": str(write_weights(lab.folder / "first")), "runtime": "quick", "users": None}
    with serving.serving(lab), get_client(sync_client=True) as client:
        started = client.create_flow_run_from_deployment(serving.deployment("service").id, parameters=given)
        until(lambda: client.read_flow_run(started.id).state.is_final())
        assert client.read_flow_run(started.id).state.is_completed()
    served.url = lab.arno("service", "list").json["url"]
    assert served.ask(key=lab.arno("service", "key", "helper").json["key"]).status_code == 200
    assert served.view()["condition"] == "answering"
    served.close()


def test_a_flow_cancels_one_call_and_goes_on(lab):
    lab.code("""
        @step(needs=Needs(cpus=2))
        def wait(seconds: int) -> int:
            time.sleep(seconds)
            return seconds

        @flow
        def main() -> int:
            running, waiting = wait.submit(600), wait.submit(601)
            while not running.running_since:
                time.sleep(0.05)
            waiting.cancel()
            running.cancel()
            return wait(0).value
    """)
    lab.overlay('targets.desk = {kind = "process", cpus = 2, memory = "8GB"}')
    run = lab.run()
    assert run.result == 0
    assert run.states == ["cancelled", "cancelled", "done"]
    assert lab.live() == []
