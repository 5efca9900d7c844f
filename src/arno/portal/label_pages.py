"""An annotation in the portal: a table of items and labels, with filters, which downloads as a spreadsheet."""

from fastapi import Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from arno import spreadsheet
from arno.collection import label_table
from arno.collection.label_table import LabelFilter, LabelTable
from arno.collection.parts import Collection
from arno.collection.search.messages import Message
from arno.namespace import tombstones
from arno.namespace.history import Release
from arno.portal import collections, downloads, rendering, result_files
from arno.portal.refusals import Forbidden, Gone, NotFound
from arno.portal.visits import Visit
from arno.ref import Ref

ROWS = 50
MOST_DOWNLOADED = 200_000


class LabelForm(BaseModel):
    """The parameters of an annotation's page."""

    part: str = ""  # This may be left out if the release has one annotation.
    q: str = Field(default="", max_length=collections.MOST_CHARACTERS)
    where: list[str] = Field(default=[], max_length=collections.MOST_FILTERS)
    failed: bool = False
    offset: int = Field(default=0, ge=0)

    @property
    def filter(self) -> LabelFilter:
        return LabelFilter(LabelFilter.pairs(self.where), self.q, self.failed)


def annotations_of(visit: Visit, release: Release) -> dict[str, Ref]:
    """Return the parts of a release that are annotations and are still kept, by name."""
    artifacts = visit.service.workspace.artifacts
    kept = {name: ref for name, ref in release.parts.items() if not tombstones.find(artifacts.storage, ref.address)}
    return label_table.annotations_among(artifacts, kept)


def _opened(visit: Visit, label: str, form: LabelForm) -> tuple[Release, str, LabelTable]:
    """Return a release, the name of the annotation's part, and its table as the reader may see it.

    The labels of a collection are shown only for the documents that the collection's newest version has.
    """
    release = result_files.usable(visit, label)
    annotations = annotations_of(visit, release)
    part = form.part or next(iter(annotations), "")
    if part not in annotations:
        raise NotFound(Message("This release has no such table of labels."))
    visit.digests = [annotations[part].digest]
    visit.query = " ".join(filter(None, [form.q, *form.where]))[: collections.MOST_CHARACTERS] or None
    table = LabelTable(visit.service.workspace.artifacts, annotations[part])
    if table.collection:
        library = visit.service.library
        newest = library.newest(table.collection.partition("@")[0], afresh=True)
        collection = Collection.of(newest.parts)
        if not collection or library.is_being_withdrawn(newest):
            raise Gone(Message("The collection that these labels are of is no longer served."))
        if visit.service.assistants.hidden_patterns(newest.name, visit.reader):
            raise Forbidden(Message("These labels are closed while some of the collection's documents are hidden."))
        table.keep_within(collection.inventory)
    return release, part, table


def page(request: Request, visit: Visit, label: str, form: LabelForm) -> Response:
    """Return one page of the items that the form's filters keep."""
    release, part, table = _opened(visit, label, form)
    found = table.page(form.filter, form.offset, ROWS)
    rows = [{name: label_table.as_text(cell) for name, cell in row.items()} for row in found.rows]
    # A column that is empty on this page, or that only repeats the id, would take room from the text.
    columns = [
        name
        for name in table.shown_columns
        if name in ("id", *table.labels) or any(row[name] not in ("", row["id"]) for row in rows)
    ]
    return rendering.page(
        request,
        visit.reader,
        "labels",
        release=release,
        part=part,
        table=table,
        found=found,
        rows=rows,
        columns=columns,
        form=form,
        step=ROWS,
    )


def download(visit: Visit, label: str, form: LabelForm, suffix: str) -> Response:
    """Return every column of the items that the form's filters keep, as CSV or XLSX."""
    release, part, table = _opened(visit, label, form)
    chosen = table.chosen(form.filter, MOST_DOWNLOADED)
    visit.detail = f"{len(chosen)} rows of {part}"
    content = spreadsheet.WRITERS[suffix](label_table.for_spreadsheet(chosen))
    return downloads.table(content, f"{release.name}-{release.version}-{part}", suffix)
