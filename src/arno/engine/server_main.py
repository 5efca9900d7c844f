"""The private Prefect server's process. It runs in its own folder, and exits when long idle."""

import fcntl
import os
import socket
import sys
import threading
import time
from typing import Any

import uvicorn
from prefect.server.api.server import create_app


def main(descriptor: int) -> None:
    idle_seconds = float(os.environ.get("ARNO_PREFECT_IDLE_MINUTES", "60")) * 60
    app, last_request = create_app(final=True), float("inf")

    async def timed(scope: Any, receive: Any, send: Any) -> None:
        nonlocal last_request
        if scope["type"] == "http":
            last_request = time.monotonic()
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(timed, log_level="warning", timeout_graceful_shutdown=5))

    def exit_when_idle() -> None:
        nonlocal last_request
        lease = os.open("in-use", os.O_WRONLY | os.O_CREAT)
        while os.path.exists("in-use") and not server.should_exit:
            time.sleep(min(5, idle_seconds / 4))
            try:
                fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # a run may be silent for hours
                last_request = time.monotonic()
                continue
            if server.started and time.monotonic() - last_request > idle_seconds:
                break  # with the lock held, so that a new run waits and then starts another server
            fcntl.flock(lease, fcntl.LOCK_UN)
        server.should_exit = True

    threading.Thread(target=exit_when_idle, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
