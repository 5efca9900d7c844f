"""The pure decisions of a service: its size, its number of replicas, its runtime, and the judging of a candidate."""

import json
import random
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs, Ref, Refused, Site
from arno.engine.workspace import Workspace
from arno.namespace.services import Objective, ReplicaEntry, ServedModel, ServicePlan, Tally
from arno.placement import policy
from arno.placement.load import Load, Room, share, slots
from arno.placement.policy import PlacementRequest
from arno.portal.gateway import answer_limits
from arno.services import changes, controller, objectives, runtime_choice, scaling
from arno.services.usage_reading import Usage, UsageReader
from arno.site.serving_settings import Runtime, Serving
from arno.tasks.service import comparison, dialects, front, offering, runtimes, service_needs

GB = 10**9
LLAMA_8B = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_8B |= {"max_position_embeddings": 131072, "dtype": "bfloat16"}
LLAMA_70B = LLAMA_8B | {"num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64}
CAMPUS = """
[targets.gb10]
kind = "process"
cpus = 20
memory = "120GB"
gpus = 1
unified_memory = true
max_users = 4
runtimes = ["llama.cpp"]
[targets.xe7745]
kind = "ray"
address = "https://ray.example.org"
cpus = 128
memory = "1500GB"
gpus = 8
gpu_memory = "96GB"
"""


@pytest.fixture
def site(home):
    home.mkdir()
    (home / "site.toml").write_text(CAMPUS)
    return Site.load()


def model(name="main", **changes):
    sizes = {"kind": "chat", "precision": "auto", "context": 512, "slots": 4, "cache_bytes": 0, "needs": Needs()}
    return ServedModel(id=name, label=name, weights=Ref("arno://p/internal/sources/a/b", "d"), **sizes | changes)


def plan(**changes):
    return ServicePlan(name="helper", sensitivity="internal", user="", changed=0, **{"main": model()} | changes)


def replica(name, phase="ready", of="main", **more):
    return ReplicaEntry(id=name, model=of, label=of, call={}, phase=phase, **{"asked": 0, "target": "gb10"} | more)


@pytest.mark.parametrize(
    ("config", "stored", "precision", "users", "target", "gpus", "reason"),
    [
        (LLAMA_8B, 16 * GB, "auto", 1, "gb10", 1, "fits on the desk"),
        (LLAMA_8B, 16 * GB, "auto", 200, "xe7745", 1, "it serves at most 4 users, not 200"),
        (LLAMA_70B, 141 * GB, "auto", 1, "xe7745", 4, "gb10: it has 1 GPU"),
        (LLAMA_70B, 141 * GB, "4bit", 1, "gb10", 1, "fits on the desk"),
    ],
)
def test_a_models_size_and_its_users_decide_where_it_goes(site, config, stored, precision, users, target, gpus, reason):
    needs = service_needs.sizing(config, "chat", stored, precision, None, users).needs
    decision = policy.place(PlacementRequest(needs), site)
    assert (decision.target, needs.gpus) == (target, gpus)
    assert reason in decision.reason


def test_memory_covers_the_weights_and_the_cache_of_the_context():
    short, long = (service_needs.sizing(LLAMA_8B, "chat", 16 * GB, "auto", context, 1) for context in (8192, 65536))
    assert short.cache_bytes == 2 * 8192 * 131072  # two conversations, at 128 KiB a token
    assert long.needs.gpu_memory - short.needs.gpu_memory == pytest.approx(7 * short.cache_bytes, abs=2)
    assert short.needs.gpu_memory > 16 * GB + short.cache_bytes


def test_a_replica_keeps_no_cores_of_the_desk_from_other_steps(site):
    waiting = share(Needs(cpus=8, memory="1GB", shares_cores=True), site.targets["gb10"])
    assert slots(waiting, Load(free=(Room(0, 2 * GB, 1),))) == 2
    assert share(Needs(cpus=8, shares_cores=True), site.targets["xe7745"]).held.cpus == 8


def setting(folder, name, **changes):
    facts = {
        "service": "helper",
        "kind": "chat",
        "weights": Path("/w"),
        "adapters": {},
        "gguf": None,
        "precision": "auto",
    }
    facts |= {"context": 8192, "slots": 2, "cache_bytes": 2 * GB, "cpus": 4, "gpus": 1, "gpu_share": None}
    facts |= {
        "folder": folder,
        "has_private_loopback": False,
        "runtime": {"name": name} | Runtime(program="true").model_dump(),
    }
    return runtimes.Setting(**facts | changes)


def test_vllm_is_held_to_its_share_of_a_gb10_and_listens_at_no_port(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 20}')
    launch = runtimes.launch(setting(tmp_path, "automatic", gpu_share=0.1875, adapters={"law": tmp_path}))
    command = " ".join(map(str, launch.command))
    assert "--gpu-memory-utilization 0.188 --kv-cache-memory-bytes 2000000000" in command
    assert f"--uds {tmp_path}/api.sock" in command
    assert f"--max-lora-rank 32 --max-loras 1 --lora-modules helper:law={tmp_path}" in command
    assert runtimes.launch(setting(tmp_path, "automatic", gpus=0)).name == "transformers"


def test_a_sites_own_server_gets_a_fresh_key_and_a_free_port(tmp_path):
    own = {"name": "nim"} | Runtime(
        command=("serve", "{model}"), variables={"PORT": "{port}"}, key_variable="KEY"
    ).model_dump()
    first, second = (runtimes.launch(setting(tmp_path, "nim", runtime=own)) for _ in range(2))
    assert first.command == ["serve", "/w"]
    assert first.variables == {"PORT": str(first.port), "KEY": first.key}
    assert first.key != second.key


def test_a_target_gets_its_first_runtime_that_can_serve_the_model(site):
    assert runtime_choice.for_target("gb10", model(), site).name == "llama.cpp"
    assert runtime_choice.for_target("gb10", model(kind="embeddings"), site).targets == ("gb10", "xe7745")
    assert runtime_choice.lacking(model(runtime="llama.cpp"), site) == {"xe7745": "it does not have llama.cpp"}


def test_a_site_file_with_an_unknown_runtime_is_refused(site, home):
    (home / "site.toml").write_text(CAMPUS.replace("llama.cpp", "llamacpp"))
    with pytest.raises(Refused, match=r"runtimes names llamacpp.*llama\.cpp"):
        Site.load()


def test_replicas_grow_with_lasting_demand_and_shrink_after_a_lull():
    demand = scaling.Demand(replicas=1, since=0, last_request=0)
    pace = Serving(grow_seconds=10, shrink_seconds=60)
    load = [2] * 20 + [40] * 3 + [2] * 20 + [40] * 20 + [0] * 200
    wanted = []
    for now, requests in enumerate(load):
        demand.add(now, requests, pace)
        wanted.append(demand.wanted(now, model(), plan(most_replicas=3, idle_minutes=2), pace))
    assert set(wanted[:53]) == {1}  # The short rush changes nothing.
    assert set(wanted[53:123]) == {3}
    assert set(wanted[123:183]) == {1}
    assert set(wanted[183:]) == {0}
    demand.add(300, 1, pace)
    assert demand.wanted(300, model(), plan(idle_minutes=2), pace) == 1


def test_a_replica_is_retired_only_once_its_successor_answers():
    old = replica("old", began=1, ready=60, ends=28_800)
    assert scaling.moves(plan(), {"main": 1}, [old], 20_000) == scaling.Moves([], [])
    assert scaling.moves(plan(), {"main": 1}, [old], 25_300) == scaling.Moves(["main"], [])
    assert scaling.moves(plan(), {"main": 1}, [old, replica("new", "starting")], 26_000) == scaling.Moves([], [])
    assert scaling.moves(plan(), {"main": 1}, [old, replica("new")], 26_000) == scaling.Moves([], ["old"])
    slow_to_start = replica("slow", began=1, ready=2400, ends=28_800)
    assert scaling.needs_successor(slow_to_start, 28_800 - 7200)


@given(
    st.lists(
        st.tuples(st.sampled_from(["main", "old"]), st.sampled_from(["starting", "ready"]), st.booleans()), max_size=6
    ),
    st.integers(1, 3),
)
def test_no_move_leaves_a_service_that_answered_with_nothing_that_does(states, wanted):
    times = {"began": 1, "ready": 2}
    replicas = [
        replica(str(n), phase, of, **times, ends=100 if ending else None)
        for n, (of, phase, ending) in enumerate(states)
    ]
    moves = scaling.moves(plan(previous=model("old")), {"main": wanted}, replicas, now=90)
    answering = {each.id for each in replicas if each.phase == "ready"}
    assert bool(answering - set(moves.retire)) == bool(answering)


def test_a_candidate_that_meets_its_objective_is_seldom_rolled_back_and_one_that_misses_it_soon_is():
    def requests_until_a_miss(rate, seed):
        chance = random.Random(seed)
        failed = 0
        for requests in range(1, 1000):
            failed += chance.random() < rate
            if objectives.miss(Tally(requests=requests, failed=failed), Objective()):
                return requests
        return None

    assert [requests_until_a_miss(0.005, seed) for seed in range(20)] == [None] * 20
    assert max(requests_until_a_miss(0.2, seed) for seed in range(20)) < 80
    assert requests_until_a_miss(1, 0) == 5


@given(st.lists(st.integers(1, 400), max_size=8), st.sampled_from(["\n\n", "\r\n\r\n"]))
def test_a_stream_passes_whole_however_it_is_cut_into_chunks(cuts, ending):
    text = {"choices": [{"delta": {"content": 'a "usage": {"prompt_tokens": 99}'}}], "usage": None}
    counts = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    events = [f"data: {each}{ending}".encode() for each in (json.dumps(text), json.dumps(counts), "[DONE]")]
    stream = b"".join(events)
    edges = [0, *sorted(cuts), len(stream) + 400]
    reader = UsageReader(is_stream=True, hides_usage=True)
    passed = b"".join(reader.passed(stream[start:end]) for start, end in pairwise(edges))
    assert passed + reader.rest() == events[0] + events[2]
    assert (reader.usage().prompt, reader.usage().answer) == (7, 2)


@pytest.mark.parametrize("chunks_are_events", [True, False])
def test_a_stream_that_states_its_counts_at_its_start_is_counted_by_its_events_until_it_ends(chunks_are_events):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}
    word = {"type": "content_block_delta", "delta": {"text": "word"}}
    events = [f"data: {json.dumps(each)}\n\n".encode() for each in (start, *[word] * 50)]
    reader = UsageReader(is_stream=True)
    for chunk in events if chunks_are_events else [b"".join(events)]:
        reader.passed(chunk)
    assert reader.usage() == Usage(prompt=7, answer=51)
    reader.passed(b'data: {"type": "message_delta", "usage": {"output_tokens": 48}}\n\n')
    reader.passed(b'data: {"type": "message_stop"}\n\n')
    assert reader.usage() == Usage(prompt=7, answer=48)


@pytest.mark.parametrize(
    ("path", "body", "reserved", "lowered"),
    [
        ("messages", {"max_completion_tokens": 1, "max_tokens": 400}, 400, {"max_tokens": 90}),
        ("responses", {"max_tokens": 1}, 512, {"max_output_tokens": 90}),
        ("chat/completions", {"max_completion_tokens": 100, "n": 3}, 300, {"max_completion_tokens": 30}),
        ("chat/completions", {"max_tokens": 1, "n_predict": -1}, 512, {"n_predict": 90}),
    ],
)
def test_an_answer_is_held_to_its_reservation_whichever_limit_the_runtime_obeys(path, body, reserved, lowered):
    assert answer_limits.most_tokens(f"/v1/{path}", body, context=512) == reserved
    assert body | answer_limits.lowered(f"/v1/{path}", body, context=512, tokens=90) == body | lowered


def test_a_runtime_that_knows_only_max_tokens_is_given_the_newer_limit_under_that_name():
    assert dialects.for_transformers("/v1/chat/completions", {"max_completion_tokens": 5})["max_tokens"] == 5


@pytest.mark.parametrize(
    ("failing", "main", "candidate"), [("old", "main", "new"), ("new", "main", None), ("main", "old", "new")]
)
def test_only_the_model_whose_replica_was_refused_is_rolled_back(site, monkeypatch, failing, main, candidate):
    workspace = Workspace(site)
    changes.save(workspace, plan(previous=model("old"), candidate=model("new")), "offer", "")
    monkeypatch.setattr(controller.active_run, "require", lambda what: Mock(workspace=workspace))
    keeper = controller.Controller("helper", steps=None)
    refused = Mock(**{"result.return_value": Refused("It does not fit.")})
    for name in {"old", failing}:
        keeper.replicas[name] = controller._Replica(replica(name, of=name), refused)
    keeper._take_in_ended(keeper.replicas[failing])
    stored = changes.load_running(workspace, "helper")
    assert stored.main.id == main
    assert (stored.candidate and stored.candidate.id) == candidate


PICTURE = {"type": "input_image", "image_url": "picture.png"}


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "user", "content": "Hi"}], "input": [{"role": "user", "content": [PICTURE]}]},
        {"input": [{"type": "function_call_output", "output": [PICTURE]}]},
        {"input": [PICTURE]},
        {"system": [PICTURE]},
        {"messages": [{"role": "user", "content": [{"type": "video", "video": ["frame.png"]}]}]},
        {"messages": [{"role": "user", "content": [PICTURE | {"type": "tool_use"}]}]},
    ],
)
def test_a_picture_that_is_given_by_its_address_is_refused_anywhere_in_a_prompt(body):
    with pytest.raises(dialects.BadRequest, match="data: URL"):
        front._refuse_addresses(body)


def test_a_tools_arguments_may_hold_an_address():
    parts = [{"type": "tool_use", "input": {"path": "notes.txt"}}, PICTURE | {"image_url": "data:image/png;base64,"}]
    calls = [{"function": {"arguments": {"path": "notes.txt"}}}]
    front._refuse_addresses({"messages": [{"role": "assistant", "content": parts, "tool_calls": calls}]})
    front._refuse_addresses({"input": [{"type": "apply_patch_call", "operation": {"path": "notes.txt"}}]})


def test_a_comparison_names_the_prompts_that_got_no_answer_and_needs_most_to_get_one():
    places = [f"line {number}" for number in range(4)]
    references = ["river"] * 4
    answers = {"main": ["river", "river", "river", ""], "candidate": ["river", "river", "", ""]}
    is_no_worse, evidence = comparison.verdict(comparison.scored(places, references, answers))
    assert not is_no_worse
    assert "On 3 test prompts" in evidence
    assert "The candidate gave no answer to 2, such as line 2; line 3." in evidence
    with pytest.raises(Refused, match="Neither model answered 4 of the 4"):
        comparison.scored(places, references, {"main": [""] * 4, "candidate": [""] * 4})


@pytest.mark.parametrize(("second", "answer"), [("<think>Well</think> A river.", "A river."), ("<think>Well, so", "")])
def test_unfinished_thinking_is_never_compared_as_an_answer(second, answer):
    replies = [{"choices": [{"message": {"content": text}, "finish_reason": "length"}]} for text in ("<think>", second)]
    server = Mock(**{"post.return_value.json.side_effect": replies})
    assert comparison._answer(server, None, Mock(messages=[])) == answer


def test_a_misspelt_setting_to_reset_is_refused_with_the_right_name():
    with pytest.raises(Refused, match="Did you mean test-prompts"):
        offering.ServiceChoices.among({}, None, ["test-promts"])


@pytest.mark.parametrize("setting", ["context", "test-prompts"])
def test_a_setting_cannot_be_both_given_and_reset(setting):
    with pytest.raises(Refused, match=f"{setting} is both given and named by --reset"):
        offering.ServiceChoices.among({"context": 512, "test_prompts": "chats.jsonl"}, None, [setting])
