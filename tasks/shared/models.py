"""Models as inputs: pinning one, naming it, and choosing the device for it."""

from contextlib import suppress

from arno import ArnoError, Context, Ref, Refused, recorded_source, release, source
from arno.errors import NoSuchRelease
from arno.models import hub
from arno.models.embedding_models import require_stack
from arno.tasks.shared import prefixes
from arno.values import is_name


def pin_model(model: str) -> Ref:
    """Pin a model, and return a Ref to pass to steps.

    A folder or URI is pinned where it is. A hub name, with an optional `@revision`, is copied to the namespace. A
    release of the project, as `name` or `name@3`, gives its part `model`. An E5 model is copied, with the prefixes
    `query: ` and `passage: ` added to its configuration.
    """
    require_stack()
    if pinned := recorded_source(model, f"hf://{model}", f"hf://{model.partition('@')[0]}"):
        return recorded_source(_prefixed_origin(pinned)) or pinned  # a rerun asks neither the hub nor the folder
    if not hub.is_name(model):
        pinned = _with_prefixes(model, source(model))
    elif not (pinned := _released(model)):
        pinned = _downloaded(model)
    for name in ("modules.json", "config.json"):
        try:
            if (pinned / name).size:
                return pinned
        except Refused:
            continue
    raise Refused(f"{model} is not a model in Hugging Face's format: it has no modules.json or config.json.")


def _released(model: str) -> Ref | None:
    """Return the model of the project's release with this name, or None if there is no such release."""
    name, at, version = model.partition("@")
    if is_name(name) and (version.isdecimal() or not at):
        with suppress(NoSuchRelease):
            parts = release(model)
            if "model" not in parts:
                raise Refused(f"The release {model} has no part named model. It has: {', '.join(parts)}.")
            return parts["model"]
    return None


def _downloaded(model: str) -> Ref:
    """Download a model from the hub and pin it as a public source, adding E5's prefixes where they are missing."""
    try:
        folder = hub.download(model)
    except Refused as error:
        hint = "" if "/" in model else "\nThe project has no release of that name either."
        raise Refused(f"{error}{hint}") from None
    origin = f"hf://{model.partition('@')[0]}@{folder.name}"
    if not prefixes.are_missing(model, folder):
        return source(folder, "public", copy_of=origin)
    with prefixes.added_to(folder) as completed:
        return source(completed, "public", copy_of=origin)


def _with_prefixes(location: str, pinned: Ref) -> Ref:
    """Return the model as it was pinned, or a copy with E5's prefixes if it needs them."""
    name = location.rstrip("/").rpartition("/")[2]
    if not (prefixes.may_be_missing(name, pinned) and prefixes.are_missing(name, pinned.path())):
        return pinned
    with prefixes.added_to(pinned.path()) as completed:
        return source(completed, pinned.sensitivity, copy_of=f"{_prefixed_origin(pinned)}@1")


def _prefixed_origin(pinned: Ref) -> str:
    """Return the origin under which the copy of a pinned E5 model with prefixes added is recorded."""
    return f"E5 with prefixes, of {pinned.digest[:16]}"


def hub_origin(model: Ref) -> tuple[str, str] | None:
    """Return the name and the commit of a model that came from the hub, or None for any other."""
    origin = model.origin or ""
    if not origin.startswith("hf://"):
        return None
    name, _, commit = origin.removeprefix("hf://").rpartition("@")
    return name, commit


def describe(given: str, model: Ref) -> dict[str, str]:
    """Return a `model` and a `revision` that anyone may see: the hub's commit, or else the digest of the files."""
    name, revision = hub_origin(model) or (given.rstrip("/").rpartition("/")[2], model.digest)
    return {"model": name, "revision": revision}


def device(ctx: Context) -> str:
    """Return the torch device for a step: `cuda` if it was given a GPU, and otherwise `cpu`."""
    if not ctx.gpus:
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        raise ArnoError("The step was given a GPU, and this build of torch cannot use it. Install one with CUDA.")
    return "cuda"
