"""What tuning learns from data as people keep it: weights, verdicts, contexts, reasoning, pictures and indentation."""

import json
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from arno import File, Refused
from arno.tasks.language import chats, loading, preparing, turns
from arno.tasks.language.chats import Chat, Form
from support.lab import REPOSITORY

SAMPLES = REPOSITORY / "tests/fixtures/everyday-files/tune"
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
QUESTION = {"role": "user", "content": "Xquestion"}


def read(file, **form):
    """Return a file's chats and the remarks on it."""
    source = SimpleNamespace(files=lambda: [File(file.name, 1, "")])
    remarks = []
    return chats.read(SimpleNamespace(path=lambda _: file), source, Form(**form), remarks.append), remarks


@pytest.fixture
def of_records(tmp_path):
    def of_records(*records, **form):
        (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
        return read(file, **form)

    return of_records


@pytest.fixture(scope="module")
def tokenizer(tiny_chat_model):
    tokenizer = loading.tokenizer_of(tiny_chat_model)
    tokenizer.bos_token = "<|start|>"
    return tokenizer


@pytest.fixture
def under(tokenizer):
    """A function that gives the tokenizer another chat template for the length of a test."""
    own = tokenizer.chat_template
    yield lambda file: setattr(tokenizer, "chat_template", file.read_text())
    tokenizer.chat_template = own


def learnt(tokenizer, chat, cuts=None):
    found = preparing._examples(preparing._fitted(chat, tokenizer, [] if cuts is None else cuts), tokenizer, 10**6, [])
    return "".join(tokenizer.decode([token for token in each["labels"] if token >= 0]) for each in found)


def contents(chat):
    return [message["content"] for message in chat.messages]


def answer(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def test_a_turn_with_a_weight_of_zero_is_shown_and_takes_no_loss(tokenizer):
    [chat, *_], remarks = read(SAMPLES / "weight-zero.jsonl")
    assert "No idea, go away." in contents(chat)
    assert learnt(tokenizer, chat) == "It is Florence.<|end|>"
    assert remarks == []


@pytest.mark.parametrize(
    "mark", [{"weight": 0.0}, {"weight": "0"}, {"train": False}, {"masked": True}, {"label": False}]
)
def test_a_chat_ends_with_its_last_answer_that_is_to_be_learnt(of_records, mark):
    both = [QUESTION, answer("good"), QUESTION, answer("bad", **mark)]
    [first, second], _ = of_records({"messages": both}, {"messages": both[2:]})
    assert contents(first) == ["Xquestion", "good"]
    assert not first.marked_bad
    assert second.marked_bad


def test_an_answer_that_is_marked_bad_is_left_out_and_reported():
    found, remarks = read(SAMPLES / "marked-bad.jsonl")
    usable = preparing._usable(found, cuts := [])
    assert "Oslo" not in [contents(chat)[-1] for chat in usable]
    assert ("marked-bad.jsonl, line 1", preparing.MARKED_BAD) in cuts
    assert remarks == []


@pytest.mark.parametrize(
    ("column", "marks", "answers", "bad"),
    [
        ("label", [0, 1], "ab", [True, False]),
        ("label", ["FALSE", "TRUE"], "ab", [True, False]),
        ("rating", ["bad", "middling"], "ab", [True, False]),
        ("weight", [0, 0.5], "ab", [True, False]),
        ("label", [0, 1, 2], "abc", [False] * 3),
        ("label", [False, True, False, True], "nyny", [False] * 4),
    ],
)
def test_a_column_marks_answers_unless_it_holds_the_classes_of_the_prompts(of_records, column, marks, answers, bad):
    records = [{"prompt": "q", "completion": text, column: mark} for text, mark in zip(answers, marks, strict=True)]
    assert [chat.marked_bad for chat in of_records(*records)[0]] == bad


def test_data_in_which_every_answer_is_bad_is_refused(of_records):
    with pytest.raises(Refused, match="Every answer is marked as bad"):
        preparing._usable(of_records({"prompt": "q", "completion": "a", "label": False})[0], [])


def test_only_the_completion_of_a_listed_prompt_is_learnt(of_records, tokenizer):
    [chat], _ = of_records({"prompt": [QUESTION, answer("one"), QUESTION], "completion": [answer("two")]})
    assert learnt(tokenizer, chat) == "two<|end|>"


def test_a_context_reaches_the_prompt_and_an_unused_field_is_named():
    found, [remark] = read(SAMPLES / "context.jsonl")
    assert contents(found[0])[0].endswith("open?\n\nThe Florence reading room opened in 1901, with forty seats.")
    assert f"not used: category ({len(found)} records)." in remark


@pytest.mark.parametrize(
    ("record", "form", "asked"),
    [
        ({"question": "q", "context": ["one", "two"], "answer": "a"}, {}, "q\n\none\n\ntwo"),
        ({"question": "q", "context": "c", "answer": "a"}, {"prompt": "{context}: {text}"}, "c: q"),
        ({"messages": [QUESTION, answer("a")], "context": "c"}, {}, "Xquestion\n\nc"),
    ],
)
def test_a_context_is_shown_once_in_every_form(of_records, record, form, asked):
    [chat], remarks = of_records(record, **form)
    assert contents(chat) == [asked, "a"]
    assert remarks == []


def test_the_unused_fields_of_messages_and_of_preferences_are_named(of_records):
    _, [remark] = of_records(
        {"messages": [QUESTION | {"name": "Ada"}, answer("a", weight=0.5)], "tools": [{}]},
        {"prompt": "q", "chosen": "a", "rejected": "b", "note": ""},
    )
    assert (
        "tools (1 record), name of a message (1 record), weight of a message (1 record), rejected (1 record)." in remark
    )


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [QUESTION, answer("a", reasoning_content="Zwhy")]},
        {"messages": [QUESTION, answer([{"type": "thinking", "thinking": "Zwhy"}, {"type": "text", "text": "a"}])]},
        {"question": "Xquestion", "reasoning": "Zwhy", "answer": "a"},
    ],
)
def test_reasoning_is_found_wherever_it_is_kept(of_records, record):
    [chat], remarks = of_records(record)
    assert chat.messages == [QUESTION, answer("a", reasoning="Zwhy")]
    assert remarks == []


def test_reasoning_is_said_to_be_left_out_if_the_template_has_no_place_for_it(tokenizer):
    chat = read(SAMPLES / "reasoning.jsonl")[0][0]
    assert learnt(tokenizer, chat, cuts := []) == "156<|end|>"
    assert cuts == [(chat.place, preparing.NO_PLACE)]


def test_reasoning_is_learnt_before_its_answer_under_every_template_that_has_a_place(tokenizer, under):
    reasoned = [QUESTION, answer("Yone", reasoning="Zone"), QUESTION, answer("Ytwo", reasoning="Ztwo")]
    with_a_place = []
    for file in sorted(TEMPLATES.glob("*.jinja")):
        under(file)
        text = learnt(tokenizer, Chat("here", reasoned))
        assert "Xquestion" not in text, file.name
        assert text.count("Yone") == text.count("Ytwo") == 1, file.name
        if not turns.takes_reasoning(tokenizer):
            assert "Zone" not in text, file.name
            continue
        with_a_place.append(file.stem)
        assert text.count("Zone") == text.count("Ztwo") == 1, file.name
        assert text.index("Ztwo") < text.index("Ytwo"), file.name
        question = preparing._question([Chat("here", reasoned[:2])], tokenizer, 10**6, [])
        assert question["start"] == len(question["prompt_ids"]), file.name
        whole = tokenizer.decode(question["prompt_ids"] + question["answer_ids"][0])
        assert "</think>" not in whole.rpartition("Xquestion")[2].partition("Zone")[0], file.name
    assert {"qwen3", "gptoss", "olmo3_think"} <= set(with_a_place)


def test_reasoning_within_an_answer_is_learnt_as_any_other(tokenizer, under):
    under(TEMPLATES / "qwen3.jinja")
    apart = learnt(tokenizer, Chat("here", [QUESTION, answer("a", reasoning="why")]))
    assert learnt(tokenizer, Chat("here", [QUESTION, answer("<think>why</think>\na")])) == apart


def test_a_column_of_pictures_is_refused():
    with pytest.raises(Refused, match="line 1: it has a picture in images"):
        read(SAMPLES / "images-column.jsonl")


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [QUESTION | {"images": ["a.png"]}, answer("a")]},
        {"messages": [QUESTION | {"content": [{"type": "image_url", "image_url": {}}]}, answer("a")]},
        {"question": "q", "answer": "a", "page": {"bytes": None, "path": "a.png"}},
    ],
)
def test_a_picture_is_refused_wherever_it_is_kept(of_records, record):
    with pytest.raises(Refused, match="a picture"):
        of_records(record)


def test_indentation_is_kept_in_json_and_in_tables(tmp_path):
    assert contents(read(SAMPLES / "indent.jsonl")[0][0])[1] == "    y = x + 1\n    return y"
    (file := tmp_path / "a.csv").write_text('prompt,completion\nq,"\n  a\n  b\n"\nq,    return y\nq, a\nq,  a  \n')
    assert [contents(chat)[1] for chat in read(file)[0]] == ["  a\n  b", "    return y", "a", "a"]


def test_the_padding_of_a_table_is_no_indentation(tmp_path):
    (file := tmp_path / "a.csv").write_text('prompt, completion\nq,      a\nq,      "b, c"\n')
    assert [contents(chat)[1] for chat in read(file)[0]] == ["a", "b, c"]


def test_a_class_label_is_its_name():
    found, _ = read(SAMPLES / "class-label.parquet", prompt_column="text", answer_column="label")
    assert contents(found[0])[1] == "negative"
    assert not any(chat.marked_bad for chat in found)
