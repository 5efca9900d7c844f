"""Waiting: for a service that is away, and for something that is about to happen."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from arno.errors import ArnoError

T = TypeVar("T")
log = logging.getLogger("arno")


class Away(ArnoError):
    """A service did not answer, which says nothing about the work that it holds."""

    def __init__(self, fault: str, advice: str = "") -> None:
        super().__init__(f"{fault} {advice}".rstrip())
        self.fault = fault


def pauses(seconds: float = float("inf"), longest: float = 2.0) -> Iterator[float]:
    """Yield the time waited so far: at once, then after pauses that grow with it, until `seconds` have passed.

    No pause is longer than `longest` seconds.
    """
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        if waited >= seconds:
            return
        time.sleep(min(longest, 0.004 + waited / 25))


def outlast(action: Callable[[], T], service: str, passing: Callable[[Exception], bool], seconds: float) -> T:
    """Repeat an idempotent action until it succeeds, and raise `Away` if it still fails after `seconds`.

    `passing` tells whether an error is temporary. Any other error is raised at once. `service` names what is waited
    for, in the error and in a warning that is logged at the first failure.
    """
    cause = ""
    for _ in pauses(seconds):
        try:
            return action()
        except Exception as error:
            if not passing(error):
                raise
            if not cause and seconds:
                log.warning("%s does not answer; waiting up to %g minutes for it", service, seconds / 60)
            cause = type(error).__name__
            time.sleep(min(0.5, seconds))
    raise Away(f"{service} does not answer ({cause}).", "See: arno site check")
