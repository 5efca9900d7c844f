"""The table of commands. A command's module is imported only when it is used, so that `arno --help` is quick."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Command:
    """One command. If it has flags of its own, its module has a function `add_flags(parser)`."""

    name: str  # The words that follow `arno`.
    module_name: str  # The module within `arno.cli`.
    function_name: str
    summary: str
    parses_own_flags: bool = False  # Such a command finds its words in `arguments.rest`, and gives its own help.
    needs_site: bool = True

    @property
    def module(self) -> ModuleType:
        """The module that holds the command, which is imported on first use."""
        return import_module(f"arno.cli.{self.module_name}")

    @property
    def function(self) -> Callable[[argparse.Namespace], int | None]:
        """The function that carries the command out, and returns its exit status unless that is 0."""
        return getattr(self.module, self.function_name)

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add the command's flags to `parser`, unless the command parses its own flags or has none."""
        if self.parses_own_flags:
            return
        if add := getattr(self.module, "add_flags", None):
            add(parser)


GROUPS = {
    "service": "serve a model, and roll a new one out",
    "catalog": "look after the catalog",
    "site": "write or check a site file",
}
COMMANDS = (
    Command("demo", "running.demo_command", "demo", "run the research flow on a small real corpus"),
    Command(
        "run",
        "running.run_command",
        "run",
        "run a flow: research, index, sweep, tune, annotate, service, assistant, or FILE.py:FLOW",
        parses_own_flags=True,
    ),
    Command(
        "exec",
        "running.exec_command",
        "execute_command",
        "run one command as a step, with no flow",
        parses_own_flags=True,
    ),
    Command(
        "plan",
        "running.plan_command",
        "plan",
        "show what a run would reuse, and where the rest would go",
        parses_own_flags=True,
    ),
    Command("place", "running.place_command", "place", "ask the placement policy", parses_own_flags=True),
    Command(
        "service start",
        "serving.service_start_command",
        "start_or_promote",
        "serve a model, or give a running service a candidate or new settings",
    ),
    Command("service list", "serving.service_list_command", "list_services", "show how the services are doing"),
    Command("service key", "serving.service_key_command", "key", "make, list or revoke keys for the API"),
    Command(
        "service promote",
        "serving.service_start_command",
        "start_or_promote",
        "make a service's candidate its main model",
    ),
    Command(
        "service rollback",
        "serving.service_stop_command",
        "rollback",
        "drop a service's candidate, or go back to its previous model",
    ),
    Command(
        "service stop", "serving.service_stop_command", "stop", "stop a service, once its open requests are answered"
    ),
    Command("search", "history.search_command", "search", "search a release"),
    Command("ask", "history.ask_command", "ask", "answer a question from a collection, with citations"),
    Command("releases", "history.releases_command", "releases", "list releases"),
    Command("get", "history.get_command", "get", "copy a release's parts, or the files of a run's calls, to a folder"),
    Command("runs", "history.runs_command", "runs", "list runs"),
    Command("show", "history.show_command", "show", "show a run's steps, attempts and result"),
    Command("table", "history.table_command", "table", "list calls with their arguments, values and last metrics"),
    Command(
        "debug",
        "running.debug_command",
        "debug",
        "repeat one call in this terminal, with a debugger, and record nothing",
    ),
    Command("logs", "history.logs_command", "logs", "print the logs of a run's steps"),
    Command("resume", "running.resume_command", "resume", "continue a run from its recorded code"),
    Command("cancel", "running.cancel_command", "cancel", "stop a run and its jobs"),
    Command(
        "lineage", "history.lineage_command", "lineage", "show what something was made from, or what was made from it"
    ),
    Command("diff", "history.diff_command", "diff", "name what differs between two runs or releases"),
    Command("rerun", "running.rerun_command", "rerun", "run the recorded code on the recorded inputs, and compare"),
    Command(
        "verify",
        "history.verify_command",
        "verify",
        "check bytes and signatures along a whole ancestry, or the audit trail",
    ),
    Command("export", "history.export_command", "export", "write a run as OpenLineage events or an RO-Crate"),
    Command(
        "gc",
        "stewardship.gc_command",
        "gc",
        "show, and on request delete, the files that can be made again or are given up",
    ),
    Command(
        "withdraw",
        "stewardship.withdraw_command",
        "withdraw",
        "erase data and all that was made from it, and keep it out",
    ),
    Command("audit", "stewardship.audit_command", "audit", "list who did what, and when"),
    Command(
        "usage",
        "history.usage_command",
        "usage",
        "add up the hours and the storage that were used, and show the budgets",
    ),
    Command(
        "catalog rebuild", "administration.catalog_rebuild_command", "rebuild", "restore the catalog from the namespace"
    ),
    Command(
        "catalog migrate",
        "administration.catalog_migrate_command",
        "migrate",
        "bring a shared catalog's tables up to this version",
    ),
    Command(
        "approve", "stewardship.approve_command", "approve", "list the requests that wait for approval, or answer one"
    ),
    Command(
        "serve",
        "administration.serve_command",
        "serve",
        "run the built-in flows and scheduled collections as Prefect deployments",
    ),
    Command(
        "portal",
        "administration.portal_command",
        "portal",
        "serve the collections, releases and runs to browsers and agents",
    ),
    Command(
        "ui", "administration.ui_command", "ui", "give the address and password of the Prefect UI", needs_site=False
    ),
    Command(
        "site init", "administration.site_init_command", "site_init", "write a commented site file", needs_site=False
    ),
    Command(
        "site key",
        "administration.site_key_command",
        "site_key",
        "give the file of your public key, for the trusted_keys folder",
        needs_site=False,
    ),
    Command(
        "site check", "administration.site_check_command", "site_check", "try each zone, the catalog and each target"
    ),
    Command(
        "site project",
        "administration.site_project_command",
        "site_project",
        "set a project up: its folders, role and settings",
    ),
)
