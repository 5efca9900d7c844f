"""Signatures cover the name of a document's type, so no name may change."""

import importlib
import pkgutil

import arno.namespace
from arno.namespace.documents import StoredDocument
from arno.namespace.formats import FORMATS

RELEASED = """approval attempt call declassification installed manifest mark outcome petition record
    release result run shard spec stamps start status tombstone"""


def kinds_of(base):
    return [kind for direct in base.__subclasses__() for kind in (direct, *kinds_of(direct))]


def test_the_table_names_every_stored_document_and_keeps_the_released_names():
    for module in pkgutil.walk_packages(arno.__path__, "arno."):
        if (
            module.name.startswith(("arno.namespace", "arno.catalog", "arno.engine", "arno.worker.ctx"))
            and "migrations" not in module.name
        ):
            importlib.import_module(module.name)
    assert {kind.type_name for kind in kinds_of(StoredDocument)} == FORMATS.keys() >= set(RELEASED.split())
