"""Answering a question: find the evidence, quote it or have a model write from it, and cite each statement."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from arno.collection.answers import checking, evidence, follow_ups, languages, markdown, prompt, reading_models
from arno.collection.answers.answer_types import Answer, Citation
from arno.collection.answers.languages import Phrases
from arno.collection.answers.statements import Statement, statements_in
from arno.collection.answers.writer import Draft, Writer
from arno.collection.search.hits import Hit, is_of_slides, pages_cited, title_of
from arno.collection.search.messages import Message
from arno.errors import Refused

MOST_CHARACTERS = 2000


def answer_in_parts(
    question: str,
    search: Callable[[str, int], Sequence[Hit]],
    *,
    writer: Writer | None = None,
    link_of: Callable[[Hit], str],
    history: Sequence[tuple[str, str]] = (),
    instructions: str = "",
    hints_only: bool = False,
) -> Iterator[str | Answer]:
    """Yield each statement of an answer as Markdown once it is checked, and last the whole `Answer`.

    The answer's text is the parts joined. Closing the iterator stops the writer. With no writer, or if nothing that
    it wrote is supported, the best sentences are quoted.

    - `search(query, limit)`: gives the best passages that the reader may read and the writer is cleared for, as
      `Searcher.search(query, limit, mode="hybrid", passages=True)` does.
    - `link_of`: gives the permanent link to a hit, whose `cited` is the quotation.
    - `history`: the earlier questions, each with its answer. Only the questions are used, since an earlier answer may
      quote a document that has been withdrawn since.
    - `instructions`: a teacher's own words to the writer.
    - `hints_only`: the writer is told to give hints and not solutions, and no sentence is quoted in their place.
    """
    require_question(question)
    earlier = [asked[:MOST_CHARACTERS] for asked, _ in history[-follow_ups.EARLIER_QUESTIONS :]]
    found = evidence.gather(question, earlier, search)
    text = _Text(link_of, languages.phrases_in(found.language))
    draft = None
    is_answered = found.is_enough
    if writer and is_answered:
        reading_models.load_checker()
        messages = prompt.messages_for(question, found.passages, found.language, earlier, instructions, hints_only)
        with writer.drafting(messages) as draft:
            yield from _supported_parts(draft, found.passages, text, hints_only)
        is_answered = bool(text.citations) or not text.is_declined
    if not is_answered:
        yield text.add(text.phrases.not_found)
    elif not text.citations and hints_only:
        yield text.add(markdown.cited(text.phrases.look_here, [text.cite(found.best_sentences()[0])]))
    elif not text.citations:
        for hit in found.best_sentences():
            yield text.add(markdown.quotation(_quote(hit), text.cite(hit), has_points=is_of_slides(hit.source)))
    if text.withheld:
        yield text.add(f"*{text.phrases.withheld(text.withheld)}*")
    nearest = [] if is_answered else [_citation(n, hit, link_of) for n, hit in enumerate(found.nearest(), 1)]
    answer = Answer(is_answered, text.markdown, text.citations, text.withheld, nearest)
    yield replace(answer, route=draft.route, tokens=draft.tokens, sent=found.passages) if draft else answer


def require_question(question: str) -> None:
    """Refuse a question that is empty or too long."""
    if not question.strip():
        raise Refused(Message("The question is empty."))
    if len(question) > MOST_CHARACTERS:
        raise Refused(Message("The question is too long. The limit is {most:,} characters.", most=MOST_CHARACTERS))


def whole_answer(parts: Iterator[str | Answer]) -> Answer:
    """Return the `Answer` with which `answer_in_parts` ends."""
    *_, answer = parts
    assert isinstance(answer, Answer)
    return answer


class _Text:
    """An answer as it grows, with its citations."""

    def __init__(self, link_of: Callable[[Hit], str], phrases: Phrases) -> None:
        self.phrases = phrases
        self.markdown = ""
        self.citations: list[Citation] = []
        self.withheld = 0
        self.is_declined = False  # The writer said that the passages have no answer.
        self._link_of = link_of

    def add(self, words: str, gap: str = "\n\n") -> str:
        """Add some words after a gap, and return the part that was added."""
        if self.markdown.rpartition("\n")[2].startswith("["):  # The citation of a block has its own paragraph.
            gap = "\n\n" + gap.rpartition("\n")[2].removeprefix(" ")
        part = gap + words if self.markdown else words
        self.markdown += part
        return part

    def cite(self, hit: Hit) -> int:
        """Return the number of the citation of a hit's cited words, adding the citation if it is new."""
        for citation in self.citations:
            if citation.hit == hit:
                return citation.number
        self.citations.append(_citation(len(self.citations) + 1, hit, self._link_of))
        return len(self.citations)


def _supported_parts(draft: Draft, passages: Sequence[Hit], text: _Text, hints_only: bool) -> Iterator[str]:
    """Add each supported statement of a draft to the text and yield it, and count the others as withheld."""
    seen: set[tuple[str, str]] = set()
    last_lead_in = ""
    gap = ""
    for statement in statements_in(draft):
        # The line break before a statement that is dropped passes on to the next statement.
        gap = max(statement.gap or " ", gap, key=lambda space: space.count("\n"))
        if prompt.NO_ANSWER in statement.text:
            text.is_declined = True
            continue
        if draft.is_cut_short and statement.is_last:
            continue
        if (statement.lead_in, statement.text) in seen:  # Small models go round in circles.
            continue
        seen.add((statement.lead_in, statement.text))
        support = checking.support_for(statement, passages, may_ask=hints_only)
        if not support:
            text.withheld += 1
            continue
        words = markdown.cited(statement.text, [text.cite(support)])
        if statement.lead_in and statement.lead_in != last_lead_in:
            # A sentence was checked together with its lead-in, and a block was not.
            if statement.claim or checking.support_for(Statement(statement.lead_in), [support]):
                words = markdown.inert(statement.lead_in) + gap + words
                gap = "\n\n"
            else:
                text.withheld += 1
        last_lead_in = statement.lead_in
        yield text.add(words, gap)
        gap = ""


def _quote(hit: Hit) -> str:
    start, end = hit.cited or (0, len(hit.text))
    return hit.text[start:end]


def _citation(number: int, hit: Hit, link_of: Callable[[Hit], str]) -> Citation:
    """Return the citation of a hit's cited words. The quotation is cut from the passage, so no model can alter it."""
    return Citation(
        number=number,
        source=hit.source,
        label=pages_cited(hit) or None,
        quote=_quote(hit),
        link=link_of(hit),
        title=title_of(hit),
        release=hit.release,
        hit=hit,
        id=hit.id,
    )
