"""These helpers run `arno serve` in a process of its own, and read what Prefect knows of it."""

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
    """Run `arno serve` during the block, and yield its driver once it is serving."""
    driver = lab.spawn("arno", "serve", *words)
    until(lambda: "Serving" in driver.err or driver.process.poll() is not None)
    assert "Serving" in driver.err, driver.err
    try:
        yield driver
    finally:
        driver.process.send_signal(signal.SIGTERM)
        print(driver.wait(expect=None).err[-4000:])


def deployment(flow, suffix=""):
    """Return Prefect's deployment of `flow` that is named for the current project, with `suffix` after that name."""
    with get_client(sync_client=True) as client:
        return client.read_deployment_by_name(f"{flow}/{os.environ['ARNO_PROJECT']}{suffix}")


def runs_of(found):
    """Return the flow runs of the deployment `found`."""
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=FlowRunFilter(deployment_id={"any_": [found.id]}))


@contextmanager
def notices(name):
    """Save the Prefect block custom-webhook/`name`, and yield a list that collects the bodies sent through it."""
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
