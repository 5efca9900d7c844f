import os
import runpy
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import arno
from arno.placement.policy import PlacementRequest, place
from support.chats import write_chats
from support.lab import REPOSITORY, until

LORA = REPOSITORY / "examples/lora.py"
NOTES = REPOSITORY / "examples/notes.py"


def meanwhile(command, action):
    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(action)
        answer = command()
        return answer, acting.result()


@pytest.mark.slow
def test_lora_takes_its_loss_on_the_answers_and_publishes_an_adapter(lab, tiny_chat_model):
    write_chats(lab.folder / "chats.jsonl", 40)
    done = lab.arno("run", LORA, "--chats", "chats.jsonl", "--model", tiny_chat_model, "--steps", 20, "--rate", 0.01)
    assert done.result["scores"]["tuned"]["loss"] < done.result["scores"]["base"]["loss"] - 0.5
    adapter = arno.release(done.result["release"])["adapter"].path()
    assert all("lora_" in name for name in load_file(adapter / "adapter_model.safetensors"))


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
            if any(text.encode().lower() in (bytes(file) + content).lower() for text in texts):
                found.append(file)
        return found

    def approve():
        until(lambda: list(tmp_path.glob("restricted/**/petition.json")), 60)
        early = holding("internal", "Stable, at")
        [petition] = tmp_path.glob("restricted/**/petition.json")
        subprocess.run(["arno", "approve", petition.parent.name, "--reason", "read it all"], env=steward, check=True)
        return early

    # No note is in the internal zone before the steward approves.
    words = ("run", NOTES, "--folder", "notes", "--roster", "roster.txt", "--model", tiny_model)
    done, early = meanwhile(lambda: lab.arno(*words), approve)
    assert early == []

    # Afterwards the notes are there, and their identifiers are not.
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
    assert place(PlacementRequest(notes["deidentify"].options.needs, "restricted"), site).target == "gb10"
    assert place(PlacementRequest(notes["ON_THE_POOL"], "internal"), site).target == "xe7745"
