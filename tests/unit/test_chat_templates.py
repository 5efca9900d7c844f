"""What tuning takes its loss on, under every chat template that TRL ships."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from arno import Refused
from arno.tasks.language import loading, preparing, turns
from arno.tasks.language.chats import Chat

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
SYSTEM = {"role": "system", "content": "Xsystem"}
TURNS = [
    {"role": "user", "content": "Xquestion one"},
    {"role": "assistant", "content": "Yanswer one"},
    {"role": "user", "content": "Xquestion two"},
    {"role": "assistant", "content": "<b>Yanswer two"},
]


@pytest.fixture(scope="module")
def tokenizer(tiny_chat_model):
    tokenizer = loading.tokenizer_of(tiny_chat_model)
    tokenizer.bos_token = "<|start|>"
    return tokenizer


def examples(tokenizer, messages):
    """Return the whole text of each example, with the part of it that takes the loss."""
    found = preparing._examples(Chat("here", messages), tokenizer, 10**6, [])
    return [
        (tokenizer.decode(each["input_ids"]), tokenizer.decode([token for token in each["labels"] if token >= 0]))
        for each in found
    ]


def takes_a_system_message(tokenizer):
    try:
        return bool(turns.question_tokens(tokenizer, [SYSTEM, TURNS[0]]))
    except Refused:
        return False


def test_the_loss_is_on_each_answer_after_the_prompt_that_the_model_is_asked_with(tokenizer):
    files = sorted(TEMPLATES.glob("*.jinja"))
    assert files
    for file in files:
        tokenizer.chat_template = file.read_text()
        messages = [SYSTEM, *TURNS] if takes_a_system_message(tokenizer) else TURNS
        found = examples(tokenizer, messages)
        learnt = "".join(part for _, part in found)
        assert "Xquestion" not in learnt, file.name
        assert "Xsystem" not in learnt, file.name
        for end in (len(messages) - 3, len(messages) - 1):
            answer = messages[end]["content"]
            assert learnt.count(answer) == 1, file.name
            text, part = next(each for each in found if answer in each[1])
            assert part.partition(answer)[2].strip(), f"{file.name} teaches no end"
            prompt = tokenizer.decode(turns.question_tokens(tokenizer, messages[:end]))
            assert messages[end - 1]["content"] in prompt, file.name
            assert text.startswith(prompt), file.name


@pytest.mark.parametrize(
    ("name", "ending", "learnt"),
    [
        ("mistral_7b_v0_3", "[INST] Xsystem\n\nXquestion one[/INST] Yanswer one<|end|>", " Yanswer one<|end|>"),
        ("olmo3_think", "assistant\n<think></think>Yanswer one<|end|>", "</think>Yanswer one<|end|>"),
    ],
)
def test_a_template_whose_prompt_is_no_start_of_the_whole_conversation(tokenizer, name, ending, learnt):
    if not (file := TEMPLATES / f"{name}.jinja").exists():
        pytest.skip("This version of TRL does not ship the template.")
    tokenizer.chat_template = file.read_text()
    [(text, part)] = examples(tokenizer, [SYSTEM, *TURNS[:2]])
    assert text.endswith(ending)
    assert part == learnt
