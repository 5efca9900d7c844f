"""Which paths can change a step's result, and which are the system's own, caches, or Arno's."""

import os
import re
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec

from arno.worker.environments import activation

_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm/)|run(?!/media/)|etc|boot|var/(run|lock|cache|lib/(sss|dpkg|rpm|munge)|spool))(/|$)"
    r"|(/usr(/local)?)?/lib(32|64)?/([\w-]+-linux-gnu|locale|terminfo|ssl|gconv|openmpi|slurm[\w-]*|ld-[^/]*)(/|$)"
    r"|(/usr(/local)?)?/lib(32|64)?/lib[^/]*\.so[.\d]*$"
    r"|/usr(/local)?/share/(locale[\w-]*|zoneinfo|fonts|fontconfig|terminfo|ca-certificates|mime|icons|openmpi)(/|$)"
    r"|/(tmp|var/tmp|dev/shm)/?$"
    r"|/(tmp|var/tmp|dev/shm)/(ray|ompi|pmix|openmpi|mpich|hsperfdata|torch|nccl|sem\.|psm|vader|krb5cc|ucx)"
)
# Caches, Ray's own files, and the places where logins to other services are kept.
_ANYWHERE = re.compile(
    r"/(__pycache__|\.cache|\.nv|\.triton|\.ray|\.aws|\.ssh|\.kube|\.docker|\.boto|\.netrc|\.pgpass|\.prefect"
    r"|session_(latest|\d{4}-[\d_-]+)|ray_current_cluster|glibc-hwcaps)(/|$)"
)
_PYTHONS_START = re.compile(r"/(pyvenv\.cfg|python[\d.]*(\.zip|\._pth)|pybuilddir\.txt|Setup\.local)$")
_NAMED_BY_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "TORCH_HOME",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "SLURM_CONF",
)
_CODE = re.compile(
    r".*\.(py[cw]?|so(\.[\d.]+)?|sh|bash|[Rr]|jl|pl|pm|rb|jar|h|hpp|a|pth)$"
    r"|.*/((site|dist)-packages|site-library|R/(library|[\w-]+-library)|node_modules)(/|$)"
    r"|(/usr(/local)?)?/(s?bin|lib\w*|include)/"
)
_COMPILED_MODULE = re.compile(r"(.*)/__pycache__/([^/.]+)\.[\w.-]+\.pyc")
_LIBRARY_FOLDER = re.compile(r".*/(site|dist)-packages(?=/|$)")


@cache
def of_python_and_arno() -> tuple[str, ...]:
    """Return the starts of the paths of Python's own files and of Arno's, whose versions are recorded apart.

    In an environment that Arno built, they also cover that whole environment, and the worker that came along.
    """
    standard_library = sysconfig.get_path("stdlib")
    starts = [f"{standard_library}/", f"{os.path.dirname(standard_library)}/libpython"]
    for package in ("arno", "arno.catalog", "arno.flows", "arno.tasks"):
        spec = find_spec(package)
        starts += [f"{folder}/" for folder in (spec.submodule_search_locations if spec else None) or ()]
    if activation.this_environment():  # A lock vouches for all that is in it, and the worker's libraries are Arno's.
        starts += [f"{activation.folder_of_this_environment()}/", f"{activation.folder_of_worker()}/"]
    return tuple(starts)


def prepare() -> None:
    """Work out once, in a warm parent, what all its children will need."""
    of_python_and_arno()
    _installations()


@cache
def _installations() -> tuple[str, ...]:
    """Return the folders of this Python and its virtual environment, but no shared prefix such as `/usr`."""
    prefixes = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local", "/"}
    return tuple(f"{prefix}/" for prefix in prefixes)


def named_by_variables() -> tuple[str, ...]:
    """Return the caches and the files of logins that this process's variables point to."""
    paths = (os.environ.get(name, "") for name in _NAMED_BY_VARIABLES)
    return tuple(path.rstrip("/") + "/" for path in paths if path.startswith("/") and path != "/")


def is_systems_own(path: str) -> bool:
    """Tell whether a path belongs to the operating system, to Python itself or to Arno."""
    return bool(_SYSTEM.match(path) or _PYTHONS_START.search(path)) or f"{path}/".startswith(of_python_and_arno())


def is_cache_or_login(path: str) -> bool:
    """Tell whether a path lies in a well-known cache, among Ray's own files, or where credentials are kept."""
    return bool(_ANYWHERE.search(path))


def is_code(path: str) -> bool:
    """Tell whether a file is a script or part of an installation, over which a step's `version` has the say."""
    return bool(_CODE.match(path)) or path.startswith(_installations())


def source_of_compiled(path: str) -> str | None:
    """Return the module that a file in `__pycache__` was compiled from, which is what counts as read."""
    match = _COMPILED_MODULE.fullmatch(path)
    return f"{match[1]}/{match[2]}.py" if match else None


def library_folder(path: str) -> str | None:
    """Return the folder of installed Python packages that a path lies in."""
    match = _LIBRARY_FOLDER.match(path) if "-packages" in path else None
    return match[0] if match else None


def is_beneath(path: str, folder: str) -> bool:
    """Tell whether a path is `folder` itself, or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_installed(path: str) -> bool:
    """Tell whether a file is part of a Python installation or of one of its packages."""
    return path.startswith(_installations()) or bool(library_folder(path))
