"""Models as inputs: pinning one, loading it, and encoding with its own prompts."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
_BLOCK = 512
_TOKENS_A_BATCH = (512, 32768)  # on a CPU, whose cache a small batch stays in, and on a GPU
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]


def require_stack() -> None:
    if not find_spec("sentence_transformers"):
        raise Refused("This needs the model stack: install Arno with its ml extra.")


def on_hub(model: str) -> bool:
    return not ("://" in model or os.path.exists(model) or model.startswith(("/", ".", "~")))


def pin_model(model: str) -> Ref:
    """A folder or URI is pinned where it is. A hub name, with an optional `@revision`, is copied to the namespace."""
    require_stack()
    if pinned := recorded(model, f"hf://{model}", f"hf://{model.partition('@')[0]}"):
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


def load(folder: Path, on: str = "cpu", precision: str = "float32") -> Any:
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        options = {"dtype": (dtype := getattr(torch, precision))}  # and not that of the stored weights
        return SentenceTransformer(str(folder), device=on, local_files_only=True, model_kwargs=options).to(dtype)
    except (OSError, ValueError) as error:
        raise Refused(f"The model in {folder} cannot be loaded: {error}") from None


@lru_cache(maxsize=2)
def kept(model: Ref, on: str = "cpu", precision: str = "float32") -> Any:
    """A model that stays loaded in this process."""
    return load(model.path(), on, precision)


def prompt(model: Any, role: Role) -> str:
    names = (*_PROMPT_NAMES[role], model.default_prompt_name)
    return next(filter(None, map(model.prompts.get, names)), "")


def is_cosine(model: Any) -> bool:
    return model.similarity_fn_name != "dot"


def encode(model: Any, texts: Sequence[str], role: Role) -> Any:
    """Vectors whose dot product is the model's similarity."""
    import torch
    from sentence_transformers.util import batch_to_device

    order = sorted(range(len(texts)), key=lambda row: -len(texts[row]))
    blocks = [order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK)]
    rows, found, budget = [], [], _TOKENS_A_BATCH[model.device.type != "cpu"]

    def tokenised(block: list[int]) -> list[tuple[list[int], Any]]:
        features = model.preprocess([texts[row] for row in block], prompt=prompt(model, role), task=role)
        return list(_batches(block, features, budget))

    model.eval()
    with ThreadPoolExecutor(1) as pool, torch.inference_mode():
        ahead = [pool.submit(tokenised, block) for block in blocks[:1]]
        for number in range(len(blocks)):  # the next block is tokenised while the model runs
            ahead += [pool.submit(tokenised, block) for block in blocks[number + 1 : number + 2]]
            for chosen, features in ahead.pop(0).result():
                rows += chosen
                found.append(model(batch_to_device(features, model.device), task=role)["sentence_embedding"].clone())
        if not found:
            return torch.empty(0, model.get_embedding_dimension()).numpy()
        vectors = torch.cat(found)[:, : model.truncate_dim].float().cpu()[torch.tensor(rows).argsort()]
        return (torch.nn.functional.normalize(vectors, dim=1) if is_cosine(model) else vectors).numpy()


def _batches(block: list[int], features: Any, budget: int) -> Iterator[tuple[list[int], Any]]:
    """Texts of like length in tokens, so many at a time as fit the budget, without the padding that none needs."""
    mask = features.get("attention_mask")
    if mask is None or mask.dim() != 2:  # a model that pads nothing
        yield block, features
        return
    lengths, order = mask.sum(1).sort(descending=True, stable=True)
    start = 0
    while start < len(block):
        chosen = order[start : (start := start + max(1, budget // max(1, int(lengths[start]))))]
        columns = mask[chosen].any(0)
        yield (
            [block[row] for row in chosen.tolist()],
            {k: v[chosen][:, columns] if getattr(v, "shape", None) == mask.shape else v for k, v in features.items()},
        )
