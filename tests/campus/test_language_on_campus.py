"""Tuning across Slurm's nodes, annotating on Ray, and real models and servers."""

import json
import os
import subprocess
import sys

import httpx
import pyarrow.parquet as pq
import pytest

import arno
from arno.models.hub import download
from arno.tasks.language import turns
from arno.tasks.language.generating import Writer
from infra.testbed.campus import SERVERS
from infra.testbed.daemons import Daemons
from support.chats import pairs, write_chats
from support.lab import unavailable

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def table_of(result):
    return pq.read_table((arno.release(result["release"])["annotations"] / "annotations.parquet").path()).to_pylist()


@pytest.mark.long
def test_a_tuning_on_two_nodes_gives_a_model_that_annotates_on_ray(site_lab, tiny_chat_model):
    lab = site_lab
    write_chats(lab.folder / "chats.jsonl", 200)
    lab.overlay("policy.checkpoint_minutes = 0.02")
    words = (
        "--max-steps",
        80,
        "--learning-rate",
        0.005,
        "--on",
        "train=xe9640",
        "--needs",
        "train.nodes=2",
        "--gpus",
        2,
    )
    done = lab.arno("run", "tune", "--source", "chats.jsonl", "--name", "t", "--model", tiny_chat_model, *words)
    assert "data-parallel on 2 ranks" in lab.text("logs", "last", "train").out
    assert done.result["scores"]["tuned"]["exact_match"] > 0.8

    lab.write("new.csv", "text,colour\n" + "".join(f"{text},{colour}\n" for text, colour in pairs(70, seed=1)))
    words = ("--model", "t@1", "--truth-column", "colour", "--on", "label=xe7745", "--gpus", 2)
    labelled = lab.arno("run", "annotate", "--source", "new.csv", "--choices", "red", "green", "blue", *words)
    assert labelled.step("label")["target"] == "xe7745"
    assert labelled.result["scores"]["accuracy"] > 0.8


@pytest.mark.long
def test_an_ner_model_and_a_vision_model(lab):
    from PIL import Image

    lab.write("rows.csv", f"text\nGalileo was born in Pisa.\n{'It rained all day. ' * 200}Dante left Florence.\n")
    rows = table_of(lab.arno("run", "annotate", "--source", "rows.csv", "--model", "dslim/bert-base-NER").result)
    assert [(row["per"], row["loc"]) for row in rows] == [(["Galileo"], ["Pisa"]), (["Dante"], ["Florence"])]
    assert len(rows[0]["revision"]) == 40

    (model := lab.folder / "vision").mkdir()
    for file in download("HuggingFaceTB/SmolVLM-256M-Instruct").iterdir():
        (model / file.name).write_bytes(file.read_bytes())
    settings = json.loads((model / "preprocessor_config.json").read_text())
    (model / "preprocessor_config.json").write_text(json.dumps(settings | {"do_image_splitting": False}))  # for speed
    (lab.folder / "pictures").mkdir()
    for colour in ("blue", "red"):
        Image.new("RGB", (300, 300), colour).save(lab.folder / f"pictures/{colour}.png")
    words = ("run", "annotate", "--source", "pictures", "--model", model, "--prompt", "What colour is this picture?")
    assert [row["label"] for row in table_of(lab.arno(*words, "--choices", "red", "green", "blue").result)] == [
        "blue",
        "red",
    ]


def test_a_classifier_gives_what_its_pipeline_gives(lab, tiny_model):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

    folder = lab.folder / "classifier"
    texts = [text for text, _ in pairs(10)] + ["bapa " * 100]
    AutoModelForSequenceClassification.from_pretrained(tiny_model, id2label={0: "no", 1: "yes"}).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder)
    lab.write("rows.csv", "text\n" + "\n".join(texts))
    rows = table_of(lab.arno("run", "annotate", "--source", "rows.csv", "--model", folder).result)
    expected = pipeline("text-classification", str(folder))(texts, truncation=True)
    assert [row["label"] for row in rows] == [each["label"] for each in expected]
    assert [row["score"] for row in rows] == pytest.approx([each["score"] for each in expected], abs=1e-4)
    assert [bool(row["note"]) for row in rows] == [False] * 10 + [True]


@pytest.mark.long
def test_llama_cpp_and_ollama_serve_a_release_and_answer_as_transformers_does(lab, tmp_path, request):
    if not (SERVERS / "ollama").exists():
        unavailable("As root: infra/testbed/install-long")
    towns = ["Pisa", "Lucca", "Siena", "Prato", "Arezzo", "Livorno", "Empoli", "Pistoia", "Massa", "Carrara", "Cortona"]
    lab.write("towns.csv", "town,line\n" + "".join(f"{town},Greetings from {town} in Tuscany!\n" for town in towns))
    words = ("--prompt-column", "town", "--answer-column", "line", "--max-steps", 16, "--batch-size", 2)
    lab.arno("run", "tune", "--source", "towns.csv", "--name", "t", "--model", SMOL, *words)
    lab.text("get", "t", "model")
    folder = lab.folder / "t-1/model"
    gguf = tmp_path / "t.gguf"
    url = "http://127.0.0.1:18081"
    convert = [
        sys.executable,
        SERVERS / "llama/bin/convert_hf_to_gguf.py",
        folder,
        "--outtype=f16",
        f"--outfile={gguf}",
    ]
    subprocess.run(convert, check=True, capture_output=True)

    chats = [
        [{"role": "user", "content": town}] for town in ("Pisa", "Firenze", "Volterra", "Grosseto", "Vinci", "Barga")
    ]
    writer = Writer.of(folder, "cpu", "float32")
    expected = [each.text for each in writer.answers([turns.question_tokens(writer.tokenizer, c) for c in chats], 30)]
    assert expected[1] == "Greetings from Firenze in Tuscany!"

    daemons = Daemons(tmp_path / "daemons")
    request.addfinalizer(lambda: daemons.stop("server"))
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    lab.overlay(f'inference.chat = {{url = "{url}", model = "t", concurrency = 2}}')
    for kind in ("llama.cpp", "ollama"):
        if kind == "ollama":
            daemons.start("server", [ollama := SERVERS / "ollama/bin/ollama", "serve"], env)
            daemons.wait_until("server", lambda: not subprocess.run([ollama, "list"], env=env).returncode)
            (tmp_path / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n")
            subprocess.run([ollama, "create", "t"], cwd=tmp_path, env=env, check=True, capture_output=True)
        else:
            options = ["--model", gguf, "--host", "127.0.0.1", "--port", 18081, "--threads", 1, "--offline"]
            daemons.start("server", [SERVERS / "llama/bin/llama-server", *options], env)
            daemons.wait_until("server", lambda: not subprocess.run(["curl", "-fs", f"{url}/health"]).returncode)
        bodies = ({"model": "t", "messages": chat, "temperature": 0, "max_tokens": 30} for chat in chats)
        answers = [httpx.post(f"{url}/v1/chat/completions", json=body, timeout=200).json() for body in bodies]
        assert [answer["choices"][0]["message"]["content"] for answer in answers] == expected, kind
        words = ("--prompt", "Is {town} a town or a river?", "--choices", "town", "river", "--name", kind)
        done = lab.arno("run", "annotate", "--source", "towns.csv", "--server", "chat", *words).result
        assert done["labelled"] == len(towns)
        assert done["failed"] == 0
        daemons.stop("server")
