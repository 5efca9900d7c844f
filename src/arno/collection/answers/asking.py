"""`ask`: answering a question from a release, with the user's own right to read the namespace."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from arno.collection.answers.answer_types import Answer
from arno.collection.search.searcher import Searcher, searcher_of
from arno.models import embedding_models
from arno.namespace import artifacts, portals
from arno.site.portal_settings import DEFAULT_PORT
from arno.site.site_file import Site


def ask(collection: str, question: str, *, server: str | None = None) -> Answer:
    """Answer a question from the release `name` or `name@3`, with a checked citation for each statement.

    By default the answer quotes the best sentences. `server` names a service or one of the site's inference servers,
    which then writes the answer, if it is cleared for the collection. What the passages do not support is withheld.
    """
    *_, answer = ask_in_parts(searcher_of(collection), question, server)
    assert isinstance(answer, Answer)
    return answer


def ask_in_parts(searcher: Searcher, question: str, server: str | None) -> Iterator[str | Answer]:
    """Yield each statement of the answer that `ask` gives as soon as it is checked, and last the whole `Answer`."""
    embedding_models.require_stack()
    # These need libraries that a step's own environment may lack, and "from arno import *" must work there.
    from arno.collection import permanent_links
    from arno.collection.answers.answering import answer_in_parts
    from arno.collection.answers.writer import Writer
    from arno.models.inference_server import server_named

    origins = searcher._origins
    settings = server_named(server, *origins.release.parts.values())
    portal = (
        Site.load().portal.url or portals.running(artifacts.current().storage) or f"http://127.0.0.1:{DEFAULT_PORT}"
    )
    with ExitStack() as stack:
        yield from answer_in_parts(
            question,
            lambda query, limit: searcher.search(query, limit, mode="hybrid", passages=True),
            writer=stack.enter_context(closing(Writer(settings))) if settings else None,
            link_of=lambda hit: portal + permanent_links.path_of(hit, origins),
        )
