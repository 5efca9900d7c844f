"""`arno site key` prints the path of the user's public key, which belongs in the site's trusted_keys folder."""

import argparse

from arno.cli.printing import output


def site_key(arguments: argparse.Namespace) -> None:
    """Print the path of the user's public key, first making the key if there is none."""
    from arno.namespace.signing import Keyring

    keyring = Keyring(None)
    found = {"id": keyring.key_id, "file": str(keyring.public_file)}
    if arguments.json:
        output.document(found)
    else:
        print(found["file"])
