"""Running Slurm's commands, free of the variables that would change what they do."""

import subprocess
from collections.abc import Sequence

from arno.backends import shell
from arno.errors import Refused
from arno.system.waiting import Away

_SCRUB = (
    "for v in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@} ${!SINFO_@} ${!SCANCEL_@}; do "
    'case $v in SLURM_CONF | SLURM_CONF_SERVER) ;; *) unset "$v" ;; esac; done; '
)


class Commands:
    def __init__(self, name: str, ssh: Sequence[str]) -> None:
        self.name = name
        self.shell = shell.Shell(name, ssh)

    def run(self, script: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run a script with Slurm's variables unset. Refuse if one of its commands is not installed."""
        done = self.shell.run(_SCRUB + script, stdin)
        if done.returncode == 127:
            said = shell.last_line(done.stderr)
            raise Refused(f"{self.name}: {said}. Set its ssh key to the cluster's login node.")
        return done

    def ask(self, script: str) -> str:
        """Run a script and return its output. Raise `Away` if it fails."""
        if (done := self.run(script)).returncode:
            raise Away(f"{self.name}: {shell.last_line(done.stderr)}")
        return done.stdout


def rows(text: str, columns: int) -> list[list[str]]:
    """Split each line at `|` into `columns` cells, and drop a line that has fewer. The last cell may hold `|` too."""
    found = ([cell.strip() for cell in line.split("|", columns - 1)] for line in text.splitlines())
    return [row for row in found if len(row) == columns]
