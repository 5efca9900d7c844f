import base64
import hashlib
import json
import shutil

import pytest

import arno
from arno.encoding import canonical
from arno.namespace import layout, releases
from arno.namespace.manifests import Manifest
from arno.namespace.signing import Keyring

FLOW = """
    @step
    def copy(ctx, data): (ctx.out / "text").write_text(ctx.path(data).read_text())
    @flow
    def main(): return publish("notes", {"copy": copy(source("data.txt")), "raw": source("data.txt")}, {"n": 1})
"""


def published(lab, text):
    lab.write("data.txt", text)
    return lab.run()


def test_a_name_that_goes_from_a_to_b_and_back_serves_a(lab):
    lab.code(FLOW)
    runs = [published(lab, text) for text in "AABA"]
    assert [(run.result, *run.states) for run in runs] == [
        ("notes@1", "done"),
        ("notes@1", "reused"),
        ("notes@2", "done"),
        ("notes@3", "reused"),
    ]
    assert (arno.release("notes")["copy"].path() / "text").read_text() == "A"
    assert (arno.release("notes@2")["copy"].path() / "text").read_text() == "B"
    assert [row["release"] for row in lab.arno("releases").json["releases"]] == ["notes@1", "notes@2", "notes@3"]


def test_a_release_outlives_its_source_and_the_catalog(lab):
    lab.code(FLOW)
    published(lab, "A")
    lab.write("data.txt", "changed")
    (lab.home / "catalog.db").unlink()
    assert lab.arno("get", "notes").json["folder"] == str(lab.folder / "notes-1")
    assert [(lab.folder / "notes-1" / name).read_text() for name in ("copy/text", "raw/data.txt")] == ["A", "A"]
    assert "is there already" in lab.text("get", "notes", expect=2).err
    lab.text("catalog", "rebuild")
    assert published(lab, "B").result == "notes@2"


def test_parts_that_were_lost_and_made_again_are_published_again(lab):
    lab.code(FLOW)
    shutil.rmtree(published(lab, "A").step("copy")["output"]["uri"])
    assert published(lab, "A").result == "notes@2"
    assert (arno.release("notes")["copy"].path() / "text").read_text() == "A"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("get", "note"), "Did you mean notes?"),
        (("get", "notes@7"), "newest is notes@1"),
        (("get", "notes", "cpy"), "Did you mean copy?"),
        (("get", "../notes"), "cannot name a release"),
        (("search", "notes", "x"), "no model and index"),
    ],
)
def test_wrong_names_are_refused(lab, words, message):
    lab.code(FLOW)
    published(lab, "A")
    assert message in lab.text(*words, expect=2).err


@pytest.fixture
def as_user(lab, tmp_path, monkeypatch):
    """A shared namespace, in which the owner has published notes@1. Gives a function that changes the user."""
    zones = "".join(f'zones.{level} = "{tmp_path}/{level}"\n' for level in ("public", "internal"))
    monkeypatch.setenv(
        "ARNO_SITE", str(lab.write("site.toml", f'catalog = "sqlite:///{tmp_path}/catalog.db"\n{zones}'))
    )

    def as_user(name, settings=""):
        monkeypatch.setenv("LOGNAME", name)
        monkeypatch.setenv("ARNO_HOME", str(home := tmp_path / name))
        home.mkdir(exist_ok=True)
        (home / "site.toml").write_text(settings)

    as_user("owner")
    lab.code(FLOW)
    published(lab, "A")
    return as_user


def test_a_release_by_an_unknown_key_is_refused_by_whoever_has_a_key_to_check_with(lab, as_user, tmp_path):
    as_user("stranger")
    assert published(lab, "B").result == "notes@2"
    for user, settings in (("owner", ""), ("colleague", f'trusted_keys = "{tmp_path}/owner/keys"')):
        as_user(user, settings)
        with pytest.raises(arno.Refused, match=r"notes@2 is signed as stranger by key \w{16}.* you trust is notes@1"):
            arno.release("notes")
        for words in (("get", "notes"), ("search", "notes", "x"), ("run", "index", "--source", ".", "--name", "notes")):
            assert "signed as stranger" in lab.text(*words, expect=2).err
        assert (arno.release("notes@1")["copy"] / "text").path().read_text() == "A"
        assert "notes@2 (untrusted)" in lab.text("releases").out

    # The owner's next release is trusted again.
    as_user("owner")
    assert published(lab, "B").result == "notes@3"
    assert arno.release("notes")


def test_a_reader_with_no_keys_is_warned_unless_the_site_refuses(lab, as_user, tmp_path, caplog):
    signer = lab.arno("site", "key").json["id"][:16]
    as_user("reader")
    assert (arno.release("notes")["copy"] / "text").path().read_text() == "A"
    assert f"signed as owner by key {signer}" in caplog.text
    assert f"signed as owner by key {signer}" in lab.text("get", "notes").err
    as_user("reader", 'untrusted_releases = "refuse"')
    assert "signed as owner" in lab.text("get", "notes", "--to", "other", expect=2).err


def test_a_release_that_was_altered_or_moved_is_refused(lab, as_user, tmp_path):
    folder = tmp_path / "internal/default/releases/notes"
    shutil.copy(folder / "1.json", folder / "2.json")
    assert "holds another release" in lab.text("get", "notes", expect=1).err
    envelope = json.loads((folder / "1.json").read_text())
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]).replace(b'"n":1', b'"n":9')).decode()
    (folder / "1.json").write_bytes(canonical(envelope))
    with pytest.raises(arno.ArnoError, match="does not match its signature"):
        arno.release("notes@1")


@pytest.mark.parametrize("path", ["../../escaped", "a/../../../escaped", "{}/escaped"])
def test_a_manifest_whose_path_leads_out_of_its_folder_is_refused_even_if_it_is_signed_for(lab, path):
    lab.code(FLOW)
    published(lab, "A")
    space = lab.workspace
    part = arno.release("notes")["copy"]
    forged = Manifest(files=(part.files()[0]._replace(path=path.format(lab.folder)),))
    forged.save(space.storage, f"{part.address}/manifest.json")
    address, release = releases.everything(space.storage).popitem()
    space.keyring.save(
        space.storage, address, release.model_copy(update={"parts": {"copy": arno.Ref(part.address, forged.digest)}})
    )
    assert "leads out of its folder" in lab.text("get", "notes", expect=2).err
    with pytest.raises(arno.Refused, match="leads out of its folder"):
        arno.release("notes")["copy"].path()
    space.keyring.save(space.storage, address, release.model_copy(update={"parts": {path: part}}))
    assert "leads out of its folder" in lab.text("get", "notes", "--to", "other", expect=2).err
    assert not list(lab.folder.parent.rglob("escaped"))


def test_an_unknown_key_cannot_make_gc_take_earlier_versions(lab, as_user):
    as_user("stranger")
    lab.edit("flow.py", '{"n": 1}', "keep=0")
    published(lab, "B")
    as_user("owner")
    lab.text("gc", "--delete", "--keep-days", 0, "--grace-hours", 0)
    assert (arno.release("notes@1")["copy"] / "text").path().read_text() == "A"


def test_the_same_parts_with_corrected_scores_make_a_new_version(lab):
    lab.code("""
        @step
        def fit():
            return "fitted"

        @flow
        def main(accuracy: float):
            return publish("fit", {"fit": fit()}, {"accuracy": accuracy})
    """)
    assert lab.run("--accuracy", 0.5).result == "fit@1"
    assert lab.run("--accuracy", 0.9).result == "fit@2"
    assert lab.run("--accuracy", 0.9).result == "fit@2"
    releases = lab.arno("releases", "fit").json["releases"]
    assert {each["version"]: each["scores"]["accuracy"] for each in releases} == {1: 0.5, 2: 0.9}


def test_the_same_parts_with_another_number_to_keep_make_a_new_version(lab):
    parts = {"notes": arno.source(lab.write("notes.txt", "river"))}
    assert arno.publish("notes", parts, keep=0) == "notes@1"
    assert arno.publish("notes", parts, keep=5) == "notes@2"


@pytest.mark.parametrize(
    ("parts", "refusal"),
    [
        ("{}", "was given no parts"),
        ("{'a': give(None), 'b': give(None)}", "no file and no value is in a, b"),
        ("{'a': give(None), 'b': give(0)}", None),
    ],
)
def test_publishing_nothing_is_refused(lab, parts, refusal):
    lab.code(f"""
        @step
        def give(value):
            return value

        @flow
        def main():
            return publish("results", {parts})
    """)
    if refusal:
        assert refusal in lab.text("run", "flow.py:main", expect=2).err
        assert lab.arno("releases").json["releases"] == []
    else:
        assert lab.run().result == "results@1"


def test_two_publishers_of_the_same_parts_never_write_one_version(lab, monkeypatch):
    parts = {"raw": arno.source(lab.write("data.txt", "river"))}
    save = Keyring.save

    def save_after_another_has_published(keyring, *arguments):
        monkeypatch.setattr(Keyring, "save", save)
        arno.publish("notes", parts)
        save(keyring, *arguments)

    monkeypatch.setattr("arno.engine.releasing._WRITING_SECONDS", 0)
    monkeypatch.setattr(Keyring, "save", save_after_another_has_published)
    arno.publish("notes", parts)
    storage = lab.workspace.storage
    indexed = lab.workspace.index.releases()
    assert [release.version for release in indexed] == list(releases.versions(storage, "notes"))
    for release in indexed:
        signature = storage.read(layout.bundle(releases.locate(storage, release.label)))
        assert hashlib.sha256(signature).hexdigest() == releases.load(storage, release.label).bundle
