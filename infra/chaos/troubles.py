"""What goes wrong beside the campaign's runs is noted, so that the campaign can go on."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SHOWN = 5


class Troubles(list[str]):
    def add(self, trouble: str) -> None:
        """Note a trouble, and print it if it is one of the first few."""
        self.append(trouble)
        if len(self) <= _SHOWN:
            print(trouble, flush=True)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note any exception of the block as a trouble, in place of raising it."""
        try:
            yield
        except Exception:
            self.add(traceback.format_exc(limit=2, chain=False))

    def start_thread(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        """Start and return a thread that calls `work`, and whose exception would be noted as a trouble."""
        thread = threading.Thread(target=self.noting()(work), args=arguments)
        thread.start()
        return thread
