"""Time fresh processes that import an encoder, load all-MiniLM-L6-v2 from a folder, and encode one query."""

import sys
from functools import partial
from pathlib import Path

from arno.models.hub import download
from benchmarks.models import ENGLISH
from benchmarks.timing import command, in_turn

REPEATS = 3
PROGRAMS = {
    "plain_bert.py": """
from arno.models.plain_bert import PlainBert
PlainBert.load(folder).encode([query])
""",
    "transformers": """
from transformers import BertModel, BertTokenizerFast
tokens = BertTokenizerFast.from_pretrained(folder)(query, return_tensors="pt")
BertModel.from_pretrained(folder)(**tokens)
""",
    "sentence-transformers": """
from sentence_transformers import SentenceTransformer
SentenceTransformer(str(folder)).encode([query])
""",
}
_ARGUMENTS = "import pathlib, sys; folder = pathlib.Path(sys.argv[1]); query = sys.argv[2]"


def run(folder: Path, repeats: int) -> None:
    model = download(ENGLISH)

    def seconds_of_program(program: str, round_: int) -> float:
        seconds, _ = command(sys.executable, "-c", _ARGUMENTS + program, model, "When did the river flood?")
        return seconds

    in_turn({name: partial(seconds_of_program, program) for name, program in PROGRAMS.items()}, repeats)
