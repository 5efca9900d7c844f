"""The job that `arno site check` sends to each target."""

import sys

from arno import host
from arno.engine.step import step
from arno.version import __version__


@step(version=1, reuse=False)
def probe() -> dict[str, object]:
    return {
        "arno": __version__,
        "python": sys.version.split()[0],
        "arch": host.arch(),
    }
