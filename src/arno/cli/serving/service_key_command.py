"""`arno service key` makes, lists and revokes keys for the API."""

import argparse
import sys

from arno.catalog.archive import Archive
from arno.cli.printing import output
from arno.collection.assistants import rollouts
from arno.errors import Refused
from arno.namespace import services
from arno.services import keys
from arno.site.portal_settings import OWNER
from arno.values import Level


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the service, assistant or server that the key is for")
    parser.add_argument(
        "--for", dest="person", metavar="PERSON", help="make it for someone else, with the site's limits"
    )
    parser.add_argument("--groups", nargs="+", default=[], metavar="GROUP", help="the groups that its holder is in")
    parser.add_argument("--list", action="store_true", help="list the keys that are in force")
    parser.add_argument("--revoke", metavar="WHICH", help="end a key, given by its id, or all the keys of a person")


def key(arguments: argparse.Namespace) -> None:
    """Make a key for the named service and print its secret, or with --list or --revoke act on the existing keys."""
    archive = Archive(arguments.site)
    if arguments.list or arguments.revoke:
        _list_or_revoke(arguments, archive)
        return
    if not arguments.name:
        raise Refused("Name the service that the key is for, or give --list or --revoke.")
    if arguments.person is not None and not (arguments.person.strip() and arguments.person.isprintable()):
        raise Refused("--for takes a person's name, as the portal would know them: usually their email address.")
    level: Level = "internal"
    if rollout := rollouts.find(archive, arguments.name):
        level = rollout.sensitivity
    elif arguments.name not in archive.site.inference:
        level = services.load_plan(archive.storage, archive.keyring, arguments.name).sensitivity
    groups = set(arguments.groups) - {OWNER} if arguments.person else {OWNER, *arguments.groups}
    secret, stored = keys.issue(archive, arguments.person or archive.user, groups, archive.user, arguments.name, level)
    if arguments.json:
        output.document({"key": secret, "id": stored.id, "user": stored.user, "expires": stored.expires})
        return
    print(secret)
    if not groups:
        output.warning(
            "Its holder is in no group, so it opens only what is open to all or to them by name. See --groups."
        )
    if sys.stdout.isatty():
        lasts = f"It lasts until {output.when(stored.expires)}, and will not be shown again."
        print(f"{lasts} To end it: arno service key --revoke {stored.id}", file=sys.stderr)


def _list_or_revoke(arguments: argparse.Namespace, archive: Archive) -> None:
    """Print the keys in force, or revoke those that --revoke names. NAME leaves out the keys of other services."""
    found = [each for each in keys.listed(archive) if arguments.name in (None, each.service) or not each.service]
    if arguments.revoke:
        found = keys.named(found, arguments.revoke)
        for each in found:
            keys.revoke(archive, each, archive.user)
    if arguments.json:
        output.document({"keys": [each.model_dump(exclude={"digest", "format"}) | {"id": each.id} for each in found]})
    elif arguments.revoke:
        print("\n".join(f"Revoked the key {each.id} of {each.user}." for each in found))
    elif found:
        rows = (
            (each.id, each.user, each.service or "any", output.when(each.expires), ", ".join(each.groups))
            for each in found
        )
        output.table(("Key", "Person", "Service", "Expires", "Groups"), rows)
    else:
        print("No key is in force.")
