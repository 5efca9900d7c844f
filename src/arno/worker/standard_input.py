"""Telling whether a program reads a standard input that Arno could not send with it."""

import fcntl
import os
import termios

from arno.errors import Refused


class UnsentInput:
    """A pipe that holds one empty line, which is gone if the program has read from it."""

    def __init__(self) -> None:
        self.descriptor, writing = os.pipe()
        os.write(writing, b"\n")
        os.close(writing)

    def refuse_if_read(self) -> None:
        """Raise Refused if the program has read the empty line from the pipe."""
        if not any(fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4))):
            raise Refused(
                "It reads its standard input, which is a pipe that was still open when the run began. Save what comes "
                "through the pipe to a file, and end the line with < FILE. For no input, end it with < /dev/null."
            )
