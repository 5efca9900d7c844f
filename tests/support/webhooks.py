"""A webhook on loopback, and the Prefect block that sends to it."""

import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from prefect.blocks.notifications import MattermostWebhook


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notices.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening():
    """Yield a server with the `notices` that it has got, the `status` that it answers with, and its `block`'s name."""
    with HTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.notices = []
        server.status = 200
        name = f"hook-{secrets.token_hex(4)}"
        MattermostWebhook(hostname="127.0.0.1", port=server.server_port, token="TOKEN").save(name)
        server.block = f"mattermost-webhook/{name}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
