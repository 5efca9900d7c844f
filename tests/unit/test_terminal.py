"""What the terminal shows while a flow runs."""

import json
import logging

import pytest
from prefect._internal.concurrency import logger as services

from arno.cli.printing import output
from arno.engine.prefect.terminal import display


def test_an_event_that_prefect_loses_is_not_printed_and_its_other_errors_are():
    seen, handler = [], logging.Handler()
    handler.emit = lambda record: seen.append(record.getMessage())
    services.addHandler(handler)
    try:
        with display():
            services.error("Service %r failed to process item %r", "EventsWorker", "Event(...)")
            services.error("Another fault")
    finally:
        services.removeHandler(handler)
    assert seen == ["Another fault"]


@pytest.mark.parametrize("count", [0, 1, 1000, 1001, 2000, 2500])
def test_a_long_list_is_printed_in_pieces_that_make_the_same_document(count):
    data = {"id": "a[b", "steps": [{"label": f"caffè[{n}]", "attempts": [n]} for n in range(count)]}
    pieces = list(output.json_in_pieces(data))
    assert "".join(pieces) == json.dumps(data, indent=2)
    assert all(piece.count("label") <= output.ITEMS_AT_ONCE for piece in pieces)
