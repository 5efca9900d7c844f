"""The testbed runs Debian 12's own Slurm 22.05, or Slurm 24.11 where ARNO_TEST_SLURM says so."""

import os
import platform
import secrets
import subprocess
from pathlib import Path

from . import isolation

NEWER = Path(os.environ.get("ARNO_TESTBED_SLURM", "/opt/arno-testbed/slurm-24.11"))


def prepare(folder: Path) -> list[str]:
    """Set up the chosen release of Slurm, and return the lines of configuration that each daemon needs.

    Release 24.11 is mounted over 22.05, in this mount namespace alone.
    """
    if os.environ.get("ARNO_TEST_SLURM") != "24.11":
        return ["AuthType=auth/none"]
    if not isolation.has_own_mounts():
        raise SystemExit("Slurm 24.11 runs only in the tests, which have a mount namespace of their own.")
    key = folder / "slurm.key"
    if not key.exists():
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(1024))
        (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        for program in (NEWER / "programs").iterdir():
            own = Path("/usr/sbin" if program.name.startswith("slurm") else "/usr/bin", program.name)
            subprocess.run(["mount", "--bind", program, own], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run"], check=True)
        for name in ("slurm", "slurmctld", "slurmdbd"):  # These folders hold the sockets of auth/slurm.
            Path("/run", name).mkdir()
    return ["AuthType=auth/slurm", f"PluginDir={NEWER}/usr/lib/{platform.machine()}-linux-gnu/slurm-wlm"]
