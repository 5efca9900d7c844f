"""Labels from a chat server that thinks, breaks its answers off, or cuts a long prompt."""

import pytest

from arno.tasks.annotation import schemas
from arno.tasks.annotation.chat_server import ChatServer
from arno.tasks.annotation.recipe import LabelQuestion, Recipe
from support.chats import chat_server, completion

FREE_TEXT = {"type": "object", "properties": {schemas.ANSWER: {"type": "string"}}}


def labels(reply, *texts):
    """Return the outcome of a question for free text about each text, and the requests that the server got."""
    with chat_server(reply, whole_body=True) as (url, bodies):
        server = {"name": "campus", "url": url, "model": "m", "key_variable": None}
        recipe = Recipe("server", None, server, {}, "{text}", FREE_TEXT, answers="free")
        return ChatServer(recipe).label([LabelQuestion(text, None) for text in texts]), bodies


def asked(body):
    return body["messages"][-1]["content"]


@pytest.mark.parametrize("reply", ["<think>\nIt may be a flood.\n</think>\n\nriver", "It may be a flood.</think>river"])
def test_thinking_is_no_part_of_a_label(reply):
    [outcome], _ = labels(lambda body: reply, "Arno")
    assert outcome.answer == {schemas.ANSWER: "river"}


@pytest.mark.parametrize("cut", ["<think>It may be", "It may be", ""])
def test_a_reply_that_ends_within_the_thinking_gives_no_label(cut):
    def reply(body):
        return "A greeting.</think>Hello" if asked(body) == "Hello" else completion(cut, "length")

    [outcome], _ = labels(reply, "Arno")
    assert "No answer was usable" in outcome.error


def test_free_text_that_reaches_the_limit_is_kept_with_a_note():
    [outcome], _ = labels(lambda body: completion("A river that", "length"), "Arno")
    assert outcome.answer == {schemas.ANSWER: "A river that"}
    assert outcome.note == "The answer was cut."


@pytest.mark.parametrize("reason", ["abort", "content_filter", None])
def test_an_answer_that_was_broken_off_is_asked_again_and_never_kept(reason):
    def reply(body):
        return "river" if asked(body) == "once" and body["seed"] else completion("ri", reason)

    [once, always], _ = labels(reply, "once", "always")
    assert once.answer == {schemas.ANSWER: "river"}
    assert "the server broke it off" in always.error


@pytest.mark.parametrize("unknown", [set(), {"reasoning_effort"}, {"reasoning_effort", "chat_template_kwargs"}])
def test_thinking_is_switched_off_in_the_ways_that_the_server_accepts(unknown):
    outcomes, bodies = labels(lambda body: 400 if unknown & body.keys() else "river", *"abcdefgh")
    assert [outcome.answer for outcome in outcomes] == [{schemas.ANSWER: "river"}] * 8
    assert bodies[-1].keys() >= {"reasoning_effort", "chat_template_kwargs"} - unknown


@pytest.mark.parametrize("kept", [4096, 2050], ids=["to the context", "to half of it"])
def test_a_prompt_that_ollama_cuts_gives_no_label(kept):
    def ollama(body):
        tokens = len(asked(body).split())
        usage = {"prompt_tokens": tokens if tokens <= 4096 else kept, "completion_tokens": 20}
        return completion("river") | {"usage": usage, "system_fingerprint": "fp_ollama"}

    outcomes, _ = labels(ollama, *("ab " * words for words in (10, 2050, 4000, 4090, 4097, 9000)))
    assert ["too small a context" in (outcome.error or "") for outcome in outcomes] == [False] * 3 + [True] * 3


def test_a_server_that_counts_the_whole_prompt_is_asked_once():
    def reply(body):
        return completion("river") | {"usage": {"prompt_tokens": len(asked(body).split()), "completion_tokens": 1}}

    _, bodies = labels(reply, "word " * 5000)
    assert len(bodies) == 1
