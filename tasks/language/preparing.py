"""The prepare step, which splits chats by prompt and turns them into tokens with labels on the answers alone."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from arno import Context, Needs, Ref, Refused, step
from arno.tasks import tables
from arno.tasks.language import chats, loading, thinking, turns, wording
from arno.tasks.language.chats import Chat, Form
from arno.tasks.shared import records

IGNORED = -100  # the label of a token that takes no loss
TEST_SHARE = 0.1
MOST_TEST_PROMPTS = 500
CUT = "its end was cut"
NO_ROOM = "left out, since its prompt alone fills --max-tokens"
UNANSWERED = "its last question has no answer, and was left off"
IN_TEST = "left out, since its prompt is in --test"
MARKED_BAD = "left out, since its answer is marked as bad or has a weight of 0"
UNTAUGHT = "an answer that is marked as bad, has a weight of 0 or is part of the prompt is shown, and not learnt"
NO_PLACE = "its reasoning was left out, since the model's chat template has no place for it"
Cuts = list[tuple[str, str]]  # The place of each record that was cut or left out, and what became of the record.


@step(id="arno.tasks.language.preparing.prepare", version=3, needs=Needs(memory="3GB"))
def prepare(
    ctx: Context,
    source: Ref,
    model: Ref,
    test: Ref | None = None,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    prompt: str | None = None,
    system: str | None = None,
    max_tokens: int = 2048,
    test_prompts: int | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Write `train.parquet`, `test.parquet` with all the references of each prompt, and `cuts.parquet`.

    Return the sizes of the data and of the model, how the prompts were worded, and remarks on what was not used.
    """
    import pyarrow as pa

    kind = loading.kind_of(model)
    if kind not in ("chat", "vision"):
        raise Refused(f"Tuning takes a causal language model, and this one is of the kind: {kind}.")
    form = Form(
        prompt_column=prompt_column, answer_column=answer_column, prompt=prompt, system=system, encoding=encoding
    )
    cuts: Cuts = []
    remarks: list[str] = []
    given = _usable(chats.read(ctx, source, form, remarks.append), cuts)
    held = _usable(chats.read(ctx, test, form, remarks.append), cuts) if test else None
    taught, asked = split(given, held, count=test_prompts, seed=seed, cuts=cuts)

    from transformers import AutoConfig

    folder = ctx.path(model)
    config = loading.opened(AutoConfig.from_pretrained, folder)
    tokenizer = loading.tokenizer_of(folder)
    room = min(max_tokens, loading.window_of(config))
    taught = [_fitted(chat, tokenizer, cuts) for chat in taught]
    asked = [[_fitted(chat, tokenizer, cuts) for chat in alike] for alike in asked]
    examples = [example for chat in taught for example in _examples(chat, tokenizer, room, cuts)]
    questions = list(filter(None, (_question(alike, tokenizer, room, cuts) for alike in asked)))
    if not (examples and questions):
        raise Refused(f"No {'test' if examples else 'training'} prompt leaves room for an answer in {room} tokens.")
    tables.write(ctx.out / "train.parquet", pa.Table.from_pylist(examples))
    tables.write(ctx.out / "test.parquet", pa.Table.from_pylist(questions))
    listed = [{"place": place, "what": what} for place, what in cuts]
    cuts_schema = pa.schema({"place": "string", "what": "string"})
    tables.write(ctx.out / "cuts.parquet", pa.Table.from_pylist(listed, cuts_schema))

    lengths = [len(example["input_ids"]) for example in examples]
    sizes = config.get_text_config()
    worded = {"prompt": wording.template(prompt) if prompt or prompt_column else None, "column": prompt_column}
    return {
        "examples": len(examples),
        "tokens": sum(lengths),
        "longest": max(lengths),
        "test_prompts": len(questions),
        "test_references": sum(len(question["references"]) for question in questions),
        "longest_answer": max(len(ids) for question in questions for ids in question["answer_ids"]),
        "cuts": len(cuts),
        "parameters": loading.count_parameters(folder),
        "activations": getattr(sizes, "hidden_size", 4096) * getattr(sizes, "num_hidden_layers", 32),
        "has_template": tokenizer.chat_template != loading.PLAIN_TEMPLATE,
        "files": records.require_tables(ctx, source, bool(form.columns()))[:20],
        "remarks": records.first_remarks(remarks),
        "tuned_for": worded | _habits(taught),
    }


def _usable(read: list[Chat], cuts: Cuts) -> list[Chat]:
    """Return the chats that are not marked bad, and note in `cuts` what is not learnt. Refuse if all are marked."""
    if read and all(chat.marked_bad for chat in read):
        raise Refused(f"Every answer is marked as bad or has a weight of 0, from {read[0].place} on.")
    for chat in read:
        if chat.marked_bad:
            cuts.append((chat.place, MARKED_BAD))
            continue
        if chat.unanswered:
            cuts.append((chat.place, UNANSWERED))
        if any(turns.UNTAUGHT in message for message in chat.messages):
            cuts.append((chat.place, UNTAUGHT))
    return [chat for chat in read if not chat.marked_bad]


def _fitted(chat: Chat, tokenizer: Any, cuts: Cuts) -> Chat:
    """Return a chat with its reasoning where the template takes it. If the template takes none, note that in `cuts`."""
    if turns.takes_reasoning(tokenizer):
        return chat._replace(messages=list(map(turns.with_reasoning_apart, chat.messages)))
    if any(turns.REASONING in message for message in chat.messages):
        cuts.append((chat.place, NO_PLACE))
    return chat


def split(
    given: list[Chat], held: list[Chat] | None, count: int | None, seed: int, cuts: Cuts
) -> tuple[list[Chat], list[list[Chat]]]:
    """Return the chats to train on, and the chats of each test prompt.

    The test prompts come from `held`, or from `given` if nothing is held. No turn that is trained on answers a test
    prompt, and a chat that is left out for that reason is noted in `cuts`.
    """
    by_prompt = defaultdict(list)
    for chat in given if held is None else held:
        by_prompt[chat.prompts()[-1]].append(chat)
    if not given or not by_prompt:
        raise Refused(f"{'--test' if given else 'The source'} has no records.")
    order = sorted(by_prompt, key=lambda prompt: hashlib.sha256(json.dumps([seed, prompt]).encode()).digest())
    usual = len(order) if held else min(MOST_TEST_PROMPTS, max(1, round(TEST_SHARE * len(order))))
    chosen = order[: count or usual]
    barred = set(order if held else chosen)
    tested = set(chosen)
    taught: list[Chat] = []
    for chat in given:
        prompts = chat.prompts()
        if barred.isdisjoint(prompts):
            taught.append(chat)
        elif held or prompts[-1] not in tested:
            cuts.append((chat.place, IN_TEST if held else "left out, since it starts with a test prompt"))
    if not taught:
        advice = "Give a --test with other prompts." if held else "Give more prompts, or fewer --test-prompts."
        raise Refused(f"Nothing is left to train on once the {len(barred)} test prompts are held out. {advice}")
    return taught, [by_prompt[prompt] for prompt in chosen]


def _turn(chat: Chat, end: int, tokenizer: Any) -> tuple[list[int], int]:
    """Return the tokens of a chat's first `end` messages, and the position at which the last answer starts."""
    try:
        return turns.answered_tokens(tokenizer, chat.messages[:end])
    except Refused as error:
        raise Refused(f"{chat.place}: {error}") from None


def _examples(chat: Chat, tokenizer: Any, room: int, cuts: Cuts) -> Iterator[dict[str, list[int]]]:
    """Return a chat's training examples, cut to `room` tokens, and note in `cuts` if anything was lost.

    A whole chat is one example, unless the template rewrites earlier turns. Each of those is then an example too.
    An answer that is marked as untaught takes no loss.
    """
    found: list[tuple[list[int], list[int]]] = []  # The tokens and the labels of each example.
    for end in range(len(chat.messages), 1, -2):
        if turns.UNTAUGHT in chat.messages[end - 1]:
            continue
        ids, start = _turn(chat, end, tokenizer)
        if not found or found[-1][0][: len(ids)] != ids:
            found.append((ids, [IGNORED] * len(ids)))
        _, labels = found[-1]
        labels[start : len(ids)] = ids[start:]
    kept = [(ids, labels) for ids, labels in found if max(labels[:room]) != IGNORED]
    if any(len(ids) > room for ids, _ in found):
        cuts.append((chat.place, CUT if kept else NO_ROOM))
    return ({"input_ids": ids[:room], "labels": labels[:room]} for ids, labels in kept)


def _question(alike: list[Chat], tokenizer: Any, room: int, cuts: Cuts) -> dict[str, Any] | None:
    """Return the test row for chats that share a prompt, with each chat's answer as a reference.

    Return None if the prompt alone fills `room` tokens. Whatever is cut or left out is noted in `cuts`.
    """
    *asked, _ = alike[0].messages
    answered = [_turn(chat._replace(messages=[*asked, chat.messages[-1]]), len(asked) + 1, tokenizer) for chat in alike]
    start = min(start for _, start in answered)
    has_reasoning = turns.takes_reasoning(tokenizer) and any(turns.REASONING in chat.messages[-1] for chat in alike)
    may_think = has_reasoning or any(thinking.CLOSING in chat.messages[-1]["content"] for chat in alike)
    prompt_ids = turns.question_tokens(tokenizer, asked, may_think)
    if len(prompt_ids) >= room:
        cuts += [(chat.place, NO_ROOM) for chat in alike]
        return None
    cuts += [(chat.place, CUT) for chat, (ids, _) in zip(alike, answered, strict=True) if len(ids) > room]
    return {
        "prompt": asked[-1]["content"],
        "references": [chat.messages[-1]["content"] for chat in alike],
        "has_reasoning": has_reasoning,
        "prompt_ids": prompt_ids,
        "start": start,
        "answer_ids": [ids[start:room] for ids, _ in answered],
    }


def _habits(taught: list[Chat]) -> dict[str, Any]:
    """Return the chats' common system message and the form of their answers.

    Annotation needs both in order to ask the tuned model as the model was taught.
    """
    systems = {chat.messages[0]["content"] if chat.messages[0]["role"] == "system" else None for chat in taught}
    answers = [chat.messages[-1]["content"] for chat in taught]
    form = "text"
    with suppress(ValueError):
        if all(isinstance(json.loads(answer), dict) for answer in answers):
            form = "json" if '": ' in answers[0] else "compact json"
    return {"system": systems.pop() if len(systems) == 1 else None, "answers": form}
