"""Answering a question, statement by statement."""

from collections.abc import Callable, Iterator, Sequence

from arno.collection.answers.answer_types import Answer, Citation
from arno.collection.answers.writer import Writer
from arno.collection.search.hits import Hit, citing, pages_cited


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
    """Yield each statement of an answer as Markdown, and last the whole `Answer`, whose text is the parts joined.

    `search(query, limit)` gives the best passages that the reader may read, as `Searcher.search(query, limit,
    mode="hybrid", passages=True)` does. `link_of` is given a hit whose `cited` is the quotation.
    """
    hits = [hit for hit in search(question, 3) if hit.spans]
    if not hits:
        yield (text := "The collection does not answer this.")
        yield Answer(found=False, answer=text)
        return
    hit = citing(hits[0], (0, len(hits[0].text)))
    title = str(hit.metadata.get("title") or hit.id)
    citation = Citation(
        1, hit.source, pages_cited(hit) or None, hit.text, link_of(hit), title, hit.release, hit, hit.id
    )
    text, route, tokens = hit.text, {}, 0
    if writer:
        with writer.drafting([{"role": "user", "content": f"{hit.text}\n\n{question}"}]) as draft:
            text = "".join(draft)
        route, tokens = draft.route, draft.tokens
    yield f"{text} [1]"
    yield Answer(found=True, answer=f"{text} [1]", citations=[citation], route=route, tokens=tokens)
