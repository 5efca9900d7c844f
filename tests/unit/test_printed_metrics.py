"""Metrics from printed lines, and the placeholder for resuming."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.cli.running import exec_resuming
from arno.errors import Refused
from arno.worker.printed_metrics import PrintedMetrics, compiled

PRINTED = (
    b"step 0: train loss 4.28, val loss 4.5\r\n"
    b"val loss unknown\n"
    b"\r 10% val loss 3\r 20% val loss 3\r 30% val loss 2\n"
    b"\x1b[32mval loss \x1b[1m1e-1\x1b[0m.\n"
    b"val loss 1e-1\n"
    b"\xff val loss 0.05"
)


@given(st.lists(st.integers(0, len(PRINTED)), max_size=8))
def test_the_rows_do_not_depend_on_how_the_output_arrives(cuts):
    rows = []
    job = SimpleNamespace(emit=lambda kind, row: rows.append(row))
    metrics = PrintedMetrics(job, [r"val loss (?P<val>\S+)", r"step (?P<step>\d+): train loss (?P<train>\S+)"])
    edges = [0, *sorted(cuts), len(PRINTED)]
    for start, end in pairwise(edges):
        metrics.hear(0, PRINTED[start:end])
        metrics.hear(1, b"noise ")
    metrics.finish()
    assert rows == [{"val": 4.5, "step": 0, "train": 4.28}, *({"val": value} for value in (3, 2, 0.1, 0.1, 0.05))]


@pytest.mark.parametrize(("pattern", "cause"), [("loss (", "not a regular expression"), (r"(\S+)", "names no metric")])
def test_a_faulty_pattern_is_refused(pattern, cause):
    with pytest.raises(Refused, match=cause):
        compiled([pattern])


def test_the_placeholder_for_resuming_is_words_by_itself_and_text_within_a_word():
    words = ["run", "{resume:--from '{out}/a b'}", "go {resume:-r x} ${resume:-0}"]
    assert exec_resuming.at_first(words) == ["run", "go  ${resume:-0}"]
    assert exec_resuming.on_resuming(words) == ["run", "--from", "{out}/a b", "go -r x ${resume:-0}"]
