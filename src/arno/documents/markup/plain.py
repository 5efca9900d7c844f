"""Text and Markdown."""

import re

from arno.documents import facts
from arno.documents.document_types import Document, Unreadable


def read(text: str, suffix: str) -> Document:
    """Read text or Markdown. Front matter gives Markdown its metadata, and a heading at the top may give a title.

    Raise Unreadable if the text is blank.
    """
    if not (text := text.strip()):
        raise Unreadable("empty", "It holds no text.")
    if suffix == ".txt":
        return Document(pages=((None, text),))
    front = re.match(r"---[ \t]*\n(.*?\n)(---|\.\.\.)[ \t]*\n", text[:10_000], re.S)
    fields = {key.lower(): value.strip() for key, value in re.findall(r"(?m)^(\w+):(.*)", front[1] if front else "")}
    title = re.sub(r"""^(["'])(.*)\1$|^[>|][-+]?$""", r"\2", fields.get("title", ""))
    if not title:
        body_start = front.end() if front else 0
        if heading := re.match(r"# (.+)|(.+)\n=+[ \t]*\n", text[body_start:].lstrip()[:1000]):
            title = heading[1] or heading[2]
    authors = _authors(front[1], fields) if front and fields.keys() & {"author", "authors"} else []
    return Document(pages=((None, text),), metadata=facts.stated(title, fields.get("date", "").strip("\"'"), authors))


def _authors(front: str, fields: dict[str, str]) -> list[str]:
    """Return the names under `author` or `authors` in the YAML front matter `front`."""
    import yaml

    key = "author" if "author" in fields else "authors"
    # Only this entry is parsed, since a title with a colon is common and is not YAML.
    entry = re.search(rf"(?mi)^{key}:(.*\n(?:[ \t-].*\n|\n)*)", front)
    try:
        stated = yaml.load(entry[1], yaml.BaseLoader) if entry else None
    except (yaml.YAMLError, RecursionError):
        stated = fields[key]
    people = stated if isinstance(stated, list) else [stated]
    names = (person.get("name") if isinstance(person, dict) else person for person in people)
    return [name for name in names if isinstance(name, str)]
