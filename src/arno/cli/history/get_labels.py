"""`arno get NAME --to FILE.xlsx` writes an annotation's table of items and labels as one file."""

import argparse
from pathlib import Path

from arno import spreadsheet
from arno.catalog import restricted_reads
from arno.cli.printing import output
from arno.collection import label_table
from arno.collection.label_table import LabelFilter, LabelTable
from arno.errors import Refused, choices
from arno.namespace.artifacts import Artifacts
from arno.namespace.audit import Event, Trail
from arno.namespace.history import Release
from arno.ref import Ref
from arno.values import counted


def get(arguments: argparse.Namespace, store: Artifacts, release: Release, parts: dict[str, Ref]) -> None:
    """Write the one annotation among some parts of a release as CSV or XLSX, and record the read.

    Refuse if the parts hold no annotation or several, or if the file exists. A restricted copy is private and marked.
    """
    annotations = label_table.annotations_among(store, parts)
    if not annotations:
        raise Refused(f"{release.label} has no annotation to write as a table. For its files, give --to a folder.")
    if len(annotations) > 1:
        raise Refused(f"{release.label} has several annotations. Name one after it. {choices('', annotations)}")
    [(part, ref)] = annotations.items()
    file = Path(arguments.to).absolute()
    if file.exists():
        raise Refused(f"{file} is there already. Give a new name with --to.")
    event = Event.now("get", release.label, detail=f"the table of {part}", digests=(ref.digest,))
    Trail(store.storage).record_read(event, release.sensitivity, output.warning)
    table = LabelTable(store, ref).chosen(LabelFilter(LabelFilter.pairs(arguments.where)))
    content = spreadsheet.WRITERS[file.suffix.lower()](label_table.for_spreadsheet(table))
    is_private = release.sensitivity == "restricted"
    if is_private:
        restricted_reads.mark_copy(store.storage, file)
    output.save(str(file), content, is_private)
    if is_private:
        restricted_reads.mark_copied_contents(store.storage, file)
    if arguments.json:
        output.document({"release": release.label, "file": str(file), "rows": len(table)})
    else:
        print(f"Wrote {counted(len(table), 'model-labelled item')} of {release.label} to {file}")
