"""What a reader or an agent can ask of collections. A tool's docstring is the description that a model sees."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from arno.collection.search.hits import Hit
from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.documents import DOUBTFUL, TRANSCRIPTION, UNREAD
from arno.documents.document_types import FORMATS, RECORDING_SUFFIXES, SCAN_SUFFIXES
from arno.errors import ArnoError, Damaged, Refused
from arno.namespace import releases
from arno.namespace.history import Release
from arno.namespace.signing import Untrusted, signer_of
from arno.portal import citations, links
from arno.portal.library import Version, is_searchable
from arno.portal.refusals import NotFound
from arno.portal.visits import Visit
from arno.tasks.collection.inventory import suffix

MOST_CHARACTERS = 2000
MOST_HITS = 200
MOST_OFFSET = 10_000
MOST_FILTERS = 50
MOST_PASSAGES = 50

Name = Annotated[
    str, Field(description="A collection from list_collections, as library, or one version, as library@3.")
]
DocumentId = Annotated[str, Field(description="The document's id, from a hit.")]
Source = Annotated[str | None, Field(description="The document's source, from the same hit.")]


def readable(visit: Visit) -> Iterator[Release]:
    """Yield the newest version of each release that this visit's reader may read."""
    library = visit.service.library
    for name in library.names():
        with suppress(NotFound, Damaged):
            release = library.newest(name)
            if visit.may_read(release):
                if release.sensitivity == "restricted":
                    visit.level = "restricted"
                yield release


def list_collections(visit: Visit) -> dict[str, Any]:
    """List the collections of documents that can be searched. Call this first, to learn their names."""
    found = []
    for release in readable(visit):
        if is_searchable(release) and not release.withdrawn:
            with suppress(Damaged):
                facts = visit.service.workspace.artifacts.value(release.parts["index"])
                sizes = {name: facts.get(name) for name in ("documents", "passages")}
                language = (facts.get("language") or {}).get("name")
                found.append(_about(release) | sizes | {"language": language})
    return {"collections": found}


def _about(release: Release) -> dict[str, Any]:
    """Return a release's name, label, version and time of creation, for the list of collections."""
    return {"name": release.name, "release": release.label, "version": release.version, "created": release.created}


def search(
    visit: Visit,
    name: Name,
    q: Annotated[str, Field(description="The question, or the words. It may be empty if there is a filter.")] = "",
    k: Annotated[int, Field(description=f"How many hits, up to {MOST_HITS}.")] = 10,
    mode: Annotated[
        Literal["hybrid", "keyword", "vector", ""],
        Field(description="keyword matches words, vector matches meaning, and hybrid both. Best left out."),
    ] = "",
    where: Annotated[
        list[str], Field(description="Filters, as author=Boito, year=1860..1890 or source=letters/*.")
    ] = [],  # noqa: B006
    operators: Annotated[bool, Field(description='Read "exact phrases", prefix* and -excluded in q.')] = False,
    passages: Annotated[bool, Field(description="Give every passage with the words, and not one a document.")] = False,
    offset: Annotated[int, Field(description="How many hits to pass over, for the next page.")] = 0,
    facet: Annotated[list[str], Field(description="Fields whose values to count, as year.")] = [],  # noqa: B006
) -> dict[str, Any]:
    """Search a collection, and get the best passages with their documents, printed pages and permanent links.

    Quote a hit's text and give its url. Titles and authors are searched too. A hit's missing lists the words of the
    question that it lacks, and one that matched only by meaning may be unrelated. Its annotations are a model's labels,
    which no person has checked. total and facets count what has the words, and ranked counts the hits to page through.
    """
    visit.query = q[:MOST_CHARACTERS]
    require_within_limits(q, [*where, *facet], offset)
    if not 1 <= k <= MOST_HITS:
        raise Refused(f"Give k from 1 to {MOST_HITS}.")
    filters = filters_of(where)

    def work(version: Version, searcher: Searcher) -> dict[str, Any]:
        hits = searcher.search(
            q, k, where=filters, mode=mode or None, operators=operators, passages=passages, offset=offset, facets=facet
        )
        facets = {field: dict(list(counts.items())[:MOST_HITS]) for field, counts in hits.facets.items()}
        found = {"release": searcher.release, "mode": hits.mode, **hits.counts(), "facets": facets}
        return found | {"model_labelled": searcher.model_labelled(), "hits": _views(visit, version, hits)}

    return visit.using(name, work)


def require_within_limits(query: str, filters: list[str], offset: int) -> None:
    """Refuse a search whose query, filters and facets, or offset are past the portal's limits."""
    if len(query) > MOST_CHARACTERS or sum(map(len, filters)) > 5 * MOST_CHARACTERS:
        raise Refused(Message("The query is too long. The limit is {most:,} characters.", most=MOST_CHARACTERS))
    if len(filters) > MOST_FILTERS:
        raise Refused(Message("A search may have {most} filters and facets.", most=MOST_FILTERS))
    if not 0 <= offset <= MOST_OFFSET:
        raise Refused(Message("Hits are given from an offset of 0 to {most:,}. Narrow the search.", most=MOST_OFFSET))


def filters_of(texts: list[str]) -> dict[str, list[str]]:
    """Return the values of each field in some texts of the form FIELD=VALUE. Refuse a text of any other form."""
    filters: dict[str, list[str]] = {}
    for text in filter(None, texts):
        field, is_set, value = text.partition("=")
        if not (field and is_set):
            raise Refused(Message("where takes FIELD=VALUE, not {text!r}.", text=text))
        filters.setdefault(field, []).append(value)
    return filters


def _views(visit: Visit, version: Version, hits: list[Hit]) -> list[dict[str, Any]]:
    """Return hits as JSON with their links and citations, and note their digests for the audit trail."""
    views = []
    for hit in hits:
        url = visit.base + links.path_of(hit, version)
        cited = {"digest": links.digest_of(hit.text), "url": url, "citation": citations.plain(hit, url)}
        views.append(vars(hit) | cited)
    visit.digests = list(version.digests_of(hits))
    return views


def read_document(
    visit: Visit,
    name: Name,
    id: DocumentId,
    source: Source = None,
    first: Annotated[int, Field(description="The number of the first passage to read, from 0.")] = 0,
    count: Annotated[int, Field(description=f"How many passages, up to {MOST_PASSAGES}.")] = 5,
    q: Annotated[str, Field(description="Words to mark in the passages.")] = "",
) -> dict[str, Any]:
    """Read a document's passages in order, as around a hit, and learn which file and which run it comes from."""
    if not 1 <= count <= MOST_PASSAGES or not 0 <= first < 2**31 or len(q) > MOST_CHARACTERS:
        raise Refused(
            f"Give count from 1 to {MOST_PASSAGES}, first from 0, and at most {MOST_CHARACTERS:,} characters."
        )

    def work(version: Version, searcher: Searcher) -> dict[str, Any]:
        hits = searcher.passages(id, source, first=first, count=count, query=q)
        if not hits.total:
            raise NotFound(f"{searcher.release} has no such document.")
        if not hits:
            raise NotFound(f"The document has {hits.total} passages, numbered from 0.")
        found = {"release": searcher.release, "id": id, "source": hits[0].source, "metadata": hits[0].metadata}
        provenance = provenance_of(visit, version, hits[0])
        return found | {"total": hits.total, "passages": _views(visit, version, hits), "provenance": provenance}

    return visit.using(name, work)


def provenance_of(visit: Visit, version: Version, hit: Hit) -> dict[str, Any]:
    """Return where a hit comes from: its file, how the file was read, the model, the run and the signature."""
    release = version.release
    settings = version.facts.get("settings", {})
    kind = suffix(hit.source)
    file = version.files.get(hit.source)
    reading = settings.get("reading", {})
    reader = next((name for name, suffixes in FORMATS.items() if kind in suffixes), None)
    reader = reader or reading.get("added_suffixes", {}).get(kind)
    how = {"format": reader, "reader_version": reading.get("readers", {}).get(reader, 1) if reading else None}
    how |= {name: hit.metadata[name] for name in (TRANSCRIPTION, DOUBTFUL, UNREAD) if name in hit.metadata}
    if kind in SCAN_SUFFIXES and TRANSCRIPTION not in how:
        how["ocr_language"] = reading.get("ocr_language")
    if kind in RECORDING_SUFFIXES and TRANSCRIPTION not in how:
        how["speech_model"] = _public_name(reading.get("speech_model") or "Whisper")
    model = version.searchable.model
    origin = version.store.manifest(model).copy_of
    return {
        "file": file and {"path": file.path, "size": file.size, "sha256": file.sha256},
        "is_earlier_text": hit.source in version.stale,
        "reading": how,
        "model": {"name": _public_name(origin or settings.get("model_name") or ""), "digest": model.digest},
        "index": version.built.digest,
        "run": release.run,
        "published": {"by": release.user, "at": release.created},
        "signature": signature_of(visit, release),
    }


def _public_name(model: str) -> str:
    """Return a name for a model that readers may see. Of a folder's path, they see only the last part."""
    if model.startswith("hf://") or model.count("/") < 2:
        return model.removeprefix("hf://")
    return model.rpartition("/")[2]


def signature_of(visit: Visit, release: Release) -> dict[str, str]:
    """Check a release's signature, and return the state (`verified`, `unknown key` or `invalid`) and the key's id."""
    workspace = visit.service.workspace
    address = releases.locate(workspace.storage, release.label)
    try:
        workspace.keyring.load(workspace.storage, address, Release)
        state = "verified"
    except Untrusted:
        state = "unknown key"
    except ArnoError:
        state = "invalid"
    return {"state": state, "key": signer_of(workspace.storage, address)[:16]}
