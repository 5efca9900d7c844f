"""This module makes a recorded run of a small flow that counts a word."""

import pytest

FLOW = """
    import helpers
    @step
    def gather(ctx, texts):
        (ctx.out / "all.txt").write_text("".join(p.read_text() for p in sorted(ctx.path(texts).iterdir())))
        (ctx.scratch / "state").write_text("1")
        ctx.checkpoint(ctx.scratch)
    @step(files="tool.py")
    def count(ctx, gathered, word):
        ctx.run(["python", "tool.py", gathered / "all.txt", word, ctx.out / "n"])
        return {"n": helpers.number((ctx.out / "n").read_text())}
    @flow
    def main(word: str = "river"):
        counted = count(gather(source(Path(__file__).parent / "texts")), word)
        return {"scores": counted.value, "release": publish("survey", {"counts": counted}, counted.value)}
"""


@pytest.fixture
def first(lab):
    """Write the flow with its helpers and its texts, run it once, and return that run's Answer."""
    lab.code(FLOW)
    lab.write("helpers.py", "def number(text): return int(text)")
    lab.write("tool.py", "import sys; open(sys.argv[3], 'w').write(str(open(sys.argv[1]).read().count(sys.argv[2])))")
    lab.write("texts/a.txt", "river bank river")
    lab.write("texts/<b>.txt", "sea")
    return lab.run("--conversation", "c-42", "--tool", "assistant")


def verdicts(answer):
    """Return the verdict of each step in the Answer of a rerun."""
    return [step["verdict"] for step in answer.steps]
