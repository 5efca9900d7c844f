"""A mail's own text, and its attachments."""

import email
import email.policy
import email.utils
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from pathlib import Path
from typing import Any

from arno.documents import facts, file_formats, members
from arno.documents.decoding import Decoder
from arno.documents.document_types import Document, Unreadable
from arno.documents.markup import web
from arno.documents.members import Allowance, Member

_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
# Python knows these types only on a machine that has a table of them.
_SUFFIXES_OF_TYPES = {
    "application/epub+zip": ".epub",
    "application/rtf": ".rtf",
    "application/vnd.oasis.opendocument.text": ".odt",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "image/jp2": ".jp2",
    "text/rtf": ".rtf",
}
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# Forwarded mails are written out as they came.
_POLICY = email.policy.default.clone(refold_source="none")


def unpack(file: Path, folder: Path, allowance: Allowance, decoder: Decoder) -> tuple[Document, list[Member]]:
    """Write a mail's attachments into `folder`, and return the mail's own text and the list of attachments.

    The attachments are deducted from `allowance`. Raise Unreadable if the file is no mail, or is sealed.
    """
    data = file.read_bytes()
    if data.startswith(_UTF_16_MARKS):
        data = decoder.text(data).encode()
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=_POLICY)
    if not any(name in message for name in ("from", "to", "subject", "date", "content-type")):
        raise Unreadable("damaged", "It has no headers, such as From or Subject, so it is not a mail.")
    if message.get_content_type() in _SEALED:
        raise Unreadable("encrypted", "It is sealed with S/MIME or PGP. Save a copy that is not.")
    subject = " ".join(_decoded(_header(message, "subject", decoder)).split())
    texts = [subject]
    attachments: list[Member] = []
    for part in _parts(message):
        if _is_body(part):
            texts.append(_body(part, decoder))
        elif part.get_content_type() not in _SIGNATURES:
            contents = _contents(part, decoder)
            allowance.spend(1, len(contents))
            members.place(folder, len(attachments)).write_bytes(contents)
            attachments.append(Member(_name(part)))
    text = "\n\n".join(filter(None, texts))
    return Document(pages=((None, text),), metadata=_facts(message, subject, decoder)), attachments


def _facts(message: Message, subject: str, decoder: Decoder) -> dict[str, Any]:
    """Return a mail's metadata: the subject as title, the date sent, and the senders as authors."""
    date = _header(message, "date", decoder)
    with suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(date).date().isoformat()
    senders = email.utils.getaddresses([_header(message, "from", decoder)])
    return facts.stated(subject, date, [_decoded(name) or address for name, address in senders])


def _header(message: Message, name: str, decoder: Decoder) -> str:
    """Return a header from its raw bytes. Old mails write it in their body's charset, which the library cannot read."""
    written = next((value for key, value in message.raw_items() if key.lower() == name), "")
    data = written.encode(errors="surrogateescape")
    charset = None if data.isascii() else next(filter(None, message.get_charsets()), None)
    return " ".join(decoder.text(data, charset).split())


def _decoded(header: str) -> str:
    """Decode the encoded words of a header, such as `=?utf-8?q?...?=`."""
    return str(_POLICY.header_factory("subject", header))


def _parts(part: Any) -> Iterator[Any]:
    """Yield a mail's bodies and attachments. Of alternative bodies, only the one with the most words is given."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
    elif part.get_content_subtype() == "alternative":
        versions = [list(_parts(version)) for version in part.get_payload()]
        bodies = ([each for each in version if _is_body(each)] for version in versions)
        # The plain version may be no more than a line that points to the other.
        yield from max(bodies, key=lambda body: sum(len(_body(each, Decoder()).split()) for each in body), default=())
        yield from (each for version in versions for each in version if not _is_body(each))
    else:
        for inner in part.get_payload():
            yield from _parts(inner)


def _is_body(part: Any) -> bool:
    """Tell whether a MIME part is the mail's own text, plain or HTML, and not an attachment."""
    kind = part.get_content_type()
    unsplit = kind.startswith("multipart/")  # its boundary is missing
    return (unsplit or kind in ("text/plain", "text/html")) and not part.is_attachment() and not part.get_filename()


def _body(part: Any, decoder: Decoder) -> str:
    """Return a body as plain text, without HTML's markup or the soft line breaks of flowed text."""
    text = _text(part, decoder)
    if part.get_content_subtype() == "html":
        return web.read(text.encode("utf-8-sig"), decoder).text if re.search(r"\w", text) else ""
    if str(part.get_param("format")).lower() == "flowed":
        text = text.replace(" \n", "" if str(part.get_param("delsp")).lower() == "yes" else " ")
    return text.strip()


def _text(part: Any, decoder: Decoder) -> str:
    """Return the content of a MIME part as text, decoded with the help of the charset that the part declares."""
    return decoder.text(part.get_payload(decode=True) or b"", part.get_content_charset())


def _contents(part: Any, decoder: Decoder) -> bytes:
    """Return the bytes to save for an attachment. Text that declares a legacy charset is converted to UTF-8."""
    if part.is_multipart():
        return b"\n".join(inner.as_bytes() for inner in part.get_payload())
    data = part.get_payload(decode=True) or b""
    is_text = part.get_content_type() in ("text/plain", "text/csv", "text/html")
    is_unicode = data.startswith(_UTF_16_MARKS) or part.get_content_charset() in (None, "utf-8", "us-ascii")
    if is_text and not is_unicode:
        with suppress(Unreadable):  # the attachment's own reader will report the fault
            return _text(part, decoder).encode("utf-8-sig")  # a byte-order mark outranks a charset that HTML declares
    return data


def _name(part: Any) -> str:
    """Return a name for an attachment, adding the suffix that will choose its reader if that is missing."""
    forwarded = part.get_content_type() == "message/rfc822"
    name = members.tidy(part.get_filename() or "") or ("forwarded" if forwarded else "attachment")
    if forwarded:
        return name if members.suffix(name) == ".eml" else f"{name}.eml"
    usual = _SUFFIXES_OF_TYPES.get(part.get_content_type()) or mimetypes.guess_extension(part.get_content_type())
    if usual and file_formats.is_read(usual) and not members.suffix(name):
        return name + usual
    return name
