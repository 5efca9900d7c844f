"""The answer and compare steps: what the base and the tuned model say to the test prompts, and how good it is."""

import json
import math
from collections import Counter
from functools import partial
from typing import Any

import arno
from arno import Context, Needs, Ref, step
from arno.tasks import tables
from arno.tasks.language import card, generating, language_needs, text_measures, thinking
from arno.tasks.language.text_measures import TITLES
from arno.values import counted

_EXAMPLES = 10  # The report shows the answers to this many prompts.
_LISTED = 200  # It lists at most this many records that were cut.
_CHARACTERS = 600  # It shows this much of each prompt and answer.


@step(id="arno.tasks.language.scoring.answer", version=1, needs=language_needs.for_answer)
def answer(ctx: Context, data: Ref, model: Ref, precision: str = "auto") -> dict[str, float]:
    """Write the model's greedy answers to the test prompts, and return its loss per token on all the references.

    An answer may be about a quarter longer than the longest reference. Where the references come with reasoning, an
    answer is written without the model's own, so that only the answers are compared.
    """
    count = data.value["test_prompts"]
    most_tokens = data.value["longest_answer"] * 5 // 4 + 2
    shard_size = max(8, min(64, math.ceil(count / 2)))
    work = partial(_answer_some, data / "test.parquet", model, precision, most_tokens, shard_size)
    load = partial(generating.kept, model, precision)
    sums = generating.spread(ctx, model, load, work, range(math.ceil(count / shard_size)))
    return {"loss": sum(loss for loss, _ in sums) / sum(tokens for _, tokens in sums)}


def _answer_some(test: Ref, model: Ref, precision: str, most: int, size: int, number: int) -> tuple[float, int]:
    """Answer shard `number` of the test prompts, write the answers, and return the sums of loss and of tokens.

    A shard has `size` prompts, and an answer at most `most` tokens.
    """
    import pyarrow as pa

    ctx = Context.current()
    writer = generating.kept(model, precision)
    rows = tables.read(ctx, test).slice(number * size, size).to_pylist()
    answers = writer.answers([row["prompt_ids"] for row in rows], most)
    pairs = [(row["prompt_ids"][: row["start"]], reference) for row in rows for reference in row["answer_ids"]]
    losses = iter(writer.losses(pairs))
    found: list[dict[str, Any]] = [
        {
            "answer": thinking.answer_in(text) if row.get("has_reasoning") else text,
            "loss": sum(next(losses) for _ in row["answer_ids"]),
            "tokens": sum(map(len, row["answer_ids"])),
        }
        for row, (text, _) in zip(rows, answers, strict=True)
    ]
    tables.write(ctx.out / tables.shard_name(number), pa.Table.from_pylist(found))
    return sum(row["loss"] for row in found), sum(row["tokens"] for row in found)


@step(id="arno.tasks.language.scoring.compare", version=1, needs=Needs(memory="2GB"))
def compare(ctx: Context, data: Ref, base: Ref, tuned: Ref, training: Ref, origin: dict[str, str]) -> dict[str, Any]:
    """Write `answers.parquet`, `scores.json`, the report's sections, and the card as `README.md`. Return the scores."""
    import pyarrow as pa

    asked = tables.read(ctx, data / "test.parquet").select(["prompt", "references"]).to_pylist()

    def answered(answers: Ref) -> list[dict[str, Any]]:
        """Return each test question joined with one model's answer and loss."""
        rows = (row for file in sorted(answers.files()) for row in tables.read(ctx, answers / file.path).to_pylist())
        return [question | row for question, row in zip(asked, rows, strict=True)]

    before = answered(base)
    after = answered(tuned)
    found = text_measures.compare(before, after, training.value["seed"])
    side_by_side = [
        question | {"base": of_base["answer"], "tuned": of_tuned["answer"]}
        for question, of_base, of_tuned in zip(asked, before, after, strict=True)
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
    """Return the report's sections: the scores, their differences, some examples, and any records that were cut."""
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
    sections: list[Any] = [scores, differences, examples]
    if cuts:
        sections.append(cut)
    return sections


def summarize(label: str, data: Ref, scores: Ref) -> None:
    """Give the current run a summary of what tuning changed and what was cut. A flow calls this."""
    sizes = data.value
    summary = scores.value
    lines = [
        f"Release {label} holds the model, tuned on {counted(sizes['examples'], 'example')}. "
        f"On {counted(sizes['test_prompts'], 'test prompt')}, with the 95% interval of each change:"
    ]
    for measure, title in TITLES.items():
        before, after = (summary["scores"][name][measure] for name in ("base", "tuned"))
        if measure == "bleu" and not (before or after):
            lines.append("BLEU is 0 for both, as it always is for answers of under four words.")
            continue
        gap = summary["differences"][measure]
        digits = 1 if measure in ("chrf", "bleu") else 3
        change = f"{gap['low']:+.{digits}f} to {gap['high']:+.{digits}f}"
        lines.append(
            f"{title}: {before:.{digits}f} → {after:.{digits}f} ({change}), {text_measures.finding(measure, gap)}."
        )
    attention = [
        f"{counted(count, 'record')}: {what}. The report says which." for what, count in summary["cuts"].items()
    ]
    attention += sizes.get("remarks", ())
    if sizes["test_prompts"] < 30:
        attention.append("With under 30 test prompts, the scores and their intervals say little.")
    if not sizes["has_template"]:
        attention.append("The base model has no chat template, so it was given a plain one, which the release keeps.")
    arno.summarize("\n".join(lines), attention)
