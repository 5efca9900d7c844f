"""The publish step: the search index and the model card of a release."""

import json
from collections.abc import Iterator
from typing import Any

import arno
from arno import Context, Needs, Ref, step
from arno.collection.search import passage_table as search_index
from arno.tasks import tables
from arno.tasks.research.evaluation import MEASURES
from arno.tasks.shared import indexes, languages, sections


@step(id="arno.tasks.packaging.publish", version=4, needs=Needs(memory="2GB"))
def publish(ctx: Context, corpus: Ref, vectors: Ref, evaluation: Ref, base_model: str) -> dict[str, Any]:
    """Write `index/`, a LanceDB database, and `README.md`. `arno.publish` then gives them a name."""
    import pyarrow as pa

    def batches() -> Iterator[Any]:
        """Yield the index's rows in batches, each passage with its tags and its vector."""
        for passages, embedded in zip(
            tables.shards(ctx, corpus, "passages"), tables.shards(ctx, vectors, "vectors"), strict=True
        ):
            tags = pa.array(map(search_index.tags, passages["metadata"].to_pylist()), pa.list_(pa.string()))
            if "labels" not in passages.column_names:
                passages = passages.append_column("labels", pa.nulls(len(passages), pa.string()))
            rows = passages.append_column("tags", tags).select(search_index.schema().names)
            yield from rows.append_column("vector", embedded["vector"]).to_batches()

    language = languages.of_corpus(ctx, corpus)
    facts = indexes.update(ctx, base=None, rows=batches(), gone=[], approximate=None, language=language)
    (ctx.out / "README.md").write_text(card(base_model, corpus.value, evaluation.value), encoding="utf-8")
    if corpus.value.get("skipped"):
        listed = ctx.path(corpus / "skipped.json").read_bytes()
        aside = json.loads(listed)
        (ctx.out / "skipped.json").write_bytes(listed)
        sections.write(ctx, [], [(each["path"], each["reason"], each["detail"]) for each in aside], "skipped.json")
    return facts


def verdict(evaluation: dict[str, Any]) -> str:
    """Return a sentence on whether tuning helped, going by the interval of the difference."""
    gains = {name: gain for name, gain in evaluation["differences"].items() if name.endswith(" - base")}
    if len(gains) > 1 and evaluation["winner"] == "base":
        return "No tuned model beat the base model on the validation queries."
    gain = gains.get(f"{evaluation['winner']} - base") or next(iter(gains.values()), None)
    if not gain:
        return "The model was not tuned."
    if gain["low"] > 0:
        finding = "helped"
    elif gain["high"] < 0:
        finding = "did harm"
    else:
        finding = "made no clear difference"
    return (
        f"Tuning {finding}: nDCG@10 {gain['mean']:+.3f} (95% interval {gain['low']:+.3f} to {gain['high']:+.3f}) on "
        f"{evaluation['queries']['test']} {'synthetic ' if evaluation['synthetic'] else ''}test queries."
    )


def summarize(label: str, corpus: Ref, evaluation: dict[str, Any]) -> None:
    """Add to the flow's summary which model won, and by how much."""
    aside = json.loads((corpus / "skipped.json").path().read_bytes()) if corpus.value["skipped"] else []
    attention = [f"Set aside as {each['reason']}: {each['path']}. {each['detail']}" for each in aside]
    attention += corpus.value.get("remarks", ())
    if evaluation["synthetic"]:
        attention.insert(0, "The source has no judged test queries, so the scores say little about real searches.")
    scores = evaluation["scores"]
    winner = evaluation["winner"]
    others = ", ".join(f"{name} {scores[name]['ndcg@10']:.4f}" for name in scores if name != winner)
    won = "which did best on the validation queries" if len(scores) > 2 else "the only one"
    arno.summarize(
        f"Release {label} holds the {winner} model, {won}.\n"
        f"Its nDCG@10 on the test queries is {scores[winner]['ndcg@10']:.4f}, against {others}.\n{verdict(evaluation)}",
        attention,
    )


def card(base_model: str, corpus: dict[str, Any], evaluation: dict[str, Any]) -> str:
    """Return the model card in Markdown: which model won, the index's size, the scores and whether tuning helped."""
    synthetic = evaluation["synthetic"]
    winner = evaluation["winner"]
    lines = [
        "# Model card",
        "",
        f"This release holds the **{winner}** model. The base model is `{base_model}`. "
        f"The choice was made on {evaluation['queries']['validation']} "
        f"{'synthetic ' if evaluation['validation']['synthetic'] else ''}validation queries.",
        "",
        f"The index holds {corpus['passages']} passages of {corpus['documents']} documents.",
        "",
        f"## {'Synthetic scores' if synthetic else 'Scores'}",
        "",
        "| System | " + " | ".join(MEASURES) + " |",
        "|---|---|---|---|",
        *(
            f"| {name} | " + " | ".join(f"{scores[measure]:.4f}" for measure in MEASURES) + " |"
            for name, scores in evaluation["scores"].items()
        ),
        "",
        verdict(evaluation),
    ]
    if synthetic:
        lines += [
            "",
            "The source had no judgments, so each query is a sentence of its own document. "
            "That favours BM25, and says little about real queries.",
        ]
    return "\n".join(lines) + "\n"
