"""The flow under attack. Its steps take a while, save checkpoints, and have exactly one right result."""

import hashlib
import json
import time
from functools import partial

from arno import Context, Needs, Ref, flow, publish, step

CALLS_PER_JOB = {"gb10": None, "xe7745": 20, "xe9640": 60, "pods": 20}  # Slurm would finish small ones before a fault
TARGETS, IN_A_MAP = tuple(CALLS_PER_JOB), 120
CALLS = 7 + len(TARGETS) * IN_A_MAP
PLACES = 5 + len(TARGETS)  # the pairs of a step and a kind of target
LONE_STEP_SECONDS = 20  # the first and the last step run alone, and must last long enough to get their share of faults


def stir(text: str) -> str:
    time.sleep(0.25)
    return hashlib.sha256(text.encode()).hexdigest()


@step
def begin(ctx: Context) -> None:
    time.sleep(LONE_STEP_SECONDS)
    for number in range(16):
        (ctx.out / f"{number}.txt").write_text(stir(str(number)) * 5000)


def shard(texts: Ref, number: int) -> str:
    ctx = Context.current()
    text = ctx.path(texts / f"{number}.txt").read_text()
    for _ in range(4):
        text = stir(text)
    (ctx.out / f"{number}.txt").write_text(text)
    return text


@step(needs=Needs(gpus=3, resumable=True))
def spread(ctx: Context, texts: Ref) -> list[str]:
    return ctx.map(partial(shard, texts), range(16))


@step(needs=Needs(gpus=1, interconnect=True, resumable=True))
def train(ctx: Context, shards: Ref, number: int) -> str:
    saved = ctx.restore()
    done, state = (
        json.loads((saved / "state").read_text()) if saved else (0, ctx.path(shards / f"{number}.txt").read_text())
    )
    while done < 160:
        done, state = done + 1, stir(state)
        if ctx.checkpoint_due or done % 6 == 0:
            (ctx.scratch / "state").write_text(json.dumps([done, state]))
            ctx.checkpoint(ctx.scratch)
    (ctx.out / "weights").write_text(state)
    return state


@step
def sample(ctx: Context, texts: Ref, number: int) -> str:
    text = stir(ctx.path(texts / f"{number % 16}.txt").read_text() + str(number))
    (ctx.out / "sample").write_text(text)
    return text


@step
def index(ctx: Context, shards: Ref, models: list[Ref]) -> None:
    import lancedb

    time.sleep(LONE_STEP_SECONDS)
    texts = shards.value + [ctx.path(model / "weights").read_text() for model in models]
    lancedb.connect(ctx.out).create_table("rows", [{"id": n, "text": text} for n, text in enumerate(texts)])


@flow
def main() -> dict[str, object]:
    texts = begin.with_options(on="gb10")()
    maps = [
        sample.with_options(on=target, calls_per_job=CALLS_PER_JOB[target]).map(
            texts, range(n * IN_A_MAP, (n + 1) * IN_A_MAP)
        )
        for n, target in enumerate(TARGETS)
    ]
    shards = spread.with_options(on="xe7745")(texts)
    in_pods = train.with_options(on="pods", needs=Needs(gpus=1, resumable=True)).map(shards, [2, 3])
    models = [*train.map(shards, [0, 1]).result(), *in_pods.result()]
    built = index.with_options(on="gb10")(shards, models)
    return {
        "release": publish("chaos", {"index": built}),
        "digests": [ref.digest for ref in (shards, *models, *(ref for each in maps for ref in each.result()))],
        "index": built,
    }
