"""`python -m infra.testbed.mirror` copies real packages to a folder, for the tests and benchmarks that have no network.

It makes `wheels`, a conda channel with R and a later Python, and `python`, which is that Python installed.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlretrieve

from pydantic_core import __version__

from .campus import SERVERS

MIRROR = SERVERS / "mirror"
WHEELS = ("statsmodels", "pandas==2.2.3", "matplotlib", "colorama")
OTHER_PYTHON = "3.12"


def copy_wheels(folder: Path, pydantic_core: str) -> None:
    """Download the wheels for this Python, and the worker's compiled library for the other one."""
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", str(folder)]
    subprocess.run([*pip, *WHEELS], check=True)
    subprocess.run([*pip, "--python-version", OTHER_PYTHON, "--no-deps", f"pydantic-core=={pydantic_core}"], check=True)


def copy_channel(folder: Path, specs: list[str]) -> None:
    """Download the conda packages that each spec needs, and write the lists that make a folder a channel."""
    listings: dict[str, dict] = {name: {} for name in ("noarch", "linux-64", "linux-aarch64")}
    for spec in specs:
        with tempfile.TemporaryDirectory() as unused:
            argv = ["env", "CONDA_OVERRIDE_GLIBC=2.28", "micromamba", "create", "--dry-run", "--json"]
            answer = subprocess.check_output([*argv, "-p", f"{unused}/prefix", "-c", "conda-forge", spec])
        for package in json.loads(answer)["actions"]["LINK"]:
            file = folder / package["subdir"] / package["fn"]
            file.parent.mkdir(parents=True, exist_ok=True)
            if not file.exists():
                urlretrieve(package["url"], file)
            described = {key: value for key, value in package.items() if key not in ("url", "channel")}
            listings[package["subdir"]][package["fn"]] = described
    for name, packages in listings.items():
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "repodata.json").write_text(json.dumps({"info": {"subdir": name}, "packages": packages}))


if __name__ == "__main__":
    top = MIRROR
    copy_wheels(top / "wheels", __version__)
    if not (top / "python").exists():
        copy_channel(top / "conda/conda-forge", ["r-base", f"python={OTHER_PYTHON}"])
        install = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", str(top / "python")]
        subprocess.run([*install, f"python={OTHER_PYTHON}"], check=True)
