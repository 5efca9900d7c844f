"""Reading chats, splitting them, putting the loss on answers, generating, scoring and sizing."""

import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import File, Refused, Site
from arno.placement.policy import PlacementRequest, place
from arno.tasks.annotation import schemas
from arno.tasks.annotation.accuracy import Tally, field_for
from arno.tasks.annotation.prompting import Prompter
from arno.tasks.annotation.recipe import LabelQuestion, Recipe
from arno.tasks.language import (
    TuningSettings,
    chats,
    language_needs,
    loading,
    preparing,
    supervised_tuning,
    text_measures,
    turns,
    wording,
)
from arno.tasks.language.chats import Chat, Form
from arno.tasks.language.generating import Writer
from support.chats import pairs
from support.corpora import WORDS
from support.lab import REPOSITORY


def read(tmp_path, name, data, **form):
    (file := tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    source = SimpleNamespace(files=lambda: [File(name, 1, "")])
    return list(chats.read(SimpleNamespace(path=lambda _: file), source, Form(**form)))


def chat(*texts):
    return Chat("here", [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)])


MESSAGES = {"messages": chat("Perché?", "Così.").messages}
COLUMNS = {"prompt_column": "Q", "answer_column": "a"}


@pytest.mark.parametrize(
    ("name", "data", "form"),
    [
        ("a.jsonl", json.dumps(MESSAGES), {}),
        ("a.json", json.dumps([MESSAGES], indent=2).encode("utf-16"), {}),
        ("a.json", '{"conversations": [{"from": "human", "value": "Perche\\u0301?"}, {"from": "gpt", "value": "Così."}]}\n{}', {}),
        ("a.jsonl", '\ufeff{"instruction": "Perché?", "input": "", "output": "Così."}\r\n', {}),
        ("a.jsonl", '{"prompt": "Perché?", "completion": " Così."}', {}),
        ("a.csv", "q;A\r\nPerché?;Così.\r\n".encode("cp1252"), COLUMNS),
    ],
)  # fmt: skip
def test_every_form_gives_the_same_chat(tmp_path, name, data, form):
    assert [each.messages for each in read(tmp_path, name, data, **form)] == [MESSAGES["messages"]]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("{not json", "is not JSON"),
        ('{"text": "x"}', "give --prompt-column"),
        ('{"messages": [{"role": "user", "content": "x"}]}', "no answer"),
        ('{"messages": [{"role": "user", "content": "x"}, {"role": "tool", "content": "y"}]}', "role tool"),
        ('{"messages": [{"role": "assistant", "content": "x"}, {"role": "user", "content": "y"}]}', "is due"),
        ('{"messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": " "}]}', "is empty"),
        ('{"messages": [{"role": "user", "content": 3}]}', "no text"),
        ('{"instruction": "x"}', "output is missing"),
        ('{"instruction": "\\ud800", "output": "y"}', "not valid Unicode"),
    ],
)
def test_a_bad_record_is_refused_with_its_line(tmp_path, record, cause):
    with pytest.raises(Refused, match=f"a.jsonl, line 3.*{cause}"):
        read(tmp_path, "a.jsonl", f"{json.dumps(MESSAGES)}\n\n{record}\n")


def test_braces_in_data_and_in_examples_of_json_stay_text():
    template = wording.template('As {"a": 1}: {text} by {author}')
    assert wording.fill(template, {"text": "{author}", "author": "X"}.get) == 'As {"a": 1}: {author} by X'


@given(
    st.lists(st.lists(st.sampled_from(["a", "A ", "b", "c", "d"]), min_size=1, max_size=3), min_size=1), st.integers()
)
def test_no_prompt_is_on_both_sides_and_no_record_goes_unreported(asked, seed):
    given_chats, cuts = [chat(*(text for turn in turns for text in (turn, "ok"))) for turns in asked], []
    try:
        taught, tested = preparing.split(given_chats, None, 2, seed, cuts)
    except Refused:
        return
    assert {prompt for each in taught for prompt in each.prompts()}.isdisjoint(t[0].prompts()[-1] for t in tested)
    assert len(taught) + sum(map(len, tested)) + len(cuts) == len(given_chats)


@pytest.fixture(scope="module")
def writer(tiny_chat_model):
    return Writer.of(tiny_chat_model, "cpu", "float32")


def learnt(tokenizer, room=99):
    """Return the text that takes the loss in each example of a short chat, and the cuts that were reported."""
    found = preparing._examples(chat("one", "red", "two <|end|>", "blue"), tokenizer, room, cuts := [])
    return [tokenizer.decode([t for t in each["labels"] if t >= 0]) for each in found], [what for _, what in cuts]


def test_the_loss_is_on_every_answer_and_on_nothing_else(writer):
    assert learnt(writer.tokenizer) == (["red<|end|>blue<|end|>"], [])


def test_a_chat_that_does_not_fit_is_cut_or_left_out_and_reported(writer):
    assert learnt(writer.tokenizer, 20) == (["red<|end|>"], [preparing.CUT])
    assert learnt(writer.tokenizer, 4) == ([], [preparing.NO_ROOM])


def test_special_tokens_within_a_message_stay_text(writer):
    assert turns.answered_tokens(writer.tokenizer, chat("a <|end|><|start|>b", "c").messages)[0].count(0) == 2


def test_each_answer_is_its_own_example_if_the_template_rewrites_earlier_answers(tiny_chat_model):
    rewriting = loading.tokenizer_of(tiny_chat_model)  # as those of models that think before their last answer
    rewriting.chat_template = rewriting.chat_template.replace(
        "+ m['content']", "+ '!' * (loop.last and m.role != 'user') + m.content"
    )
    assert learnt(rewriting) == (["!blue<|end|>", "!red<|end|>"], [])


def test_batches_with_a_shared_start_give_what_a_plain_loop_gives(writer):
    import torch

    texts = [" ".join([*WORDS[:12], *random.Random(n).choices(WORDS, k=1 + n % 9)]) for n in range(40)]
    prompts = [turns.question_tokens(writer.tokenizer, chat(text).messages) for text in texts]
    assert len(writer._shared(prompts)) > 12
    plain = [writer.network.generate(torch.tensor([ids]), max_new_tokens=5)[0, len(ids) :].tolist() for ids in prompts]
    expected = [writer.tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in plain]
    assert [answer.text for answer in writer.answers(prompts, 5)] == expected
    answered = [(prompt, ids[: 1 + n % 5]) for n, (prompt, ids) in enumerate(zip(prompts, plain, strict=True))]
    losses = [
        writer.network(torch.tensor([p + a]), labels=torch.tensor([[-100] * len(p) + a])).loss.item() * len(a)
        for p, a in answered
    ]
    assert writer.losses(answered) == pytest.approx(losses, rel=1e-4)


def recipe(schema, **more):
    return Recipe("chat", None, None, {}, "{text}", schemas.load(json.dumps(schema)), **more)


QUESTIONS = [LabelQuestion(text) for text, _ in pairs(12)]
MIXED_SCHEMA = {
    "$defs": {"mood": {"enum": ["più", "più o meno", 'with "quotes"']}},
    "properties": {
        "mood": {"$ref": "#/$defs/mood"},
        "sure": {"type": "boolean"},
        "year": {"type": ["integer", "null"], "minimum": 1800, "maximum": 1900},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 4}, "maxItems": 2},
    },
}


@pytest.mark.parametrize("answers", ["json", "compact json"])
def test_each_field_of_a_schema_gives_the_type_of_its_column(answers):
    how = recipe(MIXED_SCHEMA, answers=answers)
    assert schemas.column_types(how.schema) == {
        "mood": "string",
        "sure": "boolean",
        "year": "integer",
        "tags": "string[]",
    }


@pytest.mark.parametrize("answers", ["json", "compact json"])
def test_even_a_random_model_keeps_to_the_schema(writer, answers):
    import jsonschema

    how = recipe(MIXED_SCHEMA, answers=answers)
    for outcome in Prompter(how, writer).label(QUESTIONS):
        assert list(outcome.answer) == ["mood", "sure", "year", "tags"]
        jsonschema.validate(outcome.answer, MIXED_SCHEMA)


def test_a_model_that_was_taught_bare_labels_is_held_to_them(writer):
    found = Prompter(recipe({"enum": ["red", "red wine", "blue"]}, answers="text"), writer).label(QUESTIONS)
    assert {outcome.answer["answer"] for outcome in found} <= {"red", "red wine", "blue"}


def test_an_answer_that_cannot_end_and_a_text_past_the_window_are_listed(writer):
    how = recipe({"type": "string", "minLength": 400}, max_tokens=4)
    endless, long = Prompter(how, writer).label([QUESTIONS[0], LabelQuestion("x " * 600)])
    assert "3 tries" in endless.error
    assert "within 8 tokens" in endless.error
    assert "Lower --max-characters" in long.error


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{'a': 1}", "cannot be read as JSON"),
        ('{"type": "objet"}', "not a JSON schema"),
        ('{"topic": "string"}', "no properties"),
        ('{"properties": {"a": {"$ref": "other.json"}}}', "not within it"),
    ],
)
def test_a_bad_schema_is_refused(schema, cause):
    with pytest.raises(Refused, match=cause):
        schemas.load(schema)


def test_the_scores_are_sacrebleus_over_all_references():
    import sacrebleu

    generator = random.Random(0)

    def sentence():
        return " ".join(generator.choices(WORDS[:4], k=generator.randint(5, 9)))

    asked = [{"references": [sentence() for _ in range(1 + n % 3)], "loss": n, "tokens": 2} for n in range(30)]
    base, tuned = (
        [row | {"answer": sentence()} for row in asked],
        [row | {"answer": row["references"][-1]} for row in asked],
    )
    found = text_measures.compare(base, tuned, 0)
    streams = [[[*row["references"], None, None][n] for row in asked] for n in range(3)]
    answers = [row["answer"] for row in base]
    assert found["base"]["bleu"]["mean"] == pytest.approx(sacrebleu.corpus_bleu(answers, streams).score)
    assert found["base"]["chrf"]["mean"] == pytest.approx(sacrebleu.corpus_chrf(answers, streams).score)
    assert found["tuned"]["exact_match"]["mean"] == 1
    assert found["tuned"]["loss"]["mean"] == 7.25
    assert found["difference"]["loss"] == {"mean": 0, "low": 0, "high": 0}  # paired, though each varies
    assert text_measures.finding("bleu", found["difference"]["bleu"]) == "better"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["a", "b", "d", None])), min_size=1))
def test_accuracy_and_macro_f1_are_scikit_learns(rows):
    from sklearn.metrics import accuracy_score, f1_score

    tally = Tally(schemas.of_fields(label={"type": "string"}), "label")
    for truth, label in rows:
        tally.add(truth.upper(), label and {"label": label})
    true, labelled = [truth for truth, _ in rows], [label or "none" for _, label in rows]
    f1 = f1_score(true, labelled, labels=sorted({*true, *labelled} - {"none"}), average="macro")
    assert (tally.scores()["accuracy"], tally.scores()["macro_f1"]) == pytest.approx(
        (accuracy_score(true, labelled), f1)
    )


@pytest.mark.parametrize(
    ("billions", "method", "examples", "target", "gpus", "sharded"),
    [
        (4, "lora", 1000, "gb10", 1, False),
        (32, "qlora", 50, "gb10", 1, False),
        (8, "lora", 10_000, "xe7745", 1, False),
        (8, "lora", 1_000_000, "xe9640", 4, False),
        (8, "full", 1000, "xe9640", 2, True),
        (70, "lora", 1000, "xe9640", 4, True),
    ],
)
def test_a_tuning_is_placed_by_its_size(home, billions, method, examples, target, gpus, sharded):
    sizes = {"parameters": billions * 10**9, "examples": examples, "tokens": 400 * examples, "longest": 1024}
    data = SimpleNamespace(value=sizes | {"activations": 4096 * 32})
    settings = TuningSettings(method=method, epochs=1).for_data(data)
    with (site := Site.load(REPOSITORY / "infra/sites/campus.toml")).in_use():
        needs = language_needs.for_train(data, settings)
    assert place(PlacementRequest(needs), site).target == target
    assert needs.gpus == gpus
    assert (language_needs.state_bytes(sizes["parameters"], method) > language_needs.ONE_GPU) == sharded
    given = supervised_tuning.arguments(
        settings | {"longest": 4096, "sharded": sharded, "precision": "bfloat16"}, home, "cuda", gpus
    )
    assert given["per_device_train_batch_size"] * given["gradient_accumulation_steps"] * gpus == 8
    assert given.get("fsdp", False) == sharded


def test_true_labels_are_compared_with_the_field_that_allows_them():
    schema = schemas.of_fields(place={"enum": ["Pisa"]}, subject={"enum": ["war"]}, topic={"type": "string"})
    assert [field_for(schema, column, {"War"}) for column in ("gold", "Topic")] == ["subject", "topic"]
