"""`arno place` says where a step with some needs would run, and why."""

import argparse
import os

from arno.cli.parser import Parser
from arno.cli.printing import output
from arno.engine.scheduler.bytes_to_move import with_moves_of_locations
from arno.engine.scheduler.placing import decide, with_budgets
from arno.engine.workspace import Workspace
from arno.errors import Refused
from arno.needs import Needs
from arno.placement import policy
from arno.values import LEVELS, counted


def add_needs(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `Needs`, and --sensitivity."""
    for name, field in Needs.model_fields.items():
        action = "store_true" if field.annotation is bool else "store"
        parser.add_argument(
            f"--{name.replace('_', '-')}", action=action, default=argparse.SUPPRESS, help=field.description
        )
    parser.add_argument("--sensitivity", choices=LEVELS, default="internal", help="of its data (internal)")


def needs_of(given: argparse.Namespace) -> Needs:
    """Return the `Needs` that the parsed flags of `add_needs` describe."""
    return Needs(**{name: value for name, value in vars(given).items() if name in Needs.model_fields})


def flags() -> Parser:
    """Return the parser of the flags of `arno place`."""
    parser = Parser(prog="arno place", description="Say where a step with these needs would run, and why.")
    add_needs(parser)
    parser.add_argument("--env", default="default", help="the environment that it runs in")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="LOCATION",
        help="a file, a folder or a URI that it reads, which a staged target would have to be sent",
    )
    parser.add_argument("--offline", action="store_true", help="ask no target, and take each to be idle")
    return parser


def place(arguments: argparse.Namespace) -> None:
    """Print where a step with the given needs would run, and each target's reason. Refuse if no target would do.

    With --offline, no target is asked, and each is taken to be idle.
    """
    given = flags().parse_args(arguments.rest)
    needs = needs_of(given)
    request = policy.PlacementRequest(needs, given.sensitivity, given.env)
    workspace = Workspace(arguments.site)
    if given.input:
        request = with_moves_of_locations(workspace, request, list(map(_without_name, given.input)))
    decision = (
        policy.place(with_budgets(workspace, request), workspace.site) if given.offline else decide(workspace, request)
    )
    if arguments.json:
        output.document(decision)
    if not decision.target:
        raise Refused(policy.refusal("The step", request, workspace.site, decision))
    if not arguments.json:
        print(f"{decision.target}, {counted(decision.nodes, 'node')}\n")
        rows = []
        for verdict in decision.considered:
            eligible = "yes" if verdict.eligible else "no"
            rows.append((verdict.target, "chosen" if verdict.target == decision.target else eligible, verdict.reason))
        output.table(("Target", "Eligible", "Reason"), rows)


def _without_name(given: str) -> str:
    """Return the location of an input, which may be written `NAME=LOCATION` as for `arno exec`."""
    name, _, location = given.partition("=")
    return location if location and name.isidentifier() and not os.path.lexists(given) else given
