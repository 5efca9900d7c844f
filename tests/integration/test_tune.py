"""`arno run tune`, and its release as the model of another flow."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import arno
from support.chats import pairs, write_chats
from support.lab import until

pytestmark = pytest.mark.slow


def write_table(lab, name, rows):
    lab.write(name, "words,colour,shelf\n" + "".join(f"{text},{colour},MS 5\n" for text, colour in rows))


def test_a_tuning_that_is_stopped_ends_as_an_undisturbed_one_and_its_release_annotates(lab, tiny_chat_model):
    write_table(lab, "train.csv", [*pairs(200), ("long " * 50, "red")])
    write_table(lab, "new.csv", pairs(40, seed=1))
    words = (
        "run",
        "tune",
        "--source",
        "train.csv",
        "--name",
        "colours",
        "--model",
        tiny_chat_model,
        "--max-tokens",
        40,
    )
    words += ("--prompt-column", "words", "--answer-column", "colour", "--max-steps", 120, "--learning-rate", 0.003)
    lab.overlay("policy.checkpoint_minutes = 0.005")

    def stop():
        until(lambda: any(attempt.handle for attempt in lab.live("train")))
        worker = int(lab.live("train")[0].handle.partition("/")[2].partition(":")[0])
        while not list(lab.home.glob("namespace/internal/*/steps/*/1/1/checkpoints/*/manifest.json")):
            os.kill(worker, 0)  # raises if it has ended
            time.sleep(0.02)
        os.kill(worker, signal.SIGTERM)

    # The training is stopped after a checkpoint, continues, and learns the task.
    with ThreadPoolExecutor(1) as pool:
        stopping = pool.submit(stop)
        done = lab.arno(*words)
        stopping.result()
    assert done.endings("train") == ["interrupted", "done"]
    assert re.search(r"Continuing after step \d+", lab.text("logs", "last", "train").out)
    base = done.result["scores"]["base"]
    tuned = done.result["scores"]["tuned"]
    assert done.result["release"] == "colours@1"
    assert set(base) == {"loss", "exact_match", "chrf", "bleu"}
    assert base["exact_match"] == 0
    assert tuned["exact_match"] > 0.9
    assert tuned["loss"] < base["loss"] / 4
    assert "1 record: left out, since its prompt alone fills" in done.json["attention"][0]
    assert "These fields are not used: shelf (201 records)." in done.json["attention"][1]

    # The release holds the adapter, the model, a card and the scores.
    parts = arno.release("colours")
    assert set(parts) == {"adapter", "model", "card", "scores"}
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= {file.path for file in parts["model"].files()}
    assert str(tiny_chat_model) not in (parts["adapter"] / "adapter_config.json").path().read_text()
    lab.text("show", "colours", "--html")
    page = next(lab.folder.glob("*.html")).read_text()
    assert all(part in page for part in ("tuned - base", "A reference", "train.csv, line 202", "loss"))

    # An undisturbed rerun gives identical outputs.
    lab.overlay("")
    again = lab.arno("rerun", "colours@1", "--from", "train")
    assert again.endings("train") == ["done"]
    assert {step["verdict"] for step in again.steps[1:]} == {"identical"}

    # The released model labels new rows, and their lineage leads to the training data.
    words = ("run", "annotate", "--source", "new.csv", "--model", "colours", "--truth-column", "colour")
    labelled = lab.arno(*words, "--choices", "red", "green", "blue").result
    assert labelled["scores"]["accuracy"] > 0.9
    table = pq.read_table((arno.release(labelled["release"])["annotations"] / "annotations.parquet").path())
    assert set(table["revision"].to_pylist()) == {parts["model"].digest}
    assert "train.csv" in lab.text("lineage", labelled["release"]).out


@pytest.mark.long
@pytest.mark.parametrize("method", ["full", "qlora"])
def test_the_other_methods_learn_too(lab, tiny_chat_model, method):
    write_chats(lab.folder / "chats.jsonl", 200)
    (tiny := lab.folder / "base").mkdir()
    for file in tiny_chat_model.iterdir():
        if file.name != "chat_template.jinja":
            (tiny / file.name).write_bytes(file.read_bytes())
    words = ("--method", method, "--max-steps", 120, "--learning-rate", 0.005, "--precision", "float32")
    done = lab.arno("run", "tune", "--source", "chats.jsonl", "--name", "t", "--model", tiny, *words)
    assert done.result["scores"]["tuned"]["exact_match"] > 0.8
    parts = arno.release("t")
    assert ("adapter" in parts) == (method == "qlora")
    assert "### " in (parts["model"] / "chat_template.jinja").path().read_text()
    assert "quantization_config" not in json.loads((parts["model"] / "config.json").path().read_text())


def test_a_model_of_another_kind_is_refused(lab, tiny_model):
    write_chats(lab.folder / "chats.jsonl", 20)
    refusal = lab.text("run", "tune", "--source", "chats.jsonl", "--name", "t", "--model", tiny_model, expect=2)
    assert "The model is a BertModel" in refusal.err
