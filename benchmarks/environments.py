"""Time an environment that Arno builds: what it adds to a call once built, and building it against `uv sync`."""

import hashlib
import os
import re
import shutil
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import arno, command, in_turn, ratios
from infra.testbed.mirror import MIRROR

REPEATS = 5
CALLS = 40
PACKAGES = ["statsmodels", "pandas==2.2.3", "matplotlib"]
_PORT = 18765
_FLOW = f"""
from arno import flow, step

@step
def add(number, salt):
    return number

@flow
def main(calls: int, salt: int, declares: bool = False):
    chosen = add.with_options(packages={PACKAGES}) if declares else add
    for number in range(calls):
        chosen(number, salt)
"""


class IndexServer(ThreadingHTTPServer):
    request_queue_size = 256  # With the usual 5, some of uv's connections would wait a second to be tried again.


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        """Print nothing of a request."""


def write_index(folder: Path) -> None:
    """Write an index of the mirror's wheels, with digests and separate metadata as PyPI has."""
    (folder / "files").mkdir(parents=True)
    for wheel in (MIRROR / "wheels").iterdir():
        shutil.copy(wheel, folder / "files")
        with zipfile.ZipFile(wheel) as archive:
            [metadata] = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            (folder / "files" / f"{wheel.name}.metadata").write_bytes(archive.read(metadata))
        page = folder / "simple" / re.sub(r"[_.]", "-", wheel.name.partition("-")[0]).lower() / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        with page.open("a") as file:
            file.write(f'<a href="/files/{wheel.name}#sha256={digest}" data-core-metadata="true">{wheel.name}</a>')


def run(folder: Path, repeats: int) -> None:
    write_index(folder / "index")
    os.environ.update(UV_DEFAULT_INDEX=f"http://127.0.0.1:{_PORT}/simple", UV_CACHE_DIR=f"{folder}/uv-cache")
    with IndexServer(("127.0.0.1", _PORT), partial(QuietHandler, directory=folder / "index")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            measure(folder, repeats)
        finally:
            server.shutdown()


def measure(folder: Path, repeats: int) -> None:
    """Print the figures, with the index being served."""
    (folder / "flow.py").write_text(_FLOW)
    salts = iter(range(10**6))

    def flow(calls: int, *words: str) -> float:
        return arno("run", folder / "flow.py", "--calls", calls, "--salt", next(salts), *words)[0]

    flow(2)  # This starts Prefect's server.
    flow(2, "--declares")
    print("With the environment built:")
    contenders = {
        "1 call, plain": lambda _: flow(1),
        "1 call, with packages": lambda _: flow(1, "--declares"),
        f"{CALLS} calls, plain": lambda _: flow(CALLS),
        f"{CALLS} calls, with packages": lambda _: flow(CALLS, "--declares"),
    }
    one_plain, one, many_plain, many = in_turn(contenders, repeats).values()
    each_further = ((many - one) - (many_plain - one_plain)) / (CALLS - 1)
    print(f"It adds {1000 * (one - one_plain):.0f} ms to a run's first call.")
    print(f"It adds {1000 * each_further:.0f} ms to each further call.")

    def with_arno(round_: int) -> float:
        """Return how much longer the first run of a new project takes if its step declares the packages."""
        shutil.rmtree(folder / "uv-cache", ignore_errors=True)
        return flow(1, "--declares", "--project", f"cold{round_}") - flow(1, "--project", f"plain{round_}")

    def with_uv(round_: int) -> float:
        """Return how long `uv sync` takes to lock and install the same packages."""
        shutil.rmtree(folder / "uv-cache", ignore_errors=True)
        (project := folder / f"uv{round_}").mkdir()
        lines = [
            "[project]",
            'name = "study"',
            'version = "0"',
            'requires-python = ">=3.11"',
            f"dependencies = {PACKAGES}",
        ]
        (project / "pyproject.toml").write_text("\n".join(lines))
        return command(find_uv_bin(), "sync", "--python", sys.executable, cwd=project)[0]

    print("With no lock, no wheels and no environment:")
    ratios(in_turn({"Arno": with_arno, "uv sync": with_uv}, repeats), "Arno")
