"""`arno site init` writes a commented site file, and can take the targets from Slurm."""

import argparse
import shlex
from pathlib import Path

from arno.cli.printing import output
from arno.errors import Refused


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="site.toml", metavar="FILE", help="where to write it (site.toml)")
    parser.add_argument(
        "--from-slurm",
        nargs="?",
        const="",
        metavar="HOST",
        help="take the targets from Slurm, here or on a login node; quote HOST together with any options for ssh",
    )


def site_init(arguments: argparse.Namespace) -> None:
    """Write a new site file from the template, with Slurm's partitions if asked. Refuse to overwrite a file."""
    file = Path(arguments.file).absolute()
    text = Path(__file__).with_name("site.toml").read_text()
    if file.exists():
        raise Refused(f"{file} is there already, and is left as it is. Give another name.")
    targets: list[str] = []
    if arguments.from_slurm is not None:
        text, targets = _with_slurm(text, arguments.from_slurm)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x") as new:
        new.write(text)
    if arguments.json:
        output.document({"file": str(file), "targets": targets})
    else:
        found = f", with the targets {', '.join(targets)}" if targets else ""
        print(f"Wrote {file}{found}. Edit it, then: arno site check --site {arguments.file}")


def _with_slurm(template: str, login: str) -> tuple[str, list[str]]:
    """Return the template with a target added for each usable Slurm partition, and the names of the targets.

    `login` holds the words for ssh, or is empty to ask Slurm on this machine. Refuse if no partition is usable.
    """
    from arno.backends.slurm.discovery import DiscoveredCluster

    if login.endswith(".toml"):
        raise Refused(f"--from-slurm takes a host, so put the file first: arno site init {login} --from-slurm")
    tables, passed_over = DiscoveredCluster(shlex.split(login)).targets()
    if not tables:
        raise Refused(" ".join(["Slurm shows no partition that you can use.", *passed_over]))
    notes = [
        "The partitions that you can use, as Slurm describes them. Delete those that you do not want.",
        *passed_over,
    ]
    if login:
        notes.append("Their nodes must reach the zones above, and envs.default.python must be a Python with Arno.")
    found = "".join(f"## {note}\n" for note in notes) + "\n".join(table.text(name) for name, table in tables.items())
    top = template.replace("As it stands it is this machine alone: remove", "Remove")
    return f"{top}\n{found}", list(tables)
