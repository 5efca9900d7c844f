"""Tune a small language model on a text with LoRA, score it on the text's last tenth, and publish the adapter.

arno run examples/lora.py --text book.txt --steps 200
"""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from arno import Context, Needs, Ref, Refused, flow, publish, source, step, tasks

ON_A_GPU = Needs(gpus=1, gpu_memory="4GB", memory="2GB", cpu_ok=True)


@step
def tokenize(ctx: Context, text: Ref, model: Ref, length: int) -> dict[str, int]:
    """Cut the text into blocks of `length` tokens, and hold out the last tenth."""
    from transformers import AutoTokenizer

    with ctx.open(text, "r") as file:
        ids = AutoTokenizer.from_pretrained(ctx.path(model))(file.read(), verbose=False)["input_ids"]
    blocks = [ids[start : start + length] for start in range(0, len(ids) - length + 1, length)]
    if not (held := len(blocks) // 10):
        raise Refused(f"The text has {len(ids)} tokens, and needs {10 * length}. Give more text, or a lower --length.")
    (ctx.out / "train.json").write_text(json.dumps(blocks[:-held]))
    (ctx.out / "held-out.json").write_text(json.dumps(blocks[-held:]))
    return {"train": len(blocks) - held, "held_out": held}


def load(ctx: Context, model: Ref, blocks: Ref) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForCausalLM

    device = "cuda" if ctx.gpus else "cpu"
    network = AutoModelForCausalLM.from_pretrained(ctx.path(model), dtype=torch.float32).to(device)
    return network, torch.tensor(json.loads(ctx.path(blocks).read_text()), device=device)


def save_state(folder: Path, weights: dict[str, Any], optimizer: Any, done: int) -> None:
    from safetensors.torch import save_file

    moments = {
        f"{n}.{key}": each for n, state in optimizer.state_dict()["state"].items() for key, each in state.items()
    }
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "weights.safetensors")
    save_file(moments, folder / "optimizer.safetensors")
    (folder / "done.txt").write_text(str(done))


def load_state(folder: Path, network: Any, optimizer: Any) -> int:
    from safetensors.torch import load_file

    network.load_state_dict(load_file(folder / "weights.safetensors"), strict=False)
    state = optimizer.state_dict()
    for name, moment in load_file(folder / "optimizer.safetensors").items():
        n, key = name.split(".")
        state["state"].setdefault(int(n), {})[key] = moment
    optimizer.load_state_dict(state)
    return int((folder / "done.txt").read_text())


@step(needs=ON_A_GPU.but(resumable=True))
def tune(ctx: Context, model: Ref, blocks: Ref, steps: int, batch: int, rank: int, rate: float, seed: int) -> None:
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    network, rows = load(ctx, model, blocks)
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    network = get_peft_model(network, config).train()
    weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    optimizer, done = torch.optim.AdamW(weights.values(), lr=rate), 0
    if saved := ctx.restore():
        print(f"Continuing after update {(done := load_state(saved, network, optimizer))}")

    for number in range(done + 1, steps + 1):
        # The batch, the dropout and the rate follow from the number, so an interruption changes nothing.
        torch.manual_seed(seed * 1_000_003 + number)
        optimizer.param_groups[0]["lr"] = rate * (1 - (number - 1) / steps)
        chosen = rows[torch.randint(len(rows), (batch,))]
        loss = network(input_ids=chosen, labels=chosen).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ctx.log_metrics(update=number, loss=loss.item())
        ctx.progress(number, steps)
        if ctx.checkpoint_due:
            save_state(ctx.scratch / "state", weights, optimizer, number)
            ctx.checkpoint(ctx.scratch / "state")

    # peft notes where this host keeps the base model, which would make the digest differ between hosts.
    network.save_pretrained(ctx.out, save_embedding_layers=False)
    (ctx.out / "README.md").unlink()
    settings = ctx.out / "adapter_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": None}, indent=2))


@step(needs=ON_A_GPU)
def perplexity(ctx: Context, model: Ref, blocks: Ref, adapter: Ref | None = None) -> float:
    import torch
    from peft import PeftModel

    network, rows = load(ctx, model, blocks)
    if adapter:
        network = PeftModel.from_pretrained(network, ctx.path(adapter))
    with torch.inference_mode():
        total = sum(network.eval()(input_ids=part, labels=part).loss.item() * len(part) for part in rows.split(4))
    return math.exp(total / len(rows))


@flow
def lora(
    text: Annotated[str, Field(description="a UTF-8 text file")],
    name: str = "lora",
    model: Annotated[str, Field(description="a hub name or a folder")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    steps: Annotated[int, Field(description="updates of the weights", ge=1)] = 200,
    batch: Annotated[int, Field(description="blocks in an update", ge=1)] = 4,
    length: Annotated[int, Field(description="tokens in a block", ge=2)] = 128,
    rank: Annotated[int, Field(ge=1)] = 8,
    rate: Annotated[float, Field(description="the first learning rate, which falls to 0", gt=0)] = 1e-3,
    seed: int = 0,
) -> dict[str, Any]:
    """Tune a language model with LoRA, and compare held-out perplexity before and after."""
    base = tasks.pin_model(model)
    blocks = tokenize(source(text), base, length)
    adapter = tune(base, blocks / "train.json", steps, batch, rank, rate, seed)
    scores = {
        "base": {"perplexity": perplexity(base, blocks / "held-out.json").value},
        "tuned": {"perplexity": perplexity(base, blocks / "held-out.json", adapter).value},
    }
    return {"release": publish(name, {"adapter": adapter}, scores), "scores": scores, "blocks": blocks.value}
