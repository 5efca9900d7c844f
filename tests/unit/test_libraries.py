import os
import subprocess
import sys


def test_a_relative_pythonpath_names_the_same_libraries_after_a_change_of_folder(tmp_path):
    (tmp_path / "vendored/solver-1.2.dist-info").mkdir(parents=True)
    program = """
import os
from arno.code import libraries
before = libraries.stamp()
os.chdir("/")
print(libraries.stamp() == before, libraries.installed().get("solver"))
"""
    env = os.environ | {"PYTHONPATH": "vendored"}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True) == "True 1.2\n"
