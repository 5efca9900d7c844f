"""The training loop, in one process or as each rank under torchrun.

Each step's batch and dropout follow from the seed and the step's number. With the weights, the optimiser and the
schedule in the checkpoint, a training that was interrupted ends bit for bit like one that was not.
"""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from arno import Context
from arno.models import embedding_models
from arno.tasks.shared.models import device

_SCALE = 20.0


class Example(NamedTuple):
    """A training query with the ids of its relevant documents, a passage that answers it, and one that does not."""

    query: str
    relevant: list[str]
    positive_id: str
    positive: str
    negative_id: str
    negative: str


@dataclass(frozen=True)
class TrainingPlan:
    """The settings of a training. `model` and `checkpoint` are paths, and `checkpoint` is empty for a fresh start."""

    model: str
    checkpoint: str
    epochs: int
    lora: bool
    learning_rate: float
    batch_size: int
    seed: int


def batches(examples: list[Example], plan: TrainingPlan) -> list[list[Example]]:
    """Return the batches of all epochs in order. Each epoch is shuffled by the plan's seed and the epoch's number."""
    found = []
    for epoch in range(plan.epochs):
        order = random.Random(f"{plan.seed} {epoch}").sample(examples, len(examples))
        found += [order[start : start + plan.batch_size] for start in range(0, len(order), plan.batch_size)]
    return found


def train(ctx: Context, plan: TrainingPlan, examples: list[Example], rank: int = 0, ranks: int = 1) -> None:
    """Fine-tune the plan's embedding model on the examples, continuing from the plan's checkpoint if there is one.

    Rank 0 reports the loss, saves checkpoints when they are due, and writes the tuned model to the step's output.
    """
    import torch

    torch.manual_seed(plan.seed)
    model = embedding_models.load(Path(plan.model), device(ctx))
    adapted = _add_lora(model) if plan.lora else None
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimiser = torch.optim.AdamW(weights.values(), lr=plan.learning_rate, weight_decay=0.01)
    steps = batches(examples, plan)
    start = _restore(Path(plan.checkpoint), weights, optimiser) if plan.checkpoint else 0
    warmup_steps = max(1, len(steps) // 10)
    model.train()
    for number in range(start, len(steps)):
        torch.manual_seed(random.Random(f"{plan.seed} {number} {rank}").getrandbits(63))
        rising = (number + 1) / warmup_steps
        falling = (len(steps) - number) / max(1, len(steps) - warmup_steps)
        optimiser.param_groups[0]["lr"] = plan.learning_rate * min(rising, falling)
        loss = _backward(model, steps[number], rank, ranks)
        due = torch.tensor([float(ctx.checkpoint_due)], device=model.device)
        if ranks > 1:
            _sum_gradients(list(weights.values()))
            torch.distributed.all_reduce(due)
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if rank == 0:
            if len(steps[number]) == len(steps[0]):  # a short batch is easier, and its loss is not comparable
                ctx.log_metrics(step=number + 1, loss=loss)
            ctx.progress(number + 1, len(steps), f"loss {loss:.3f}")
            if due.item():
                _save(ctx, weights, optimiser, number + 1, plan)
    if rank == 0:
        if adapted:
            adapted.merge_and_unload()
        # Saved aside and copied, since a mount may not offer all that the libraries do to files.
        model.save(str(ctx.scratch / "model"), create_model_card=False)
        shutil.copytree(ctx.scratch / "model", ctx.out, dirs_exist_ok=True, copy_function=shutil.copyfile)


def _add_lora(model: Any) -> Any:
    """Add LoRA adapters to the model's linear layers in place, and return the wrapper that can merge them."""
    from peft import LoraConfig, LoraModel

    return LoraModel(model.transformers_model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"), "default")


def _backward(model: Any, batch: list[Example], rank: int, ranks: int) -> float:
    """Compute the loss of each query against every passage of the batch, run the backward pass, and return the loss.

    A rank encodes its own share of the texts, and sees the other ranks' vectors.
    """
    import torch

    ids = [example.positive_id for example in batch] + [example.negative_id for example in batch]
    texts = [example.positive for example in batch] + [example.negative for example in batch]
    query_vectors = _vectors(model, [example.query for example in batch], "query", rank, ranks)
    passage_vectors = _vectors(model, texts, "document", rank, ranks)
    scores = query_vectors @ passage_vectors.T
    # Another right answer in the batch is not a wrong one.
    right = [
        [column != row and name in example.relevant for column, name in enumerate(ids)]
        for row, example in enumerate(batch)
    ]
    scale = _SCALE if embedding_models.is_cosine(model) else 1
    scores = (scores * scale).masked_fill(torch.tensor(right, device=scores.device), -1e4)
    loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(batch), device=scores.device))
    if loss.requires_grad:  # a rank may have no share of a short last batch
        loss.backward()
    return loss.item()


def _vectors(model: Any, texts: list[str], role: embedding_models.Role, rank: int, ranks: int) -> Any:
    """Return the vectors of all the texts. Only those that this rank encoded carry gradients."""
    import torch
    from sentence_transformers.util import batch_to_device

    # Texts of like length go together, so that little of a CPU's time goes to padding.
    own = sorted(range(len(texts)), key=lambda row: len(texts[row]))[rank::ranks]
    size = 4 if model.device.type == "cpu" and role == "document" else 64
    vectors = torch.zeros(len(texts), model.get_embedding_dimension(), device=model.device)
    for start in range(0, len(own), size):
        rows = own[start : start + size]
        features = model.preprocess(
            [texts[row] for row in rows], prompt=embedding_models.prompt(model, role), task=role
        )
        encoded = model(batch_to_device(features, model.device), task=role)["sentence_embedding"].float()
        vectors[rows] = torch.nn.functional.normalize(encoded, dim=-1) if embedding_models.is_cosine(model) else encoded
    if ranks == 1:
        return vectors
    everyone = vectors.detach().clone()
    torch.distributed.all_reduce(everyone)
    return vectors + (everyone - vectors.detach())


def _sum_gradients(weights: list[Any]) -> None:
    """Replace each weight's gradient with the sum over all ranks, or with None where that sum is all zeros."""
    import torch

    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
    torch.distributed.all_reduce(flat)
    sizes = [weight.numel() for weight in weights]
    for weight, gradient in zip(weights, flat.split(sizes), strict=True):
        weight.grad = gradient.view_as(weight) if gradient.any() else None


def _save(ctx: Context, weights: dict[str, Any], optimiser: Any, done: int, plan: TrainingPlan) -> None:
    """Save the weights, the optimiser's state and the number of steps done as the step's checkpoint."""
    from safetensors.torch import save_file

    folder = ctx.scratch / "checkpoint"
    folder.mkdir(exist_ok=True)
    save_file({name: weight.detach().contiguous() for name, weight in weights.items()}, folder / "weights.safetensors")
    moments = {
        f"{name}/{key}": value
        for name, weight in weights.items()
        for key, value in optimiser.state.get(weight, {}).items()
    }
    save_file(moments, folder / "optimiser.safetensors")
    (folder / "position.json").write_text(json.dumps({"steps_done": done, "seed": plan.seed}))
    ctx.checkpoint(folder)


def _restore(folder: Path, weights: dict[str, Any], optimiser: Any) -> int:
    """Load a checkpoint into the weights and the optimiser, and return how many steps were done."""
    from safetensors.torch import load_file

    for name, value in load_file(folder / "weights.safetensors").items():
        weights[name].data.copy_(value)
    for entry, value in load_file(folder / "optimiser.safetensors").items():
        name, _, key = entry.rpartition("/")
        optimiser.state[weights[name]][key] = (
            value.clone() if key == "step" else value.to(weights[name].device, copy=True)
        )
    done: int = json.loads((folder / "position.json").read_text())["steps_done"]
    print(f"Continuing after step {done}")
    return done
