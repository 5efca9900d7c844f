"""A small collection, and what its index holds."""

import random

import numpy as np
import pytest

import arno
from support.corpora import WORDS


def sentence(number):
    """Two of these do not fit in the tiny model's window, so each is a passage."""
    return " ".join(random.Random(number).choices(WORDS, k=26)) + "."


@pytest.fixture
def index(lab, tiny_model):
    def run(*words, name="c", expect=0):
        return lab.arno(
            "run", "index", "--source", "docs", "--name", name, "--model", tiny_model, *words, expect=expect
        )

    return run


def contents(label):
    import lancedb

    rows = lancedb.connect(arno.release(label)["index"].path()).open_table("passages").to_arrow().to_pylist()
    return sorted(rows, key=lambda row: (row["source"], row["id"], row["passage"]))


def assert_same(first, second):
    one, two = contents(first), contents(second)
    np.testing.assert_allclose([row.pop("vector") for row in one], [row.pop("vector") for row in two], atol=1e-5)
    assert one == two
