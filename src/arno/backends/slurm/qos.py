"""Putting figures to a limit that bars a job: what the job asked for, and what its QOS allows."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from arno.backends.slurm.slurm_commands import Commands, rows
from arno.errors import Refused
from arno.system.waiting import Away

_LIMITS = ("MaxWall", "MinTRES", "MaxTRES", "MaxTRESPerNode", "MaxTRESPerUser", "MaxTRESMins")
_SHOWN = ("partition", "account", "qos", "reservation", "constraint", "nodes", "cpus-per-task", "mem", "gres", "time")


class Figures:
    """A writer of the sentences that explain a barred job. It asks Slurm for the limits of each QOS only once."""

    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self.limits: dict[str, str] = {}  # by QOS

    def of(self, flags: Sequence[str]) -> str:
        """Return the sentences that say what a job with these options asked for, and what its QOS allows."""
        options = dict(flag.removeprefix("--").partition("=")[::2] for flag in flags)
        if "time" in options:
            options["time"] += " min"
        asked = ", ".join(f"{name}={options[name]}" for name in _SHOWN if name in options)
        limits = self._limits_of(options["qos"]) if "qos" in options else ""
        sentences = f" It asked for {asked}." if asked else ""
        if limits:
            sentences += f" That QOS has {limits}."
        return sentences

    def _limits_of(self, qos: str) -> str:
        """Return the limits of a QOS as text, or "" if Slurm gives none. Slurm is asked only once for each QOS."""
        if qos not in self.limits:
            self.limits[qos] = ""
            query = ["sacctmgr", "-nP", "show", "qos", f"name={qos}", f"format={','.join(_LIMITS)}"]
            with suppress(Away, Refused):  # accounting may be closed to users
                for row in rows(self.commands.ask(shlex.join(query)), len(_LIMITS)):
                    pairs = zip(_LIMITS, row, strict=True)
                    self.limits[qos] = ", ".join(f"{name} {limit}" for name, limit in pairs if limit)
        return self.limits[qos]
