"""Reading conversations from records, in the forms `messages`, ShareGPT, Alpaca, or two columns of a table."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from arno import Context, Ref, Refused
from arno.documents.tables.rows import as_text
from arno.errors import some
from arno.tasks.language import wording
from arno.tasks.shared import records
from arno.tasks.shared.records import TableRecord, plain

Message = dict[str, str]
_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant")
_PAIRS = (("prompt", "completion"), ("prompt", "response"), ("prompt", "answer"), ("question", "answer"))


class Chat(NamedTuple):
    """One conversation to train or test on."""

    place: str  # Where the record is in the source.
    messages: list[Message]  # The last message is an answer.
    unanswered: bool = False  # Whether the record ended with a question, which was left off.

    def prompts(self) -> list[tuple[str, ...]]:
        """Return, for each answer, the user's turns up to that answer, with their case and spacing normalised."""
        asked = [" ".join(each["content"].casefold().split()) for each in self.messages if each["role"] == "user"]
        return [tuple(asked[:count]) for count in range(1, len(asked) + 1)]


class Form(NamedTuple):
    """The user's choices of how a record becomes a chat."""

    prompt_column: str | None = None
    answer_column: str | None = None
    prompt: str | None = None
    system: str | None = None

    def columns(self) -> list[str]:
        """Return the columns that a table must have: the prompt's, the answer's, and any that `prompt` names."""
        if bool(self.prompt_column) != bool(self.answer_column):
            raise Refused("Give both --prompt-column and --answer-column, or neither.")
        others = [name for name in wording.placeholders(wording.template(self.prompt)) if name != wording.TEXT]
        return [*filter(None, (self.prompt_column, self.answer_column)), *others]


def read(ctx: Context, source: Ref, form: Form) -> Iterator[Chat]:
    """Yield a chat for each record of `source`. One that has no system message gets the form's, if there is one."""
    for record in records.read(ctx, source, form.columns()):
        turns = _turns(record, form)
        if form.system and turns[0]["role"] != "system":
            turns.insert(0, {"role": "system", "content": form.system})
        yield _checked(record, turns)


def _turns(record: TableRecord, form: Form) -> list[Message]:
    """Return a record's messages, in whichever of the known forms the record has them."""
    if form.prompt_column and form.answer_column:
        return _pair(record, form, _cell(record, form.prompt_column), form.answer_column)
    for name in ("messages", "conversations", "conversation"):
        if name in record:
            if form.prompt:
                raise record.fault("it is a conversation, which --prompt cannot reword. Give --system.")
            return _system(record) + _listed(record, name)
    if "instruction" in record:
        question = f"{_cell(record, 'instruction')}\n\n{plain(as_text(record.get('input')))}".strip()
        *system, asked, answer = _pair(record, form, question, "response" if "response" in record else "output")
        return [*system, *_history(record), asked, answer]
    for prompt, reply in _PAIRS:
        if prompt in record and reply in record:
            if isinstance(record.get(prompt), list):
                return _listed(record, prompt) + _listed(record, reply)
            return _pair(record, form, _cell(record, prompt), reply)
    raise record.fault(
        f"it has no messages, conversations or instruction. It has: {some(record.cells, 20)}. "
        "For a table, give --prompt-column and --answer-column."
    )


def _cell(record: TableRecord, column: str) -> str:
    """Return a cell as text, with a list written as JSON. Refuse a cell that is empty or missing."""
    value = record.get(column)
    text = json.dumps(value, ensure_ascii=False) if value and isinstance(value, list) else as_text(value)
    if not text:
        raise record.fault(f"{column} is {'empty' if column in record else 'missing'}.")
    return plain(text)


def _system(record: TableRecord) -> list[Message]:
    """Return the record's `system` column as a list of one message, or an empty list if there is none."""
    text = plain(as_text(record.get("system")))
    return [{"role": "system", "content": text}] if text else []


def _pair(record: TableRecord, form: Form, text: str, answer_column: str) -> list[Message]:
    """Return the question, which is the form's prompt filled with `text`, and the answer in `answer_column`.

    The record's own system message comes first, unless the user named the columns.
    """
    question = wording.fill(
        wording.template(form.prompt), lambda name: text if name == wording.TEXT else plain(as_text(record.get(name)))
    )
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": _cell(record, answer_column)}]
    return turns if form.prompt_column else _system(record) + turns


def _history(record: TableRecord) -> list[Message]:
    """Return the earlier turns of an Alpaca record, whose `history` holds pairs of a question and an answer."""
    pairs = record.get("history") or []
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise record.fault("history must be a list of pairs, each a question and its answer.")
    roles = ("user", "assistant")
    return [
        {"role": role, "content": plain(as_text(text))}
        for pair in pairs
        for role, text in zip(roles, pair, strict=True)
    ]


def _listed(record: TableRecord, name: str) -> list[Message]:
    """Return the messages that the column `name` holds, as a list or as the JSON text of a list."""
    turns = record.get(name)
    if isinstance(turns, str):  # A spreadsheet holds the messages as JSON text.
        try:
            turns = json.loads(turns)
        except ValueError:
            raise record.fault(f"{name} is text that is not JSON.") from None
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        raise record.fault(f"{name} must be a list of messages, each with a role and a content.")
    return [_message(record, number, turn) for number, turn in enumerate(turns, 1)]


def _message(record: TableRecord, number: int, turn: dict[str, Any]) -> Message:
    """Return one turn, in OpenAI's form or ShareGPT's, as a role and a text. Refuse a turn that is not text."""
    role = str(turn.get("role") or turn.get("from")).lower()
    content = turn.get("content", turn.get("value"))
    if turn.get("tool_calls"):
        raise record.fault(f"message {number} calls a tool, and tuning takes only text.")
    if role not in _ROLES:
        raise record.fault(f"message {number} has the role {role}. The roles are system, user and assistant.")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "\n".join(as_text(part.get("text")) for part in content)
    if not isinstance(content, str):
        raise record.fault(f"message {number} has no text as its content.")
    return {"role": _ROLES[role], "content": plain(content)}


def _checked(record: TableRecord, turns: list[Message]) -> Chat:
    """Return the turns as a chat, after checking that the user and the assistant alternate and neither is silent.

    A last question that has no answer is left off, and so is an empty system message.
    """
    dialogue = turns[1:] if turns[0]["role"] == "system" else turns
    for number, turn in enumerate(dialogue):
        expected = "assistant" if number % 2 else "user"
        if turn["role"] != expected:
            raise record.fault(f"turn {number + 1} is the {turn['role']}'s, where the {expected}'s is due.")
        if not turn["content"]:
            raise record.fault(f"turn {number + 1}, the {expected}'s, is empty.")
    if len(dialogue) < 2:
        raise record.fault("it has no answer of the assistant to learn from.")
    unanswered = turns[-1]["role"] == "user"
    answered = turns[:-1] if unanswered else turns
    return Chat(record.place, [turn for turn in answered if turn["content"]], unanswered)
