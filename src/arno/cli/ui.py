"""`arno ui`."""

import argparse
import sys
import webbrowser

from arno.cli import output


def ui(arguments: argparse.Namespace) -> None:
    from arno.engine.prefect import server

    found: dict[str, str | None]
    if api := server.configured_url():
        found = {"url": api.rstrip("/").removesuffix("/api"), "password_file": None}
    else:
        found = {"url": (local := server.local()).url, "password_file": str(server.folder() / "password")}
    if arguments.json:
        output.document(found)
    else:
        print(f"The Prefect UI is at {found['url']}")
        if not api:  # the password goes to a person's screen, and never into a file or a log
            print(
                f"Sign in with {local.auth}"
                if sys.stdout.isatty()
                else f"Sign in with the line in {found['password_file']}"
            )
    if arguments.open:
        webbrowser.open(str(found["url"]))
