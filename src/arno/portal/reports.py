"""The stored report of a release, as the portal shows it."""

from fastapi.responses import HTMLResponse, Response

from arno.errors import Withdrawn
from arno.namespace import layout, releases, withheld
from arno.namespace.history import Release
from arno.portal.library import Library
from arno.portal.refusals import NotFound

# A report is not signed, so whoever may write the zone could have put a script in it.
_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",  # Otherwise a withdrawal would not reach a cached copy.
}


def report(library: Library, release: Release) -> Response:
    """Return a release's stored HTML report, with headers that keep scripts from running.

    Raise `Withdrawn` if a withdrawal reaches the release or is erasing its run, and `NotFound` if there is no report.
    """
    if library.is_being_withdrawn(release):
        raise Withdrawn(f"{release.label} was withdrawn.")
    if withheld.now(library.storage).covers_run(release.run):  # A report shows the whole of its run.
        raise Withdrawn(f"The run that published {release.label} used data that was withdrawn.")
    try:
        page = library.storage.read(layout.report(releases.locate(library.storage, release.label)))
    except FileNotFoundError:
        raise NotFound(f"There is no report of {release.label}.") from None
    return as_response(page)


def as_response(page: bytes) -> Response:
    """Return a report's HTML, with headers that keep scripts from running."""
    return HTMLResponse(page, headers=_HEADERS)
