import os
import re
import shutil
import subprocess
import sys
import zipfile

from lab import REPOSITORY

FOLDERS = {"src/arno": "arno", "flows": "arno/flows", "tasks": "arno/tasks", "catalog": "arno/catalog"}


def test_a_wheel_built_from_the_sdist_holds_every_file_and_runs(lab, tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(
        REPOSITORY, tree, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*venv*")
    )
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", tree], check=True, capture_output=True)
    with zipfile.ZipFile(next(tree.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site-packages")
        packed = {name for name in wheel.namelist() if name.startswith("arno/")}
    sources = {
        f"{to}/{f.relative_to(tree / at)}" for at, to in FOLDERS.items() for f in (tree / at).rglob("*") if f.is_file()
    }
    assert packed == sources

    lab.code("@step\ndef where(): return sys.modules['arno'].__file__\n@flow\ndef main(): return where().value")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site-packages")}
    answer = lab.spawn(sys.executable, "-m", "arno", "run", "flow.py", "--json", env=env).wait()
    assert answer.result == str(tmp_path / "site-packages/arno/__init__.py")


LAYERS = ["cli", "flows", "tasks", "engine", "placement backends catalog worker", "code", "namespace"]


def test_imports_point_one_way():
    def rank(module):
        return next((n for n, names in enumerate(LAYERS) if module.split(".")[1] in names.split()), len(LAYERS))

    against = set()
    for folder, package in FOLDERS.items():
        for file in (REPOSITORY / folder).rglob("*.py"):
            own = f"{package}/{file.relative_to(REPOSITORY / folder).with_suffix('')}".replace("/", ".")
            imported = re.findall(r"(?m)^ *from (arno\.[\w.]+) import", file.read_text())
            against |= {(own, name.split(".")[1]) for name in imported if rank(name) < rank(own)}
    # The package names its public parts, a Ref resolves where it is read, and a warm parent loads what steps import.
    entry_points = {pair for pair in against if pair[0] in ("arno.__init__", "arno.__main__")}
    assert against - entry_points == {("arno.ref", "namespace"), ("arno.worker.nursery", "engine")}
