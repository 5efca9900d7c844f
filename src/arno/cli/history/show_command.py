"""`arno show` prints a run's steps, attempts and result, compares several runs, or writes a report in HTML."""

import argparse
import os

from arno.catalog import calls, restricted_reads, run_texts, table
from arno.catalog.archive import Archive
from arno.catalog.naming import release_named, run_of
from arno.cli import common_flags
from arno.cli.history import following
from arno.cli.history.live_calls import LiveCalls
from arno.cli.history.table_command import as_json, print_rows
from arno.cli.printing import output
from arno.cli.printing.run_view import print_run, summary, view
from arno.cli.printing.saving import save_copy
from arno.errors import Refused
from arno.namespace.history import Release, Run
from arno.text import printable
from arno.values import Level


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"{common_flags.RUN}; or a release")
    parser.add_argument("more", nargs="*", metavar="OTHER", help="runs to compare it with")
    parser.add_argument("--html", nargs="?", const="", metavar="FILE", help="write its report as one page")
    parser.add_argument("--note", metavar="TEXT", help="give the run this note; an empty text removes its note")
    following.add_flag(parser, "tell how its calls get on, and show it when it has ended")


def show(arguments: argparse.Namespace) -> int:
    """Print a run, or the run that made a release. Compare runs if several are named, or with --html write a report.

    Reading a restricted run is recorded in the audit trail. A release that no run made is refused, except with --html.
    Return the exit status, which with --follow tells whether the run is done.
    """
    archive = Archive(arguments.site)
    if arguments.note is not None:
        _change_note(archive, arguments)
        return 0
    if arguments.more:
        if arguments.follow:
            raise Refused("--follow takes one run.")
        _compare(archive, arguments)
        return 0
    release = release_named(archive, arguments.run)
    if release and not release.run and arguments.html is None:
        raise Refused(f"{release.label} was published outside a run. See: arno show {release.label} --html")
    name = release.run if release else arguments.run
    run = None if name is None else archive.index.run(name)
    if run and arguments.follow:
        run = following.follow(archive, run, LiveCalls(archive).look, "its result")
    else:
        restricted_reads.record(archive, [run] if run else [], "its result")
    written = {} if arguments.html is None else {"html": _write_report(archive, release or run, arguments.html)}
    if arguments.json:
        output.document((view(archive, run) if run else {}) | written, is_plain=True)
    elif written:
        print(printable(f"Wrote {written['html']}"))
    elif run:
        print_run(view(archive, run))
    return following.exit_status(run) if run and arguments.follow else 0


def _change_note(archive: Archive, arguments: argparse.Namespace) -> None:
    """Give one run the note of `--note`, or take its note away, and say so."""
    if arguments.more or arguments.follow or arguments.html is not None:
        raise Refused("--note changes one run, and shows nothing. Give it by itself, as in: arno show last --note TEXT")
    run = run_of(archive, arguments.run)
    note = run_texts.as_note(arguments.note)
    run_texts.change_note(archive, run, note)
    if arguments.json:
        output.document({"id": run.id, "note": note or None})
    else:
        print(printable(f"Run {run.id} has the note: {note}" if note else f"Run {run.id} has no note."))


def _write_report(archive: Archive, subject: Release | Run | None, file: str) -> str:
    """Write the HTML report of a release or a run, and return its path. An empty `file` means the default name."""
    from arno.catalog.report import report_contents

    if isinstance(subject, Release):
        report = report_contents.of_release(archive, subject)
        file = file or f"{subject.name}-{subject.version}.html"
    else:
        assert subject
        report = report_contents.of_run(archive, subject)
        file = file or f"{subject.id}.html"
    _save(archive, file, report.html, report.sensitivity)
    return os.path.abspath(file)


def _compare(archive: Archive, arguments: argparse.Namespace) -> None:
    """Show the calls of several runs in one table, or with --html write a page that compares the runs.

    Reading a restricted run is recorded in the audit trail.
    """
    from arno.catalog.report import comparison

    named = [run_of(archive, name) for name in [arguments.run, *arguments.more]]
    runs = list({run.id: run for run in named}.values())  # Two names may mean the same run.
    restricted_reads.record(archive, runs, "its result")
    written = {}
    if arguments.html is not None:
        file = arguments.html or f"{'-'.join(run.id for run in runs[:4])}.html"
        page = comparison.of_runs(archive, runs)
        _save(archive, file, page.html, page.sensitivity)
        written["html"] = os.path.abspath(file)
        if not arguments.json:
            print(printable(f"Wrote {written['html']}"))
            return
    rows = table.in_order(calls.rows(archive, [run.id for run in runs]))
    if arguments.json:
        found = {"runs": [summary(archive, run) for run in runs], "rows": [as_json(archive, row) for row in rows]}
        output.document(found | written)
    else:
        print_rows(rows)
        print(f"For differences in code, files and libraries: arno diff {runs[0].id} {runs[-1].id}")


def _save(archive: Archive, file: str, html: bytes, level: Level) -> None:
    """Write an HTML report to a file. A restricted report is made private, and marked as a restricted copy."""
    save_copy(archive.storage, file, html, is_restricted=level == "restricted")
