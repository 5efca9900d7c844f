"""python -m infra.gpu_check: runs Arno's CUDA paths, with no network and no Prefect, and prints a table to send on."""

import argparse
import os
import platform
import random
import signal
import string
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from arno import Context, Needs, Ref, StepFailed, source, step
from arno.cli.printing import output
from arno.engine.runs import recording
from arno.engine.runs.page import Page
from arno.engine.workspace import Workspace
from arno.models import embedding_models
from arno.system import host
from arno.tasks.research import training
from arno.tasks.shared.models import device
from arno.version import __version__
from infra.gpu_check_language import tune_and_annotate

GB = 10**9
ON_GPU = Needs(cpus=1, gpus=1, gpu_memory="8GB", cpu_ok=True)
WORDS = ["".join(random.Random(number).choices(string.ascii_lowercase, k=6)) for number in range(3000)]
Row = tuple[str, bool, str]


def texts(count: int, longest: int) -> list[str]:
    generator = random.Random(0)
    return [" ".join(generator.choices(WORDS, k=generator.randint(longest // 8, longest))) for _ in range(count)]


@step(reuse=False)
def build_model(ctx: Context, layers: int) -> None:
    """Of all-MiniLM-L6-v2's shape, with random weights."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    torch.manual_seed(0)
    vocabulary = {
        token: n for n, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(WORDS))])
    }
    sizes = {"hidden_size": 384, "num_hidden_layers": layers, "num_attention_heads": 12, "intermediate_size": 1536}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(ctx.scratch)
    BertTokenizerFast(vocab=vocabulary, model_max_length=256).save_pretrained(ctx.scratch)
    SentenceTransformer(str(ctx.scratch), device="cpu").save(str(ctx.out), create_model_card=False)


@step(reuse=False, needs=ON_GPU)
def time_embedding(ctx: Context, model: Ref, count: int) -> dict[str, Any]:
    import torch

    passages, found = texts(count, 250), {}

    def timed(encode: Callable[[list[str]], Any]) -> tuple[Any, float]:
        encode(passages[: count // 20])
        start = time.perf_counter()
        return encode(passages), count / (time.perf_counter() - start)

    plain, usual = timed(partial(embedding_models.load(ctx.path(model), device(ctx)).encode, normalize_embeddings=True))
    for precision in embedding_models.PRECISIONS:
        loaded = embedding_models.load(ctx.path(model), device(ctx), precision)
        vectors, speed = timed(partial(embedding_models.encode, loaded, role="document"))
        found[precision] = speed, speed / usual, float((vectors * plain).sum(1).min())
    name = torch.cuda.get_device_name() if ctx.gpus else "no GPU"
    return {"machine": f"{name}, {platform.machine()}, torch {torch.__version__}", "precisions": found}


@step(reuse=False, needs=ON_GPU.but(resumable=True))
def tune(ctx: Context, model: Ref, steps: int, stop: bool) -> dict[str, Any]:
    """With `stop`, its first attempt is told to stop half-way, as a preempted one would be."""
    passages, restored, losses = texts(16 * steps, 40), ctx.restore(), []
    pairs = [
        training.Example(" ".join(text.split()[:4]), [str(n)], str(n), text, str(n - 1), passages[n - 1])
        for n, text in enumerate(passages)
    ]

    def note(step: int, loss: float) -> None:
        losses.append(loss)
        if stop and not restored and step == steps // 2:
            os.kill(os.getpid(), signal.SIGTERM)

    ctx.log_metrics = note  # type: ignore[method-assign, assignment]
    start = time.perf_counter()
    training.train(ctx, training.TrainingPlan(str(ctx.path(model)), str(restored or ""), 1, False, 1e-4, 16, 0), pairs)
    return {"losses": losses, "speed": len(losses) / (time.perf_counter() - start)}


@step(reuse=False, needs=ON_GPU)
def allocate(size: int) -> None:
    import torch

    torch.empty(size, dtype=torch.uint8, device="cuda")


def embed_and_tune(model: str | None, on_gpu: bool) -> list[Row]:
    pinned = source(model) if model else build_model(6 if on_gpu else 1)
    timing = time_embedding(pinned, 20_000 if on_gpu else 20).value
    print(timing["machine"] + f", with {model or 'random weights in the shape of all-MiniLM-L6-v2'}\n")
    rows = []
    for name, (speed, times, cosine) in timing["precisions"].items():
        detail = f"{speed:.0f} a second, {times:.2f} times the library's; least cosine {cosine:.5f}"
        rows.append((f"Embedding, {name}", cosine > 0.99, detail))
    steps = 200 if on_gpu else 8
    whole, resumed = (tune(pinned, steps, stop).value for stop in (False, True))
    first, last, again = whole["losses"][0], whole["losses"][-1], resumed["losses"][-1]
    rows.append(("Tuning", last < first, f"{whole['speed']:.1f} steps a second, loss {first:.3f} to {last:.3f}"))
    skipped = steps - len(resumed["losses"])
    detail = f"continued after step {skipped} of {steps}, and ended at loss {again:.3f}"
    return [*rows, ("Checkpoint and resume", steps // 2 <= skipped < steps and abs(again - last) < 0.05, detail)]


def endings_of_allocating(size: int, reserved: str) -> list[str]:
    with suppress(StepFailed):
        recording.conduct(lambda: allocate.with_options(needs=ON_GPU.but(gpu_memory=reserved))(size), (), {}, Page())
    index = Workspace().index
    [call] = index.calls(index.runs(1)[0].id)
    return [attempt.state for attempt in index.attempts(call.key, call.generation)]


def run_out_of_memory() -> list[Row]:
    """Any GPU is treated as a GB10's is, since that is where the cap applies."""
    beyond, capped = endings_of_allocating(10**13, "8GB"), endings_of_allocating(3 * GB, "1GB")
    return [
        ("Out of memory", set(beyond) == {"gpu_memory"} and len(beyond) <= 3, f"10 TB asked for: {', '.join(beyond)}"),
        ("The cap", capped == ["gpu_memory", "done"], f"3 GB asked for with 1 GB reserved: {', '.join(capped)}"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--model", help="the folder of a sentence-transformers model, in place of random weights")
    parser.add_argument("--chat-model", help="the folder of a language model, in place of random weights")
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, with little work")
    arguments, start = parser.parse_args(), time.monotonic()
    if not arguments.cpu and not host.gpu_sizes():
        parser.exit(2, "nvidia-smi shows no GPU here. To rehearse without one: make gpu-check ARGS=--cpu\n")
    with tempfile.TemporaryDirectory(prefix="arno-") as home:
        os.environ.update(ARNO_HOME=home, ARNO_SITE="", HF_HUB_OFFLINE="1")
        desk = f'kind = "process", cpus = {host.cores()}, memory = {host.memory("MemAvailable")}'
        gpu = "" if arguments.cpu else ", gpus = 1, unified_memory = true"
        Path(home, "site.toml").write_text(f"targets.desk = {{{desk}{gpu}}}")
        rows = recording.conduct(embed_and_tune, (arguments.model, not arguments.cpu), {}, Page())
        rows += recording.conduct(
            tune_and_annotate, (Path(home).as_posix(), arguments.chat_model, not arguments.cpu), {}, Page()
        )
        rows += [] if arguments.cpu else run_out_of_memory()
    output.table(("Check", "Result", "Measured"), [(name, "ok" if ok else "FAILED", text) for name, ok, text in rows])
    print(f"\nArno {__version__}, in {time.monotonic() - start:.0f} s." + " No CUDA path was run." * arguments.cpu)
    return 0 if all(ok for _, ok, _ in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
