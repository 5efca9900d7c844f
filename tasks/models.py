"""Models as inputs: pinning one, and choosing the device for it."""

import os
from functools import partial
from pathlib import Path

from arno import ArnoError, Context, Ref, Refused, recorded_source, source
from arno.retrieval.models import require_stack

_NEEDED = ["*.json", "*.txt", "*.model", "*.safetensors"]
_LOADED = ["config.json", "*/config.json", "modules.json", "*.safetensors"]
_TOKENIZERS = ["**/tokenizer.json", "**/vocab.*", "**/*.model"]
_PAPERS = ["README.md", "LICENSE*"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]


def on_hub(model: str) -> bool:
    return not ("://" in model or os.path.exists(model) or model.startswith(("/", ".", "~")))


def pin_model(model: str) -> Ref:
    """A folder or URI is pinned where it is. A hub name, with an optional `@revision`, is copied to the namespace."""
    require_stack()
    if pinned := recorded_source(model, f"hf://{model}", f"hf://{model.partition('@')[0]}"):
        return pinned  # a rerun asks neither the hub nor the folder
    if not on_hub(model):
        pinned = source(model)
    else:
        folder = download(model)
        pinned = source(folder, "public", copy_of=f"hf://{model.partition('@')[0]}@{folder.name}")
    for name in ("modules.json", "config.json"):
        try:
            if (pinned / name).size:
                return pinned
        except Refused:
            continue
    raise Refused(f"{model} is not a model that sentence-transformers can load: it has no modules.json or config.json.")


def download(model: str) -> Path:
    from huggingface_hub import logging, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    logging.set_verbosity_error()
    name, _, revision = model.partition("@")
    fetch = partial(snapshot_download, name, revision=revision or None, ignore_patterns=_OTHER_RUNTIMES)
    try:
        folder = Path(fetch(allow_patterns=_NEEDED + _PAPERS))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        try:  # what another program has cached is enough, if the model loads from it
            folder = Path(fetch(allow_patterns=_LOADED, local_files_only=True))
        except Exception:
            raise Refused(f"The model {model} is not a folder here, and the hub did not give it: {cause}") from None
        if not any(any(folder.glob(pattern)) for pattern in _TOKENIZERS):
            raise Refused(f"The cached model {model} has no tokenizer, and the hub did not give it: {cause}") from None
    if not any(folder.rglob("*.safetensors")):
        raise Refused(f"The model {model} has no safetensors weights. Convert it, and pass the folder.")
    return folder


def device(ctx: Context) -> str:
    import torch

    if ctx.gpus and not torch.cuda.is_available():
        raise ArnoError("The step was given a GPU, and this build of torch cannot use it. Install one with CUDA.")
    return "cuda" if ctx.gpus else "cpu"
