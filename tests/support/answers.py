"""Stand-ins for the models that answers use, so that tests can say exactly what is written and what is believed."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arno.collection.answers import reading_models


def _words(text):
    return {word for word in re.findall(r"\w+", text.lower()) if len(word) > 3}


@pytest.fixture
def word_models(monkeypatch):
    """Let a text answer a question if they share two long words, and entail a claim if it has all its long words."""

    def relevance(question, texts):
        return [10 * (len(_words(question) & _words(text)) - 1.5) for text in texts]

    monkeypatch.setattr(reading_models, "relevance", relevance)
    monkeypatch.setattr(reading_models, "entailment", lambda evidence, claim: float(_words(claim) <= _words(evidence)))
    monkeypatch.setattr(reading_models, "read", lambda question, text: None)
    monkeypatch.setattr(reading_models, "load_checker", lambda: None)


def event(text=None, finish_reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}


@contextmanager
def streaming_server(reply):
    """Yield the settings of a chat server, and the bodies of the requests that it gets.

    `reply` is the text that it writes, a status, or a function that yields the events of its stream.
    """
    bodies = []

    def events():
        yield from (event(reply[at : at + 5]) for at in range(0, len(reply), 5))
        yield event(finish_reason="stop")
        yield {"choices": [], "usage": {"total_tokens": 77}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("X-Arno-Model", "poet@1")
            self.end_headers()
            if isinstance(reply, int):
                self.wfile.write(f"no: {self.headers['Authorization']}".encode())
                return
            for each in reply() if callable(reply) else events():
                self.wfile.write(f"data: {json.dumps(each)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        yield {"name": "poet", "model": "poet", "url": url, "key_variable": None}, bodies
        server.shutdown()
