"""`arno usage` adds up the hours and the storage that were used, and shows how much of each budget is spent."""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from arno import spreadsheet
from arno.catalog import projects
from arno.catalog import usage as used
from arno.catalog.archive import Archive
from arno.cli import common_flags
from arno.cli.printing import output, times
from arno.errors import Refused, choices
from arno.placement.budget import show_hours
from arno.values import counted, show_size

_HEADERS = ("Attempts", "GPU-hours", "Core-hours", "Queue hours", "Reused", "Saved GPU-h", "Saved core-h", "Stored")
_OF_SERVICES = ("Requests", "Prompt tokens", "Answer tokens")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="COLUMNS", help="some of project,user,target,month (all four)")
    parser.add_argument("--month", metavar="YYYY-MM", help="only this month")
    parser.add_argument("--since", metavar="WHEN", help=common_flags.SINCE)
    parser.add_argument("--all-projects", action="store_true", help="cover every project that you may read")
    parser.add_argument("--to", metavar="FILE", help="write CSV to a file")


def usage(arguments: argparse.Namespace) -> None:
    """Print the hours and storage used, grouped as --by asks, and the budgets. With --to, write the rows as CSV."""
    keys = [word.strip() for word in arguments.by.split(",")] if arguments.by else list(used.KEYS)
    if unknown := [word for word in keys if word not in used.KEYS]:
        raise Refused(f"--by cannot take {unknown[0]!r}. {choices(unknown[0], used.KEYS)}")
    if arguments.month and not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", arguments.month):
        raise Refused(f"--month takes a year and a month, as in 2026-03, not {arguments.month!r}.")
    file = arguments.to and spreadsheet.csv_file(arguments.to)
    since = times.since(arguments.since)
    own = Archive(arguments.site)
    archives = projects.find(own, projects.may_read).usable if arguments.all_projects else [own]
    totals: used.Totals = defaultdict(_zeros)
    for archive in archives:
        used.add_up(archive, totals, since)
    rows = _grouped(totals, keys, arguments.month)
    budgets = [budget for archive in archives for budget in _budgets(archive)]
    if file:
        columns = {name: [row[name] for row in rows] for name in (*keys, *used.FIGURES)}
        columns |= {name: [f"{hours:.6f}" for hours in columns[name]] for name in used.FIGURES if "hours" in name}
        output.save(file, spreadsheet.as_csv(columns), is_private=False)
    if arguments.json:
        total = {name: sum(row[name] for row in rows) for name in used.FIGURES}
        output.document({"usage": rows, "total": total, "budgets": budgets})
    elif file:
        print(f"Wrote {counted(len(rows), 'row')} to {Path(file).absolute()}")
    else:
        _print(rows, keys, budgets)


def _zeros() -> dict[str, float]:
    """Return a row of totals in which every figure of usage is 0."""
    return dict.fromkeys(used.FIGURES, 0)


def _grouped(totals: used.Totals, keys: list[str], month: str | None) -> list[dict[str, Any]]:
    """Add up the totals that agree in `keys`, and return the sums as sorted rows. `month` keeps only that month."""
    groups: used.Totals = defaultdict(_zeros)
    for key, figures in totals.items():
        named = dict(zip(used.KEYS, key, strict=True))
        if month is None or named["month"] == month:
            for name, figure in figures.items():
                groups[tuple(named[each] for each in keys)][name] += figure
    in_order = sorted(groups, key=lambda key: [(part is None, part or "") for part in key])
    return [dict(zip(keys, key, strict=True)) | groups[key] for key in in_order]


def _budgets(archive: Archive) -> list[dict[str, Any]]:
    """Return a row for each limit in a project's budgets, with how much is used and how much is left."""
    return [
        {"project": archive.site.project, "target": each.target, "month": each.month}
        | {"unit": unit, "limit": limit, "used": spent, "left": max(0, limit - spent)}
        for each in used.balances(archive)
        for unit, limit, spent, _ in each.limits()
    ]


def _print(rows: list[dict[str, Any]], keys: list[str], budgets: list[dict[str, Any]]) -> None:
    """Print the table of usage, with a total if there are several rows, and then how much of each budget is spent."""

    def cells(row: dict[str, Any]) -> list[str]:
        hours = {name: show_hours(row[name]) for name in used.FIGURES if name.endswith("_hours")}
        shown = hours | {"stored_bytes": show_size(row["stored_bytes"])}
        return [*(row[key] or "-" for key in keys), *(shown.get(name) or f"{row[name]:,}" for name in used.FIGURES)]

    if rows:
        sums = {name: sum(row[name] for row in rows) for name in used.FIGURES}
        total: dict[str, Any] = {**dict.fromkeys(keys, " "), keys[0]: "All", **sums}
        listed = [*rows, total] if len(rows) > 1 else rows
        headers = [*map(str.capitalize, keys), *_HEADERS, *(_OF_SERVICES if sums["requests"] else ())]
        output.table(headers, (cells(row)[: len(headers)] for row in listed))
    else:
        print("Nothing was used.")
    for each in budgets:
        limit = f"{show_hours(each['used'])} of its {show_hours(each['limit'])} {each['unit']}"
        print(f"In {each['month']}, project {each['project']} has used {limit} on {each['target']}.")
