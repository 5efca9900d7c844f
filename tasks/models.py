"""Models as inputs: pinning one, loading it, and encoding with its own prompts."""

import os
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from arno import ArnoError, Context, Ref, Refused, source
from arno.engine.inputs import recorded

Role = Literal["query", "document"]
PRECISIONS = ("float32", "bfloat16", "float16")
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_WANTED = ["*.json", "*.txt", "*.model", "*.safetensors", "README.md", "LICENSE*"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]


def require_stack() -> None:
    if not find_spec("sentence_transformers"):
        raise Refused("This needs the model stack: install Arno with its ml extra.")


def pin_model(model: str) -> Ref:
    """A folder or URI is pinned where it is. A hub name, with an optional `@revision`, is copied to the namespace."""
    require_stack()
    if pinned := recorded(model, f"hf://{model}", f"hf://{model.partition('@')[0]}"):
        return pinned  # a rerun asks neither the hub nor the folder
    if "://" in model or os.path.exists(os.path.expanduser(model)) or model.startswith(("/", ".", "~")):
        pinned = source(model)
    else:
        folder = _download(model)
        pinned = source(folder, "public", copy_of=f"hf://{model.partition('@')[0]}@{folder.name}")
    for name in ("modules.json", "config.json"):
        try:
            if (pinned / name).size:
                return pinned
        except Refused:
            continue
    raise Refused(f"{model} is not a model that sentence-transformers can load: it has no modules.json or config.json.")


def _download(model: str) -> Path:
    from huggingface_hub import logging, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    logging.set_verbosity_error()
    name, _, revision = model.partition("@")
    try:
        folder = Path(
            snapshot_download(name, revision=revision or None, allow_patterns=_WANTED, ignore_patterns=_OTHER_RUNTIMES)
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refused(f"The model {model} is not a folder here, and the hub did not give it: {cause}") from None
    if not any(folder.rglob("*.safetensors")):
        raise Refused(f"The model {model} has no safetensors weights. Convert it, and pass the folder.")
    return folder


def device(ctx: Context) -> str:
    import torch

    if ctx.gpus and not torch.cuda.is_available():
        raise ArnoError("The step was given a GPU, and this build of torch cannot use it. Install one with CUDA.")
    return "cuda" if ctx.gpus else "cpu"


def load(folder: Path, on: str = "cpu") -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        return SentenceTransformer(str(folder), device=on, local_files_only=True)
    except (OSError, ValueError) as error:
        raise Refused(f"The model in {folder} cannot be loaded: {error}") from None


@lru_cache(maxsize=2)
def kept(model: Ref, on: str = "cpu", precision: str = "float32") -> Any:
    """A model that stays loaded in this process."""
    import torch

    return load(model.path(), on).to(getattr(torch, precision))


def prompt(model: Any, role: Role) -> str:
    names = (*_PROMPT_NAMES[role], model.default_prompt_name)
    return next(filter(None, map(model.prompts.get, names)), "")


def is_cosine(model: Any) -> bool:
    return model.similarity_fn_name != "dot"


def encode(model: Any, texts: Sequence[str], role: Role) -> Any:
    """Vectors whose dot product is the model's similarity."""
    vectors = model.encode(
        list(texts),
        prompt=prompt(model, role),
        task=role,
        batch_size=8 if model.device.type == "cpu" else 128,  # small batches stay in a CPU's cache
        normalize_embeddings=is_cosine(model),
        show_progress_bar=False,
    )
    return vectors.astype("float32")
