"""Count a word in a folder of texts, and publish the totals.

arno run examples/survey.py:survey --folder examples/texts --word bridge
"""

import json
import sys

from arno import Context, Needs, Ref, flow, publish, source, step


@step(needs=Needs(cpus=1, memory="200MB"))
def count(ctx: Context, texts: Ref, word: str) -> dict[str, int]:
    files = sorted(path for path in ctx.path(texts).iterdir() if path.suffix in (".txt", ".md"))
    counts = {path.name: path.read_text().lower().count(word.lower()) for path in files}
    (ctx.out / "counts.json").write_text(json.dumps(counts))
    return {"n": sum(counts.values())}


@step
def report(ctx: Context, counted: Ref, word: str) -> None:
    counts = json.loads(ctx.path(counted / "counts.json").read_text())
    rows = [f"| {name} | {n} |" for name, n in sorted(counts.items(), key=lambda item: -item[1])]
    (ctx.out / "report.md").write_text("\n".join([f"| File | {word} |", "|---|---|", *rows]) + "\n")


@flow
def survey(folder: str, word: str = "river") -> dict[str, int | str]:
    counted = count(source(folder), word)
    release = publish("survey", {"counts": counted, "report": report(counted, word)})
    return {"n": counted.value["n"], "release": release}


if __name__ == "__main__":
    print(survey(*sys.argv[1:]))
