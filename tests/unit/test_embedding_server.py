"""What a server that fails is sent next, and what is then said."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arno import Refused, backends
from arno.backends.ray.settings import RayTarget
from arno.models.embedding_server import EmbeddingServer
from arno.site.site_file import Inference
from arno.system import tls


@contextmanager
def serving(answer, certificate=None):
    """`answer` gives a status for a request's body. Yields the address and the bodies."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status := answer(body))
            self.end_headers()
            data = [{"index": n, "embedding": [len(text)]} for n, text in enumerate(body["input"])]
            self.wfile.write(json.dumps({"data": data} if status == 200 else {"error": "its own words"}).encode())

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": {"clusterStatus": null}}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def vectors(url, texts, **keys):
    settings = Inference(url=url, model="m", **keys).model_dump() | {"name": "campus"}
    return EmbeddingServer(settings).vectors(texts)[:, 0].tolist()


@pytest.mark.parametrize("status", [400, 413, 422, 500])
def test_a_batch_that_is_too_large_is_split_and_stays_small(status):
    with serving(lambda body: 200 if len(body["input"]) <= 5 else status) as (url, bodies):
        assert vectors(url, ["x" * n for n in range(16)]) == list(range(16))
    assert [len(body["input"]) for body in bodies[-4:]] == [4] * 4


@pytest.mark.parametrize(("status", "requests"), [(400, 2), (404, 1), (500, 4), (501, 1)])
def test_an_error_that_will_not_pass_fails_at_once_in_the_servers_words(status, requests):
    with serving(lambda body: status) as (url, bodies), pytest.raises(Refused, match=f"status {status}.*its own words"):
        vectors(url, ["a", "b"])
    assert len(bodies) == requests


def test_input_type_is_sent_only_if_set():
    with serving(lambda body: 200) as (url, bodies):
        vectors(url, ["a"])
        vectors(url, ["a"], input_type="passage")
    assert [body.get("input_type") for body in bodies] == [None, "passage"]


def test_an_unset_input_type_leaves_earlier_keys_alone():
    url = "http://127.0.0.1:8000"  # nothing is sent to it
    assert list(Inference(url=url, model="m").model_dump()) == ["url", "model", "clearance", "key_variable", "batch"]


def test_the_systems_authorities_are_trusted_for_a_server_and_for_ray(tmp_path, monkeypatch, request):
    files = tmp_path / "campus.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=campus -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]], check=True)
    request.addfinalizer(tls.authorities.cache_clear)
    with serving(lambda body: 200, files) as (url, _):
        pool = RayTarget(kind="ray", address=url, cpus=1, memory="1GB")
        with pytest.raises(Refused, match="certificate that is not trusted"):
            vectors(url, ["a"])
        assert "CERTIFICATE_VERIFY_FAILED" in backends.connect("pool", pool).load().down
        monkeypatch.setattr(tls, "SYSTEM_BUNDLES", (files[0],))
        tls.authorities.cache_clear()
        assert vectors(url, ["a"]) == [1]
        assert backends.connect("pool", pool).load().down is None
