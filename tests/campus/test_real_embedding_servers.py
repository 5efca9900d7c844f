"""`--server` against llama.cpp and Ollama, each serving all-MiniLM-L6-v2."""

import os
import subprocess
import sys

import httpx
import numpy as np
import pytest

import arno
from arno.models import embedding_models
from arno.models.hub import download
from arno.tasks.shared.encoders import Encoder
from infra.testbed.campus import SERVERS
from infra.testbed.daemons import Daemons
from support.lab import REAL_MODEL, unavailable

pytestmark = pytest.mark.long
TOPICS = ["The river flooded the old town.", "Bread needs flour, water and time.", "A telescope gathers starlight."]
LONG = " ".join([TOPICS[0]] * 40 + [TOPICS[1]] * 200)  # whose end lies past the model's window


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    if not (SERVERS / "ollama").exists():
        unavailable("As root: infra/testbed/install-long")
    file = tmp_path_factory.mktemp("gguf") / "model.gguf"
    convert = SERVERS / "llama/bin/convert_hf_to_gguf.py"
    subprocess.run([sys.executable, convert, download(REAL_MODEL), "--outtype=f16", f"--outfile={file}"], check=True)
    file.parent.chmod(0o755)
    return file


@pytest.fixture(params=["llama.cpp", "ollama"])
def server(request, gguf, tmp_path):
    daemons = Daemons(tmp_path / "daemons")
    url = "http://127.0.0.1:18080"
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    request.addfinalizer(lambda: daemons.stop("server"))
    if request.param == "ollama":
        daemons.start("server", [ollama := SERVERS / "ollama/bin/ollama", "serve"], env)
        daemons.wait_until("server", lambda: not subprocess.run([ollama, "list"], env=env).returncode)
        (tmp_path / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n")
        subprocess.run([ollama, "create", "mini"], cwd=tmp_path, env=env, check=True, capture_output=True)
    else:
        options = ["--embeddings", "--host", "127.0.0.1", "--port", 18080, "--threads", 1, "--offline"]
        daemons.start("server", [SERVERS / "llama/bin/llama-server", "--model", gguf, *options], env)
        daemons.wait_until("server", lambda: not subprocess.run(["curl", "-fs", f"{url}/health"]).returncode)
    return url


def test_a_real_server_gives_the_local_vectors_even_past_the_window(lab, server):
    lab.overlay(f'inference.campus = {{url = "{server}", model = "mini"}}')
    for number, text in enumerate([*TOPICS, LONG]):
        lab.write(f"docs/{number}.txt", text)
    words = ["--source", "docs", "--name", "c", "--model", REAL_MODEL, "--chunk-tokens", 0, "--server", "campus"]
    lab.arno("run", "index", *words)
    assert lab.arno("search", "c", "astronomy").json["hits"][0]["id"] == "2.txt"

    model = arno.source(download(REAL_MODEL))
    settings = arno.tasks.server_named("campus", model)
    texts = [*TOPICS, LONG] * 20
    served = Encoder.of(model, "float32", settings, model).encode(None, texts)
    own = embedding_models.encode(embedding_models.load(model.path()), texts, "document")
    assert np.sum(served * own, axis=1).min() > 0.999
    uncut = httpx.post(f"{server}/v1/embeddings", json={"model": "mini", "input": [LONG]}, timeout=60)
    assert uncut.is_error or np.dot(uncut.json()["data"][0]["embedding"], own[3]) < 0.99
