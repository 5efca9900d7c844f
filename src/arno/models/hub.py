"""Fetching a model from the Hugging Face hub."""

import os
from functools import partial
from pathlib import Path

from arno.errors import Refused
from arno.models import spare_weights

_NEEDED = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]
_LOADED = ["config.json", "*/config.json", "modules.json", "*.safetensors"]
_TOKENIZERS = ["**/tokenizer.json", "**/vocab.*", "**/*.model"]
_PAPERS = ["README.md", "LICENSE*"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", *spare_weights.PATTERNS]


def is_name(model: str) -> bool:
    """Tell whether a model is given by its name on the hub, and not by a path or a URI."""
    return not ("://" in model or os.path.exists(model) or model.startswith(("/", ".", "~")))


def quiet() -> None:
    """Turn off transformers' progress bars and warnings, and the report to the hub that TRL would send as it starts."""
    from huggingface_hub import constants
    from transformers.utils import logging

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.disable_progress_bar()
    logging.set_verbosity_error()


def download(model: str) -> Path:
    """Download `NAME` or `NAME@REVISION`, and return its folder. If the hub fails, a cached copy will do.

    Refuse a model that cannot be had either way, or that has no safetensors weights. The hub's progress bars and
    warnings are turned off for the whole process.
    """
    from huggingface_hub import logging, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    logging.set_verbosity_error()
    name, _, revision = model.partition("@")
    fetch = partial(snapshot_download, name, revision=revision or None, ignore_patterns=_OTHER_RUNTIMES)
    try:
        try:
            folder = Path(fetch(allow_patterns=_NEEDED + _PAPERS))
        except Exception:  # some mirrors serve a model's files, but not the tree that lists them
            folder = _file_by_file(name, revision or None)
    except Exception as error:
        cause = _cause_of(error, name)
        try:  # what another program has cached is enough, if the model loads from it
            folder = Path(fetch(allow_patterns=_LOADED, local_files_only=True))
        except Exception:
            raise Refused(f"The model {model} is not a folder here, and the hub did not give it: {cause}") from None
        if not any(any(folder.glob(pattern)) for pattern in _TOKENIZERS):
            raise Refused(f"The cached model {model} has no tokenizer, and the hub did not give it: {cause}") from None
    if not any(folder.rglob("*.safetensors")):
        raise Refused(f"The model {model} has no safetensors weights. Convert it, and pass the folder.")
    return folder


def _cause_of(error: Exception, name: str) -> str:
    """Return why the hub did not give a model. Of a gated or a private one, the error's first line says only 401."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    sign_in = "run `hf auth login` or set HF_TOKEN where the flow runs"
    if isinstance(error, GatedRepoError):
        return f"it is gated. Accept its terms at https://huggingface.co/{name}, and {sign_in}."
    if isinstance(error, RepositoryNotFoundError):
        return f"it has no such model, or the model is private. If so, {sign_in}."
    return str(error).strip().partition("\n")[0]


def _file_by_file(name: str, revision: str | None) -> Path:
    """Download a model's needed files one at a time into the hub's cache, and return the snapshot's folder."""
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.utils import filter_repo_objects

    info = model_info(name, revision=revision)
    paths = (file.rfilename for file in info.siblings or ())
    for path in filter_repo_objects(paths, allow_patterns=_NEEDED + _PAPERS, ignore_patterns=_OTHER_RUNTIMES):
        hf_hub_download(name, path, revision=info.sha)
    # Ask once more by the revision that was given, so that the cache knows that name offline.
    return Path(hf_hub_download(name, "config.json", revision=revision)).parent
