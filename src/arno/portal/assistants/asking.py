"""Asking an assistant one question on a reader's behalf, for the chat and for the API alike."""

from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

import anyio

from arno.collection.answers import answering
from arno.collection.answers.answer_types import Answer, Citation
from arno.collection.answers.writer import Writer
from arno.collection.assistants import several
from arno.collection.assistants.definition import Assistant
from arno.collection.search.hits import Hit
from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.errors import ArnoError, Refused
from arno.models import inference_server
from arno.portal import links, readers
from arno.portal.assistants import use
from arno.portal.assistants.conversations import ShownAnswer, ShownCitation
from arno.portal.assistants.directory import OpenAssistant
from arno.portal.library import Version
from arno.portal.readers import PortalReader
from arno.portal.refusals import FAILURES, Forbidden, NotFound, NotSignedIn
from arno.portal.visits import Service, Visit
from arno.services import lookup
from arno.values import highest

T = TypeVar("T")
_MOST_AT_ONCE = 200  # So many threads may work on answers.


class Unavailable(ArnoError):
    """The assistant's model cannot be had. The reader is not told why, since that names the site's own things."""


def may_use(shared: Service, assistant: OpenAssistant, reader: PortalReader) -> bool:
    """Tell whether an assistant is meant for a reader, and the site lets them read all that it answers from."""
    if assistant.rollout.is_stopped or not assistant.is_meant_for(reader):
        return False
    return may_read_all(shared, assistant.main, reader)


def may_read_all(shared: Service, definition: Assistant, reader: PortalReader) -> bool:
    """Tell whether the site lets a reader read each of a version's collections."""
    visit = Visit(shared, reader, "api")
    try:
        return all(visit.may_read(shared.library.newest(name)) for name in definition.collections)
    except NotFound:
        return False


def find(visit: Visit, name: str, as_teacher: bool = False) -> OpenAssistant:
    """Return the assistant with this name. The refusal to one who may not use it does not reveal that it exists."""
    if not visit.reader.is_known:
        raise NotSignedIn(Message("Sign in to use the assistants."))
    assistant = visit.service.assistants.all().get(name)
    if assistant:
        visit.release = assistant.rollout.main
        visit.level = assistant.rollout.sensitivity
        is_allowed = may_use(visit.service, assistant, visit.reader)
        if as_teacher:  # A teacher need not be a reader of the collections, unless they are restricted.
            is_allowed = assistant.is_taught_by(visit.reader) and (is_allowed or visit.level != "restricted")
        if is_allowed:
            return assistant
    raise NotFound(f"There is no assistant named {name[:120]} that you may use.")


@dataclass
class Shelf:
    """The collections that one answer may draw on, as the reader may see them now."""

    versions: dict[str, Version] = field(default_factory=dict)
    searchers: dict[str, Searcher] = field(default_factory=dict)

    def version_of(self, hit: Hit) -> Version:
        return self.versions[hit.release.partition("@")[0]]


def shelf_of(visit: Visit, collections: Sequence[str]) -> Shelf:
    """Open the newest version of each collection, without what is hidden. A teacher gets the students' view too."""
    shelf = Shelf()
    release = visit.release
    levels = [visit.level]
    for name in collections:
        version, searcher = visit.using(name, lambda version, searcher: (version, searcher), afresh=True)
        shelf.versions[name] = version
        shelf.searchers[name] = visit.service.assistants.without_hidden(version, searcher, reader=None)
        levels.append(visit.level)
    visit.release = release
    visit.level = highest(levels)
    return shelf


def still_stands(shelf: Shelf, answer: ShownAnswer | None) -> bool:
    """Tell whether every document of an earlier answer may still be shown."""
    return answer is not None and all(
        each.collection in shelf.searchers and shelf.searchers[each.collection].has_source(each.source)
        for each in answer.citations
    )


def ask(
    visit: Visit, name: str, question: str, conversation: str, earlier: Sequence[str]
) -> Generator[str | ShownAnswer, None, None]:
    """Yield an empty text once the question is accepted, then each part of its answer, and last the whole answer.

    `earlier` are the conversation's earlier questions. The audit trail gets the conversation, the model's route and the
    passages' digests, and not the question.
    """
    visit.conversation = conversation
    with visit.recorded("ask_assistant"), ExitStack() as held:
        assistant = find(visit, name)
        answering.require_question(question)
        visit.release = assistant.label_for(conversation, visit.reader)
        if not may_read_all(visit.service, assistant.versions[visit.release], visit.reader):
            visit.release = assistant.rollout.main
        definition = assistant.versions[visit.release]
        shelf = shelf_of(visit, definition.collections)
        writer = _writer_for(visit, definition, shelf, conversation)
        if writer:
            held.enter_context(closing(writer))
        counting = use.StudentUse(visit.service.workspace.storage, assistant.folder, visit.reader.name)
        counting.take_one(None if assistant.is_taught_by(visit.reader) else definition.questions_per_day)
        yield ""
        searched: list[Hit] = []

        def search(query: str, limit: int) -> list[Hit]:
            found = several.search(shelf.searchers.values(), query, limit)
            searched.extend(found)
            visit.digests = _digests_of(shelf, searched)  # These stand if the reader leaves before the end.
            return found

        parts = answering.answer_in_parts(
            question,
            search,
            writer=writer,
            link_of=lambda hit: visit.base + links.path_of(hit, shelf.version_of(hit)),
            history=[(asked, "") for asked in earlier],
            instructions=definition.instructions,
            hints_only=definition.hints_only,
        )
        try:
            *_, answer = yield from _texts_of(parts)
        except FAILURES as error:
            counting.give_back()
            raise Unavailable(str(error)) from None
        shown = _shown(shelf, answer)
        visit.digests = _digests_of(shelf, [*(each.hit for each in answer.citations or answer.nearest), *answer.sent])
        visit.detail = _route_of(shelf, answer)
        if answer.found:
            counting.note_answer(use.document_key(each.collection, each.source) for each in shown.citations)
    yield shown


def _texts_of(parts: Iterator[str | Answer]) -> Generator[str, None, list[Answer]]:
    """Yield the texts among an answer's parts, and return a list that ends with the whole `Answer`."""
    wholes = []
    with closing(parts):  # type: ignore[type-var]
        for part in parts:
            if isinstance(part, str):
                yield part
            else:
                wholes.append(part)
    return wholes


def _writer_for(visit: Visit, definition: Assistant, shelf: Shelf, conversation: str) -> Writer | None:
    """Return the assistant's model, if it is cleared for the collections and the reader may be answered by it."""
    if not definition.service:
        return None
    shared = visit.service
    try:
        server: Any = inference_server.server_named(
            definition.service, *(each.built for each in shelf.versions.values())
        )
        if any(ref.sensitivity == "restricted" for ref in server.get("weights", ())):
            plan = lookup.running_plan(server["name"])
            if not readers.may_be_answered_by(shared.settings, visit.reader, plan, plan.main):
                raise Forbidden(Message("The site does not let your groups use this assistant's model."))
            visit.level = "restricted"
        return Writer(server, visit.reader.name, conversation, patience=max(60, shared.site.serving.wait_seconds))
    except Forbidden:
        raise
    except Refused as error:
        raise Unavailable(str(error)) from None


def _digests_of(shelf: Shelf, hits: Sequence[Hit]) -> list[str]:
    """Return the distinct digests that the audit trail keeps of some hits, which may be of several collections."""
    of_each = (
        version.digests_of([hit for hit in hits if shelf.version_of(hit) is version])
        for version in shelf.versions.values()
    )
    return list(dict.fromkeys(chain.from_iterable(of_each)))


def _route_of(shelf: Shelf, answer: Answer) -> str:
    """Return what the audit trail says of where an answer came from."""
    collections = ", ".join(version.release.label for version in shelf.versions.values())
    writer = "".join(f"; {name.removeprefix('x-arno-')} {fact}" for name, fact in answer.route.items())
    return f"{'answered' if answer.found else 'found no answer'} from {collections}{writer}"


def _shown(shelf: Shelf, answer: Answer) -> ShownAnswer:
    """Return an answer in the form that the chat shows and a conversation stores."""

    def shown(citation: Citation) -> ShownCitation:
        hit = citation.hit
        version = shelf.version_of(hit)
        start, end = hit.cited or (0, len(hit.text))
        file = version.files.get(hit.source)
        return ShownCitation(
            number=citation.number,
            collection=version.release.name,
            source=hit.source,
            file=file.sha256 if file else None,
            title=citation.title,
            label=citation.label,
            before=hit.text[:start],
            quote=hit.text[start:end],
            after=hit.text[end:],
            link=citation.link,
        )

    return ShownAnswer(
        text=answer.answer, found=answer.found, citations=list(map(shown, answer.citations or answer.nearest))
    )


_threads = anyio.CapacityLimiter(_MOST_AT_ONCE)


async def in_threads(parts: Generator[T, None, None]) -> AsyncIterator[T]:
    """Step through a generator in threads that the portal's pages do not need, and close it however this ends."""
    try:
        while (part := await anyio.to_thread.run_sync(next, parts, None, limiter=_threads)) is not None:
            yield part
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(parts.close, limiter=_threads)
