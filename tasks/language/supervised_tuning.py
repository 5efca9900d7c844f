"""The train step, which runs TRL's SFTTrainer in one process, or as each rank under torchrun."""

import json
import math
import os
import shutil
import sys
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from arno import Context, Ref, Refused, step
from arno.tasks.language import language_needs, loading
from arno.tasks.shared.models import device, hub_origin
from arno.tasks.shared.parameters import Parameters

Method = Literal["lora", "qlora", "full"]
_LEAST_STEPS = 100  # a small data set is gone through more often, unless the epochs are given


@dataclass(frozen=True)
class TuningSettings(Parameters):
    """The settings of a language model's tuning, named as the parameters of the tune flow."""

    method: Method = "lora"
    epochs: float | None = None
    max_steps: int | None = None
    learning_rate: float | None = None
    batch_size: int = 8
    rank: int = 16
    precision: str = "auto"
    gpus: int | None = None
    seed: int = 0

    def for_data(self, data: Ref) -> dict[str, Any]:
        """Return the `settings` for `train`, with any missing epochs and learning rate chosen to suit the data.

        LoRA wants ten times the learning rate of full tuning, and a small model wants a higher rate than a large one.
        """
        sizes = data.value
        rate = 1e-3 if sizes["parameters"] < 10**9 else 2e-4
        if self.method == "full":
            rate /= 10
        passes = math.ceil((self.max_steps or _LEAST_STEPS) * self.batch_size / sizes["examples"])
        epochs = self.epochs or (passes if self.max_steps else min(5, passes))
        return asdict(self) | {"epochs": float(epochs), "learning_rate": self.learning_rate or rate}


@step(id="arno.tasks.language.training.train", version=1, needs=language_needs.for_train)
def train(ctx: Context, data: Ref, model: Ref, settings: dict[str, Any]) -> dict[str, Any]:
    """Tune the model, and write a PEFT adapter, or after full tuning all the weights.

    Return the settings, with the number of `steps` taken.
    """
    if settings["method"] == "qlora" and not find_spec("bitsandbytes"):
        raise Refused("QLoRA needs bitsandbytes where the step runs: install Arno with its qlora extra.")
    is_spread = ctx.nodes > 1 or ctx.gpus > 1
    is_sharded = False
    if is_spread:
        is_sharded = language_needs.state_bytes(data.value["parameters"], settings["method"]) > language_needs.ONE_GPU
    plan = settings | {
        "model": str(ctx.path(model)),
        "examples": str(ctx.path(data / "train.parquet")),
        "longest": data.value["longest"],
        "checkpoint": str(ctx.restore() or ""),  # Restored once, so that all ranks start from the same checkpoint.
        "sharded": is_sharded,
    }
    if is_spread:
        ctx.run(["-m", "arno.tasks.language.tuning_rank", json.dumps(plan)], launcher="torchrun")
    else:
        fit(ctx, plan)
    # The model is saved in scratch and then copied, since a mount may not support all that the libraries do to files.
    for file in (ctx.scratch / "tuned").iterdir():
        if file.name == "adapter_config.json":
            _write_adapter_settings(file, ctx.out / file.name, model)
        elif file.name == "config.json" or ".safetensors" in file.name:
            shutil.copyfile(file, ctx.out / file.name)
    return settings | {"steps": json.loads((ctx.scratch / "steps").read_text())}


def _write_adapter_settings(saved: Path, to: Path, model: Ref) -> None:
    """Copy an adapter's settings, naming the base model as the Hub does, or not at all if it is not from there.

    PEFT notes the path at which this host keeps the base model, which no other host could use.
    """
    name, commit = hub_origin(model) or (None, None)
    base = {"base_model_name_or_path": name, "revision": commit}
    settings = json.loads(saved.read_text()) | base
    to.write_text(json.dumps(settings | {"target_modules": sorted(settings["target_modules"])}, indent=2))


def arguments(plan: dict[str, Any], folder: Path, on: str, ranks: int) -> dict[str, Any]:
    """Return the keywords for SFTConfig. A step of the optimiser takes `batch_size` examples, on however many GPUs."""
    import torch

    per_rank = math.ceil(plan["batch_size"] / ranks)
    # One pass takes the largest even share of a rank's examples that fits, and at least one example.
    at_once = max(
        count
        for count in range(1, per_rank + 1)
        if count == 1 or (per_rank % count == 0 and count * plan["longest"] <= language_needs.TOKENS_A_PASS)
    )
    recomputes = on != "cpu" or at_once * plan["longest"] > 2048
    fsdp = {"version": 2, "activation_checkpointing": True, "cpu_ram_efficient_loading": True}
    sharding = {"fsdp": True, "fsdp_config": fsdp}
    return {
        "output_dir": str(folder),
        "num_train_epochs": plan["epochs"],
        "max_steps": plan["max_steps"] or -1,
        "learning_rate": plan["learning_rate"],
        "warmup_steps": 0.05,
        "per_device_train_batch_size": at_once,
        "gradient_accumulation_steps": per_rank // at_once,
        "activation_checkpointing": recomputes and not plan["sharded"],
        "bf16": loading.dtype_for(plan["precision"], on) == torch.bfloat16,
        "use_cpu": on == "cpu",
        "ddp_backend": "gloo" if ranks > 1 and on == "cpu" else None,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": on != "cpu",
        "seed": plan["seed"],
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",  # the callback asks for each checkpoint
        "save_total_limit": 1,
        "disable_tqdm": True,
        "report_to": "none",
    } | (sharding if plan["sharded"] else {})


def fit(ctx: Context, plan: dict[str, Any]) -> None:
    """Train in this process, alone or as one rank, and leave `tuned` and `steps` in the scratch folder."""
    import pyarrow.parquet as pq
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import PrinterCallback
    from trl import SFTConfig, SFTTrainer

    from arno.tasks.language.callback import Reporting

    on = device(ctx)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    config = SFTConfig(**arguments(plan, ctx.scratch / "trainer", on, ranks))
    adapter = LoraConfig(
        task_type="CAUSAL_LM", r=plan["rank"], lora_alpha=2 * plan["rank"], target_modules="all-linear"
    )
    trainer = SFTTrainer(
        _base_model(plan, on),
        config,
        train_dataset=Dataset(pq.read_table(plan["examples"]), fingerprint="examples"),
        processing_class=loading.tokenizer_of(Path(plan["model"])),
        peft_config=None if plan["method"] == "full" else adapter,
        callbacks=[Reporting(ctx)],
    )
    trainer.remove_callback(PrinterCallback)
    loading.quiet()
    if trainer.is_world_process_zero():
        how = ""
        if ranks > 1:
            how = f", {'sharded' if plan['sharded'] else 'data-parallel'} on {ranks} ranks"
        print(f"Training on {on} in {'bfloat16' if config.bf16 else 'float32'}{how}", file=sys.stderr)
    trainer.train(resume_from_checkpoint=plan["checkpoint"] or None)
    trainer.save_model(str(ctx.scratch / "tuned"))
    if trainer.is_world_process_zero():
        (ctx.scratch / "steps").write_text(str(trainer.state.global_step))


def _base_model(plan: dict[str, Any], on: str) -> Any:
    """Load the model to be tuned: in four bits for QLoRA, in float32 for full tuning, or in the plan's precision."""
    import torch
    from transformers import BitsAndBytesConfig

    folder = Path(plan["model"])
    dtype = loading.dtype_for(plan["precision"], on)
    if plan["method"] != "qlora":  # weights that are trained stay in float32, or small updates would be rounded away
        # FSDP sends the first rank's weights to the others, except weights in four bits.
        is_sent_weights = plan["sharded"] and int(os.environ.get("RANK", 0)) > 0
        load = loading.causal_to_be_filled if is_sent_weights else loading.causal
        return load(folder, torch.float32 if plan["method"] == "full" else dtype)
    four_bits = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_storage=dtype if plan["sharded"] else torch.uint8,
    )
    place = "cpu" if on == "cpu" else int(os.environ.get("LOCAL_RANK", 0))
    return loading.causal(folder, dtype, quantization_config=four_bits, device_map={"": place})
