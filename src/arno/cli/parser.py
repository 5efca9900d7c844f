"""Parsing a command line. `commands.py` lists the commands, and each adds its own flags."""

import argparse
from typing import Any, NoReturn

from arno.cli.commands import COMMANDS, GROUPS, Command
from arno.errors import Refused
from arno.version import __version__

_FLAGS_WITH_A_VALUE = ("--site", "--project")


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and raises `Refused` in place of exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"allow_abbrev": False, **options})
        self.unloaded_command: Command | None = None

    def load_flags(self) -> None:
        """Add the flags of this parser's command, which means importing that command."""
        if self.unloaded_command:
            self.unloaded_command.add_flags(self)
            self.unloaded_command = None

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Import the command and add its flags, then parse as `argparse` does."""
        self.load_flags()
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """Raise `Refused` with a pointer to --help, where `argparse` would print the usage and exit."""
        raise Refused(f"{message}. See: {self.prog} --help")


def _add_global_flags(parser: argparse.ArgumentParser) -> None:
    """Add --json, --site and --project, which every command takes."""
    absent = argparse.SUPPRESS  # With no default, the flags work both before and after the command.
    parser.add_argument("--json", action="store_true", default=absent, help="print one JSON document")
    parser.add_argument("--site", dest="site_file", metavar="FILE", default=absent, help="the site file (or ARNO_SITE)")
    parser.add_argument("--project", metavar="NAME", default=absent, help="the project (or ARNO_PROJECT)")


def build() -> Parser:
    """Return the parser of `arno`, with a parser for each command beneath it."""
    top = Parser(prog="arno", description="Research pipelines across a desk, a Ray pool and Slurm, with lineage.")
    top.add_argument("--version", action="version", version=f"arno {__version__}")
    _add_global_flags(top)
    subcommands = {"": top.add_subparsers(title="commands", metavar="COMMAND")}
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group not in subcommands:
            group_parser = subcommands[""].add_parser(group, help=GROUPS[group], description=GROUPS[group])
            subcommands[group] = group_parser.add_subparsers(required=True, metavar="COMMAND")
        parser = subcommands[group].add_parser(
            name, help=command.summary, description=command.summary, add_help=not command.parses_own_flags
        )
        parser.set_defaults(command=command)
        parser.unloaded_command = command
        _add_global_flags(parser)
    return top


def own_words(words: list[str]) -> list[str]:
    """Return the words of a command line that are for Arno, without the program that `arno exec` is to run."""
    if "--" not in words:
        return words
    before = words[: words.index("--")]
    # The command's name is the first word that is neither a flag nor a flag's value.
    for previous, word in zip(["", *before], before, strict=False):
        if not word.startswith("-") and previous not in _FLAGS_WITH_A_VALUE:
            return before if word == "exec" else words
    return words


def parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line. The result's `command` is a `Command`, and its `program` has the words after `--`.

    With no command, print the help and exit. An unknown word is refused, unless the command parses its own flags and so
    gets the word in `rest`.
    """
    top = build()
    own = own_words(words)
    defaults = argparse.Namespace(json=False, site_file=None, project=None, command=None)
    arguments, rest = top.parse_known_args(own, defaults)
    arguments.command_line = words
    arguments.program = words[len(own) + 1 :]
    if not arguments.command:
        top.print_help()
        top.exit(2 if rest else 0)
    if rest and not arguments.command.parses_own_flags:
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.rest = rest
    return arguments
