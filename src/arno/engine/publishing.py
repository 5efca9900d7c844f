"""`publish`, `summarize` and `declassify`: the ways that data leaves a flow."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from arno.encoding import encode
from arno.engine import futures
from arno.engine.runs import active_run as runs
from arno.errors import Refused, some
from arno.namespace import sources, storable
from arno.namespace.history import Release
from arno.ref import Ref
from arno.values import as_name, highest

if TYPE_CHECKING:
    from arno.namespace.artifacts import Artifacts


def publish(
    name: str,
    parts: Mapping[str, Ref],
    scores: Any = None,
    keep: int | None = None,
    *,
    replacing: Mapping[str, Ref] | None = None,
) -> str:
    """Make an immutable, numbered release, and return its label, as in `name@3`.

    `parts` names Refs, of which at least one must hold a file or a value. A source among them is copied. `scores` is
    JSON, which the report, the run's page and `arno releases` show. With `keep`, `arno gc` spares only that many
    earlier versions. If the newest version has the same parts, scores and `keep`, no new version is made.

    A flow that builds on the newest version reads it with `release(name, missing_ok=True)`, and passes those parts as
    `replacing`. If another run has published other parts since, nothing is published, and `Superseded` is raised.

    ```python
    model = train(source("examples/texts"))
    label = publish("papers", {"model": model}, scores={"accuracy": 0.9})
    ```
    """
    from arno.engine import releasing
    from arno.engine.workspace import Workspace

    if isinstance(name, str):
        name = name.strip()
    name = as_name(name, "release")
    if keep is not None and keep < 0:
        raise Refused(f"keep is {keep}; give the number of earlier versions to keep.")
    run = runs.find()
    if run:
        if isinstance(parts, Mapping):
            parts = futures.resolve(dict(parts))
        run.check()
        run.save_calls()
    if not isinstance(parts, Mapping) or not all(isinstance(ref, Ref) for ref in parts.values()):
        raise Refused("publish takes a name and a dict of Refs, as in publish('survey', {'counts': counted}).")
    if not parts:
        raise Refused(f"There is nothing to publish as {name}: publish was given no parts.")
    if run and run.options.planning:
        return name
    if run and run.options.replay:  # A rerun never makes a new version of a release.
        return run.published.setdefault(name, run.options.replay.labels.get(name, name))
    workspace = run.workspace if run else Workspace(patient=True)
    for part, ref in parts.items():
        if as_name(part, "part of a release") == "model.sig":
            raise Refused("A part cannot be named model.sig, which is the release's signature.")
        if workspace.artifacts.files(ref) and workspace.artifacts.manifest(ref).changing:
            raise Refused(f"The part {part} is a listing, whose files may change. Publish a source or a step's output.")
        _require_storable(workspace.artifacts, part, ref)
    if not any(_holds_something(workspace.artifacts, ref) for ref in parts.values()):
        raise Refused(
            f"There is nothing to publish as {name}: no file and no value is in {some(list(parts), 5)}. "
            "A step's result is the files that it writes to ctx.out, and the value that it returns."
        )
    draft = Release(
        project=workspace.site.project,
        name=name,
        version=0,
        parts={part: sources.keep(workspace.artifacts, ref) for part, ref in parts.items()},
        scores=encode(scores, "The scores"),
        sensitivity=highest([run.floor if run else "public", *(ref.sensitivity for ref in parts.values())]),
        run=run.id if run else None,
        user=run.entry.user if run else workspace.user,
        created=time.time(),
        keep=keep,
    )
    if draft.sensitivity == "restricted":
        from arno.engine.approving import approved

        if run:
            run.restrict()
        approval = approved(workspace, run, "publish", subjects=draft.parts, to=name, reason="")
        draft = draft.model_copy(update={"approval": approval})
    label = releasing.append(workspace, draft, replacing).label
    if run:
        run.published[name] = label
        run.reports[label] = draft.sensitivity == "restricted"
        if draft.sensitivity != "restricted":
            run.page.scored(label, scores)
    return label


def require_publishable(*inputs: Ref | None) -> None:
    """Refuse now if what the flow makes from `inputs` will be restricted, and nobody could approve publishing it.

    `publish` would refuse for the same reason, but only after the work was done. An input that is None is ignored.

    ```python
    notes = source("/vast/clinical/notes", "restricted")
    require_publishable(notes)
    ```
    """
    from arno.engine import approving

    run = runs.require("require_publishable")
    if not all(ref is None or isinstance(ref, Ref) for ref in inputs):
        raise Refused("require_publishable takes the Refs that a release will be made from.")
    levels = [run.floor, *(ref.sensitivity for ref in inputs if ref)]
    will_publish = not (run.options.planning or run.options.replay)
    if will_publish and ("restricted" in levels or run.options.restricts_calls):
        approving.require_approvers(run.workspace, run)


def _require_storable(artifacts: "Artifacts", part: str, ref: Ref) -> None:
    """Refuse a part that has a file which lies too deep, or whose name is not UTF-8.

    Such a file could not be fetched again, or named in the release's signature. The refusal names no restricted file.
    """
    names = [file.path for file in artifacts.files(ref)]
    try:
        storable.require_shallow(names)
        storable.require_utf8(names, "a release")
    except Refused as refusal:
        if ref.sensitivity == "restricted":
            raise Refused(f"The part {part} has a file that lies too deep, or whose name is not UTF-8.") from None
        raise Refused(f"The part {part} cannot be published. {refusal}") from None


def _holds_something(artifacts: "Artifacts", ref: Ref) -> bool:
    """Tell whether a part has a file or a value. The value of an artifact does not belong to a path within it."""
    if artifacts.files(ref):
        return True
    return not ref.subpath and artifacts.manifest(ref).value is not None


def summarize(text: str, attention: Iterable[str] = (), notify: bool = False) -> None:
    """Say what came of the run. The terminal and the run's page in Prefect show this in place of the bare result.

    `attention` lists what someone should look into. A later call adds to an earlier one. The summary is stored with the
    result, and stays out of Prefect if the result is restricted. With `notify`, the summary is also sent to a
    schedule's `notify`.

    ```python
    summarize("Read 118 of 120 files.", attention=["Two files are damaged."])
    ```
    """
    lines = [attention] if isinstance(attention, str) else list(attention)
    if not all(isinstance(each, str) for each in (text, *lines)):
        raise Refused("summarize takes a text, and a list of texts for what needs attention.")
    run = runs.find()
    if not run:
        raise Refused("summarize was called outside a flow. Call it within a function decorated with arno.flow.")
    run.summary += text.splitlines()
    run.attention += lines
    run.page.notifies |= notify


def declassify(ref: Ref, to: str, reason: str) -> Ref:
    """Copy an artifact to the less sensitive zone `to`, and return the Ref of the copy.

    The run waits until one of the site's approvers has agreed.

    ```python
    scrubbed = scrub(source("/vast/clinical/notes"))
    clean = declassify(scrubbed, "internal", "names and dates are removed")
    ```
    """
    from arno.engine import approving

    return approving.declassify(runs.require("declassify"), ref, to, reason)
