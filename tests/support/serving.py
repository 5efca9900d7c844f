"""`arno serve` in a process of its own, and what Prefect knows of it."""

import os
import signal
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.schemas.filters import FlowRunFilter

from support.lab import until


@contextmanager
def serving(lab, *words):
    driver = lab.spawn("arno", "serve", *words)
    until(lambda: "Serving" in driver.err or driver.process.poll() is not None)
    assert "Serving" in driver.err, driver.err
    try:
        yield driver
    finally:
        driver.process.send_signal(signal.SIGTERM)
        print(driver.wait(expect=None).err[-4000:])


def deployment(flow, suffix=""):
    with get_client(sync_client=True) as client:
        return client.read_deployment_by_name(f"{flow}/{os.environ['ARNO_PROJECT']}{suffix}")


def runs_of(found):
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=FlowRunFilter(deployment_id={"any_": [found.id]}))


@contextmanager
def notices(name):
    """Gives the list of what is sent to the block custom-webhook/NAME."""
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    hook = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{hook.server_port}"
    CustomWebhookNotificationBlock(name="hook", url=url, json_data={"text": "{{body}}"}).save(name)
    try:
        yield heard
    finally:
        hook.shutdown()
