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

from arno.documents import facts, members
from arno.documents.document_types import SUFFIXES, Document, Unreadable
from arno.documents.markup import plain, web
from arno.documents.members import Allowance, Member

_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
# Forwarded mails are written out as they came.
_POLICY = email.policy.default.clone(refold_source="none")


def unpack(file: Path, folder: Path, allowance: Allowance) -> tuple[Document, list[Member]]:
    """Write a mail's attachments into `folder`, and return the mail's own text and the list of attachments."""
    data = file.read_bytes()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = plain.decode(data).encode()
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=_POLICY)
    if not any(name in message for name in ("from", "to", "subject", "date", "content-type")):
        raise Unreadable("damaged", "It has no headers, such as From or Subject, so it is not a mail.")
    if message.get_content_type() in _SEALED:
        raise Unreadable("encrypted", "It is sealed with S/MIME or PGP. Save a copy that is not.")
    subject = " ".join(_decoded(_header(message, "subject")).split())
    texts = [subject]
    attachments: list[Member] = []
    for part in _parts(message):
        if _is_body(part):
            texts.append(_body(part))
        elif part.get_content_type() not in _SIGNATURES:
            contents = _contents(part)
            allowance.spend(1, len(contents))
            members.place(folder, len(attachments)).write_bytes(contents)
            attachments.append(Member(_name(part)))
    text = "\n\n".join(filter(None, texts))
    return Document(pages=((None, text),), metadata=_facts(message, subject)), attachments


def _facts(message: Message, subject: str) -> dict[str, Any]:
    """Return a mail's metadata: the subject as title, the date sent, and the senders as authors."""
    date = _header(message, "date")
    with suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(date).date().isoformat()
    senders = email.utils.getaddresses([_header(message, "from")])
    return facts.stated(subject, date, [_decoded(name) or address for name, address in senders])


def _header(message: Message, name: str) -> str:
    """Return a header from its raw bytes. Old mails have bare Windows-1252 there, which the library would replace."""
    written = next((value for key, value in message.raw_items() if key.lower() == name), "")
    return " ".join(plain.decode(written.encode(errors="surrogateescape")).split())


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
        yield from max(bodies, key=lambda body: sum(len(_body(each).split()) for each in body), default=())
        yield from (each for version in versions for each in version if not _is_body(each))
    else:
        for inner in part.get_payload():
            yield from _parts(inner)


def _is_body(part: Any) -> bool:
    """Tell whether a MIME part is the mail's own text, plain or HTML, and not an attachment."""
    kind = part.get_content_type()
    unsplit = kind.startswith("multipart/")  # its boundary is missing
    return (unsplit or kind in ("text/plain", "text/html")) and not part.is_attachment() and not part.get_filename()


def _body(part: Any) -> str:
    """Return a body as plain text, without HTML's markup or the soft line breaks of flowed text."""
    text = _text(part)
    if part.get_content_subtype() == "html":
        return web.read(text.encode("utf-8-sig")).text if re.search(r"\w", text) else ""
    if str(part.get_param("format")).lower() == "flowed":
        text = text.replace(" \n", "" if str(part.get_param("delsp")).lower() == "yes" else " ")
    return text.strip()


def _text(part: Any) -> str:
    """Return the content of a MIME part as text, decoded with the help of the charset that the part declares."""
    data = part.get_payload(decode=True) or b""
    charset = part.get_content_charset("utf-8")
    if charset.startswith(("iso-2022", "utf-7", "utf-16")):  # these would pass for UTF-8
        with suppress(LookupError, UnicodeError):
            data = data.decode(charset).encode()
    return plain.decode(data, "windows-1252" if charset in ("iso-8859-1", "latin1") else charset)


def _contents(part: Any) -> bytes:
    """Return the bytes to save for an attachment. Text with a declared charset is converted to UTF-8."""
    if part.is_multipart():
        return b"\n".join(inner.as_bytes() for inner in part.get_payload())
    if part.get_content_type() in ("text/plain", "text/csv", "text/html") and part.get_content_charset():
        with suppress(Unreadable):  # the attachment's own reader will report the fault
            return _text(part).encode("utf-8-sig")  # a byte-order mark outranks a charset that HTML declares
    return part.get_payload(decode=True) or b""


def _name(part: Any) -> str:
    """Return a name for an attachment, adding the suffix that will choose its reader if that is missing."""
    forwarded = part.get_content_type() == "message/rfc822"
    name = members.tidy(part.get_filename() or "") or ("forwarded" if forwarded else "attachment")
    if forwarded:
        return name if members.suffix(name) == ".eml" else f"{name}.eml"
    usual = mimetypes.guess_extension(part.get_content_type())
    if usual and usual in SUFFIXES and not members.suffix(name):
        return name + usual
    return name
