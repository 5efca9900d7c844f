"""This flow is run under faults. Its steps take a while, save checkpoints, and have exactly one right result.

Two steps have packages, so that each project builds two environments on its targets.
"""

import hashlib
import json
import time
from functools import partial

from arno import Context, Needs, Ref, flow, publish, step

# Slurm would finish small jobs before a fault could land.
CALLS_PER_JOB = {"gb10": None, "xe7745": 20, "xe9640": 60, "pods": 20}
TARGETS = tuple(CALLS_PER_JOB)
IN_A_MAP = 120
CALLS = 7 + len(TARGETS) * IN_A_MAP
PLACES = 5 + len(TARGETS)  # This counts the pairs of a step and a kind of target.
LONE_STEP_SECONDS = 20  # The first and the last step run alone, and must last long enough to get their share of faults.


def stir(text: str) -> str:
    """Wait a quarter of a second, in place of real work, and return the SHA-256 of `text`."""
    time.sleep(0.25)
    return hashlib.sha256(text.encode()).hexdigest()


@step
def begin(ctx: Context) -> None:
    """Write the sixteen text files that the other steps start from."""
    time.sleep(LONE_STEP_SECONDS)
    for number in range(16):
        (ctx.out / f"{number}.txt").write_text(stir(str(number)) * 5000)


def shard(texts: Ref, number: int) -> str:
    """Stir one of the texts four times, write the result to the current step's output, and return it."""
    ctx = Context.current()
    text = ctx.path(texts / f"{number}.txt").read_text()
    for _ in range(4):
        text = stir(text)
    (ctx.out / f"{number}.txt").write_text(text)
    return text


@step(needs=Needs(gpus=3, resumable=True))
def spread(ctx: Context, texts: Ref) -> list[str]:
    """Make a shard of each text in parallel, and return the shards."""
    return ctx.map(partial(shard, texts), range(16))


@step(needs=Needs(gpus=1, interconnect=True, resumable=True), packages=["fonttools"])
def train(ctx: Context, shards: Ref, number: int) -> str:
    """Stir one shard 160 times with checkpoints along the way, and write and return the result as the weights."""
    saved = ctx.restore()
    if saved:
        done, state = json.loads((saved / "state").read_text())
    else:
        done = 0
        state = ctx.path(shards / f"{number}.txt").read_text()
    while done < 160:
        done += 1
        state = stir(state)
        if ctx.checkpoint_due or done % 6 == 0:
            (ctx.scratch / "state").write_text(json.dumps([done, state]))
            ctx.checkpoint(ctx.scratch)
    (ctx.out / "weights").write_text(state)
    return state


@step(packages=["pytz"])
def sample(ctx: Context, texts: Ref, number: int) -> str:
    """Stir one text together with `number`, and write and return the result. The maps make many such calls."""
    import pytz

    text = stir(ctx.path(texts / f"{number % 16}.txt").read_text() + pytz.OLSON_VERSION + str(number))
    (ctx.out / "sample").write_text(text)
    return text


@step
def index(ctx: Context, shards: Ref, models: list[Ref]) -> None:
    """Write a LanceDB table with a row for each shard and for each model's weights."""
    import lancedb

    time.sleep(LONE_STEP_SECONDS)
    texts = shards.value + [ctx.path(model / "weights").read_text() for model in models]
    rows = [{"id": number, "text": text} for number, text in enumerate(texts)]
    lancedb.connect(ctx.out).create_table("rows", rows)


@flow
def main() -> dict[str, object]:
    texts = begin.with_options(on="gb10")()
    maps = []
    for position, target in enumerate(TARGETS):
        numbers = range(position * IN_A_MAP, (position + 1) * IN_A_MAP)
        maps.append(sample.with_options(on=target, calls_per_job=CALLS_PER_JOB[target]).map(texts, numbers))
    shards = spread.with_options(on="xe7745")(texts)
    in_pods = train.with_options(on="pods", needs=Needs(gpus=1, resumable=True)).map(shards, [2, 3])
    models = [*train.map(shards, [0, 1]).result(), *in_pods.result()]
    built = index.with_options(on="gb10")(shards, models)
    release = publish("chaos", {"index": built})
    outputs = [shards, *models]
    for samples in maps:
        outputs.extend(samples.result())
    return {"release": release, "digests": [ref.digest for ref in outputs], "index": built}
