"""The site's folder of public keys, and its `periods.toml`, which says whose each is and when it counts."""

import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from arno.errors import Refused, choices
from arno.site.periods import Period
from arno.site.site_file import read_toml
from arno.values import explain

if TYPE_CHECKING:
    from securesystemslib.signer import SSlibKey

PERIODS = "periods.toml"


class KeyPeriod(Period):
    person: str | None = None  # By default, the person is named by the key's file.


@dataclass(frozen=True)
class TrustedKey:
    key: "SSlibKey"
    person: str
    period: Period


@cache
def load_library() -> None:
    """Import securesystemslib while hiding boto3 from it.

    Its signer for a cloud's keys would import boto3, which would add half a second to every run.
    """
    if "boto3" not in sys.modules:
        sys.modules["boto3"] = None  # type: ignore[assignment]
        try:
            import_module("securesystemslib.signer")
        finally:
            sys.modules.pop("boto3", None)


@lru_cache(maxsize=4096)
def key_from(pem: bytes) -> "SSlibKey":
    """Parse a public key in PEM form. Raise `ValueError` if the bytes are not such a key."""
    from cryptography.hazmat.primitives import serialization

    load_library()
    from securesystemslib.signer import SSlibKey

    return SSlibKey.from_crypto(serialization.load_pem_public_key(pem))


def _key_in(file: Path) -> "SSlibKey":
    """Read the public key in a PEM file. Raise `Refused` if the file cannot be read or holds no such key."""
    try:
        return key_from(file.read_bytes())
    except (OSError, ValueError):
        raise Refused(f"{file} cannot be read as a public key in PEM form.") from None


def _periods(file: Path, names: list[str]) -> dict[str, KeyPeriod]:
    """Read the period of each key from `periods.toml`. `names` are the names of the keys' files, without `.pub`.

    A missing file gives no periods. Refuse an invalid file, and one that names a key which is not among `names`.
    """
    if not file.exists():
        return {}
    try:
        periods = TypeAdapter(dict[str, KeyPeriod]).validate_python(read_toml(file, "The file of periods"))
    except ValidationError as error:
        raise Refused(f"In {file}: {explain(error, KeyPeriod.model_fields)}") from None
    if unknown := sorted(periods.keys() - set(names)):  # A mistyped name would leave a retired key in force.
        raise Refused(f"{file} names {unknown[0]}, and there is no {unknown[0]}.pub. {choices(unknown[0], names)}")
    return periods


def read(folder: str | None) -> dict[str, TrustedKey]:
    """Return the trusted keys of a folder, by id. If a key is there twice, the copy that has a period counts.

    With no folder there are no keys. Refuse an unreadable key or an invalid `periods.toml`.
    """
    if not folder:
        return {}
    files = sorted(Path(folder).expanduser().glob("*.pub"))
    periods = _periods(Path(folder).expanduser() / PERIODS, [file.stem for file in files])
    found = {}
    for file in sorted(files, key=lambda file: file.stem in periods):
        key = _key_in(file)
        period = periods.get(file.stem) or KeyPeriod.model_construct()
        found[key.keyid] = TrustedKey(key, period.person or file.stem, period)
    return found
