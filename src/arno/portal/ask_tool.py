"""The tool that answers a question from a collection. Its docstring is the description that a model sees."""

from typing import Annotated, Any

from pydantic import Field

from arno.collection import permanent_links
from arno.collection.search.searcher import Searcher
from arno.portal.collections import MOST_CHARACTERS, Name
from arno.portal.library import Version
from arno.portal.visits import Visit


def ask(
    visit: Visit, name: Name, q: Annotated[str, Field(description="The question, as one whole sentence.")]
) -> dict[str, Any]:
    """Answer a question with the sentences of a collection that answer it best, each with its page and permanent link.

    Give each citation's link with what you take from its quote. If found is false, say that the collection does not
    answer the question: nearest then has the closest passages, which may be unrelated.
    """
    visit.query = q[:MOST_CHARACTERS]

    def work(version: Version, searcher: Searcher) -> dict[str, Any]:
        from arno.collection.answers.answering import answer_in_parts, whole_answer

        parts = answer_in_parts(
            q,
            lambda query, limit: searcher.search(query, limit, mode="hybrid", passages=True),
            link_of=lambda hit: visit.base + permanent_links.path_of(hit, version),
        )
        answer = whole_answer(parts)
        shown = [citation.hit for citation in answer.citations or answer.nearest]
        visit.digests = list(dict.fromkeys(version.digests_of(shown)))
        return {"release": searcher.release} | answer.as_json()

    return visit.using(name, work, afresh=True)
