"""Laying out a conversation with a model's chat template, and finding where its last answer starts."""

from functools import lru_cache
from typing import Any

from arno import Refused
from arno.tasks.language import loading, thinking

Messages = list[dict[str, str]]
_MARK = "\ue000mark\ue000"  # stands for a message's text, so that its place in the layout can be found


def question_tokens(tokenizer: Any, messages: Messages, may_think: bool = False) -> list[int]:
    """Return the tokens that ask the last question. Thinking that the template opens is closed, unless `may_think`."""
    prompt = _laid_out(tokenizer, messages)
    return _tokens(tokenizer, prompt if may_think else prompt + thinking.closing_for(prompt))


def answered_tokens(tokenizer: Any, messages: Messages) -> tuple[list[int], int]:
    """Return the tokens of the last question with its answer, and the position at which the answer starts.

    The answer follows the very prompt that the model is later asked with. A template's layout of the whole
    conversation may not: Mistral's drops the system message, and DeepSeek's drops the opening of the thinking.
    """
    prompt = _laid_out(tokenizer, messages[:-1])
    whole = _laid_out(tokenizer, messages)
    if not whole.startswith(prompt):
        answer = _answer_as_laid_out(tokenizer, messages)
        closing = "" if thinking.CLOSING in answer else thinking.closing_for(prompt)
        whole = prompt + closing + answer
    if not _marks_the_end(tokenizer, str(tokenizer.chat_template)):  # Without an end, the model never learns to stop.
        whole += tokenizer.eos_token or ""
    tokens = _tokens(tokenizer, whole)
    return tokens, loading.shared_length([tokens, _tokens(tokenizer, prompt)])


def _answer_as_laid_out(tokenizer: Any, messages: Messages) -> str:
    """Return the last answer with the template's text around it, except for what a prompt already ends with."""
    *earlier, question, answer = messages
    marked = [*earlier, question | {"content": _MARK}]
    before_answer = _laid_out(tokenizer, marked).rpartition(_MARK)[2]
    with_answer = _laid_out(tokenizer, [*marked, answer]).partition(_MARK)[2]
    around_mark = _laid_out(tokenizer, [*marked, answer | {"content": _MARK}]).split(_MARK)
    if len(around_mark) != 3:
        raise Refused("The model's chat template does not give the last question and its answer once each.")
    # The answer's own first characters may equal the prompt's last, so the layout with a mark bounds the overlap.
    return with_answer[loading.shared_length([before_answer, with_answer, around_mark[1]]) :]


def _laid_out(tokenizer: Any, messages: Messages) -> str:
    """Return messages as the chat template writes them, with any control tokens in their text made harmless."""
    from jinja2 import TemplateError

    plain = [each | {"content": loading.as_plain_text(each["content"], tokenizer)} for each in messages]
    try:
        return _rendered(tokenizer, plain, _takes_parts(tokenizer, str(tokenizer.chat_template)))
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


def _rendered(tokenizer: Any, messages: list[dict[str, Any]], as_parts: bool) -> str:
    """Apply the chat template. If the last message is the user's, the text ends with the opening of an answer."""
    if as_parts:
        messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    is_question = messages[-1]["role"] == "user"
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=is_question, enable_thinking=False
    )


def _tokens(tokenizer: Any, text: str) -> list[int]:
    """Return the token ids of `text`, with no special tokens added."""
    return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
