"""These helpers build a small collection, and read what its index holds."""

import random

import numpy as np
import pytest

import arno
from support.corpora import WORDS


def sentence(number):
    """Return a made-up sentence for `number`. Two do not fit in the tiny model's window, so each is a passage."""
    return " ".join(random.Random(number).choices(WORDS, k=26)) + "."


@pytest.fixture
def index(lab, tiny_model):
    """Return a function that indexes the folder `docs` with the tiny model, and returns the command's Answer."""

    def run(*words, name="c", expect=0):
        flags = ("--source", "docs", "--name", name, "--model", tiny_model)
        return lab.arno("run", "index", *flags, *words, expect=expect)

    return run


def contents(label):
    """Return the rows of the index of the release `label`, sorted by source, id and passage."""
    import lancedb

    rows = lancedb.connect(arno.release(label)["index"].path()).open_table("passages").to_arrow().to_pylist()
    return sorted(rows, key=lambda row: (row["source"], row["id"], row["passage"]))


def assert_same(first, second):
    """Assert that two releases have the same rows in their indexes, allowing for rounding in the vectors."""
    first_rows = contents(first)
    second_rows = contents(second)
    first_vectors = [row.pop("vector") for row in first_rows]
    second_vectors = [row.pop("vector") for row in second_rows]
    np.testing.assert_allclose(first_vectors, second_vectors, atol=1e-5)
    assert first_rows == second_rows
