"""Exporting a run as a bundle, and what a stranger can do with one."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from rocrate.rocrate import ROCrate

import arno
from arno.catalog.bundles import inventory
from arno.namespace.signing import Keyring
from support.lab import holders

STUDY = """
    from arno import release
    @step
    def clean(ctx, raw): (ctx.out / "clean.txt").write_text(ctx.path(raw).read_text().upper())
    @flow
    def prepare(): return publish("cleaned", {"text": clean(source("raw.txt"))})
    @step(on="local")
    def figure(ctx, text, sizes):
        scale = Path("settings/scale.txt").read_text()
        (ctx.out / "figure.txt").write_text(ctx.path(text / "clean.txt").read_text() + scale + ctx.path(sizes).read_text()[:3])
    @flow
    def main(): return figure(release("cleaned")["text"], source(Path(__file__).parent / "sizes.csv"))
"""


@pytest.fixture
def study(lab):
    lab.code(STUDY)
    lab.write("raw.txt", "river")
    lab.write("sizes.csv", "1,2\n" * 50_000)
    lab.write("settings/scale.txt", "x2")
    lab.text("run", "flow.py:prepare")
    lab.run()


@pytest.fixture
def become_outsider(lab, tmp_path, monkeypatch):
    """Return a function that deletes the author's folder and home, and goes on in a fresh home."""

    def become_outsider():
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(lab.home)
        for entry in lab.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        monkeypatch.setenv("ARNO_HOME", str(tmp_path / "outsider"))

    return become_outsider


def export(lab, *words, expect=0):
    folder = lab.folder.parent / "bundle"
    return folder, lab.text("export", "last", "--format", "bundle", "--to", folder, *words, expect=expect)


def sign_again(folder, change):
    """Change the inventory of a bundle, and sign it with a new key, as a stranger could."""
    listed = inventory.check(folder).inventory
    keyring = Keyring(None)
    (folder / "keys/exporter.pub").rename(folder / "keys/author.pub")
    (folder / "keys/exporter.pub").write_bytes(keyring.public_pem)
    files = [file.model_copy(update={"path": file.path.replace("exporter", "author")}) for file in listed.files]
    changed = listed.model_copy(update={"files": tuple(map(change, files))})
    (folder / "bundle.json").write_bytes(keyring.sign("bundle.json", changed))


def test_an_outsider_verifies_and_reruns_a_result_with_its_ancestry(lab, study, become_outsider):
    folder, exported = export(lab)
    assert re.search(r"takes \S+ kB: results \d+ B, sources 200 kB", exported.err)
    assert (folder / "sources/raw/raw.txt").read_text() == "river"  # Only the earlier run read this.
    assert (folder / "results/clean/clean.txt").read_text() == "RIVER"
    assert "results/figure" in (folder / "README.md").read_text()
    crate = ROCrate(folder)
    assert all((folder / entity.id).exists() for entity in crate.data_entities)
    assert crate.get("results/figure/figure.txt") in crate.get("results/figure/")["hasPart"]
    assert not [entity for entity in crate.data_entities if entity in entity.get("hasPart", ())]

    become_outsider()
    assert "ask them for that id" in lab.text("verify", folder).out
    again = lab.text("rerun", folder, "--yes")
    assert re.search(r"This is the code of \w+, signed with the key \w+, for which only the bundle", again.err)
    assert "The result holds." in again.out
    results = re.search(r"are in (\S+/results)", again.err)[1]
    assert open(f"{results}/figure/figure.txt").read() == "RIVERx21,2"  # noqa: SIM115
    assert list(lab.folder.iterdir()) == []


def test_a_bundle_holds_its_packages_also_for_a_command(lab, package_index, become_outsider):
    lab.write("study.py", "import shapes; print(shapes.area(3))")
    lab.text("exec", "--packages", "shapes==1.0", "--", "python", "study.py")
    folder, _ = export(lab)
    [lock] = folder.glob("locks/*.txt")
    assert "shapes==1.0" in lock.read_text()
    readme = (folder / "README.md").read_text()
    assert "python study.py" in readme
    assert f"locks/{lock.name}" in readme
    assert "Unpack it first" in lab.text("verify", shutil.make_archive("bundle", "zip", folder), expect=2).err
    become_outsider()
    package_index.close()
    assert "The result holds." in lab.text("rerun", folder, "--yes").out


def test_what_is_too_large_is_named_and_can_be_supplied_later(lab, study, become_outsider):
    folder, exported = export(lab, "--limit", "150kB")
    assert "since it is too large: sources/sizes/sizes.csv" in exported.err
    become_outsider()
    assert lab.arno("verify", folder).json["counts"]["absent"] == 1
    assert "needs sources/sizes/sizes.csv" in lab.text("rerun", folder, expect=2).err
    (folder / "sources/sizes").mkdir()
    (folder / "sources/sizes/sizes.csv").write_text("other")
    assert "does not match its SHA-256" in lab.text("verify", folder, expect=1).out
    (folder / "sources/sizes/sizes.csv").write_text("1,2\n" * 50_000)
    assert "The result holds." in lab.text("rerun", folder, "--yes").out


def test_any_change_to_a_bundle_but_its_description_fails_and_nothing_is_run(lab, study, tmp_path):
    folder, _ = export(lab)
    (folder / "README.md").write_text("Under CC BY.")
    (folder / "LICENSE").write_text("CC BY")
    assert lab.arno("verify", folder).json["ok"]
    for file in inventory.check(folder).present:
        if file.path not in (*inventory.EDITABLE, inventory.SIGNER_KEY):
            path = folder / file.path
            original = path.read_bytes()
            path.write_bytes(original[:-1] + b"\1")
            assert file.path in lab.text("verify", folder, expect=1).out
            assert "none of it is run" in lab.text("rerun", folder, expect=1).err
            path.write_bytes(original)

    # A link is never followed, even to the right bytes.
    (folder / "sources/raw").rename(tmp_path / "outside")
    (folder / "sources/raw").symlink_to(tmp_path / "outside")
    assert "not a plain file within the bundle" in lab.text("verify", folder, expect=1).out


@pytest.mark.parametrize(
    "field, value",
    [
        ("path", "../outside"),
        ("path", "/etc/passwd"),
        ("address", "arno://default/internal/../../../escaped"),
        ("address", "/tmp/escaped"),
        ("original", "/home/../../../escaped"),
    ],
)
def test_a_signed_inventory_cannot_name_a_place_outside(lab, field, value):
    lab.text("exec", "--", "echo", "river")
    folder, _ = export(lab)
    sign_again(folder, lambda file: file.model_copy(update={field: value}) if file.path == "report.html" else file)
    for command in ("verify", "rerun"):
        assert "names a place outside it" in lab.text(command, folder, expect=2).err


@pytest.mark.parametrize("path", ["results/figure/figure.txt", "code/flow.py"])
def test_a_stranger_cannot_pass_off_other_results_or_code_as_the_authors(lab, study, become_outsider, path):
    folder, _ = export(lab)
    become_outsider()
    forged = {"size": 6, "sha256": hashlib.sha256(b"forged").hexdigest()}
    sign_again(folder, lambda file: file.model_copy(update=forged) if file.path == path else file)
    (folder / path).write_text("forged")
    assert re.search("is not (the one that its record|what the folder)", lab.text("verify", folder, expect=1).out)


def test_verifying_runs_none_of_the_code_and_a_terminal_is_asked_first(lab, tmp_path, monkeypatch):
    lab.code(f"""
        Path("{tmp_path}/imported").touch()
        @step
        def one(): return 1
        @flow
        def main(): return one().value
    """)
    lab.run()
    folder, _ = export(lab)
    (tmp_path / "imported").unlink()
    lab.text("verify", folder)
    assert "add --yes" in lab.text("rerun", folder, expect=2).err
    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == 0)
    with lab.write("keys", "n\n").open() as keys:
        monkeypatch.setattr("sys.stdin", keys)
        assert "Nothing was run." in lab.text("rerun", folder, expect=2).err
    assert not (tmp_path / "imported").exists()


def test_a_file_of_secrets_that_a_step_found_is_only_named(lab):
    lab.write("settings.yaml", "password: PLANTED12345")
    lab.code("""
        @step
        def connect(): return len(Path("settings.yaml").read_text())
        @flow
        def main(): return connect().value
    """)
    lab.run()
    folder, exported = export(lab)
    assert "since it seems to hold a secret: files/settings.yaml" in exported.err
    assert holders(folder) == []


@pytest.mark.slow
def test_withdrawn_data_never_goes(lab, study):
    lab.text("withdraw", "raw.txt", "--yes")
    folder, refused = export(lab, expect=2)
    assert "withdrawn" in refused.err
    assert not folder.exists()


def test_restricted_data_goes_only_with_an_approval_of_that_bundle(lab, tmp_path, monkeypatch):
    zones = "\n".join(f'zones.{level} = "{tmp_path}/{level}"' for level in ("public", "internal", "restricted"))
    site = f'trusted_keys = "{tmp_path}/keys"\napprovers = ["steward"]\ncatalog = "sqlite:///{tmp_path}/catalog.db"\n'
    monkeypatch.setenv("ARNO_SITE", str(lab.write("site.toml", site + zones)))
    (tmp_path / "keys").mkdir()
    for name in ("steward", "researcher"):
        monkeypatch.setenv("ARNO_HOME", str(tmp_path / name))
        shutil.copy(lab.arno("site", "key").json["file"], tmp_path / f"keys/{name}.pub")
    lab.write("notes.txt", "PLANTED")
    lab.code("""
        @step
        def 分析(ctx, notes): (ctx.out / "size.txt").write_text(f"{len(ctx.path(notes).read_text())} characters")
        @flow
        def main(): return 分析(source("notes.txt", "restricted"))
    """)
    lab.run()
    assert "Say why, with --reason" in export(lab, expect=2)[1].err
    folder, waiting = export(lab, "--reason", "for the auditor", expect=1)
    assert not folder.exists()

    monkeypatch.setenv("ARNO_HOME", str(tmp_path / "steward"))
    assert "asks to export as a bundle of run" in lab.text("approve").out
    lab.text("approve", re.search(r"arno approve (\w+)", waiting.err)[1], "--reason", "under contract")
    monkeypatch.setenv("ARNO_HOME", str(tmp_path / "researcher"))
    export(lab, "--reason", "for the auditor")
    assert folder.stat().st_mode & 0o077 == 0
    assert "as a bundle" in json.dumps(lab.arno("audit").json)
    for name in ("report.html", "results/unnamed/size.txt"):
        assert arno.source(shutil.copy(folder / name, tmp_path)).sensitivity == "restricted"
    assert arno.source("flow.py").sensitivity == "internal"

    monkeypatch.delenv("ARNO_SITE")
    monkeypatch.setenv("ARNO_HOME", str(tmp_path / "auditor"))
    again = lab.text("rerun", folder, "--yes")
    assert "The result holds." in again.out
    assert Path(re.search(r"are in (\S+/results)", again.err)[1], "unnamed/size.txt").exists()
