"""What a replica needs, from its model's size, precision and context, and from how many people use it."""

import json
import math
from dataclasses import dataclass
from typing import Any

from arno import Needs, Ref, Refused
from arno.site.serving_settings import ModelKind
from arno.tasks.language.language_needs import ONE_GPU
from arno.tasks.shared.sizing import GB

USUAL_CONTEXT = 8192
PEOPLE_A_REQUEST = 4  # Of so many people who use a service, one is waiting for an answer.
MOST_SLOTS = 64
_STORED_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
_SERVED_BYTES = {"float32": 4, "bfloat16": 2, "8bit": 1.1, "4bit": 0.65}
_WORKING_ROOM = 1.15  # For the activations, beside the weights.
_CACHE_SHARE = 0.5  # The slots are seldom all full, and a runtime with a paged cache makes the last ones wait.


@dataclass(frozen=True)
class Sizing:
    """The size of one replica. `slots` is the number of requests that it works on at the same time."""

    kind: ModelKind
    context: int
    slots: int
    cache_bytes: int
    needs: Needs


def config_of(model: Ref) -> dict[str, Any]:
    """Return a model's `config.json`, with the settings of its language part on top."""
    try:
        config = json.loads((model / "config.json").path().read_bytes())
    except ValueError as error:
        raise Refused(f"The model's config.json is not JSON: {error}") from None
    return config | config.get("text_config", {})


def kind_of(config: dict[str, Any], files: set[str]) -> ModelKind:
    """Return whether a model chats or embeds, and refuse any other, such as a classifier."""
    built_as = next(iter(config.get("architectures") or ()), "model of no stated architecture")
    if "modules.json" in files:
        return "embeddings"
    if built_as.endswith(("ForCausalLM", "LMHeadModel")) or ("vision_config" in config and "Generation" in built_as):
        return "chat"
    if built_as.endswith("Model"):
        return "embeddings"
    raise Refused(f"The model is a {built_as}. A service takes a model that chats, or one that embeds.")


def sizing(
    config: dict[str, Any], kind: ModelKind, stored: int, precision: str, context: int | None, users: int
) -> Sizing:
    """Return the size of one replica of a model whose weights take `stored` bytes."""
    window = config.get("max_position_embeddings") or config.get("n_positions")
    if context and window and context > window:
        raise Refused(f"--context is {context:,}, and the model can attend to {window:,} tokens.")
    context = context or min(window or USUAL_CONTEXT, USUAL_CONTEXT)
    parameters = stored / _STORED_BYTES.get(config.get("dtype") or config.get("torch_dtype") or "float32", 2)
    is_served_as_stored = precision == "auto" or "quantization_config" in config
    weights = stored if is_served_as_stored else parameters * _SERVED_BYTES[precision]
    slot_bytes = _cache_of_a_token(config, precision) * context if kind == "chat" else 0
    gpus = 2 ** math.ceil(math.log2(max(1, (_WORKING_ROOM * weights + slot_bytes) / ONE_GPU)))
    # More people are served by more replicas, and not by more GPUs for one.
    room_for_cache = gpus * ONE_GPU - _WORKING_ROOM * weights
    fitting = int(room_for_cache // (_CACHE_SHARE * slot_bytes)) if slot_bytes else MOST_SLOTS
    wanted = max(2, math.ceil(users / PEOPLE_A_REQUEST))
    slots = max(1, min(wanted, MOST_SLOTS, fitting))
    cache = slot_bytes * whole_slots(slots)
    on_gpus = int(_WORKING_ROOM * weights + cache)
    may_run_on_cpus = on_gpus <= ONE_GPU / 4
    in_main_memory = on_gpus if may_run_on_cpus else min(on_gpus, 4 * GB)
    needs = Needs(
        memory=2 * GB + in_main_memory,
        gpus=gpus,
        gpu_memory=2 * GB + on_gpus // gpus,
        cpu_ok=may_run_on_cpus,
        users=users,
        interactive=True,
        resumable=True,  # Another replica takes over from this one, so a target's time limit is no obstacle.
        shares_cores=True,
    )
    return Sizing(kind, context, slots, cache, needs)


def whole_slots(slots: int) -> int:
    """Return for how many whole contexts a replica with so many slots has room in its cache."""
    return max(min(2, slots), int(_CACHE_SHARE * slots))


def _cache_of_a_token(config: dict[str, Any], precision: str) -> int:
    """Return the bytes of the keys and the values that attention keeps for one token."""
    layers = config.get("num_hidden_layers") or config.get("n_layer") or 32
    width = config.get("hidden_size") or config.get("n_embd") or 4096
    heads = config.get("num_attention_heads") or config.get("n_head") or 32
    head_size = config.get("head_dim") or width // heads
    return 2 * layers * (config.get("num_key_value_heads") or heads) * head_size * (4 if precision == "float32" else 2)


def most_replicas(users: int, slots: int) -> int:
    """Return how many replicas a service may have unless it is told: enough for its people, and one for a rush."""
    return math.ceil(users / PEOPLE_A_REQUEST / slots) + 1
