"""A reader of fortune files: sayings in UTF-8, with a line that holds only % between them."""

from collections.abc import Iterator

from arno.documents import Document, FileFormat, FileToRead, Unreadable


def read(file: FileToRead) -> Iterator[Document]:
    """Yield one document for each saying."""
    try:
        text = file.path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise Unreadable("damaged", "It is not UTF-8. Save it again as UTF-8.") from None
    for number, saying in enumerate(text.split("\n%\n"), start=1):
        yield Document(row=number, pages=((None, saying.strip()),), metadata={"kind": "saying"})


FORTUNES = FileFormat(suffixes=[".fortune"], read=read, version=1)
