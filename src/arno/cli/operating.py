"""`ui`, `site init` and `site key`."""

import argparse
import sys
import webbrowser
from pathlib import Path

from arno.cli import output
from arno.errors import Refused


def ui(arguments: argparse.Namespace) -> None:
    from arno.engine import server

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


def site_init(arguments: argparse.Namespace) -> None:
    file = Path(arguments.file).absolute()
    try:
        with file.open("x") as new:
            new.write(Path(__file__).with_name("site.toml").read_text())
    except FileExistsError:
        raise Refused(f"{file} is there already, and is left as it is. Give another name.") from None
    if arguments.json:
        output.document({"file": str(file)})
    else:
        print(f"Wrote {file}. Edit it, then: arno site check --site {arguments.file}")


def site_key(arguments: argparse.Namespace) -> None:
    from arno.namespace.signing import Keyring

    keyring = Keyring(None)
    found = {"id": keyring.key_id, "file": str(keyring.public_file)}
    output.document(found) if arguments.json else print(found["file"])
