"""Lineage, diff, rerun, verify, rebuild and export."""

import base64
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import arno
from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.verdicts import OutputComparison
from arno.catalog.verify import Verification
from support.corpora import write_beir
from support.word_count import first as first
from support.word_count import verdicts


def test_a_run_is_rerun_from_the_namespace_alone(lab, first, monkeypatch):
    lab.edit("flow.py", '"n":', '"m":')
    for name in ("flow.py", "helpers.py", "tool.py"):
        (lab.folder / name).unlink()
    (lab.home / "catalog.db").unlink()
    monkeypatch.chdir(lab.home)
    lab.text("catalog", "rebuild")
    again = lab.arno("rerun", first.json["id"])
    assert again.states == ["done"] * 2
    assert verdicts(again) == ["identical"] * 2
    assert again.result == first.result
    assert again.step("count")["output"]["uri"] != first.step("count")["output"]["uri"]
    assert f"arno=={arno.__version__}" in Path(again.json["requirements"]).read_text().splitlines()
    assert verdicts(lab.arno("rerun", "last")) == ["identical"] * 2


def test_a_rerun_may_change_a_parameter_and_never_moves_a_name_or_the_cache(lab, first):
    again = lab.arno("rerun", "survey", "--set", "word=sea", "--from", "count", expect=1)
    assert again.states == ["reused", "done"]
    assert verdicts(again) == ["identical", "different"]
    assert again.json["divergence"] == "count: value.n was 2, and is 1"
    assert len(lab.arno("releases").json["releases"]) == 1
    assert "has no parameter" in lab.text("rerun", "survey", "--set", "wrd=sea", expect=2).err
    assert lab.run("--word", "sea").states == ["reused", "done"]


@pytest.mark.parametrize("draw", ["__import__('random').random()", "numpy.random.rand()"])
def test_unseeded_random_numbers_are_different(lab, draw):
    lab.code(f"import numpy.random\n@step\ndef draw(): return [{draw} for _ in range(4)]\n@flow\ndef main(): draw()")
    lab.run()
    assert verdicts(lab.arno("rerun", "last", expect=1)) == ["different"]


def test_a_changed_source_is_named_file_by_file_and_the_rerun_can_start_after_it(lab, first):
    for copy in lab.home.glob(
        "namespace/*/*/sources/*/*/staged.json"
    ):  # It is as if the source were too large to keep.
        copy.unlink()
    lab.write("texts/a.txt", "other")
    (lab.folder / "texts/<b>.txt").rename(lab.folder / "texts/c.txt")
    refusal = lab.arno("rerun", first.json["id"], expect=2).err
    assert "  removed: <b>.txt\n  changed: a.txt\n  added: c.txt" in refusal
    assert "--from count" in refusal
    shutil.rmtree(lab.folder / "texts")
    assert verdicts(lab.arno("rerun", first.json["id"], "--from", "count")) == ["identical"] * 2
    assert lab.arno("verify", first.json["id"]).json["counts"]["changed"] == 2


def test_a_changed_source_is_no_divergence_though_the_flow_carries_on_past_failures(lab):
    lab.overlay("policy.kept_source_limit = 0")
    for name in "abc":
        lab.write(f"texts/{name}.txt", name)
    lab.code("""
        @step
        def read(ctx, file): return ctx.path(file).read_text()
        @flow
        def main():
            texts = source("texts")
            read.map([texts / f"{name}.txt" for name in "abc"]).result(raise_on_failure=False)
    """)
    run_id = lab.run().json["id"]
    lab.write("texts/b.txt", "other")
    refusal = lab.text("rerun", run_id, expect=2)
    assert "changed: b.txt" in refusal.err
    assert "divergence" not in refusal.out


@pytest.mark.slow
def test_the_research_flow_reruns_as_identical_with_an_equivalent_index(lab, tiny_model):
    write_beir(lab.folder / "data", 60)
    lab.arno("run", "research", "--source", "data", "--name", "r", "--model", tiny_model)
    assert verdicts(lab.arno("rerun", "r")) == ["identical"] * 5 + ["equivalent"]
    assert lab.arno("verify", "r").json["ok"]


@pytest.mark.parametrize(("noise", "verdict"), [(0, "identical"), (1e-6, "equivalent"), (1e-2, "different")])
@pytest.mark.parametrize("suffix", ["npy", "safetensors", "parquet", "json"])
def test_numbers_are_equivalent_within_the_tolerance(home, tmp_path, suffix, noise, verdict):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from safetensors.numpy import save_file

    from arno.tasks.tables import vector_column

    refs = []
    for name, array in (("a", np.ones((4, 3), "float32")), ("b", np.ones((4, 3), "float32") + np.float32(noise))):
        (file := tmp_path / name / f"x.{suffix}").parent.mkdir()
        match suffix:
            case "npy":
                np.save(file, array)
            case "safetensors":
                save_file({"w": array}, file)
            case "parquet":
                pq.write_table(pa.table({"id": list("abcd"), "vector": vector_column(array)}), file)
            case "json":
                file.write_text(json.dumps({"scores": array.tolist()}))
        refs.append(arno.source(file.parent))
    assert OutputComparison(Archive().artifacts).finding(*refs).verdict == verdict


def test_one_flipped_byte_in_any_artifact_record_or_snapshot_is_named(lab, first):
    generator = random.Random(0)
    namespace = lab.home / "namespace"
    unsigned = ("log.txt", "status.json", "installed.json", "stamps.json", "staged.json", "1.html")
    files = [
        f
        for f in sorted(namespace.rglob("*"))
        if f.is_file() and f.name not in unsigned and "checkpoints" not in f.parts
    ]
    assert {"record.json", "manifest.json", "all.txt", "start.json", "1.sig"} <= {file.name for file in files}
    assert sum(file.suffix == ".zip" for file in files) == 2
    for file in files:
        whole = file.read_bytes()
        for place in {0, len(whole) - 1, *(generator.randrange(len(whole)) for _ in range(8))}:
            file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << generator.randrange(8)]) + whole[place + 1 :])
            archive = Archive()
            failures = [f for f in Verification(archive).of(naming.resolve(archive, "last")) if f.fails]
            assert any(str(file) in f"{f.uri} {f.detail}" for f in failures), (file, place, failures)
        assert str(file) in lab.text("verify", "last", expect=1).out
        file.write_bytes(whole)
    assert "verifies" in lab.text("verify", "survey@1").out


def test_a_rerun_refuses_code_that_does_not_verify(lab, first):
    for snapshot in lab.home.rglob("code/*.zip"):
        snapshot.write_bytes(snapshot.read_bytes() + b" ")
    assert "does not match its SHA-256" in lab.text("rerun", "last", expect=1).err


def test_only_trusted_keys_count(lab, first):
    theirs = (lab.home / "keys").rename(lab.home / "their-keys")
    shutil.copy(theirs / "signing.pub", Path(first.step("count")["output"]["uri"]).parents[1])  # beside the record
    assert "untrusted" in lab.text("verify", "last", expect=1).out
    assert "neither yours nor" in lab.text("rerun", "last", expect=1).err
    assert lab.arno("plan", "flow.py:main").states[0] == "run"
    lab.overlay(f'trusted_keys = "{theirs}"')
    assert lab.run().states == ["reused", "reused"]
    lab.text("verify", first.json["id"])


def test_a_record_is_an_in_toto_statement_with_the_audit_trail(first):
    output = first.step("count")["output"]
    envelope = json.loads((Path(output["uri"]).parents[1] / "record.json").read_text())
    statement = json.loads(base64.b64decode(envelope["payload"]))
    assert envelope["payloadType"] == "application/vnd.in-toto+json"
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["subject"][0]["digest"] == {"arno": output["digest"]}
    record = statement["predicate"]
    assert record["conversation"] == "c-42"
    assert record["tool"] == "assistant"
    assert record["user"] == first.json["user"]
    assert record["attempt"]["decision"]["considered"][0]["reason"] == "it is the only target"


def test_the_stock_verifier_accepts_a_release(lab, first):
    lab.text("get", "survey", "--to", "got")
    key = lab.home / "keys/signing.pub"
    command = [
        sys.executable,
        "-m",
        "model_signing",
        "verify",
        "key",
        "got",
        "--signature",
        "got/model.sig",
        "--public_key",
        key,
    ]
    assert subprocess.run(command).returncode == 0
    lab.write("got/counts/n", "3")
    assert subprocess.run(command).returncode == 1


def test_lineage_up_and_down(lab, first):
    up = lab.arno("lineage", "survey").json["nodes"]
    assert [node["name"] for node in up] == [str(lab.folder / "texts"), "gather", "count", "survey@1"]
    assert len(up[1]["details"]["checkpoints"]) == 1
    assert up[2]["details"]["arguments"]["word"] == "river"
    assert Path(up[2]["details"]["code"]["snapshot"]).is_file()

    # Downward lineage finds all that was made from a file.
    lab.run("--word", "sea")
    down = [node["name"] for node in lab.arno("lineage", "texts/a.txt", "--down").json["nodes"]]
    assert down[1:] == ["gather", "count", "count", "survey@1", "survey@2"]

    # An output can be named by its digest or by a path within it.
    for name in (up[2]["digest"][:10], f"{up[2]['uri']}/n"):
        assert lab.arno("lineage", name).json["nodes"] == up[:3]

    # The lineage is drawn as a tree or as a picture.
    assert "└─ gather" in lab.text("lineage", "last").out
    lab.text("lineage", "last", "--svg", "graph.svg")
    assert "gather" in "".join(ElementTree.parse("graph.svg").getroot().itertext())

    # An unknown name is refused.
    assert "is not a run, a release" in lab.text("lineage", "nothing", expect=2).err


def test_diff_says_why_a_step_was_recomputed(lab, first):
    lab.write("texts/a.txt", "sea")
    lab.edit("helpers.py", "int(text)", "int(text) + 10")
    second = lab.run("--word", "sea")
    found = {
        (d["step"], d["kind"], d["name"]): (d["a"], d["b"])
        for d in lab.arno("diff", "survey@1", "last").json["differences"]
    }
    assert found[None, "parameter", "word"] == found["count", "argument", "word"] == ("river", "sea")
    assert found[None, "score", "scores.n"] == (2, 12)
    assert {("gather", "input", "texts: a.txt"), ("count", "code", "helpers.py")} <= found.keys()
    assert ("gather", "code", "helpers.py") not in found
    assert "do not differ" in lab.text("diff", second.json["id"], lab.run("--word", "sea").json["id"]).out


def test_a_run_is_exported_as_openlineage_events(lab, first):
    events = [json.loads(line) for line in Path(lab.arno("export", "last").json["path"]).read_text().splitlines()]
    assert [(event["job"]["name"], event["eventType"]) for event in events] == [
        ("main", "START"),
        *((f"main.{name}", state) for name in ("gather", "count") for state in ("START", "COMPLETE")),
        ("main", "COMPLETE"),
    ]
    assert events[3]["inputs"][0]["name"] == events[2]["outputs"][0]["name"] == first.step("gather")["output"]["uri"]
    assert events[1]["run"]["facets"]["parent"]["run"]["runId"] == events[0]["run"]["runId"]
    assert all({"eventTime", "producer", "schemaURL"} <= event.keys() for event in events)
    assert events[2]["outputs"][0]["facets"]["version"]["datasetVersion"] == first.step("gather")["output"]["digest"]


def test_a_release_is_exported_as_an_ro_crate(lab, first):
    from rocrate.rocrate import ROCrate

    crate = ROCrate(lab.arno("export", "survey", "--format", "rocrate").json["path"])
    assert "https://w3id.org/ro/wfrun/workflow/0.5" in [profile.id for profile in crate.root_dataset["conformsTo"]]
    action = crate.get(f"#run-{first.json['id']}")
    assert action["instrument"] is crate.mainEntity
    assert crate.mainEntity.source.read_text() == (lab.folder / "flow.py").read_text()
    assert action["object"][0]["value"] == "river"
    assert action["object"][0]["exampleOfWork"]["additionalType"] == "Text"
    assert len(action["result"]) == 2
