import os
import shutil
import subprocess
import sys
import zipfile

from support.lab import REPOSITORY, SOURCE_FOLDERS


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
        f"{to}/{f.relative_to(tree / at)}"
        for at, to in SOURCE_FOLDERS.items()
        for f in (tree / at).rglob("*")
        if f.is_file()
    }
    assert packed == sources

    lab.code("@step\ndef where(): return sys.modules['arno'].__file__\n@flow\ndef main(): return where().value")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site-packages")}
    answer = lab.spawn(sys.executable, "-m", "arno", "run", "flow.py", "--json", env=env).wait()
    assert answer.result == str(tmp_path / "site-packages/arno/__init__.py")
