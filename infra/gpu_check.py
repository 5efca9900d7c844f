"""python -m infra.gpu_check: runs Arno's CUDA paths, with no network and no Prefect, and prints a table to send on."""

import argparse
import json
import os
import platform
import random
import signal
import string
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from arno import ArnoError, Context, Needs, Ref, StepFailed, source, step
from arno.cli.printing import output
from arno.engine.runs import recording
from arno.engine.runs.page import Page
from arno.engine.workspace import Workspace
from arno.models import embedding_models
from arno.namespace.history import Attempt
from arno.site.site_file import this_machine
from arno.system import host
from arno.tasks.research import training
from arno.tasks.shared.models import device
from arno.values import show_size
from arno.version import __version__
from infra.gpu_check_language import tune_and_annotate
from infra.gpu_check_serving import serve

GB = 10**9
ON_GPU = Needs(cpus=1, gpus=1, gpu_memory="8GB", cpu_ok=True)
NO_GPU = {"gpus": 0, "gpu_memory": 0, "unified_memory": False}
WORDS = ["".join(random.Random(number).choices(string.ascii_lowercase, k=6)) for number in range(3000)]
Row = tuple[str, bool, str]  # A row holds the name of a check, whether it passed, and what was measured.


def texts(count: int, longest: int) -> list[str]:
    """Return `count` made-up texts of up to `longest` words, which are the same on every call."""
    generator = random.Random(0)
    return [" ".join(generator.choices(WORDS, k=generator.randint(longest // 8, longest))) for _ in range(count)]


@step(reuse=False)
def build_model(ctx: Context, layers: int) -> None:
    """Write an embedding model with random weights, in the shape of all-MiniLM-L6-v2 but with `layers` layers."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(WORDS))]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    sizes = {"hidden_size": 384, "num_hidden_layers": layers, "num_attention_heads": 12, "intermediate_size": 1536}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(ctx.scratch)
    BertTokenizerFast(vocab=vocabulary, model_max_length=256).save_pretrained(ctx.scratch)
    SentenceTransformer(str(ctx.scratch), device="cpu").save(str(ctx.out), create_model_card=False)


@step(reuse=False, needs=ON_GPU)
def time_embedding(ctx: Context, model: Ref, count: int) -> dict[str, Any]:
    """Embed `count` texts at each precision, and compare that with sentence-transformers at its defaults.

    Return a description of the machine and, for each precision, the texts a second, the ratio of that speed to the
    library's, and the least cosine between a vector and the library's.
    """
    import torch

    passages = texts(count, 250)
    found = {}

    def timed(encode: Callable[[list[str]], Any]) -> tuple[Any, float]:
        """Warm `encode` up, and return its vectors for all the passages and its speed in passages a second."""
        encode(passages[: count // 20])
        start = time.perf_counter()
        vectors = encode(passages)
        return vectors, count / (time.perf_counter() - start)

    library_encode = partial(embedding_models.load(ctx.path(model), device(ctx)).encode, normalize_embeddings=True)
    library_vectors, library_speed = timed(library_encode)
    del library_encode  # This frees the model before the next one is loaded.
    for precision in embedding_models.PRECISIONS:
        loaded = embedding_models.load(ctx.path(model), device(ctx), precision)
        vectors, speed = timed(partial(embedding_models.encode, loaded, role="document"))
        least_cosine = float((vectors * library_vectors).sum(1).min())
        found[precision] = speed, speed / library_speed, least_cosine
    name = torch.cuda.get_device_name() if ctx.gpus else "no GPU"
    return {"machine": f"{name}, {platform.machine()}, torch {torch.__version__}", "precisions": found}


@step(reuse=False, needs=ON_GPU.but(resumable=True))
def tune(ctx: Context, model: Ref, steps: int, stop: bool) -> dict[str, Any]:
    """Train `model` for `steps` steps, and return the losses of the last attempt and its steps a second.

    With `stop`, the first attempt is told to stop half-way, as a preempted one would be.
    """
    passages = texts(16 * steps, 40)
    restored = ctx.restore()
    losses: list[float] = []
    examples = [
        training.Example(
            query=" ".join(text.split()[:4]),
            relevant=[str(number)],
            positive_id=str(number),
            positive=text,
            negative_id=str(number - 1),
            negative=passages[number - 1],
        )
        for number, text in enumerate(passages)
    ]

    def note(step: int, loss: float) -> None:
        """Record a loss in place of `ctx.log_metrics`, and send the signal to stop when that is due."""
        losses.append(loss)
        if stop and not restored and step == steps // 2:
            os.kill(os.getpid(), signal.SIGTERM)

    ctx.log_metrics = note  # type: ignore[method-assign, assignment]
    start = time.perf_counter()
    plan = training.TrainingPlan(
        model=str(ctx.path(model)),
        checkpoint=str(restored or ""),
        epochs=1,
        lora=False,
        learning_rate=1e-4,
        batch_size=16,
        seed=0,
    )
    training.train(ctx, plan, examples)
    return {"losses": losses, "speed": len(losses) / (time.perf_counter() - start)}


@step(reuse=False, needs=ON_GPU)
def allocate(size: int) -> None:
    """Allocate `size` bytes on the GPU."""
    import torch

    torch.empty(size, dtype=torch.uint8, device="cuda")


def embed_and_tune(model: str | None, on_gpu: bool) -> list[Row]:
    """Check embedding at each precision, tuning, and resuming from a checkpoint, and return a row for each check."""
    pinned = source(model) if model else build_model(6 if on_gpu else 1)
    timing = time_embedding(pinned, 20_000 if on_gpu else 20).value
    print(timing["machine"] + f", with {model or 'random weights in the shape of all-MiniLM-L6-v2'}\n")
    rows = []
    for name, (speed, times, cosine) in timing["precisions"].items():
        detail = f"{speed:.0f} a second, {times:.2f} times the library's; least cosine {cosine:.5f}"
        rows.append((f"Embedding, {name}", cosine > 0.99, detail))
    steps = 200 if on_gpu else 8
    whole = tune(pinned, steps, stop=False).value
    resumed = tune(pinned, steps, stop=True).value
    first = whole["losses"][0]
    last = whole["losses"][-1]
    again = resumed["losses"][-1]
    rows.append(("Tuning", last < first, f"{whole['speed']:.1f} steps a second, loss {first:.3f} to {last:.3f}"))
    skipped = steps - len(resumed["losses"])
    detail = f"continued after step {skipped} of {steps}, and ended at loss {again:.3f}"
    has_resumed = steps // 2 <= skipped < steps and abs(again - last) < 0.05
    rows.append(("Checkpoint and resume", has_resumed, detail))
    return rows


def describe_desk(**changes: Any) -> None:
    """Write a site file whose one target is this machine, with `changes` to its keys."""
    keys = this_machine() | changes
    lines = [f"targets.desk.{name} = {json.dumps(value)}\n" for name, value in keys.items()]
    (host.home() / "site.toml").write_text("".join(lines))


def attempts_at_allocating(size: int, reserved: str) -> list[Attempt]:
    """Run a step that allocates `size` bytes on the GPU with `reserved` reserved, and return its attempts."""
    with suppress(StepFailed):
        recording.conduct(lambda: allocate.with_options(needs=ON_GPU.but(gpu_memory=reserved))(size), (), {}, Page())
    index = Workspace().index
    [call] = index.calls(index.runs(1)[0].id)
    return index.attempts(call.key, call.generation)


def run_out_of_memory() -> list[Row]:
    """Check how a step ends when it exceeds its own cap or the GPU's memory, and return a row for each check.

    For the cap, any GPU is treated as a GB10's is, since that is where a cap applies.
    """
    describe_desk(unified_memory=True, gpu_memory=0)
    attempts = attempts_at_allocating(3 * GB, "1GB")
    capped = [attempt.state for attempt in attempts]
    peak = attempts[-1].peak_gpu_memory
    describe_desk()
    beyond = [attempt.state for attempt in attempts_at_allocating(10**13, "8GB")]
    return [
        ("The cap", capped == ["gpu_memory", "done"], f"3 GB asked for with 1 GB reserved: {', '.join(capped)}"),
        ("The peak", 3 * GB <= peak < 5 * GB, f"{show_size(peak)} recorded for that step"),
        ("Out of memory", set(beyond) == {"gpu_memory"} and len(beyond) <= 3, f"10 TB asked for: {', '.join(beyond)}"),
    ]


def rows_of(name: str, checks: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    """Run some checks as a flow, and return their rows. If they fail, print the error and return one failed row."""
    try:
        return recording.conduct(checks, args=arguments, kwargs={}, page=Page())
    except ArnoError as error:
        traceback.print_exc()
        return [(name, False, str(error).partition("\n")[0])]


def main() -> int:
    """Run all the checks in a temporary home and print their table. Return 0 if they all passed, and otherwise 1."""
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--model", help="the folder of a sentence-transformers model, in place of random weights")
    parser.add_argument("--chat-model", help="the folder of a language model, in place of random weights")
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, with little work")
    arguments = parser.parse_args()
    start = time.monotonic()
    if not arguments.cpu and not host.gpu_sizes():
        parser.exit(2, "nvidia-smi shows no GPU here. To rehearse without one: make gpu-check ARGS=--cpu\n")
    with tempfile.TemporaryDirectory(prefix="arno-", ignore_cleanup_errors=True) as home:
        os.environ.update(ARNO_HOME=home, ARNO_SITE="", HF_HUB_OFFLINE="1")
        on_gpu = not arguments.cpu
        describe_desk(**({} if on_gpu else NO_GPU))
        rows = rows_of("Embedding and tuning", embed_and_tune, arguments.model, on_gpu)
        rows += rows_of("Language model", tune_and_annotate, home, arguments.chat_model, on_gpu)
        if on_gpu:
            rows += run_out_of_memory()
        # Serving comes last, since a stopped replica holds its memory, and writes its log, for a moment longer.
        rows += rows_of("Serving", serve, "lora", on_gpu)
    output.table(("Check", "Result", "Measured"), [(name, "ok" if ok else "FAILED", text) for name, ok, text in rows])
    caveat = "" if on_gpu else " No CUDA path was run."
    print(f"\nArno {__version__}, in {time.monotonic() - start:.0f} s.{caveat}")
    return 0 if all(ok for _, ok, _ in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
