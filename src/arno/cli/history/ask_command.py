"""`arno ask`. It needs only to read the namespace."""

import argparse

from arno.cli import common_flags
from arno.cli.history.releases_command import opened
from arno.cli.printing import output
from arno.collection.answers.answer_types import Answer, Citation
from arno.collection.answers.asking import ask_in_parts
from arno.collection.search.hits import is_of_slides, place_cited
from arno.collection.search.searcher import Searcher
from arno.namespace import releases, withheld
from arno.text import printable

_QUOTE_CHARACTERS = 400


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME[@VERSION]", help=common_flags.RELEASE)
    parser.add_argument("question", metavar="QUESTION", help="the question, in your own words")
    parser.add_argument(
        "--server",
        metavar="NAME",
        help="a service or one of the site's inference servers, to write the answer; unset quotes the best sentences",
    )


def ask(arguments: argparse.Namespace) -> None:
    """Check a release, and print each statement of its answer as it is ready, and then the citations."""
    with withheld.ignored():  # The searcher leaves out what is withheld, and shows the rest of a collection.
        release = releases.checked(opened(arguments).storage, arguments.name, warn=output.warning)
    for part in ask_in_parts(Searcher(release), arguments.question, arguments.server):
        if isinstance(part, Answer) and arguments.json:
            output.document({"release": release.label} | part.as_json())
        elif isinstance(part, Answer):
            _print_citations(part)
        elif not arguments.json:
            print(printable(part), end="", flush=True)


def _print_citations(answer: Answer) -> None:
    """End the answer's line, and print its citations or else the nearest passages."""
    print()
    if answer.citations or answer.nearest:
        print("\nThe nearest passages:" if answer.nearest else "")
    for citation in answer.citations or answer.nearest:
        print(printable(f"[{citation.number}] {_place(citation)}"))
        quote = " ".join(printable(citation.quote).split())
        if f"> {quote}" not in answer.answer:
            shown = quote if len(quote) <= _QUOTE_CHARACTERS else f"{quote[:_QUOTE_CHARACTERS]} …"
            print(f'    "{shown}"')
        print(f"    {citation.link}")


def _place(citation: Citation) -> str:
    """Return a citation's title, any page or time, and its file unless the title already names that."""
    page = "slide" if is_of_slides(citation.source) else "page"
    where = citation.title + place_cited(citation.hit, time=", at {}", page=f", {page} {{}}", pages=f", {page}s {{}}")
    return where if citation.source in citation.title else f"{where}  ({citation.source})"
