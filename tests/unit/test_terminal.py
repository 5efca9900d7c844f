"""What the terminal shows while a flow runs."""

import logging

from prefect._internal.concurrency import logger as services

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
