"""`--detach`: the same command line is carried out by a driver that needs no terminal."""

import argparse

from arno.cli.parser import own_words
from arno.cli.printing import output
from arno.engine.runs import background


def is_wanted(arguments: argparse.Namespace) -> bool:
    """Tell whether the command has `--detach`, and this process is not itself the detached driver."""
    return bool(arguments.detach) and not arguments.starter


def start(arguments: argparse.Namespace) -> int:
    """Repeat the command line in a detached driver, print the id of the run, and return the exit status."""
    own = own_words(arguments.command_line)
    words = [word for word in own if word != "--json"] + arguments.command_line[len(own) :]
    run_id = background.start_module("arno", words, arguments.site)
    announce(arguments, run_id, "goes on by itself on this machine")
    return 0


def announce(arguments: argparse.Namespace, run_id: str, news: str, url: str | None = None) -> None:
    """Print a detached run's id, and how to follow the run. `url` is the page of a run that was handed over."""
    if arguments.json:
        output.document({"id": run_id, "url": url})
        return
    print(f"Run {run_id} {news}.")
    print(f"To follow it: {url or f'arno logs {run_id} --follow'}")
