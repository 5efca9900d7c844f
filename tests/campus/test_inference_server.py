"""A collection that is embedded by a server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import arno
from arno.models import embedding_models
from arno.tasks.shared.encoders import Encoder
from support.indexing import assert_same, sentence
from support.indexing import index as index


@pytest.fixture
def inference(lab, tiny_model, monkeypatch):
    """An OpenAI-compatible server of the tiny model, which first gives the statuses in `faults`."""
    model = embedding_models.load(tiny_model)
    state = SimpleNamespace(faults=[], sizes=[], sign=1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            allowed = (self.path, self.headers["Authorization"]) == ("/v1/embeddings", "Bearer open-sesame")
            status = 200 if allowed else 401
            if state.faults:
                status = state.faults.pop()
            self.send_response(status)
            self.end_headers()
            if status == 200:
                state.sizes.append(len(texts))
            data = [{"index": n, "embedding": (state.sign * v).tolist()} for n, v in enumerate(model.encode(texts))]
            self.wfile.write(json.dumps({"data": data[::-1]} if allowed else self.headers["Authorization"]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        lab.overlay(f'inference.campus = {{url = "{url}", model = "tiny", key_variable = "EMBED_KEY", batch = 3}}')
        monkeypatch.setenv("EMBED_KEY", "open-sesame")
        yield state
        server.shutdown()


def test_an_inference_server_gives_the_same_index(lab, index, inference, tiny_model, monkeypatch):
    lab.write("docs/a.txt", " ".join(map(sentence, range(7))))
    lab.write("notes/a.txt", "a clinical note")
    refusal = index("--source", "notes", "--server", "campus", "--sensitivity", "restricted", expect=2)
    assert "cleared for internal data" in refusal.err
    assert inference.sizes == []
    inference.faults = [429, 503]
    index("--server", "campus")
    assert inference.sizes == [1, 3, 3, 1]
    index(name="local")
    assert_same("c", "local")
    assert not any(b"open-sesame" in path.read_bytes() for path in lab.home.rglob("*") if path.is_file())

    model = arno.source(tiny_model)
    server = arno.tasks.server_named("campus", arno.source("docs"))
    inference.sign = -1
    with pytest.raises(arno.Refused, match="gives other vectors"):
        Encoder.of(model, "float32", server, model)
    monkeypatch.setenv("EMBED_KEY", "wrong-secret")
    with pytest.raises(arno.Refused, match=r'status 401: "Bearer \[key\]"'):
        Encoder.of(model, "float32", server, model)
