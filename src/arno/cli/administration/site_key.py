"""`arno site key`."""

import argparse

from arno.cli.printing import output


def site_key(arguments: argparse.Namespace) -> None:
    from arno.namespace.signing import Keyring

    keyring = Keyring(None)
    found = {"id": keyring.key_id, "file": str(keyring.public_file)}
    output.document(found) if arguments.json else print(found["file"])
