"""Laying out a conversation with a model's chat template, and finding where its last answer starts."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from arno import Refused
from arno.documents.tables import cell_text
from arno.tasks.language import loading, thinking

Message = dict[str, Any]  # It has a role and a content, and an answer may have the two fields below.
Messages = list[Message]
REASONING = "reasoning"  # the thinking that comes before the answer
UNTAUGHT = "untaught"  # true if the answer is only there for the later turns, and takes no loss
_MARK = "\ue000mark\ue000"  # stands for a message's text, so that its place in the layout can be found
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # where the templates look for it
_AFTER_THE_PROMPT = "after the prompt"


def question_tokens(tokenizer: Any, messages: Messages, may_think: bool = False) -> list[int]:
    """Return the tokens that ask the last question. Thinking that the template opens is closed, unless `may_think`."""
    prompt = _laid_out(tokenizer, messages, may_think and takes_reasoning(tokenizer))
    return _tokens(tokenizer, prompt if may_think else prompt + thinking.closing_for(prompt))


def answered_tokens(tokenizer: Any, messages: Messages) -> tuple[list[int], int]:
    """Return the tokens of the last question with its answer, and the position at which the answer starts.

    The answer follows the very prompt that the model is later asked with. A template's layout of the whole
    conversation may not: Mistral's drops the system message, and DeepSeek's drops the opening of the thinking. The
    answer's reasoning counts as a part of the answer, and is left out if the template has no place for it.
    """
    place = _place_of_reasoning(tokenizer, str(tokenizer.chat_template))
    thinks = bool(place and REASONING in messages[-1])
    prompt = _laid_out(tokenizer, messages[:-1], thinks)
    whole = _laid_out(tokenizer, messages, thinks)
    if thinks and place == _AFTER_THE_PROMPT:
        reasoning = loading.as_plain_text(messages[-1][REASONING], tokenizer)
        answer = _answer_as_laid_out(tokenizer, messages, thinks).rpartition(thinking.CLOSING)[2]
        whole = prompt + reasoning + thinking.closing_for(prompt) + answer.lstrip("\n")
    elif not whole.startswith(prompt):
        answer = _answer_as_laid_out(tokenizer, messages, thinks)
        closing = "" if thinking.CLOSING in answer else thinking.closing_for(prompt)
        whole = prompt + closing + answer
    if not _marks_the_end(tokenizer, str(tokenizer.chat_template)):  # Without an end, the model never learns to stop.
        whole += tokenizer.eos_token or ""
    tokens = _tokens(tokenizer, whole)
    return tokens, loading.shared_length([tokens, _tokens(tokenizer, prompt)])


def takes_reasoning(tokenizer: Any) -> bool:
    """Tell whether the model's chat template has a place for the reasoning before an answer."""
    return bool(_place_of_reasoning(tokenizer, str(tokenizer.chat_template)))


def with_reasoning_apart(message: Message) -> Message:
    """Return a message with the thinking that opens its text, if any does, moved to the field `REASONING`."""
    if message["role"] != "assistant" or not message["content"].lstrip().startswith(thinking.OPENING):
        return message
    thought, _, answer = message["content"].lstrip().removeprefix(thinking.OPENING).partition(thinking.CLOSING)
    if not answer.strip():
        return message
    reasoning = {REASONING: thought.strip()} if thought.strip() else {}
    return message | {"content": cell_text.indented(answer)} | reasoning


@lru_cache(maxsize=4)
def _place_of_reasoning(tokenizer: Any, template: str) -> str | None:
    """Return the field of a message from which the template takes reasoning, or None if it has no place for any.

    Return `_AFTER_THE_PROMPT` if the template takes no such field, but its prompt ends by opening the thinking.
    """
    from jinja2 import TemplateError

    question = {"role": "user", "content": "Hello"}
    as_parts = _takes_parts(tokenizer, template)
    for field in _REASONING_FIELDS:
        answer = {"role": "assistant", "content": "Hello", field: _MARK}
        with suppress(TemplateError):  # This template refuses the field.
            if _MARK in _rendered(tokenizer, [question, answer], as_parts, thinks=True):
                return field
    return _AFTER_THE_PROMPT if thinking.closing_for(_rendered(tokenizer, [question], as_parts, thinks=True)) else None


def _answer_as_laid_out(tokenizer: Any, messages: Messages, thinks: bool) -> str:
    """Return the last answer with the template's text around it, except for what a prompt already ends with."""
    *earlier, question, answer = messages
    marked = [*earlier, question | {"content": _MARK}]
    before_answer = _laid_out(tokenizer, marked, thinks).rpartition(_MARK)[2]
    with_answer = _laid_out(tokenizer, [*marked, answer], thinks).partition(_MARK)[2]
    around_mark = _laid_out(tokenizer, [*marked, answer | {"content": _MARK}], thinks).split(_MARK)
    if len(around_mark) != 3:
        raise Refused("The model's chat template does not give the last question and its answer once each.")
    # The answer's own first characters may equal the prompt's last, so the layout with a mark bounds the overlap.
    return with_answer[loading.shared_length([before_answer, with_answer, around_mark[1]]) :]


def _laid_out(tokenizer: Any, messages: Messages, thinks: bool = False) -> str:
    """Return messages as the chat template writes them, with any control tokens in their text made harmless.

    `thinks` tells the template that the model reasons before its last answer.
    """
    from jinja2 import TemplateError

    template = str(tokenizer.chat_template)
    place = _place_of_reasoning(tokenizer, template)
    plain = []
    for message in messages:
        texts = {"content": message["content"]}
        if REASONING in message and place in _REASONING_FIELDS:
            texts[place] = message[REASONING]
        harmless = {field: loading.as_plain_text(text, tokenizer) for field, text in texts.items()}
        plain.append({"role": message["role"], **harmless})
    try:
        return _rendered(tokenizer, plain, _takes_parts(tokenizer, template), thinks)
    except TemplateError as error:
        raise Refused(f"The model's chat template refuses the conversation: {error}") from None


@lru_cache(maxsize=4)
def _takes_parts(tokenizer: Any, template: str) -> bool:
    """Tell whether the template reads a message only as a list of parts, as those of some vision models do."""
    from jinja2 import TemplateError

    cause = "it leaves out the text of a question"
    for as_parts in (False, True):
        try:
            if _MARK in _rendered(tokenizer, [{"role": "user", "content": _MARK}], as_parts):
                return as_parts
        except TemplateError as error:
            cause = str(error)
    raise Refused(f"The model's chat template cannot be used: {cause}")


@lru_cache(maxsize=4)
def _marks_the_end(tokenizer: Any, template: str) -> bool:
    """Tell whether the template writes anything after the last answer."""
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _MARK}]
    return not _laid_out(tokenizer, messages).rstrip().endswith(_MARK)


def _rendered(tokenizer: Any, messages: list[dict[str, Any]], as_parts: bool, thinks: bool = False) -> str:
    """Apply the chat template. If the last message is the user's, the text ends with the opening of an answer.

    With `as_parts`, each text is given as a list of parts. `thinks` switches the template's thinking on.
    """
    if as_parts:
        messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    is_question = messages[-1]["role"] == "user"
    template = loading.with_fixed_date(tokenizer.get_chat_template())
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=is_question, enable_thinking=thinks, chat_template=template
    )


def _tokens(tokenizer: Any, text: str) -> list[int]:
    """Return the token ids of `text`, with no special tokens added."""
    return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
