"""Choosing the language of a keyword index."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from arno import Context, Ref, Refused
from arno.errors import choices
from arno.tasks import tables

NONE = "none"
SAMPLE = 200  # passages
# The languages that have a Snowball stemmer, each with its codes in ISO 639-1 and 639-2. Tesseract uses the second.
_CODES = {
    "arabic": "ar ara", "armenian": "hy hye", "basque": "eu eus", "catalan": "ca cat", "danish": "da dan",
    "dutch": "nl nld", "english": "en eng", "finnish": "fi fin", "french": "fr fra", "german": "de deu",
    "greek": "el ell", "hindi": "hi hin", "hungarian": "hu hun", "indonesian": "id ind", "irish": "ga gle",
    "italian": "it ita", "lithuanian": "lt lit", "nepali": "ne nep", "norwegian": "no nor", "portuguese": "pt por",
    "romanian": "ro ron", "russian": "ru rus", "serbian": "sr srp", "spanish": "es spa", "swedish": "sv swe",
    "tamil": "ta tam", "turkish": "tr tur",
}  # fmt: skip
_NAMES = {spelling: name for name, codes in _CODES.items() for spelling in (name, *codes.split())}
_NAMES |= {"italiano": "italian", NONE: NONE}


def named(text: str) -> str:
    """Return the English name of a language that is given by a name or a code. Refuse an unknown language."""
    without_region = text.lower().replace("_", "-").partition("-")[0]
    name = _NAMES.get(without_region)
    if not name:
        raise Refused(
            f"Keyword search does not know the language {text}. {choices(text.lower(), _CODES)} "
            f"For any other, give --language {NONE}."
        )
    return name


def choose(
    given: str | None, before: Mapping[str, Any] | None, passages: int, sample: Callable[[], list[str]]
) -> dict[str, Any]:
    """Return what the index records of its language. A detected language stands until the passages have doubled."""
    if not given and before and before["detected_on"] is not None and passages <= 2 * before["detected_on"]:
        return dict(before)
    name = given or _detected(sample())
    name = None if name == NONE else name
    stop_words = before["stop_words"] if before and before["name"] == name else _stop_words(name)
    return {"name": name, "stop_words": stop_words, "detected_on": None if given else passages}


def of_corpus(ctx: Context, corpus: Ref) -> dict[str, Any]:
    """Detect a corpus's language from a sample of its passages, and return what an index records of the language."""
    count = corpus.value["passages"]
    stride = max(1, count // SAMPLE)

    def sample() -> list[str]:
        """Return the texts of an even sample of the passages."""
        shards = tables.shards(ctx, corpus, "passages")
        return [text for shard in shards for text in shard["text"][::stride].to_pylist()]

    return choose(None, None, count, sample)


def _detected(texts: list[str]) -> str | None:
    """Return the language of most of the text, or None unless that language has a stemmer."""
    import py3langid

    votes = Counter[str]()
    for text in texts:
        votes[py3langid.classify(text[:1000])[0]] += min(len(text), 1000)
    return _NAMES.get(votes.most_common(1)[0][0]) if votes else None


def _stop_words(name: str | None) -> list[str]:
    """Return the sorted stop words that bm25s has for a language, or none if the language is unknown."""
    if not name:
        return []
    from bm25s import stopwords

    suffix = "EN_PLUS" if name == "english" else name.upper()
    return sorted(getattr(stopwords, f"STOPWORDS_{suffix}", ()))


def sentence(language: Mapping[str, Any]) -> str:
    """Return a sentence that tells the user which language keyword search is in."""
    name = language["name"]
    if language["detected_on"] is None:
        return f"Keyword search is in {name.title()}." if name else "Keyword search has no language."
    found = f"{name.title()}, as detected" if name else "no language, as none that it knows was detected"
    return f"Keyword search is in {found}. To choose another, give --language."
