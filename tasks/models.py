"""Models as inputs: pinning one, and choosing the device for it."""

from arno import ArnoError, Context, Ref, Refused, recorded_source, source
from arno.retrieval import hub
from arno.retrieval.models import require_stack


def pin_model(model: str) -> Ref:
    """A folder or URI is pinned where it is. A hub name, with an optional `@revision`, is copied to the namespace."""
    require_stack()
    if pinned := recorded_source(model, f"hf://{model}", f"hf://{model.partition('@')[0]}"):
        return pinned  # a rerun asks neither the hub nor the folder
    if not hub.is_name(model):
        pinned = source(model)
    else:
        folder = hub.download(model)
        pinned = source(folder, "public", copy_of=f"hf://{model.partition('@')[0]}@{folder.name}")
    for name in ("modules.json", "config.json"):
        try:
            if (pinned / name).size:
                return pinned
        except Refused:
            continue
    raise Refused(f"{model} is not a model that sentence-transformers can load: it has no modules.json or config.json.")


def device(ctx: Context) -> str:
    if not ctx.gpus:
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        raise ArnoError("The step was given a GPU, and this build of torch cannot use it. Install one with CUDA.")
    return "cuda"
