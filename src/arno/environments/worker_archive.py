"""The worker that comes along with a step: Arno and the libraries that it needs, as one zip.

All of it is taken from the driver's own installation and is plain Python, except for the core of pydantic, which is
compiled for each kind of machine.
"""

import io
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from arno.code import libraries
from arno.encoding import fingerprint
from arno.system import host
from arno.worker.environments import private_imports
from arno.worker.environments.bootstrap import IMPORT_HOOK
from arno.worker.environments.private_imports import PRIVATE_PACKAGE

COMPILED_LIBRARY = "pydantic-core"
_LIBRARIES = ("pydantic", "s3fs", "installer")
_SERVICES = ("s3", "sts", "sso", "sso-oidc")  # botocore describes hundreds of others, which take 20 MB.
_KEPT_SECONDS = 30 * 86400


def worker_archive(pythons: Sequence[str], arch: str, compiled_cores: Callable[[], dict[str, bytes]]) -> Path:
    """Return the path of the worker's zip for some versions of Python on an architecture, and make it if need be.

    `compiled_cores` gives the compiled files of pydantic's core for those, by their paths within the wheels.
    """
    own_files = dict(_files_of_arno())
    stamps = {name: path.stat().st_ctime_ns for name, path in own_files.items()}
    identity = fingerprint("worker", [pythons, arch, stamps, libraries.stamp()])
    archive = host.home() / "workers" / f"{identity[:32]}.zip"
    if not archive.exists():
        files = own_files | dict(_files_of_libraries())
        contents = {name: path.read_bytes() for name, path in files.items()}
        contents |= {f"{PRIVATE_PACKAGE}/{name}": data for name, data in compiled_cores().items()}
        contents[f"{PRIVATE_PACKAGE}/__init__.py"] = b""
        _save(archive, _zipped(contents))
    return archive


def own_compiled_core() -> dict[str, bytes]:
    """Return the compiled files of pydantic's core as this Python has them, by their paths within the wheel."""
    files = metadata.files(COMPILED_LIBRARY) or ()
    return {str(file): file.read_binary() for file in files if file.suffix == ".so"}


def _files_of_arno() -> Iterator[tuple[str, Path]]:
    """Yield the name in the zip and the path of each of Arno's own files."""
    yield f"{IMPORT_HOOK}.py", Path(private_imports.__file__)
    seen = set()
    for package in ("arno", "arno.catalog", "arno.flows", "arno.tasks"):
        spec = find_spec(package)
        assert spec and spec.origin
        top = os.path.dirname(spec.origin)
        for folder, inner_folders, names in os.walk(top):
            inner_folders[:] = sorted(set(inner_folders) - {"__pycache__", "portal", "cli"})
            for path in (f"{folder}/{name}" for name in sorted(names)):
                if path not in seen:
                    seen.add(path)
                    yield package.replace(".", "/") + path[len(top) :], Path(path)


def _files_of_libraries() -> Iterator[tuple[str, Path]]:
    """Yield the name in the zip and the path of each plain file of the worker's libraries.

    Compiled files are left out. Apart from pydantic's core, each library has plain Python in their place.
    """
    for distribution in _with_dependencies(_LIBRARIES):
        for file in distribution.files or ():
            top = file.parts[0]
            is_compiled = file.suffix in (".so", ".pyc", ".pyi", ".pyx", ".pxd", ".c", ".cpp", ".h")
            describes_a_service = file.parts[:2] == ("botocore", "data") and len(file.parts) > 3
            is_other_service = describes_a_service and file.parts[2] not in _SERVICES
            if not (is_compiled or is_other_service or top == ".." or top.endswith((".dist-info", ".pth"))):
                yield f"{PRIVATE_PACKAGE}/{file}", Path(str(file.locate()))


def _with_dependencies(names: Sequence[str]) -> list[metadata.Distribution]:
    """Return some installed libraries, and all that they require."""
    found: dict[str, metadata.Distribution] = {}
    waiting = list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found:
            found[name] = metadata.distribution(name)
            requirements = map(Requirement, found[name].requires or ())
            waiting += [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
    return list(found.values())


def _zipped(contents: dict[str, bytes]) -> bytes:
    """Return a zip that is the same, byte for byte, whenever it is made from the same files."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(contents.items()):
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def _save(archive: Path, data: bytes) -> None:
    """Write a zip in such a way that nobody sees a part of it, and delete the zips that were made long ago."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    for earlier in archive.parent.glob("*.zip"):
        if earlier.stat().st_mtime < time.time() - _KEPT_SECONDS:
            earlier.unlink(missing_ok=True)
    draft = archive.with_name(f".{os.urandom(8).hex()}")
    draft.write_bytes(data)
    draft.replace(archive)
