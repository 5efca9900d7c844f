"""The flags and the help texts that several commands share."""

import argparse
from collections.abc import Container

from arno.errors import Refused

RUN = "a run's id, a unique prefix of one, its name in Prefect, or last"
STEP = "only this step, or the call with a label such as 'solve[re=2000]'"
RELEASE = "a release, by default its newest version"
SINCE = "only from a day or a time, as in 2026-03-01, or a span, as in 12h or 30d"
ADMINISTRATOR = "the catalog's URL with the administrator's login, in place of the site's"
SUBJECT = "a run, NAME[@VERSION], a digest, an artifact's URI, or a source's location"


def add_overrides(parser: argparse.ArgumentParser, on: str = "STEP=TARGET") -> None:
    """Add the flags that change one run: where its steps go, what the steps need, and who asked for the run.

    `on` is how the help shows the value of --on.
    """
    parser.add_argument(
        "--on", action="append", default=[], metavar=on, help="send a step to a target; may be repeated"
    )
    parser.add_argument(
        "--needs",
        action="append",
        default=[],
        metavar="STEP.FIELD=VALUE",
        help="change what a step needs; may be repeated",
    )
    parser.add_argument("--conversation", metavar="ID", help="record the conversation that asked for the run")
    parser.add_argument("--tool", metavar="NAME", help="record the tool that asked for the run")


def add_walking_away(parser: argparse.ArgumentParser, taken: Container[str] = ()) -> None:
    """Add the flags for a run that its user will not watch: `--detach`, `--notify` and `--note`.

    `taken` names a flow's parameters. A flow keeps its own `--note` or `--notify`, and Arno's is then `--run-NAME`.
    """
    notify, note = (f"--run-{name}" if name in taken else f"--{name}" for name in ("notify", "note"))
    parser.add_argument("--detach", action="store_true", help="print the run's id, and let the run go on by itself")
    parser.add_argument(
        notify,
        dest="notify",
        metavar="TYPE/NAME",
        help="the Prefect block to tell when the run ends or awaits an approval",
    )
    parser.add_argument(note, dest="note", metavar="TEXT", help="a line of your own about the run, for lists of runs")


def add_upgrade(parser: argparse.ArgumentParser) -> None:
    """Add `--upgrade-packages`, which has the packages resolved anew and the new lock kept."""
    parser.add_argument(
        "--upgrade-packages", action="store_true", help="resolve the declared packages anew, and keep the new lock"
    )


def pairs(words: list[str], flag: str, form: str) -> list[tuple[str, str]]:
    """Split each `NAME=VALUE` that was given to `flag` into a name and a value.

    Refuse a word with no name or no `=`. The refusal shows `form` as the right spelling.
    """
    found = []
    for word in words:
        name, has_value, value = word.partition("=")
        if not (name and has_value):
            raise Refused(f"{flag} takes {form}, not {word!r}.")
        found.append((name, value))
    return found
