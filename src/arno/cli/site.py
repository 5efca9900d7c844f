"""`arno site init` and `arno site key`."""

import argparse
from pathlib import Path

from arno.cli import output
from arno.errors import Refused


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
