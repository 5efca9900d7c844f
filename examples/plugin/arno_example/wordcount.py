"""A flow that counts the words in a folder of documents, whatever their formats."""

import arno
from arno import Context, Ref
from arno.documents import Reader, Reading


@arno.step
def count_words(ctx: Context, documents: Ref) -> int:
    words = 0
    with Reader(Reading(), ctx.scratch) as reader:
        for path in ctx.path(documents).iterdir():
            for document in reader.read(path, path.suffix):
                words += len(document.text.split())
    return words


@arno.flow
def wordcount(source: str) -> int:
    """Count the words in a folder of documents."""
    return count_words(arno.source(source)).value
