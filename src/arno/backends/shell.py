"""Commands here or over ssh. Every word is quoted, so a user's text stays text."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from arno.host import home
from arno.site import Environment, Target
from arno.waiting import Away

TIMEOUT_SECONDS = 30.0
_WITHHELD = (
    "SLURM_",
    "SBATCH_",
    "SRUN_",
    "SQUEUE_",
    "SACCT_",
    "SINFO_",
    "SCANCEL_",
    "PREFECT_",
    "RAY_AUTH_",
    "PGPASSWORD",
    "ARNO_JOB",
)


def withheld() -> set[str]:
    """This process's variables that would change a job, or hand it the driver's secrets."""
    return {name for name in os.environ if name.startswith(_WITHHELD) and name.isidentifier()} - {"SLURM_CONF"}


def environment() -> dict[str, str]:
    hidden = withheld()
    return {name: value for name, value in os.environ.items() if name not in hidden}


def path(text: str) -> str:
    """A path for a script, in which only a leading `~` is expanded."""
    return '"$HOME"' + shlex.quote(text[1:]) if text.startswith("~/") else shlex.quote(text)


def default_environment(target: Target) -> Environment:
    return target.envs.get("default") or Environment(
        python="python3" if target.ssh or target.address else sys.executable
    )


def worker_lines(env: Environment, arguments: str) -> list[str]:
    """Bash that sets an environment up and becomes the worker. -P keeps the working folder off sys.path.

    `arguments` is already quoted.
    """
    worker = f"exec {path(env.python)} -P -m arno.worker {arguments}"
    return [*(["set -e", *env.setup, "set +e"] if env.setup else []), "export PYTHONHASHSEED=0", worker]


class Shell:
    def __init__(self, name: str, ssh: Sequence[str]) -> None:
        self.name, self.ssh = name, ssh

    def run(self, script: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Raises `Away` if there is no answer; the command may have run all the same."""
        argv = ["bash", "-c", script]
        if self.ssh:
            sockets = home() / "ssh"
            sockets.mkdir(parents=True, exist_ok=True, mode=0o700)
            shared = ["-o", "ControlMaster=auto", "-o", f"ControlPath={sockets}/%C", "-o", "ControlPersist=20"]
            options = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=10"]
            fits = len(bytes(sockets)) < 48 and " " not in str(sockets)  # a socket's path holds about 104 bytes
            argv = ["ssh", *options, *(shared if fits else []), *self.ssh, shlex.join(argv)]
        try:
            # In a session of its own, so that Ctrl-C cannot cut a submission in half.
            done = subprocess.run(
                argv,
                input=stdin,
                env=environment(),
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise Away(f"{self.name} gave no answer in {TIMEOUT_SECONDS:g} s") from None
        if self.ssh and done.returncode == 255:
            raise Away(f"ssh to {self.name} failed: {last_line(done.stderr)}")
        return done


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
