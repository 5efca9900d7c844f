"""The answer and compare steps: what the base and the tuned model say to the test prompts, and how good it is."""

import json
from collections import Counter
from functools import partial
from typing import Any

import arno
from arno import Context, Needs, Ref, step
from arno.tasks import tables
from arno.tasks.language import card, generating, measures, sizing
from arno.tasks.language.measures import TITLES
from arno.values import counted

_EXAMPLES, _LISTED, _CHARACTERS = 10, 200, 600


@step(id="arno.tasks.language.scoring.answer", version=1, needs=sizing.for_answer)
def answer(ctx: Context, data: Ref, model: Ref, precision: str = "auto") -> dict[str, float]:
    """Greedy answers, each at most a quarter longer than the longest reference, and the loss on every reference."""
    count, most = data.value["test_prompts"], data.value["longest_answer"] * 5 // 4 + 2
    size = max(8, min(64, -(-count // 2)))
    work = partial(_answer_some, data / "test.parquet", model, precision, most, size)
    sums = generating.spread(ctx, model, partial(generating.kept, model, precision), work, range(-(-count // size)))
    return {"loss": sum(loss for loss, _ in sums) / sum(tokens for _, tokens in sums)}


def _answer_some(test: Ref, model: Ref, precision: str, most: int, size: int, number: int) -> tuple[float, int]:
    import pyarrow as pa

    ctx, writer = Context.current(), generating.kept(model, precision)
    rows = tables.read(ctx, test).slice(number * size, size).to_pylist()
    answers = writer.answers([row["prompt_ids"] for row in rows], most)
    losses = iter(writer.losses([(row["prompt_ids"][: row["start"]], a) for row in rows for a in row["answer_ids"]]))
    found: list[dict[str, Any]] = [
        {
            "answer": text,
            "loss": sum(next(losses) for _ in row["answer_ids"]),
            "tokens": sum(map(len, row["answer_ids"])),
        }
        for row, (text, _) in zip(rows, answers, strict=True)
    ]
    tables.write(ctx.out / tables.shard_name(number), pa.Table.from_pylist(found))
    return sum(row["loss"] for row in found), sum(row["tokens"] for row in found)


@step(id="arno.tasks.language.scoring.compare", version=1, needs=Needs(memory="2GB"))
def compare(ctx: Context, data: Ref, base: Ref, tuned: Ref, training: Ref, origin: dict[str, str]) -> dict[str, Any]:
    """Write `answers.parquet`, `scores.json`, the report's sections, and the card as `README.md`."""
    import pyarrow as pa

    asked = tables.read(ctx, data / "test.parquet").select(["prompt", "references"]).to_pylist()

    def answered(answers: Ref) -> list[dict[str, Any]]:
        rows = (row for file in sorted(answers.files()) for row in tables.read(ctx, answers / file.path).to_pylist())
        return [question | row for question, row in zip(asked, rows, strict=True)]

    before, after = answered(base), answered(tuned)
    found = measures.compare(before, after, training.value["seed"])
    side_by_side = [
        q | {"base": b["answer"], "tuned": a["answer"]} for q, b, a in zip(asked, before, after, strict=True)
    ]
    cuts = tables.read(ctx, data / "cuts.parquet")
    summary = {
        "scores": {name: {measure: found[name][measure]["mean"] for measure in TITLES} for name in ("base", "tuned")},
        "differences": found["difference"],
        "test_prompts": len(asked),
        "cuts": dict(Counter(cuts["what"].to_pylist())),
    }
    tables.write(ctx.out / "answers.parquet", pa.Table.from_pylist(side_by_side))
    tables.write(ctx.out / "cuts.parquet", cuts)
    (ctx.out / "scores.json").write_text(json.dumps(summary, indent=2) + "\n")
    sections = _sections(found, side_by_side, cuts.slice(0, _LISTED).to_pylist(), data.value)
    (ctx.out / "report.json").write_text(json.dumps({"format": 1, "sections": sections}))
    (ctx.out / "README.md").write_text(card.text(origin, data.value, training.value, summary), encoding="utf-8")
    return summary


def _sections(found: Any, answers: list[dict[str, Any]], cuts: list[dict[str, str]], sizes: Any) -> list[Any]:
    scores = {
        "title": "Scores",
        "text": f"On {counted(sizes['test_prompts'], 'test prompt')} with "
        f"{counted(sizes['test_references'], 'reference')}, and with 95% bootstrap intervals. "
        "The loss is for each token of the answers, and lower is better.",
        "columns": ["Model", *TITLES.values()],
        "rows": [[name, *found[name].values()] for name in ("base", "tuned")],
    }
    differences = {
        "title": "Differences",
        "text": "Paired over the same prompts, with 95% bootstrap intervals. The tick marks zero.",
        "columns": ["", *TITLES.values()],
        "rows": [["tuned - base", *found["difference"].values()]],
    }
    examples = {
        "title": "Examples",
        "text": "Test prompts that were drawn by chance. answers.parquet, in the part scores, has them all.",
        "columns": ["Prompt", "A reference", "Base", "Tuned"],
        "rows": [
            [text[:_CHARACTERS] for text in (row["prompt"], row["references"][0], row["base"], row["tuned"])]
            for row in answers[:_EXAMPLES]
        ],
    }
    cut = {
        "title": "Records that were cut or left out",
        "text": "cuts.parquet, in the part scores, lists them all.",
        "columns": ["Record", "What became of it"],
        "rows": [[row["place"], row["what"]] for row in cuts],
    }
    return [scores, differences, examples, *[cut] * bool(cuts)]


def summarize(label: str, data: Ref, scores: Ref) -> None:
    """For a flow: what tuning changed, and what was cut."""
    sizes, summary = data.value, scores.value
    lines = [
        f"Release {label} holds the model, tuned on {counted(sizes['examples'], 'example')}. "
        f"On {counted(sizes['test_prompts'], 'test prompt')}, with the 95% interval of each change:"
    ]
    for measure, title in TITLES.items():
        before, after = (summary["scores"][name][measure] for name in ("base", "tuned"))
        if measure == "bleu" and not (before or after):
            lines.append("BLEU is 0 for both, as it always is for answers of under four words.")
            continue
        gap, digits = summary["differences"][measure], 1 if measure in ("chrf", "bleu") else 3
        change = f"{gap['low']:+.{digits}f} to {gap['high']:+.{digits}f}"
        lines.append(f"{title}: {before:.{digits}f} → {after:.{digits}f} ({change}), {measures.finding(measure, gap)}.")
    attention = [
        f"{counted(count, 'record')}: {what}. The report says which." for what, count in summary["cuts"].items()
    ]
    if sizes["test_prompts"] < 30:
        attention.append("With under 30 test prompts, the scores and their intervals say little.")
    if not sizes["has_template"]:
        attention.append("The base model has no chat template, so it was given a plain one, which the release keeps.")
    arno.summarize("\n".join(lines), attention)
