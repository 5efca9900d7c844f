"""Pins of collections that others keep writing to. Nothing watches them: each file is checked as it is read."""

from collections.abc import Container, Iterable

from arno.errors import Refused
from arno.namespace import tombstones
from arno.namespace.layout import Folder
from arno.namespace.manifests import SELECTION, Manifest
from arno.namespace.storage import Storage
from arno.ref import Ref


def select(storage: Storage, ref: Ref, whole: Manifest, paths: Iterable[str]) -> Ref:
    """Pin some files of a listing, whose manifest is `whole`, and return the Ref of that selection.

    Refuse a Ref that is not a listing, and a path that the listing lacks.
    """
    wanted = set(paths)
    if not whole.changing:
        raise Refused(f"{ref!r} is not a listing. For a part of it, use ref / 'path'.")
    files = tuple(file for file in whole.files if file.path in wanted)
    if len(files) < len(wanted):
        raise Refused(f"{len(wanted) - len(files)} of the paths are not in {ref!r}.")
    return _pin_beside(storage, ref, Manifest(files=files, value=SELECTION, location=whole.location))


def without(storage: Storage, ref: Ref, whole: Manifest, contents: Container[str]) -> Ref:
    """Pin a listing again without the files whose SHA-256 is in `contents`, and return the new Ref."""
    files = tuple(file for file in whole.files if file.sha256 not in contents)
    return _pin_beside(storage, ref, whole.model_copy(update={"files": files, "single": whole.single and bool(files)}))


def _pin_beside(storage: Storage, ref: Ref, manifest: Manifest) -> Ref:
    """Store a manifest as another pin of the source that `ref` belongs to, and return the new Ref.

    Refuse if that very pin was withdrawn.
    """
    digest = manifest.digest
    pinned = Ref(f"{Folder(ref.address).parent}/{digest}", digest)
    tombstones.require_pinnable(storage, pinned)
    manifest.save(storage, Folder(pinned.address).manifest)
    return pinned
