"""The job that `arno site check` sends to each target."""

import sys

from arno import __version__, host
from arno.engine.steps import step


@step(version=1, reuse=False)
def probe() -> dict[str, object]:
    return {
        "arno": __version__,
        "python": sys.version.split()[0],
        "arch": host.arch(),
    }
