"""The lower bounds in pyproject.toml are true."""

import subprocess

import pytest

from infra.testbed import lowest
from support.lab import REPOSITORY, unavailable

VERSIONS = "import sys, importlib.metadata as m; print(*(f'{name}=={m.version(name)}' for name in sys.argv[1:]))"


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_unit_tests_pass_with_the_lowest_versions_that_are_allowed():
    if not lowest.PINS.exists():
        unavailable("The lowest versions are not installed. Run: python -m infra.testbed.lowest")
    pins = lowest.PINS.read_text().split()
    names = [pin.partition("==")[0] for pin in pins]
    assert subprocess.check_output([lowest.PYTHON, "-c", VERSIONS, *names], text=True).split() == pins

    command = [lowest.PYTHON, "-m", "pytest", "-q", "--tb=short", "-m", "not long and not slow", "tests/unit"]
    ended = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert ended.returncode == 0, (ended.stdout + ended.stderr)[-10_000:]
