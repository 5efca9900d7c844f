"""Signed documents: in-toto statements in DSSE envelopes.

The libraries are imported only to sign or to verify: they are slow to load, and a worker does not have them.
"""

import base64
import hmac
import json
import os
import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json

from arno.encoding import canonical, fingerprint
from arno.errors import ArnoError, Damaged, Refused
from arno.namespace import trusted_keys
from arno.namespace.documents import StoredDocument, check_format, read_bytes
from arno.namespace.formats import ENVELOPE, FORMATS
from arno.namespace.storage import Storage
from arno.namespace.trusted_keys import TrustedKey, load_library
from arno.site.periods import in_utc
from arno.system.host import home, locked

if TYPE_CHECKING:
    from securesystemslib.signer import CryptoSigner, SSlibKey

D = TypeVar("D", bound=StoredDocument)
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_REREAD_SECONDS = 5  # A portal, or a long run, must learn that a key has been retired.


class Untrusted(ArnoError):
    """A document was signed with a key that this user has no reason to trust."""


class Retired(Untrusted):
    """A document was signed outside the period of its key."""


def _predicate_type(kind: type[StoredDocument]) -> str:
    """Return the URN that names a kind of document in a signed in-toto statement."""
    return f"urn:arno:{kind.type_name}"


def _recoded(text: str) -> str:
    """Return base64 text in its one standard spelling."""
    return base64.b64encode(base64.b64decode(text)).decode()


def _open(storage: Storage, address: str, wait: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a signed document, and return its envelope and its statement. The signature is not verified.

    Raise `Damaged` if the document is malformed, or is still missing after `wait` seconds.
    """
    uri = storage.uri(address)
    stored = read_bytes(storage, address, wait)
    if stored is None:
        raise Damaged(f"{uri} is missing.")
    return _parsed(stored, uri)


def _signed_at(statement: dict[str, Any]) -> float | None:
    """Return when a statement was signed. Without `signedAt`, the document's own time is taken, which most have."""
    own = (statement["predicate"].get(name) for name in ("ended", "committed", "created", "time", "started"))
    return next((each for each in (statement.get("signedAt"), *own) if isinstance(each, int | float)), None)


def _parsed(stored: bytes, uri: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the envelope and the statement in some bytes. Raise `Damaged` unless they are just as Arno writes them."""
    try:
        data = json.loads(stored)
        check_format(data, uri, ENVELOPE)
        signatures = [{"keyid": each["keyid"], "sig": _recoded(each["sig"])} for each in data["signatures"]]
        envelope = {"payload": _recoded(data["payload"]), "payloadType": _PAYLOAD_TYPE, "signatures": signatures}
        statement = json.loads(base64.b64decode(data["payload"]))
        # Base64 and JSON both let some bytes change without changing what they mean.
        if (
            canonical({"format": data["format"], **envelope}) == stored
            and data["format"] > 0
            and "predicate" in statement
            and signatures
            and all(isinstance(each["keyid"], str) for each in signatures)
        ):
            return envelope, statement
    except (ValueError, KeyError, TypeError):
        pass
    raise Damaged(f"{uri} is damaged: it is not a whole signed statement.")


def peek(storage: Storage, address: str, kind: type[D], wait: float = 0) -> D:
    """Return the signed document of this `kind` at an address, without verifying the signature.

    Raise `Damaged` if the document is malformed, or is still missing after `wait` seconds.
    """
    return kind.parse(_open(storage, address, wait)[1]["predicate"], storage.uri(address))


def glance(storage: Storage, address: str, kind: type[StoredDocument]) -> dict[str, Any]:
    """Read a signed document as `peek` does, but as plain JSON, which is several times quicker for thousands."""
    try:
        predicate = from_json(base64.b64decode(from_json(storage.read(address))["payload"]))["predicate"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        # `peek` either says what is wrong, or reads what `from_json` cannot.
        predicate = peek(storage, address, kind).to_json()
    check_format(predicate, address, FORMATS[kind.type_name])
    return predicate


def signer_of(storage: Storage, address: str) -> str:
    """Return the id of the key that a document claims to be signed with. The claim is not verified."""
    envelope, _ = _open(storage, address, wait=0)
    return envelope["signatures"][0]["keyid"]


class Keyring:
    """The user's own key, made on first use, and the public keys in the site's folder."""

    def __init__(self, trusted_folder: str | None) -> None:
        self.private_file = home() / "keys" / "signing.pem"
        self.public_file = self.private_file.with_suffix(".pub")
        self.trusted_folder = trusted_folder
        self._read: tuple[float, dict[str, TrustedKey]] | None = None

    @cached_property
    def signer(self) -> "CryptoSigner":
        """The signer that holds this user's private key. A key is generated and saved if the user has none."""
        from cryptography.hazmat.primitives import serialization

        load_library()
        from securesystemslib.signer import CryptoSigner

        if not self.private_file.exists():  # Reading a key takes no lock, so it works in a read-only home.
            self.private_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with locked(self.private_file.with_name("lock")):
                if not self.private_file.exists():
                    self._generate()
        return CryptoSigner(serialization.load_pem_private_key(self.private_file.read_bytes(), None))

    def _generate(self) -> None:
        """Generate a P-256 key pair, and write both files. Only this user may read the private key."""
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        self.public_file.write_bytes(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
        self.public_file.chmod(0o644)  # Others must be able to read a copy of this file in trusted_keys.
        draft = self.private_file.with_suffix(".new")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        draft.replace(self.private_file)

    @property
    def key_id(self) -> str:
        """The id of this user's own key. A key is generated if the user has none."""
        return self.signer.public_key.keyid

    @property
    def public_pem(self) -> bytes:
        """This user's public key in PEM form. A key is generated if the user has none."""
        return self.signer.public_key.keyval["public"].encode()

    @property
    def site_keys(self) -> dict[str, TrustedKey]:
        """The keys in the site's trusted_keys folder, by id. The folder is read again after a few seconds."""
        if not self._read or time.monotonic() - self._read[0] > _REREAD_SECONDS:
            self._read = time.monotonic(), trusted_keys.read(self.trusted_folder)
        return self._read[1]

    def secret_for(self, purpose: str) -> str:
        """Return a secret that only the holder of this user's private key can work out."""
        _ = self.signer  # This makes the key if the user has none.
        return hmac.new(self.private_file.read_bytes(), purpose.encode(), "sha256").hexdigest()

    def person(self, key_id: str) -> str:
        """Return the name of a key's owner, as far as the site knows. One person may have several keys."""
        known = self.site_keys.get(key_id)
        return known.person if known else f"key {key_id[:16]}"

    def require_in_force(self) -> None:
        """Refuse to go on if the site gives this user's key a period that does not include the present."""
        own = self.site_keys.get(self.key_id)
        if own and not own.period.holds(time.time()):
            raise Refused(
                f"Your key counts only {own.period}, so it signs nothing now. For a new one, move "
                f"{self.private_file.parent} aside, and have what `arno site key` names put in trusted_keys."
            )

    @property
    def trusted(self) -> dict[str, "SSlibKey"]:
        """The site's keys and this user's own, by id. No key is made here for a user who does not have one yet."""
        own = [self.signer.public_key] if "signer" in vars(self) or self.private_file.exists() else []
        return {key.keyid: key for key in [*own, *(each.key for each in self.site_keys.values())]}

    def save(self, storage: Storage, address: str, document: StoredDocument, subjects: Mapping[str, str] = {}) -> None:
        """Sign and store a document. Refuse if this user's key does not count now.

        `subjects` maps the name of each thing that the document vouches for to that thing's digest.
        """
        storage.write(address, self.sign(address, document, subjects))

    def sign(self, address: str, document: StoredDocument, subjects: Mapping[str, str] = {}) -> bytes:
        """Return a document's signed envelope as bytes to store. Refuse if this user's key does not count now.

        `subjects` is as in `save`. With no subjects, the statement vouches for the document itself, named by `address`.
        """
        self.require_in_force()
        from securesystemslib.dsse import Envelope

        predicate = document.to_json()
        statement = {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"arno": digest}} for name, digest in subjects.items()]
            or [{"name": address, "digest": {"arno": fingerprint("document", predicate)}}],
            "predicateType": _predicate_type(type(document)),
            "predicate": predicate,
            "signedAt": time.time(),
        }
        envelope = Envelope(canonical(statement), _PAYLOAD_TYPE, {})
        envelope.sign(self.signer)
        return canonical({"format": ENVELOPE, **envelope.to_dict()})

    def load(self, storage: Storage, address: str, kind: type[D], wait: float = 0) -> D:
        """Return the document of this `kind` at an address, with its signature verified.

        Raise `Untrusted` unless a trusted key signed the document within the key's period. Raise `Damaged` if the
        document is altered, is of another kind, or is still missing after `wait` seconds.
        """
        return self.load_signed(storage, address, kind, wait)[0]

    def load_signed(self, storage: Storage, address: str, kind: type[D], wait: float = 0) -> tuple[D, str]:
        """Read and verify a document as `load` does, and return the document with the id of the key that signed it."""
        return self._checked(*_open(storage, address, wait), storage.uri(address), kind, self.trusted)

    def check(self, stored: bytes, uri: str, kind: type[D], key: "SSlibKey") -> D:
        """Return the document in some stored bytes, which `key` must have signed. The site need not know that key.

        Raise `Untrusted` for another signer, `Retired` outside the key's period, and `Damaged` for altered bytes.
        """
        return self._checked(*_parsed(stored, uri), uri, kind, {key.keyid: key})[0]

    def _checked(
        self, data: dict[str, Any], statement: dict[str, Any], uri: str, kind: type[D], trusted: dict[str, "SSlibKey"]
    ) -> tuple[D, str]:
        """Verify the envelope `data` with one of the `trusted` keys, and return the document and that key's id.

        Raise `Untrusted` if none of those keys signed, `Retired` if the key did not count at the time, and `Damaged` if
        the signature or the kind of document is wrong.
        """
        signers = [each["keyid"] for each in data["signatures"]]
        keys = [trusted[key_id] for key_id in signers if key_id in trusted]
        if not keys:
            raise Untrusted(
                f"{uri} is signed by key {', '.join(key[:16] for key in signers)}, which is neither "
                "yours nor in the site's trusted_keys folder."
            )
        load_library()
        from securesystemslib.dsse import Envelope
        from securesystemslib.exceptions import VerificationError

        envelope = Envelope.from_dict(data)
        try:
            envelope.verify([keys[0]], 1)
        except VerificationError:
            raise Damaged(f"{uri} does not match its signature.") from None
        if statement["predicateType"] != _predicate_type(kind):
            raise Damaged(f"{uri} is signed, but is not a {kind.type_name}.")
        document = kind.parse(statement["predicate"], uri)
        known = self.site_keys.get(keys[0].keyid)
        moment = _signed_at(statement) if known else None
        if known and moment is not None and not known.period.holds(moment):
            raise Retired(
                f"{uri} was signed on {in_utc(moment)} with a key of {known.person} that counts only {known.period}."
            )
        return document, keys[0].keyid
