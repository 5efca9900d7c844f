"""Models as their publishers ship them: with spare weights, behind a gate, and with the date in their templates."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from arno import File, Refused, Site
from arno.models import hub
from arno.placement.policy import PlacementRequest, place
from arno.tasks.language import language_needs, loading, supervised_tuning, turns
from support.lab import REPOSITORY

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
NEEDED = ["config.json", "model-00001-of-00001.safetensors", "model.safetensors.index.json"]
SPARE = ["consolidated.safetensors", "original/model.safetensors"]


class Hub(BaseHTTPRequestHandler):
    """Lists the same files for every model, and refuses those of `lab/gated` as the hub does."""

    def do_HEAD(self):
        is_refused = self.path.startswith("/lab/gated/")
        self.send_response(401 if is_refused else 404 if "/tree/" in self.path else 200)
        self.send_header("X-Error-Code", "GatedRepo" if is_refused else "")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha1(self.path.rpartition("/")[2].encode()).hexdigest())
        siblings = [{"rfilename": name} for name in NEEDED + SPARE]
        self.body = json.dumps({"id": "lab/any", "sha": "a" * 40, "siblings": siblings}).encode()
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    from huggingface_hub import constants, hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield
        server.shutdown()


def test_spare_weights_are_not_downloaded(own_hub):
    assert sorted(file.name for file in hub.download("lab/open").iterdir()) == NEEDED


def test_a_gated_model_says_how_to_get_it(own_hub):
    with pytest.raises(Refused, match=r"it is gated. Accept its terms at \S+/lab/gated, and run `hf auth login`"):
        hub.download("lab/gated")


def test_a_model_of_24_billion_with_spare_weights_fits_a_gb10(home):
    files = [File(path=f"model/{name}", size=47 * 10**9, sha256="a" * 64) for name in (NEEDED[1], *SPARE)]
    model = SimpleNamespace(subpath="model", files=lambda: files)
    with (site := Site.load(REPOSITORY / "infra/sites/campus.toml")).in_use():
        needs = language_needs.for_generating(model, tokens=10_000)
    assert place(PlacementRequest(needs), site).target == "gb10"


def test_spare_weights_are_not_counted_as_parameters(tiny_chat_model, tmp_path):
    folder = shutil.copytree(tiny_chat_model, tmp_path / "model")
    shutil.copy(folder / "model.safetensors", folder / "consolidated.safetensors")
    assert loading.count_parameters(folder) == loading.count_parameters(tiny_chat_model)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_a_later_rank_reads_no_weights_and_is_whole_once_it_is_sent_them(
    tiny_chat_model, tmp_path, monkeypatch, method
):
    import torch

    plan = {"model": str(tiny_chat_model), "method": method, "precision": "bfloat16", "sharded": True}
    first = supervised_tuning._base_model(plan, "cpu")
    bare = shutil.copytree(tiny_chat_model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setenv("RANK", "1")
    later = supervised_tuning._base_model(plan | {"model": str(bare)}, "cpu")

    def layout(network):
        return [
            (name, each.shape, each.dtype) for name, each in (*network.named_parameters(), *network.named_buffers())
        ]

    assert layout(later) == layout(first)
    later.load_state_dict(first.state_dict())
    tokens = torch.tensor([[5, 6, 7, 8]])
    assert torch.equal(later(tokens).logits, first(tokens).logits)


@pytest.mark.parametrize(("gpus", "expected"), [(1, {"": 0}), (2, "auto")])
def test_a_model_on_one_gpu_is_never_laid_out_by_free_memory(monkeypatch, gpus, expected):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    assert loading.device_map("cuda") == expected
    assert loading.device_map("cpu") is None


@pytest.mark.parametrize(("template", "date"), [("llama3_2", "26 Jul 2024"), ("gptoss", "2024-07-26")])
def test_a_template_gets_the_same_date_every_day(tiny_chat_model, template, date):
    tokenizer = loading.tokenizer_of(tiny_chat_model)
    tokenizer.chat_template = (TEMPLATES / f"{template}.jinja").read_text()
    question = [{"role": "user", "content": "When?"}]
    assert date in tokenizer.decode(turns.question_tokens(tokenizer, question))


def test_no_template_that_trl_ships_still_asks_for_today():
    assert not [
        file.name for file in TEMPLATES.glob("*.jinja") if "strftime_now(" in loading.with_fixed_date(file.read_text())
    ]
