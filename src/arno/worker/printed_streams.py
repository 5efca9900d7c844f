"""Passing what a program prints on to the step's log, and to whatever else listens to it."""

import os
import select
import threading
from collections.abc import Callable, Sequence

_LARGEST_READ = 2**20

# A listener is given the number of a stream, 0 for output and 1 for errors, and the next bytes of that stream.
Listener = Callable[[int, bytes], None]


class PrintedStreams:
    """Two pipes for a program's output and errors. Make them before the program starts, and close them afterwards."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.listeners = listeners
        output, to_output = os.pipe()
        errors, to_errors = os.pipe()
        self.descriptors = to_output, to_errors
        self._has_ended = threading.Event()
        self._copier = threading.Thread(target=self._copy, args=[{output: 0, errors: 1}], daemon=True)
        self._copier.start()

    def _copy(self, streams: dict[int, int]) -> None:
        """Copy from the pipes until the program has ended. A child of the program may hold them open for ever."""
        while streams:
            is_last_look = self._has_ended.is_set()
            ready = select.select(list(streams), [], [], 0 if is_last_look else 0.1)[0]
            for pipe in list(streams) if is_last_look else ready:
                data = os.read(pipe, _LARGEST_READ) if pipe in ready else b""
                with open(1, "wb", closefd=False) as log:
                    log.write(data)
                for listener in self.listeners:
                    listener(streams[pipe], data)
                if not data or is_last_look:
                    del streams[pipe]
                    os.close(pipe)

    def close(self) -> None:
        """Pass on the last of what the program printed, and close the pipes."""
        self._has_ended.set()
        for descriptor in self.descriptors:
            os.close(descriptor)
        self._copier.join()
