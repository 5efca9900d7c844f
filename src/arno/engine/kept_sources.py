"""Keeping a copy of each source of modest size, and reading that copy in a rerun if the original has changed."""

from arno.engine.runs.active_run import ActiveRun
from arno.errors import Refused
from arno.namespace import sources
from arno.namespace.layout import Folder
from arno.namespace.manifests import faults
from arno.ref import Ref

_SOURCES_A_RUN = 10  # One run keeps at most this many times the limit of one source.


def keep(run: ActiveRun, source: Ref) -> None:
    """Copy a source that was just pinned into its own zone, unless it is too large or may hold a secret.

    Nothing is copied while planning, or if the run's copies would exceed ten times the limit of one source. A copy that
    fails removes only what it has written, and raises no error: an OSError gives a warning, and a source that has
    changed gives none.
    """
    artifacts = run.workspace.artifacts
    limit = run.workspace.site.policy.kept_source_limit
    manifest = artifacts.manifest(source)
    size = sum(file.size for file in manifest.files)
    if run.options.planning or not sources.is_modest(manifest, limit):
        return
    with run.lock:
        if source not in run.kept_sources and sum(run.kept_sources.values()) + size > _SOURCES_A_RUN * limit:
            return
        run.kept_sources[source] = size
    try:
        sources.stage(artifacts, source, undo_on_failure=True)
    except (OSError, sources.SourceChanged) as error:  # A step that takes a changed source says so itself.
        if isinstance(error, OSError):
            run.page.warn(f"No copy of a source is kept for reruns: {error.strerror or type(error).__name__}.")


def use_copy_if_changed(run: ActiveRun, source: Ref) -> None:
    """In a rerun, have the flow and its steps read Arno's copy of a source whose original is no longer as recorded.

    Do nothing if no copy was kept, or if the copy is damaged.
    """
    artifacts = run.workspace.artifacts
    folder = Folder(source.address)
    if artifacts.base(source) == folder.out or not (marker := artifacts.storage.stat(folder.staged)):
        return
    try:
        has_changed = bool(sources.differences(artifacts, source.whole(), sources.look(artifacts, source.whole())))
    except (OSError, Refused):
        has_changed = True
    if has_changed and not faults(artifacts.storage, folder.out, artifacts.manifest(source).files, marker.modified):
        name = "A restricted source" if source.sensitivity == "restricted" else artifacts.locate(source.whole())
        run.page.say(f"{name} has changed or is gone, so the rerun reads the copy that was kept")
        artifacts.staged.add(source.address)
