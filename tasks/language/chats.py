"""Reading conversations from records, in the forms `messages`, ShareGPT, Alpaca, or two columns of a table."""

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from arno import Context, Ref, Refused
from arno.documents.document_types import Remark, ignore
from arno.documents.tables.rows import as_text, folded
from arno.errors import some
from arno.tasks.language import chat_fields, wording
from arno.tasks.language.turns import REASONING, UNTAUGHT, Message
from arno.tasks.shared import records
from arno.tasks.shared.records import TableRecord, plain
from arno.values import counted

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant")
_CONVERSATIONS = ("messages", "conversations", "conversation")
_PAIRS = (
    *(("prompt", answer) for answer in ("completion", "response", "answer", "chosen")),
    *(("question", answer) for answer in ("answer", "response", "chosen")),
)
_CONTEXTS = ("context", "contexts", "input")


class Chat(NamedTuple):
    """One conversation to train or test on."""

    place: str  # Where the record is in the source.
    messages: list[Message]  # The last message is an answer.
    unanswered: bool = False  # Whether the record ended with a question, which was left off.
    marked_bad: bool = False  # Whether the record says that none of its answers is to be learnt.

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
    encoding: str | None = None

    def columns(self) -> list[str]:
        """Return the columns that a table must have: the prompt's, the answer's, and any that `prompt` names."""
        if bool(self.prompt_column) != bool(self.answer_column):
            raise Refused("Give both --prompt-column and --answer-column, or neither.")
        others = [name for name in wording.placeholders(wording.template(self.prompt)) if name != wording.TEXT]
        return [*filter(None, (self.prompt_column, self.answer_column)), *others]


class _Record:
    """One record of training data, which remembers the fields that were used, so that the others can be named."""

    def __init__(self, row: TableRecord) -> None:
        self.place = row.place
        self.fault = row.fault
        self.cells = row.cells
        self._row = row
        self._used: set[str] = set()
        self.unused_in_messages: dict[str, None] = {}

    def __contains__(self, column: str) -> bool:
        return column in self._row

    def has(self, column: str) -> bool:
        """Tell whether a column holds anything."""
        return chat_fields.is_filled(self._row.get(column))

    def take(self, column: str) -> Any:
        """Return the cell in a column, or None if there is no such column, and count the column as used."""
        self._used.add(folded(column))
        return self._row.get(column)

    def unused(self) -> dict[str, Any]:
        """Return the cells that hold anything and have not been taken."""
        return {name: cell for name, cell in self.cells.items() if folded(name) not in self._used and self.has(name)}


def read(ctx: Context, source: Ref, form: Form, remark: Remark = ignore) -> list[Chat]:
    """Return a chat for each record of `source`. One that has no system message gets the form's, if there is one.

    `remark` is told which fields were not used, and what was guessed about the files or left out of them.
    """
    found: list[Chat] = []
    unused = Counter[str]()
    marks: dict[str, dict[int, Any]] = defaultdict(dict)  # the cells that may mark answers, by column and by chat
    in_numbers = True
    for row in records.read(ctx, source, form.columns(), form.encoding, remark):
        record = _Record(row)
        found.append(_chat(record, form))
        unused.update([*record.unused(), *record.unused_in_messages])
        in_numbers &= "prompt" in record and "completion" in record  # as TRL's unpaired preferences are
        for column in filter(chat_fields.is_mark, record.unused()):
            marks[column][len(found) - 1] = record.cells[column]
    for column, cells in marks.items():
        answers = [found[at].messages[-1]["content"] for at in cells]
        if not chat_fields.marks_answers(column, list(cells.values()), answers, in_numbers):
            continue
        for at, cell in cells.items():
            is_taught = chat_fields.is_taught(column, cell)
            if is_taught is not None:
                unused[column] -= 1
            if is_taught is False:
                found[at] = found[at]._replace(marked_bad=True)
    if listed := [f"{name} ({counted(count, 'record')})" for name, count in unused.items() if count]:
        remark(
            f"These fields are not used: {some(listed, 20)}. "
            "To show a table's column to the model, name it in --prompt, as in '{text} {COLUMN}'."
        )
    return found


def _chat(record: _Record, form: Form) -> Chat:
    """Return a record's chat, with any reasoning that a column gives. Refuse a record that has a picture."""
    if medium := chat_fields.medium_in(record.cells):
        raise record.fault(f"it has {medium}, and tuning takes only text. If the text stands alone, take that out.")
    turns = _turns(record, form)
    if form.system and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": form.system})
    last = turns[-1]
    for name, value in record.unused().items():
        may_be_reasoning = folded(name) in chat_fields.REASONING and isinstance(value, str)
        if may_be_reasoning and last["role"] == "assistant" and REASONING not in last:
            last[REASONING] = plain(record.take(name))
    return _checked(record, turns)


def _turns(record: _Record, form: Form) -> list[Message]:
    """Return a record's messages, in whichever of the known forms the record has them."""
    if form.prompt_column and form.answer_column:
        return _pair(record, form, form.prompt_column, form.answer_column)
    for name in _CONVERSATIONS:
        if name in record:
            return _conversation(record, form, _listed(record, name))
    if "instruction" in record:
        answer = next((name for name in ("response", "output", "chosen") if name in record), "output")
        return _pair(record, form, "instruction", answer)
    for prompt, reply in _PAIRS:
        if prompt in record and reply in record:
            if _holds_messages(record.take(prompt)) or _holds_messages(record.take(reply)):
                return _conversation(record, form, _completed(record, prompt, reply))
            return _pair(record, form, prompt, reply)
    raise record.fault(
        f"it has no messages, conversations or instruction. It has: {some(record.cells, 20)}. "
        "For a table, give --prompt-column and --answer-column."
    )


def _holds_messages(cell: Any) -> bool:
    """Tell whether a cell is a list that starts with a message."""
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and not first.keys().isdisjoint(("role", "from"))


def _completed(record: _Record, prompt: str, reply: str) -> list[Message]:
    """Return the messages of a prompt and its reply, of which either may be a list. Only the reply is to be learnt."""

    def messages(column: str, role: str) -> list[Message]:
        if _holds_messages(record.take(column)):
            return _listed(record, column)
        return [{"role": role, "content": _cell(record, column)}]

    asked = messages(prompt, "user")
    answered = messages(reply, "assistant")
    if answered[0]["role"] != "assistant":  # The reply is the whole conversation, and repeats the prompt.
        return answered
    return [turn | {UNTAUGHT: True} if turn["role"] == "assistant" else turn for turn in asked] + answered


def _conversation(record: _Record, form: Form, turns: list[Message]) -> list[Message]:
    """Return a record's list of messages after its system message, with its context added to the first question."""
    if form.prompt:
        raise record.fault("it is a conversation, which --prompt cannot reword. Give --system.")
    if question := next((turn for turn in turns if turn["role"] == "user"), None):
        question["content"] = _with_context(record, question["content"], _CONTEXTS[:2])
    return turns if turns[0]["role"] == "system" else _system(record) + turns


def _with_context(record: _Record, question: str, columns: tuple[str, ...]) -> str:
    """Return a question followed by the record's text in each of the `columns`, unless the question quotes it whole."""
    parts = [question]
    for column in filter(record.has, columns):
        value = record.take(column)
        are_passages = column != "input" and isinstance(value, list)
        passages = list(map(plain, value)) if are_passages else [plain(value)]
        parts += [passage for passage in passages if len(passage.split()) < 5 or passage not in question]
    return "\n\n".join(filter(None, parts))


def _cell(record: _Record, column: str) -> str:
    """Return a cell as text, with a list written as JSON. Refuse a cell that is empty or missing."""
    value = record.take(column)
    text = plain(json.dumps(value, ensure_ascii=False) if value and isinstance(value, list) else value)
    if not text:
        raise record.fault(f"{column} is {'empty' if column in record else 'missing'}.")
    return text


def _system(record: _Record) -> list[Message]:
    """Return the record's system message as a list of one message, or an empty list if there is none."""
    text = plain(record.take("system")) or plain(record.take("system_prompt"))
    return [{"role": "system", "content": text}] if text else []


def _pair(record: _Record, form: Form, prompt_column: str, answer_column: str) -> list[Message]:
    """Return the question, which is the form's prompt filled from the record, and the answer in `answer_column`.

    Unless the user named the columns, the record's context joins the question, and its system message and its history
    come first.
    """
    template = wording.template(form.prompt)
    text = _cell(record, prompt_column)
    if not form.prompt_column:
        placed = {folded(name) for name in wording.placeholders(template)}
        text = _with_context(record, text, tuple(name for name in _CONTEXTS if name not in placed))
    question = wording.fill(template, lambda name: text if name == wording.TEXT else plain(record.take(name)))
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": _cell(record, answer_column)}]
    return turns if form.prompt_column else [*_system(record), *_history(record), *turns]


def _history(record: _Record) -> list[Message]:
    """Return the earlier turns of an Alpaca record, whose `history` holds pairs of a question and an answer."""
    pairs = record.take("history") if "instruction" in record and record.has("history") else []
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise record.fault("history must be a list of pairs, each a question and its answer.")
    roles = ("user", "assistant")
    return [{"role": role, "content": plain(text)} for pair in pairs for role, text in zip(roles, pair, strict=True)]


def _listed(record: _Record, name: str) -> list[Message]:
    """Return the messages that the column `name` holds, as a list or as the JSON text of a list."""
    turns = record.take(name)
    if isinstance(turns, str):  # A spreadsheet holds the messages as JSON text.
        try:
            turns = json.loads(turns)
        except ValueError:
            raise record.fault(f"{name} is text that is not JSON.") from None
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        raise record.fault(f"{name} must be a list of messages, each with a role and a content.")
    return [_message(record, number, turn) for number, turn in enumerate(turns, 1)]


def _message(record: _Record, number: int, turn: dict[str, Any]) -> Message:
    """Return one turn, in OpenAI's form or ShareGPT's, as a role and a text. Refuse a turn that is not text.

    An answer also gets its reasoning, and a mark if it is not to be learnt. Any other field is noted in the record.
    """
    fields = {name: value for name, value in turn.items() if value is not None}
    role = str(fields.pop("role", None) or fields.pop("from", None)).strip().lower()
    if fields.get("tool_calls") or fields.get("function_call"):
        raise record.fault(f"message {number} calls a tool, and tuning takes only text.")
    if role not in _ROLES:
        raise record.fault(f"message {number} has the role {role}. The roles are system, user and assistant.")
    if medium := chat_fields.medium_in(fields):
        raise record.fault(f"message {number} has {medium}, and tuning takes only text.")
    text, reasoning = _content(record, number, fields.pop("content" if "content" in fields else "value", None))
    message: Message = {"role": _ROLES[role], "content": text}
    marks = {name: chat_fields.is_taught(name, value) for name, value in fields.items()}
    if message["role"] == "assistant":
        if False in marks.values():
            message[UNTAUGHT] = True
        for name in chat_fields.REASONING:
            if not reasoning and isinstance(fields.get(name), str):
                reasoning = plain(fields.pop(name))
        if reasoning:
            message[REASONING] = reasoning
    for name, value in fields.items():
        is_heeded = marks[name] is False or (marks[name] and message["role"] == "assistant")  # No question is learnt.
        if not is_heeded and chat_fields.is_filled(value):
            record.unused_in_messages[f"{name} of a message"] = None
    return message


def _content(record: _Record, number: int, content: Any) -> tuple[str, str]:
    """Return the text and the reasoning in a message's content, which is a text or a list of parts."""
    if isinstance(content, str):
        return plain(content), ""
    if not (isinstance(content, list) and all(isinstance(part, dict) for part in content)):
        raise record.fault(f"message {number} has no text as its content.")
    texts = []
    thoughts = []
    for part in content:
        kind = as_text(part.get("type"))
        if kind in ("text", "input_text", "output_text"):
            texts.append(plain(part.get("text")))
        elif kind in chat_fields.REASONING:
            thoughts.append(plain(part.get(kind) or part.get("text")))
        else:
            what = chat_fields.medium_of_part(part) or f"a part of the type {kind or 'none'}"
            raise record.fault(f"message {number} has {what}, and tuning takes only text.")
    return "\n".join(texts), "\n".join(thoughts)


def _checked(record: _Record, turns: list[Message]) -> Chat:
    """Return the turns as a chat, after checking that the user and the assistant alternate and neither is silent.

    The chat ends with its last answer that is to be learnt, and is marked bad if it has none. An empty system message
    is left off.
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
    spoken = [turn for turn in turns if turn["content"]]
    answers = [at for at, turn in enumerate(spoken) if turn["role"] == "assistant"]
    taught = [at for at in answers if UNTAUGHT not in spoken[at]]
    end = max(taught or answers) + 1
    return Chat(record.place, spoken[:end], unanswered=turns[-1]["role"] == "user", marked_bad=not taught)
