"""The prefixes that E5 models were trained with, which their own configuration does not state.

They are written into the pinned copy of the model. That copy has a digest of its own, so vectors that were made with
the prefixes are never mixed with vectors that were made without, and a release is always searched as it was embedded.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from arno import Ref

_SETTINGS = "config_sentence_transformers.json"
_MODULES = "modules.json"
_CARD = "README.md"
_E5 = {"query": "query: ", "document": "passage: "}
_E5_NAME = re.compile(r"(?:^|/)(?:multilingual-)?e5-(?:small|base|large)(?:-v2|-unsupervised)?(?:$|@)", re.I)
_E5_CARD = b'Each input text should start with "query: " or "passage: "'


def are_missing(name: str, folder: Path) -> bool:
    """Tell whether a model is an E5, by its name or by its card, and its configuration gives it no prompts."""
    card = folder / _CARD
    is_e5 = bool(_E5_NAME.search(name)) or (card.is_file() and _E5_CARD in card.read_bytes())
    return is_e5 and not _has_prompts(folder)


def may_be_missing(name: str, model: Ref) -> bool:
    """Tell whether a pinned model may be an E5, without fetching its weights."""
    if _E5_NAME.search(name):
        return True
    has_card = any(file.path == _CARD for file in model.files())
    return has_card and _E5_CARD in (model / _CARD).path().read_bytes()


def _has_prompts(folder: Path) -> bool:
    """Tell whether the model's own configuration states any prompt that is not empty."""
    return any((_read(folder / _SETTINGS).get("prompts") or {}).values())


@contextmanager
def added_to(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder that links to a model's files, and whose configuration has E5's prefixes."""
    written: dict[str, Any] = {_SETTINGS: _read(folder / _SETTINGS) | {"prompts": _E5}}
    if not (folder / _MODULES).is_file():  # without it, sentence-transformers does not read the prompts
        written[_MODULES] = [
            {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
            {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
        ]
        width = _read(folder / "config.json").get("hidden_size")
        written["1_Pooling/config.json"] = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    with tempfile.TemporaryDirectory() as scratch:
        own = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
        for name in own | written.keys():
            copy = Path(scratch, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name in written:
                copy.write_text(json.dumps(written[name], indent=2))
            else:
                copy.symlink_to((folder / name).resolve())
        yield Path(scratch)


def _read(file: Path) -> dict[str, Any]:
    """Return the contents of a JSON file, or an empty dict if the file is missing."""
    return json.loads(file.read_bytes()) if file.is_file() else {}
