"""Resolving conda packages with micromamba, for each architecture, whichever this machine has."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from arno.environments.indexes import without_addresses
from arno.errors import Refused
from arno.namespace.packages import CondaPackage, PackageFile
from arno.site.site_file import Site
from arno.values import Arch

OLDEST_GLIBC = "2.28"  # Packages are chosen to run on this C library, which is that of Red Hat 8.
_SUBDIRECTORIES = {"amd64": "linux-64", "arm64": "linux-aarch64"}
_CUDA = {"amd64": "12.9", "arm64": "13.0"}  # A GB10 needs CUDA 13.


def micromamba() -> Path:
    """Return the path of this machine's micromamba, and refuse if it has none."""
    # Its own installer makes `micromamba` a function of the shell, and names the program in a variable.
    beside = os.path.dirname(os.environ.get("MAMBA_EXE", ""))
    found = shutil.which("micromamba") or (beside and shutil.which("micromamba", path=beside))
    if not found:
        raise Refused(
            "Conda packages need micromamba on the machine that runs the flow. Install it, and put it on PATH."
        )
    return Path(found)


def solve(specs: Sequence[str], channels: Sequence[str], arch: Arch, site: Site) -> dict[CondaPackage, str]:
    """Return the packages that some specs resolve to on an architecture, in the order to install them, with addresses.

    Whether CUDA is there is decided by the site's targets, and not by the machine that resolves.
    """
    has_gpus = any(target.gpus and target.arch == arch for target in site.targets.values())
    variables = {"CONDA_OVERRIDE_GLIBC": OLDEST_GLIBC, "CONDA_OVERRIDE_CUDA": _CUDA[arch] if has_gpus else ""}
    if site.packages.conda_server:
        variables["MAMBA_CHANNEL_ALIAS"] = site.packages.conda_server
    with tempfile.TemporaryDirectory(prefix="arno-conda-") as folder:
        file = Path(folder, "environment.yml")
        named = list(map(os.path.expandvars, channels)) or ["conda-forge"]
        file.write_text(yaml.safe_dump({"channels": [*named, "nodefaults"], "dependencies": list(specs)}))
        argv = [str(micromamba()), "create", "--dry-run", "--json", "--yes", "--prefix", f"{folder}/prefix"]
        argv += ["--platform", _SUBDIRECTORIES[arch], "--file", str(file)]
        done = subprocess.run(argv, env=variables | os.environ, capture_output=True, errors="replace")
    answer = json.loads(done.stdout) if done.stdout.lstrip().startswith("{") else {}
    if done.returncode or not answer.get("success"):
        problems = "; ".join(answer.get("solver_problems", ())) or done.stderr.strip()[-600:]
        raise Refused(without_addresses(problems))
    return {_package_of(entry): entry["url"] for entry in answer.get("actions", {}).get("LINK", ())}


def _package_of(entry: dict) -> CondaPackage:
    """Return a package as a lock has it, given micromamba's description."""
    if not entry.get("sha256"):
        raise Refused(f"The channel gives no SHA-256 for {entry['fn']}")
    return CondaPackage(
        name=entry["name"],
        version=entry["version"],
        build=entry["build"],
        file=PackageFile(name=entry["fn"], sha256=entry["sha256"]),
        is_for_python=any(needed.split()[0] == "python" for needed in entry.get("depends", ())),
    )


def unpack(package: Path, folder: Path) -> None:
    """Unpack a conda package into a folder."""
    subprocess.run([micromamba(), "package", "extract", package, folder], capture_output=True, check=True)
