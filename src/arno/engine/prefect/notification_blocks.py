"""Loading the Prefect block that `--notify` names."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from arno.errors import Refused


def sender(slug: str) -> Callable[[str, str], None]:
    """Return a function that sends a subject and a body through the block `TYPE/NAME`, and raises if that fails.

    Refuse a block that Prefect does not have, and one that cannot send notifications.
    """
    kind, _, name = slug.partition("/")
    if not (kind and name):
        raise Refused(f"--notify takes a Prefect block as TYPE/NAME, such as slack-webhook/lab, not {slug!r}.")
    try:
        block = Block.load(slug)
    except ValueError:
        raise Refused(
            f"--notify names {slug}, and Prefect has no such block. Make it under Blocks in its UI: arno ui"
        ) from None
    if not isinstance(block, NotificationBlock):
        raise Refused(f"--notify names {slug}, which is not a block for notifications.")

    def send(subject: str, body: str) -> None:
        async def notify() -> None:  # Within an event loop, every kind of block gives something to await.
            with block.raise_on_failure():
                await block.notify(body=body, subject=subject)

        Context().run(asyncio.run, notify())  # In a flow's context, Prefect's blocks would choose not to be awaited.

    return send
