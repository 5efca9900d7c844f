"""A release as one folder, and the signature of that folder for `model_signing verify`."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from arno.namespace import executables
from arno.namespace.artifacts import Artifacts
from arno.namespace.cache import fetch
from arno.namespace.storage import join
from arno.ref import File, Ref

SIGNATURE = "model.sig"


def contents(artifacts: Artifacts, ref: Ref) -> tuple[str, list[File]]:
    """Return the location of a release's part, and the part's files with their paths relative to that location."""
    inner = artifacts.inner(ref)
    files = artifacts.files(ref)
    is_one_file = [file.path for file in files] == [inner]
    top = inner.rpartition("/")[0] if is_one_file else inner
    return join(artifacts.base(ref), top), [file._replace(path=file.path.removeprefix(f"{top}/")) for file in files]


def copy(artifacts: Artifacts, ref: Ref, folder: Path) -> None:
    """Copy a release's part to a local folder, checking each file against its digest."""
    location, files = contents(artifacts, ref)
    executable = set(artifacts.executable(ref))
    fetch(artifacts.storage, location, files, folder)
    pairs = zip(files, artifacts.files(ref), strict=True)
    executables.mark(folder, (file.path for file, recorded in pairs if recorded.path in executable))


def listing(artifacts: Artifacts, parts: Mapping[str, Ref]) -> Iterator[tuple[str, str]]:
    """Yield the path within the release's folder, and the SHA-256, of each file of each part."""
    for name, ref in parts.items():
        yield from ((f"{name}/{file.path}", file.sha256) for file in contents(artifacts, ref)[1])


def sign(artifacts: Artifacts, name: str, parts: Mapping[str, Ref], key: Path) -> bytes:
    """Return the signature of a release's folder. It is made from the recorded digests, so that no file is read."""
    from model_signing import hashing, manifest, signing
    from model_signing._hashing.hashing import Digest

    kind = manifest.SerializationType.from_args({"method": "files", "hash_type": "sha256", "allow_symlinks": False})
    items = [kind.new_item(path, Digest("sha256", bytes.fromhex(sha256))) for path, sha256 in listing(artifacts, parts)]

    class Recorded(hashing.Config):
        def hash(self, *args: Any, **kwargs: Any) -> manifest.Manifest:
            return manifest.Manifest(name, items, kind)

    with tempfile.NamedTemporaryFile() as bundle:
        signing.Config().use_elliptic_key_signer(private_key=key).set_hashing_config(Recorded()).sign(name, bundle.name)
        return Path(bundle.name).read_bytes()
