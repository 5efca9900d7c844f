"""Compare the whole embed step, with its model loads and its Parquet, with `encode` alone at its defaults."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from arno.flows.research_flow import DEFAULT_MODEL
from arno.tasks import tables
from benchmarks import public_data
from benchmarks.timing import arno, in_turn, ratios, seconds_of

REPEATS = 1
FLOW = """
import arno
from arno import tasks
@arno.flow
def main(corpus: str, name: str):
    model = tasks.pin_model(name)
    tasks.embed(tasks.ingest(arno.source(corpus), model, 0), model)
"""


def run(folder: Path, repeats: int) -> None:
    from sentence_transformers import SentenceTransformer

    texts = list(public_data.documents("scifact").values())
    vectors = {}
    corpus = public_data.path("scifact/corpus.jsonl")
    flow = folder / "flow.py"
    flow.write_text(FLOW)
    model = SentenceTransformer(DEFAULT_MODEL)
    model.encode(texts[:8])

    def with_arno(round_: int) -> float:
        """Run the flow in a new project, keep its vectors, and return the abstracts a second of its embed step."""
        _, done = arno("run", flow, "--corpus", corpus, "--name", DEFAULT_MODEL, "--project", f"p{round_}")
        step = done["steps"][-1]
        vectors["own"] = tables.matrix(pq.read_table(f"{step['output']['uri']}/vectors"))
        return len(texts) / (step["ended"] - step["started"])

    def plain(_: int) -> float:
        """Encode the texts with the library alone, keep the vectors, and return the abstracts a second."""
        return len(texts) / seconds_of(lambda: vectors.update(plain=model.encode(texts)))

    ratios(in_turn({"Arno": with_arno, "encode": plain}, repeats, "abstracts/s"), "Arno")
    cosines = (vectors["own"] * vectors["plain"]).sum(axis=1) / np.linalg.norm(vectors["plain"], axis=1)
    print(f"The least cosine is {cosines.min():.7f}")
