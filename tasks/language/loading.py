"""Opening a language model and its tokenizer, and telling what kind of model a folder holds."""

import json
import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from arno import Ref, Refused
from arno.models import spare_weights
from arno.models.hub import quiet

Kind = Literal["chat", "vision", "classifier", "entities", "image classifier"]
_KINDS: dict[str, Kind] = {
    "ForCausalLM": "chat",
    "LMHeadModel": "chat",
    "ForSequenceClassification": "classifier",
    "ForTokenClassification": "entities",
    "ForImageClassification": "image classifier",
}
# The chat template for a model that has none, since it was never taught to chat.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ '### ' + message['role'] | capitalize + '\n' + message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Assistant\n' }}{% endif %}"
)
_FIXED_DATE = datetime(2024, 7, 26)  # Llama's template falls back on this date.
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")


def kind_of(model: Ref) -> Kind:
    """Return the kind of a model, from the architecture in its `config.json`. Refuse any other architecture."""
    try:
        config = json.loads((model / "config.json").path().read_bytes())
    except ValueError as error:
        raise Refused(f"The model's config.json is not JSON: {error}") from None
    built_as = next(iter(config.get("architectures") or ()), "model of no stated architecture")
    if "vision_config" in config and built_as.endswith(("ForConditionalGeneration", "ForCausalLM")):
        return "vision"
    for ending, kind in _KINDS.items():
        if built_as.endswith(ending):
            return kind
    raise Refused(
        f"The model is a {built_as}. Give a causal language model, such as HuggingFaceTB/SmolLM2-135M-Instruct, or "
        "for annotation a vision model, a classifier or an NER model."
    )


def dtype_for(precision: str, on: str) -> Any:
    """Return the torch dtype that `precision` names. "auto" is bfloat16 if the hardware has it, or else float32."""
    import torch

    if precision != "auto":
        return getattr(torch, precision)
    if on == "cpu":
        return torch.bfloat16 if torch.cpu.get_capabilities().get("amx_bf16") else torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32


def opened(load: Callable[..., Any], folder: Path, **options: Any) -> Any:
    """Call a `from_pretrained` function on a local folder. Code that comes with a model is never run."""
    quiet()
    try:
        return load(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise Refused(f"The model cannot be loaded: {str(error).strip()[:400]}") from None


def tokenizer_of(folder: Path) -> Any:
    """Load a model's tokenizer, and give it a chat template and a padding token if it lacks them."""
    from transformers import AutoTokenizer

    tokenizer = opened(AutoTokenizer.from_pretrained, folder)
    tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


@lru_cache(maxsize=4)
def with_fixed_date(template: str) -> str:
    """Return a chat template that writes a fixed date in place of today's, so that a prompt is the same every day."""
    return _TODAY.sub(lambda call: repr(_FIXED_DATE.strftime(call["format"])), template)


def causal(folder: Path, dtype: Any, **options: Any) -> Any:
    """Load a causal language model from the safetensors files in `folder`."""
    from transformers import AutoModelForCausalLM

    return opened(AutoModelForCausalLM.from_pretrained, folder, dtype=dtype, use_safetensors=True, **options)


def causal_to_be_filled(folder: Path, dtype: Any) -> Any:
    """Return a causal model whose weights are yet to be sent by another rank, and take up no memory until then.

    A model that is stored quantized, or that keeps some layers in float32, gets its layout only by being loaded.
    """
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.initialization import no_init_weights

    config = opened(AutoConfig.from_pretrained, folder)
    if getattr(config, "quantization_config", None):
        return causal(folder, dtype)
    with no_init_weights():
        network = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
    if network._keep_in_fp32_modules or network._keep_in_fp32_modules_strict:
        return causal(folder, dtype)
    network.tie_weights()
    return network


def device_map(on: str) -> str | dict[str, int] | None:
    """Return where `from_pretrained` is to put a model, for the kind of device that `on` names.

    One GPU is named outright. "auto" goes by CUDA's free memory, which on a GB10 leaves out the page cache, and would
    send layers to the disk.
    """
    import torch

    if on != "cuda":
        return None
    return "auto" if torch.cuda.device_count() > 1 else {"": 0}


def window_of(config: Any) -> int:
    """Return how many tokens a model can attend to, or a huge number if its config states no limit."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 2**31


def count_parameters(folder: Path) -> int:
    """Count the parameters in a folder's safetensors files without loading them. Raise Refused with no such file."""
    from safetensors import safe_open

    files = [safe_open(file, "np") for file in folder.glob("*.safetensors") if not spare_weights.is_spare(file.name)]
    if not files:
        raise Refused("The model has no safetensors weights. Convert it, and pass the folder.")
    return sum(math.prod(file.get_slice(name).get_shape()) for file in files for name in file.keys())  # noqa: SIM118


@lru_cache(maxsize=4)
def _control_tokens(tokenizer: Any) -> re.Pattern[str]:
    """Return a pattern that matches each special token of more than one character."""
    words = set(tokenizer.all_special_tokens)
    words.update(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    pattern = "|".join(map(re.escape, sorted(word for word in words if len(word) > 1)))
    return re.compile(pattern or "(?!)")  # "(?!)" matches nothing.


def as_plain_text(text: str, tokenizer: Any) -> str:
    """Put a space of no width into whatever the tokenizer would take for a control token, such as a turn's end."""
    return _control_tokens(tokenizer).sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


def shared_length(rows: Sequence[Sequence[Any]]) -> int:
    """Return how many tokens, or characters, all the rows start with."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))
