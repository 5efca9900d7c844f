import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import arno
from arno.backends import local
from arno.placement.policy import Request, place
from arno.worker.preloading import modules_for
from support.corpora import WORDS
from support.lab import REPOSITORY, until

LORA, NOTES = REPOSITORY / "examples/lora.py", REPOSITORY / "examples/notes.py"


def write_gpt2(folder, width=32):
    """Written by hand, to spare this process the import of transformers."""
    folder.mkdir()
    sizes = {"vocab_size": len(WORDS), "n_positions": 16, "n_embd": width, "n_layer": 1, "n_head": 2}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "bos_token_id": 0, "eos_token_id": 0} | sizes)
    )
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token=WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    normal = np.random.default_rng(0).normal
    weights = {"wte.weight": normal(0, 0.2, (len(WORDS), width)), "wpe.weight": normal(0, 0.02, (16, width))}
    for name, (rows, columns) in {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }.items():
        weights[f"h.0.{name}.weight"] = normal(0, 0.1, (rows * width, columns * width))
        weights[f"h.0.{name}.bias"] = np.zeros(columns * width)
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        weights |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    save_file(
        {f"transformer.{name}": each.astype("float32") for name, each in weights.items()}, folder / "model.safetensors"
    )


def meanwhile(command, action):
    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(action)
        answer = command()
        return answer, acting.result()


def test_lora_continues_from_a_checkpoint_as_if_undisturbed_and_lowers_perplexity(lab, monkeypatch):
    warm = (
        local.fork_server
    )  # other tests have started the one for sentence-transformers, which has all that this needs
    monkeypatch.setattr(
        local, "fork_server", lambda _, *rest: warm(modules_for(["sentence_transformers"], real_gpu=False), *rest)
    )
    write_gpt2(lab.folder / "gpt2")
    lab.write("book.txt", " ".join(WORDS[:20] * 40))
    words = ("run", LORA, "--text", "book.txt", "--model", "gpt2", "--length", 16, "--steps", 120, "--rate", 0.01)
    lab.overlay("policy.checkpoint_minutes = 0")
    namespace = Path(lab.workspace.storage.uri(lab.workspace.root("internal")).removeprefix("file://"))

    def kill():
        until(lambda: any(attempt.handle for attempt in lab.live("tune")), 120)
        worker = int(lab.live("tune")[0].handle.partition("/")[2].partition(":")[0])
        while not any(int(each.parent.name) > 2 for each in namespace.glob("steps/*/1/1/checkpoints/*/manifest.json")):
            os.kill(worker, 0)  # raises if it has ended
            time.sleep(0.02)
        os.kill(worker, signal.SIGKILL)

    done, _ = meanwhile(lambda: lab.arno(*words), kill)
    assert done.endings("tune") == ["lost", "done"]
    resumed = int(re.findall(r"Continuing after update (\d+)", lab.text("logs", "last", "tune").out)[0])
    [metrics] = namespace.glob("steps/*/1/2/metrics.jsonl")
    assert [json.loads(row)["update"] for row in metrics.read_text().splitlines()] == list(range(resumed + 1, 121))
    base, tuned = (done.result["scores"][name]["perplexity"] for name in ("base", "tuned"))
    assert tuned < base / 10
    adapter = arno.release(done.result["release"])["adapter"].path()
    assert all("lora_" in name for name in load_file(adapter / "adapter_model.safetensors"))

    lab.overlay("")
    again = lab.arno("rerun", "last", "--from", "tune")
    assert (again.endings("tune"), again.step("tune")["verdict"]) == (["done"], "identical")


IDENTIFIERS = {
    "DATE": ["31/12/1899", "1899-12-30", "29 dicembre 1899", "December 28, 1899"],
    "PHONE": ["+39 000 000 0001", "000-0000002"],
    "EMAIL": ["placeholder.one@example.org"],
    "FISCAL_CODE": ["XXXXXX00X00X000X"],
    "RECORD": ["MRN 0000003", "cartella n. 0004/00"],
    "NAME": ["Firstnameone", "SURNAMEONE", "Surnametwò"],
}


def test_notes_reach_the_internal_zone_only_once_approved_and_with_no_identifier(
    lab, tiny_model, tmp_path, monkeypatch
):
    zones = "\n".join(f'zones.{level} = "{tmp_path}/{level}"' for level in ("public", "internal", "restricted"))
    keys = f'trusted_keys = "{tmp_path}/keys"\napprovers = ["steward"]\ncatalog = "sqlite:///{tmp_path}/catalog.db"'
    monkeypatch.setenv("ARNO_SITE", str(lab.write("site.toml", f"{keys}\n{zones}")))
    (tmp_path / "keys").mkdir()
    for name in ("steward", "researcher"):
        monkeypatch.setenv("ARNO_HOME", str(tmp_path / name))
        shutil.copy(lab.arno("site", "key").json["file"], tmp_path / "keys" / f"{name}.pub")
    steward = os.environ | {"ARNO_HOME": str(tmp_path / "steward")}
    lab.write("roster.txt", "Firstnameone Surnameone\nFirstnametwo Surnametwò\n")
    for kind, texts in IDENTIFIERS.items():
        lab.write(f"notes/Surnameone-{kind}.txt", " ".join(f"Stable, at 120/80; see {text}." for text in texts))

    def holding(zone, *texts):
        """The files that hold any of these, in their name or in their contents."""
        found = []
        for file in (each for each in (tmp_path / zone).rglob("*") if each.is_file()):
            content = str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()
            found += [file] * any(text.encode().lower() in (bytes(file) + content).lower() for text in texts)
        return found

    def approve():
        until(lambda: list(tmp_path.glob("restricted/**/petition.json")), 60)
        early, [petition] = holding("internal", "Stable, at"), tmp_path.glob("restricted/**/petition.json")
        subprocess.run(["arno", "approve", petition.parent.name, "--reason", "read it all"], env=steward, check=True)
        return early

    words = ("run", NOTES, "--folder", "notes", "--roster", "roster.txt", "--model", tiny_model)
    done, early = meanwhile(lambda: lab.arno(*words), approve)
    assert early == []
    assert done.result["removed"] == {kind: len(texts) for kind, texts in IDENTIFIERS.items()}
    parts = arno.release(done.result["release"])
    assert {ref.sensitivity for ref in parts.values()} == {"internal"}
    assert pq.read_table(parts["vectors"].path()).num_rows == done.result["passages"] >= len(IDENTIFIERS)
    assert {file.suffix for file in holding("internal", "Stable, at 120/80; see [EMAIL].")} >= {".txt", ".parquet"}
    assert holding("restricted", "Surnameone")
    assert holding("internal", *(text for texts in IDENTIFIERS.values() for text in texts)) == []


@pytest.fixture
def notes(home):
    return runpy.run_path(str(NOTES))


def test_the_rules_leave_clinical_figures_alone(notes):
    text = "Pressure 120/80, 37.5 C, 2 x 500 mg; it may improve. The record shows 3 visits."
    assert notes["scrub"](text, ["Surnameone"], Counter()) == text


def test_on_the_campus_notes_are_cleaned_on_the_desk_and_embedded_on_the_pool(notes, monkeypatch):
    monkeypatch.setenv("ARNO_SITE", str(REPOSITORY / "infra/sites/campus.toml"))
    site = arno.Site.load()
    assert place(Request(notes["deidentify"].options.needs, "restricted"), site).target == "gb10"
    assert place(Request(notes["ON_THE_POOL"], "internal"), site).target == "xe7745"
