"""`arno show`."""

import argparse
import os
from functools import partial

from arno.catalog.archive import Archive
from arno.catalog.naming import release_named
from arno.cli import output
from arno.cli.run_view import print_run, view
from arno.errors import Refused
from arno.namespace.history import Release, Run
from arno.text import printable


def show(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.site)
    release = release_named(archive, arguments.run)
    if release and not release.run and arguments.html is None:
        raise Refused(f"{release.label} was published outside a run. See: arno show {release.label} --html")
    name = release.run if release else arguments.run
    run = None if name is None else archive.index.run(name)
    written = {} if arguments.html is None else {"html": _write_report(archive, release or run, arguments.html)}
    if arguments.json:
        output.document((view(archive, run) if run else {}) | written, is_plain=True)
    elif written:
        print(printable(f"Wrote {written['html']}"))
    elif run:
        print_run(view(archive, run))


def _write_report(archive: Archive, subject: Release | Run | None, file: str) -> str:
    from arno.catalog.report import gathering

    if isinstance(subject, Release):
        found, file = gathering.of_release(archive, subject), file or f"{subject.name}-{subject.version}.html"
    else:
        assert subject
        found, file = gathering.of_run(archive, subject), file or f"{subject.id}.html"
    page, private = found.html, found.sensitivity == "restricted"
    with open(file, "wb", opener=partial(os.open, mode=0o600 if private else 0o666)) as sink:
        if private and os.path.isfile(file):
            os.fchmod(sink.fileno(), 0o600)  # it may have been there before
        sink.write(page)
    return os.path.abspath(file)
