"""Telling someone who is not watching that a run has ended, or that it awaits an approval.

A notice leaves the site. So it has only the names of the project and the flow, ids and a state, and never a run's
parameters, note, result or error.
"""

import logging

from arno.namespace.history import Run
from arno.system.threads import start_thread

log = logging.getLogger("arno")
_PATIENCE_SECONDS = 30
_ENDINGS = {"done": "is done", "failed": "has failed", "cancelled": "was cancelled"}


class Notifier:
    """Sends one run's notices through a Prefect block. With no block, it sends nothing."""

    def __init__(self, block: str | None) -> None:
        """`block` is a block's `TYPE/NAME`. Refuse one that cannot be used, so that the mistake shows at the start."""
        self._block = block
        if block:
            from arno.engine.prefect import notification_blocks

            self._sender = notification_blocks.sender(block)

    def ended(self, run: Run) -> None:
        """Say how a run has ended."""
        self._send(run, _ENDINGS[run.state], f"To see it: arno show {run.id}")

    def awaits_approval(self, run: Run, request_id: str) -> None:
        """Say that a run waits for an approver's answer to a request."""
        self._send(run, "awaits an approval", f"An approver answers with: arno approve {request_id[:12]}")

    def _send(self, run: Run, news: str, advice: str) -> None:
        """Send one notice. A notice that fails or takes too long gives a warning, and does not harm the run."""
        if not self._block:
            return
        subject = f"Arno: run {run.id} of {run.flow} {news}"
        body = f"Run {run.id} of {run.flow}, in project {run.project}, {news}. {advice}"

        def send() -> None:
            try:
                self._sender(subject, body)
            except Exception as error:  # Its text may hold the block's address, which is a secret.
                log.warning("The notice could not be sent through %s: %s", self._block, type(error).__name__)

        sending = start_thread(send)
        sending.join(_PATIENCE_SECONDS)
        if sending.is_alive():
            log.warning("The notice may be lost, since %s gave no answer in %d s.", self._block, _PATIENCE_SECONDS)
