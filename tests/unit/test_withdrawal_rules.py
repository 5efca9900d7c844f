"""A withdrawal has a rule for every kind of file that Arno stores."""

import inspect

import pytest

from arno.catalog.withdrawal.rules import RULES, rule_for
from arno.namespace import approvals, audit, layout
from arno.namespace.formats import FORMATS
from support.lab import REPOSITORY

ROOT = "arno://project/internal"
ATTEMPT = layout.attempt(layout.generation(ROOT, "key", 1), 1)
PIN = layout.Folder(f"{layout.source(ROOT, '/data')}/digest")


def addresses_in(folder):
    """Return what each property of a folder's class names."""
    names = [name for name, member in inspect.getmembers(type(folder)) if isinstance(member, property)]
    return {name: getattr(value := getattr(folder, name), "address", value) for name in names if name != "parent"}


def has_a_rule(address):
    """Tell whether a rule covers a file, or all that a folder holds."""
    path = address.removeprefix(f"{ROOT}/")
    return bool(rule_for(path) or rule_for(f"{path}/out/file"))


def test_every_kind_of_stored_document_has_a_rule():
    assert {kind for rule in RULES for kind in rule.documents.split()} == FORMATS.keys() - {
        "bundle"
    }  # A bundle lies outside.


def test_every_name_in_the_folder_of_a_pin_an_attempt_or_a_job_has_a_rule():
    of_attempt = {name: at for name, at in addresses_in(ATTEMPT).items() if name not in ("staged", "origin")}
    addresses = [*of_attempt.values(), *addresses_in(PIN).values(), *addresses_in(layout.job(ROOT, "job")).values()]
    assert [address for address in addresses if not has_a_rule(address)] == []


def test_the_other_stored_files_have_a_rule():
    release = layout.release(ROOT, "name", 1)
    addresses = [
        layout.bundle(release),
        layout.report(release),
        layout.code(ROOT, "digest"),
        layout.edits(ROOT, "step"),
        layout.hold(ROOT, "subject", "id"),
        approvals.answer_at(layout.approval(ROOT, "id")),
        audit.key_at(ROOT, "chain"),
        f"{ROOT}/portals/session-1800000000-hash",
        f"{ROOT}/restricted/digest.json",
        f"{ROOT}/runs/id/.result.json.{'0' * 32}",
    ]
    assert [address for address in addresses if not has_a_rule(address)] == []


@pytest.mark.parametrize("fixture", sorted(path.parent.name for path in REPOSITORY.glob("tests/fixtures/*/namespace")))
def test_every_file_that_a_release_of_arno_stored_has_a_rule(fixture):
    zones = list((REPOSITORY / "tests/fixtures" / fixture / "namespace").glob("*/*"))
    paths = [str(file.relative_to(zone)) for zone in zones for file in zone.rglob("*") if file.is_file()]
    assert paths
    assert [path for path in paths if not rule_for(path)] == []


@pytest.mark.parametrize("path", ["answers/1.json", "runs/id/notes.txt", "steps/key/1/1/trace.json", "portals/chat"])
def test_another_file_has_none(path):
    assert rule_for(path) is None
