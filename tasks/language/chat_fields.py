"""What a record of training data says beside the words of its turns: weights, verdicts, reasoning and pictures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from arno.documents.tables.rows import as_text, folded

REASONING = ("reasoning_content", "reasoning", "thinking")
_WEIGHTS = ("weight", "loss_weight", "loss", "loss_mask", "step_loss_mask", "train", "training", "trainable")
_VERDICTS = ("label", "kto_tag", "desirable", "is_good", "is_correct", "correct", "verdict", "rating", "feedback")
_MASKED = "masked"  # This field is true for an answer that is not to be learnt.
_MEANINGS = {
    **dict.fromkeys(("1", "true", "vero", "good", "desirable", "accepted", "thumbs_up", "thumbs up"), True),
    **dict.fromkeys(("0", "false", "falso", "bad", "undesirable", "rejected", "thumbs_down", "thumbs down"), False),
}
_MEDIA = {
    **dict.fromkeys(("image", "images", "image_url", "image_path", "input_image", "picture", "pictures"), "a picture"),
    **dict.fromkeys(("video", "videos", "video_url"), "a video"),
    **dict.fromkeys(("audio", "audios", "input_audio"), "a recording"),
}


def is_filled(value: Any) -> bool:
    """Tell whether a field holds anything. False and 0 count, and an empty text, list or dict does not."""
    return value is not None and value not in ("", "[]", [], {})


def medium_in(fields: Mapping[str, Any]) -> str | None:
    """Return words such as "a picture in images" if a record or a message holds more than text."""
    for name, value in fields.items():
        first = value[0] if isinstance(value, list) and value else value
        is_stored_file = isinstance(first, dict) and first.keys() == {"bytes", "path"}  # as in Hugging Face's data sets
        if is_stored_file or (folded(name) in _MEDIA and is_filled(value)):
            return f"{_MEDIA.get(folded(name), 'a picture')} in {name}"
    return None


def medium_of_part(part: Mapping[str, Any]) -> str | None:
    """Return words such as "a picture" if one part of a message's content is more than text."""
    return _MEDIA.get(str(part.get("type")))


def is_mark(name: str) -> bool:
    """Tell whether a field of this name may say if an answer is to be learnt."""
    return folded(name) in (*_WEIGHTS, *_VERDICTS, _MASKED)


def is_taught(name: str, value: Any) -> bool | None:
    """Return whether a field's value says that an answer is to be learnt, or None if it says neither yes nor no."""
    meaning = _MEANINGS.get(_word(value)) if is_mark(name) else None
    return not meaning if meaning is not None and folded(name) == _MASKED else meaning


def marks_answers(name: str, values: Sequence[Any], answers: Sequence[str], in_numbers: bool) -> bool:
    """Tell whether a column says which answers to learn, given its filled cells and the answers of their records.

    A column such as `label` may hold the class of each prompt instead. It is taken for that if it has numbers, unless
    `in_numbers` allows 0 and 1, or if it only repeats the answers, as when each false goes with "no" and each true
    with "yes".
    """
    if folded(name) not in _VERDICTS:
        return True
    numbers = {word for word in map(_word, values) if word.lstrip("-").isdigit()}
    if numbers and not (in_numbers and numbers <= {"0", "1"}):
        return False
    answers_by_value = defaultdict(list)
    for value, answer in zip(values, answers, strict=True):
        answers_by_value[_word(value)].append(answer.casefold())
    repeats_answers = all(len(alike) > 1 and len(set(alike)) == 1 for alike in answers_by_value.values())
    return not (repeats_answers and len(answers_by_value) > 1)


def _word(value: Any) -> str:
    """Return a value as text in lower case, with 1.0 written as 1."""
    return as_text(value).lower().removesuffix(".0")
