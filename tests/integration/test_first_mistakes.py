"""What a newcomer tries first gets an answer that says what to do."""

import json
from unittest.mock import Mock

import pytest

import arno
from arno.models import hub

SCRIPT = """
    import argparse, json, pathlib
    from helper import RATE
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", default=RATE)
    pathlib.Path({ran!r}).write_text(parser.parse_args().lr)
"""


def test_a_script_with_no_flow_is_not_run_and_the_advice_works(lab):
    lab.write("train.py", SCRIPT.format(ran=str(ran := lab.folder / "ran")))
    lab.write("helper.py", "import arno\nRATE = '1'")
    refusal = lab.text("run", "train.py", "--lr", "0.1", expect=2).err
    assert "train.py has no arno.flow, so it was not run" in refusal
    assert not ran.exists()

    lab.text(*refusal.partition(": arno ")[2].split(), "--lr", "0.2")
    assert ran.read_text() == "0.2"

    lab.code("""
        @step(files=["train.py"])
        def script(ctx, options): ctx.run(["python", "train.py", *options.split()])
        @flow
        def main(options: str): script(options)
    """)
    lab.text("run", "flow.py", "--options=--lr 0.1")
    assert ran.read_text() == "0.1"


@pytest.mark.parametrize(
    "text",
    [
        "from study import main",
        "from study import *",
        "import study\nmain = study.main",
        "import arno as a\n@a.flow\ndef main(): return 1",
        "from arno import flow as pipeline\n@pipeline\ndef main(): return 1",
    ],
)
def test_a_flow_is_found_however_it_gets_into_the_file(lab, text):
    lab.write("study.py", "from arno import flow\n@flow\ndef main(): return 1")
    lab.write("entry.py", text)
    assert lab.arno("run", "entry.py").result == 1


def test_a_step_may_return_a_path_a_dataclass_and_integer_keys(lab):
    lab.code("""
        from dataclasses import dataclass
        @dataclass
        class Fit:
            file: Path
            losses: dict
        @step
        def fit(ctx, bad):
            (ctx.out / "weights").write_text("w")
            return Fit(ctx.scratch if bad else ctx.out / "weights", {2: 0.25, 1: 0.5})
        @flow
        def main(bad: bool = False):
            ref = fit(bad)
            return [(ref / ref.value["file"]).path().read_text(), ref.value["losses"][2], ref.value["losses"]]
    """)
    assert lab.run().result == ["w", 0.25, {"1": 0.5, "2": 0.25}]
    assert lab.arno("rerun", "last").step("fit")["verdict"] == "identical"

    # A path outside the step's output is refused, with its place in the value.
    error = lab.run("--bad", expect=2).json["error"]
    assert error.startswith("fit ran, but its result cannot be kept: The step's return value holds the Path")
    assert "at ['file']" in error


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        (
            {"base": {"perplexity": 110.12}, "tuned": {"perplexity": 81.2}},
            "base perplexity 110.1, tuned perplexity 81.2",
        ),
        ({"accuracy": 0.9, "model": "forest"}, "accuracy 0.9, model forest"),
        ({"base": {"ndcg@10": 0.5, "mrr@10": 0.4, "synthetic": True}}, "base 0.5 (synthetic)"),
        ({1: 0.5}, "1 0.5"),
        (0.75, "0.75"),
    ],
)
def test_the_list_of_releases_shows_any_scores(lab, scores, shown):
    arno.publish(" fit\n", {"a": arno.source(f" {lab.write('a.txt', 'a')}\n")}, scores)
    assert lab.text("releases").out.endswith(f" {shown}\n")
    assert lab.text("show", "fit", "--html").out.startswith("Wrote")


def test_a_mirror_that_lists_no_tree_gives_the_model_file_by_file(tmp_path, monkeypatch):
    def fetched(name, path, revision):
        (tmp_path / path).write_text(str(revision))
        return tmp_path / path

    names = ["config.json", "model.safetensors", "chat_template.jinja", "training_args.bin", "onnx/config.json"]
    info = Mock(sha="commit", siblings=[Mock(rfilename=name) for name in names])
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=OSError("404")))
    monkeypatch.setattr("huggingface_hub.model_info", Mock(return_value=info))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetched)
    assert {file.name for file in hub.download("lab/tiny").iterdir()} == set(names[:3])
    assert (tmp_path / "model.safetensors").read_text() == "commit"


@pytest.mark.parametrize("lacking", ["README.md", "model.safetensors"])
def test_a_cached_model_needs_no_readme_offline(tmp_path, monkeypatch, lacking):
    from huggingface_hub import constants
    from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--lab--tiny"
    commit = "a" * 40
    names = ["config.json", "tokenizer.json", "model.safetensors", "README.md", "data_config.json", "vocab.txt"]
    for name, text in {"refs/main": commit, **{f"snapshots/{commit}/{n}": json.dumps({}) for n in names[:4]}}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    write_tree_cache(str(folder), commit, {name: TreeCacheEntry(size=2, blob_id="b") for name in names})
    (folder / "snapshots" / commit / lacking).unlink()
    if lacking == "README.md":
        assert hub.download("lab/tiny") == folder / "snapshots" / commit
    else:
        with pytest.raises(arno.Refused, match="the hub did not give it"):
            hub.download("lab/tiny")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[policy]\nlong_minute = 1", "Did you mean long_minutes?"),
        ("[policy]\nmax_minute = 1", "Did you mean outage_minutes?"),
        ("[policy]\ntrusted_keys = '/keys'", "It belongs above the first table."),
        ("[s3]\npartition = 'a'", "It belongs in [targets.NAME]."),
        ("[s3]\naccounts = 'a'", "Choose from: endpoint, profile, region."),
        ("[targets.a]\nkind = 'process'\ncpus = 1\nmemory = '1GB'\nenvs.b.pyton = 'c'", "Did you mean python?"),
    ],
)
def test_an_unknown_site_key_gets_advice_from_its_own_table(lab, text, advice):
    lab.overlay(text)
    assert advice in lab.text("runs", expect=2).err
