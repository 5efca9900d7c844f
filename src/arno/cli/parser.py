"""The commands and their flags."""

import argparse
from typing import Any, NoReturn

from arno.errors import Refused
from arno.version import __version__

RUN = "a run's id, a unique prefix of one, its name in Prefect, or last"
STEP = "only this step, or the call with a label such as 'solve[re=2000]'"
WHERE = "keep the documents with a value, a range such as 1860..1890, or a pattern such as letters/*"
RERANK = "order the first 20 hits again with a cross-encoder: the default one, or a hub name or a folder"
RELEASE = "a release, by default its newest version"
SINCE = "only from a day or a time, as in 2026-03-01, or a span, as in 12h or 30d"
ADMINISTRATOR = "the catalog's URL with the administrator's login, in place of the site's"
_WITH_VALUE = (["--site"], ["--project"])


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message}. See: {self.prog} --help")


def _common(parser: argparse.ArgumentParser) -> None:
    absent = argparse.SUPPRESS  # so that they work both before and after the command
    parser.add_argument("--json", action="store_true", default=absent, help="print one JSON document")
    parser.add_argument("--site", dest="site_file", metavar="FILE", default=absent, help="the site file (or ARNO_SITE)")
    parser.add_argument("--project", metavar="NAME", default=absent, help="the project (or ARNO_PROJECT)")


def add_overrides(parser: argparse.ArgumentParser, on: str = "STEP=TARGET") -> None:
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


def build() -> Parser:
    top = Parser(prog="arno", description="Research pipelines across a desk, a Ray pool and Slurm, with lineage.")
    top.add_argument("--version", action="version", version=f"arno {__version__}")
    _common(top)
    commands = top.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, handler: str, summary: str, under: Any = commands, open_ended: bool = False) -> Parser:
        """An `open_ended` command parses the rest of its flags itself, and gives its own help."""
        parser: Parser = under.add_parser(name, help=summary, description=summary, add_help=not open_ended)
        parser.set_defaults(command=handler, open_ended=open_ended)
        _common(parser)
        return parser

    def group(name: str, summary: str) -> Any:
        return commands.add_parser(name, help=summary, description=summary).add_subparsers(
            required=True, metavar="COMMAND"
        )

    add_overrides(command("demo", "demo:demo", "run the research flow on a small real corpus"))
    command("run", "run:run", "run a flow: research, index, sweep, tune, annotate, or FILE.py:FLOW", open_ended=True)
    command("exec", "exec:execute_command", "run one command as a step, with no flow", open_ended=True)
    command("plan", "plan:plan", "show what a run would reuse, and where the rest would go", open_ended=True)
    command("place", "place:place", "ask the placement policy", open_ended=True)

    sub = command("search", "search:search", "search a release")
    sub.add_argument("name", metavar="NAME[@VERSION]", help=RELEASE)
    sub.add_argument("query", metavar="QUERY", help="the words or the question to look for")
    sub.add_argument("-k", type=int, default=10, help="how many hits (10)")
    sub.add_argument("--where", action="append", default=[], metavar="FIELD=VALUE", help=WHERE)
    sub.add_argument(
        "--mode", choices=("vector", "keyword", "hybrid"), help="unset is hybrid for a collection, and else vector"
    )
    sub.add_argument("--operators", action="store_true", help='read "exact phrases", prefix* and -excluded')
    sub.add_argument("--passages", action="store_true", help="give every passage with the words, and their total")
    sub.add_argument("--offset", type=int, default=0, metavar="N", help="pass over the first N hits")
    sub.add_argument("--facet", action="append", default=[], metavar="FIELD", help="count the hits by a field's values")
    sub.add_argument("--rerank", nargs="?", const=True, default=False, metavar="MODEL", help=RERANK)
    sub = command("releases", "releases:releases", "list releases")
    sub.add_argument("name", nargs="?", metavar="NAME", help="only the versions of this name")
    sub = command("get", "get:get", "copy a release's parts, or the files of a run's calls, to a folder")
    sub.add_argument("name", metavar="NAME[@VERSION]|RUN", help=f"{RELEASE}; or a run")
    sub.add_argument("part", nargs="?", metavar="PART|STEP", help=f"only this part; of a run, {STEP}")
    sub.add_argument("--to", metavar="FOLDER", help="a new or empty folder (NAME-VERSION, or RUN-STEP)")

    command("runs", "runs:runs", "list runs").add_argument("-n", type=int, default=20, help="how many (20)")
    sub = command("show", "show:show", "show a run's steps, attempts and result")
    sub.add_argument("run", metavar="RUN", help=f"{RUN}; or a release")
    sub.add_argument("more", nargs="*", metavar="OTHER", help="runs to compare it with")
    sub.add_argument("--html", nargs="?", const="", metavar="FILE", help="write its report as one page")
    sub = command("table", "table:table", "list calls with their arguments, values and last metrics")
    sub.add_argument("runs", nargs="*", metavar="RUN", help="only these runs, and not all of the project's")
    sub.add_argument("--step", metavar="NAME", help=STEP)
    sub.add_argument("--where", action="append", default=[], metavar="CONDITION", help="as in 're > 500 and converged'")
    sub.add_argument("--sort", action="append", default=[], metavar="COLUMN", help="lowest first; may be repeated")
    sub.add_argument("--descending", action="store_true", help="highest first")
    sub.add_argument("-n", type=int, help="how many rows (50 on the terminal, and otherwise all)")
    sub.add_argument("--to", metavar="FILE", help="write every column to a .csv or .parquet file")
    sub = command("debug", "debug:debug", "repeat one call in this terminal, with a debugger, and record nothing")
    sub.add_argument("run", metavar="RUN", help=RUN)
    sub.add_argument("step", nargs="?", metavar="STEP", help="a step or a label; by default the first call that failed")
    sub.add_argument("--present-code", action="store_true", help="use the code as it is now, and not as recorded")
    sub.add_argument("--from-checkpoint", action="store_true", help="let it restore the call's newest checkpoint")
    sub.add_argument("--to", metavar="FOLDER", help="keep the files that it writes, in a new or empty folder")
    sub = command("logs", "logs:logs", "print the logs of a run's steps")
    sub.add_argument("run", metavar="RUN", help=RUN)
    sub.add_argument("step", nargs="?", metavar="STEP", help=STEP)
    sub.add_argument("--item", type=int, metavar="N", help="only this call of a map, counting from 0")
    sub.add_argument("--failed", action="store_true", help="only the calls that failed")
    sub = command("resume", "resume:resume", "continue a run from its recorded code")
    sub.add_argument("run", metavar="RUN", help=RUN)
    add_overrides(sub)
    command("cancel", "cancel:cancel", "stop a run and its jobs").add_argument("run", metavar="RUN", help=RUN)

    what = "a run, NAME[@VERSION], a digest, an artifact's URI, or a source's location"
    sub = command("lineage", "lineage:lineage", "show what something was made from, or what was made from it")
    sub.add_argument("what", metavar="WHAT", help=what)
    sub.add_argument("--down", action="store_true", help="show what was made from it")
    sub.add_argument("--svg", metavar="FILE", help="draw it")
    sub = command("diff", "diff:diff", "name what differs between two runs or releases")
    sub.add_argument("a", metavar="A", help="the earlier run or release")
    sub.add_argument("b", metavar="B", help="the later one")
    sub = command("rerun", "rerun:rerun", "run the recorded code on the recorded inputs, and compare")
    sub.add_argument("run", metavar="RUN", help=f"{RUN}; or a release")
    sub.add_argument("--from", dest="first", metavar="STEP", help="keep the recorded outputs of the steps before it")
    sub.add_argument("--set", action="append", default=[], metavar="PARAMETER=VALUE", help="change a parameter")
    sub.add_argument("--tolerance", type=float, help="how far numbers may differ and be equivalent (0.0001)")
    sub.add_argument(
        "--ignore", action="append", default=[], metavar="PATTERN", help="files not to compare, such as '*.pdf'"
    )
    sub.add_argument("--requirements", metavar="FILE", help="where to write the recorded library versions")
    add_overrides(sub)
    sub = command("verify", "verify:verify", "check bytes and signatures along a whole ancestry, or the audit trail")
    sub.add_argument("what", nargs="?", metavar="WHAT", help=f"{what}; with none, the audit trail")
    sub.add_argument("--since", metavar="WHEN", help=f"of the audit trail, {SINCE}")
    sub = command("export", "export:export", "write a run as OpenLineage events or an RO-Crate")
    sub.add_argument("run", metavar="RUN", help=f"{RUN}; or a release")
    sub.add_argument(
        "--format", choices=("openlineage", "rocrate"), default="openlineage", help="what to write (openlineage)"
    )
    sub.add_argument("--to", metavar="PATH", help="the file or folder to write")
    sub = command("gc", "gc:gc", "show, and on request delete, the files that can be made again or are given up")
    action = sub.add_mutually_exclusive_group()
    action.add_argument("--delete", action="store_true", help="mark them, and delete those marked long enough ago")
    action.add_argument("--pin", metavar="RUN", help="keep a run's files for good")
    action.add_argument("--unpin", metavar="RUN", help="undo that")
    sub.add_argument(
        "--give-up", action="append", default=[], metavar="RUN", help="let this run's results go too; may be repeated"
    )
    sub.add_argument("--give-up-old", action="store_true", help="give up every unpinned run that is past --keep-days")
    sub.add_argument("--keep-days", type=float, default=30, help="how long all that a run used or made is kept (30)")
    sub.add_argument("--grace-hours", type=float, default=24, help="between marking and deleting (24)")
    sub.add_argument("--all-projects", action="store_true", help="act on every project that you may write")
    sub = command("withdraw", "withdraw:withdraw", "erase data and all that was made from it, and keep it out")
    sub.add_argument(
        "what",
        nargs="?",
        metavar="WHAT",
        help="a file, a folder, a digest, an artifact's URI or a withdrawal's id; with none, list the withdrawals",
    )
    sub.add_argument("--reason", default="", help="recorded and signed")
    sub.add_argument("--yes", action="store_true", help="erase; without it, only show what would go")
    sub.add_argument("--all-projects", action="store_true", help="act on every project that you may write")
    sub.add_argument("--lift", action="store_true", help="let withdrawn contents in again; it takes a reason")
    sub = command("audit", "audit:audit", "list who did what, and when")
    sub.add_argument("--since", metavar="WHEN", help=SINCE)
    sub.add_argument("--user", metavar="NAME", help="only what this person did")
    sub.add_argument("--what", metavar="WHAT", help="only of a release's name, a run, a request or an action")
    sub.add_argument("--csv", action="store_true", help="print CSV")
    sub.add_argument("--to", metavar="FILE", help="write CSV to a file")
    sub = command("usage", "usage:usage", "add up the hours and the storage that were used, and show the budgets")
    sub.add_argument("--by", metavar="COLUMNS", help="some of project,user,target,month (all four)")
    sub.add_argument("--month", metavar="YYYY-MM", help="only this month")
    sub.add_argument("--since", metavar="WHEN", help=SINCE)
    sub.add_argument("--all-projects", action="store_true", help="cover every project that you may read")
    sub.add_argument("--to", metavar="FILE", help="write CSV to a file")
    catalog = group("catalog", "look after the catalog")
    command("rebuild", "catalog:rebuild", "restore the catalog from the namespace", catalog)
    sub = command("migrate", "catalog:migrate", "bring a shared catalog's tables up to this version", catalog)
    sub.add_argument("--isolate", action="store_true", help="also let each login see only its own projects")
    sub.add_argument("--catalog", metavar="URL", help=ADMINISTRATOR)
    sub = command("approve", "approve:approve", "list the requests that wait for approval, or answer one")
    sub.add_argument("id", nargs="?", metavar="ID", help="the request to approve; with none, list them")
    sub.add_argument("--reason", default="", help="recorded with the answer")
    sub.add_argument("--refuse", action="store_true", help="refuse it instead")
    sub.add_argument("--show", action="store_true", help="show the request and its answer")
    sub.add_argument("--all", action="store_true", help="list the requests that were answered too")

    sub = command("serve", "serve:serve", "run the built-in flows and scheduled collections as Prefect deployments")
    sub.add_argument("file", nargs="?", metavar="FILE", help="the collections to keep indexed")
    sub.add_argument("--flow", action="append", default=[], metavar="FILE.py:FLOW", help="serve this flow too")
    sub.add_argument("--limit", type=int, default=4, help="how many runs at once (4)")
    sub.add_argument("--leave-jobs", action="store_true", help="on TERM, leave the runs for the next start to take up")
    sub.add_argument(
        "--reports", metavar="[HOST:]PORT", help="with no portal, where to serve the reports (on loopback)"
    )
    sub.add_argument("--reports-url", metavar="URL", help="the address that readers reach them at, behind a proxy")
    sub = command("portal", "portal:portal", "serve the collections, releases and runs to browsers and agents")
    sub.add_argument("--port", type=int, help="where to listen (8400, or a free port if that is taken)")
    sub.add_argument("--host", default="127.0.0.1", help="the address to listen at (127.0.0.1)")
    sub.add_argument("--url", help="the address that readers reach it at, in place of the site's portal.url")
    sub.add_argument("--stdio", action="store_true", help="serve the MCP tools to the program that starts this one")
    sub = command("ui", "ui:ui", "give the address and password of the Prefect UI")
    sub.add_argument("--open", action="store_true", help="open it in a browser")
    site = group("site", "write or check a site file")
    sub = command("init", "site:site_init", "write a commented site file", site)
    sub.add_argument("file", nargs="?", default="site.toml", metavar="FILE", help="where to write it (site.toml)")
    sub.add_argument(
        "--from-slurm",
        nargs="?",
        const="",
        metavar="HOST",
        help="take the targets from Slurm, here or on a login node; quote HOST together with any options for ssh",
    )
    command("key", "site:site_key", "give the file of your public key, for the trusted_keys folder", site)
    sub = command("check", "site_check:site_check", "try each zone, the catalog and each target", site)
    sub.add_argument("--mend", action="store_true", help="give your files in each zone the access of its root")
    sub = command("project", "site_project:site_project", "set a project up: its folders, role and settings", site)
    sub.add_argument("name", metavar="NAME", help="the project")
    sub.add_argument("--group", help="the Unix group that gets its folders, and whose members join it")
    sub.add_argument("--restricted-group", metavar="GROUP", help="a narrower group for its restricted zone")
    sub.add_argument("--member", action="append", default=[], metavar="USER", help="let in a user; may be repeated")
    sub.add_argument("--remove", action="append", default=[], metavar="USER", help="take a user out of its role")
    sub.add_argument("--catalog", metavar="URL", help=ADMINISTRATOR)
    return top


def own_words(words: list[str]) -> list[str]:
    """Without the command that `arno exec` is to run."""
    before = words[: words.index("--")] if "--" in words else words
    names = [word for n, word in enumerate(before) if word[:1] != "-" and before[n - 1 : n] not in _WITH_VALUE]
    return before if names[:1] == ["exec"] else words


def parse(words: list[str]) -> argparse.Namespace:
    top, own = build(), own_words(words)
    arguments, rest = top.parse_known_args(
        own, argparse.Namespace(json=False, site_file=None, project=None, command=None)
    )
    arguments.program = words[len(own) + 1 :]
    if not arguments.command:
        top.print_help()
        top.exit(2 if rest else 0)
    if rest and not arguments.open_ended:
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.rest = rest
    return arguments


def pairs(words: list[str], flag: str, form: str) -> list[tuple[str, str]]:
    if wrong := [word for word in words if not word.partition("=")[0] or "=" not in word]:
        raise Refused(f"{flag} takes {form}, not {wrong[0]!r}.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words)]
