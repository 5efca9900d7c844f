"""Preparing the rerun of a bundle, in a small site of its own under the user's home."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from arno.catalog.bundles import opening
from arno.catalog.bundles.contents import folder_name
from arno.catalog.bundles.inventory import CheckedFolder
from arno.engine.reruns.rerun import Rerun
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused, some
from arno.namespace import layout, release_folders, trees
from arno.namespace.signing import Keyring, signer_of
from arno.site.site_file import Site
from arno.system import host


@dataclass(frozen=True)
class BundleRerun:
    """The rerun of a bundle that has been verified and opened. None of the bundle's code has run yet."""

    rerun: Rerun
    folder: Path  # Where the bundle is opened.
    author: str  # A sentence that says whose code it is.

    def save_results(self) -> Path | None:
        """Copy the files that the rerun made into the folder `results`, which gets a subfolder for each call.

        Whatever `results` held before is deleted. Return that folder, or None if no call made a file.
        """
        workspace = self.rerun.workspace
        results = self.folder / "results"
        trees.discard(results)
        for call in workspace.index.calls(str(self.rerun.options.run_id)):
            if call.output and workspace.artifacts.files(call.output):
                folder = results / folder_name(call.title or call.name)
                if folder.exists():
                    folder = folder.with_name(f"{folder.name}~{call.position}")
                release_folders.copy(workspace.artifacts, call.output, folder)
        return results if results.exists() else None


def prepare(bundle: CheckedFolder, own_site: Site, first: str | None, ignore: Sequence[str]) -> BundleRerun:
    """Verify a bundle, copy it into the user's home, and return its rerun. `first` and `ignore` are as for `Rerun`.

    Raise Damaged if the bundle does not verify. Refuse a bundle that lacks an input, unless `first` is given.
    """
    if faults := [finding for finding in opening.verify(bundle) if finding.fails]:
        raise Damaged(f"The bundle does not verify, so none of it is run. {faults[0].uri}: {faults[0].detail}")
    present = {file.path for file in bundle.present}
    lacking = [file.path for file in bundle.inventory.files if file.is_input and file.path not in present]
    if lacking and not first:
        raise Refused(
            f"The rerun needs {some(lacking, 5)}, which the bundle only names. Get that from its author, and put it at "
            "that path in the bundle. Or start from a later step, with --from."
        )
    folder = Path(os.path.realpath(host.home() / "bundles" / f"{bundle.inventory.run}-{bundle.signer[:8]}"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    workspace = Workspace(opening.open_in(folder, bundle, own_site.packages, copies=True).site)
    again = Rerun(workspace, bundle.inventory.run, first, ignore)
    _move_into(folder, again)
    again.replay.copied_sources = opening.sources_of(bundle)
    return BundleRerun(again, folder, _author_of(again, own_site))


def _move_into(folder: Path, again: Rerun) -> None:
    """Have a rerun work in the opened bundle's stand-in for its author's folders, and never in those themselves."""
    start = again.start
    places = {"folder": opening.original_in(folder, start.folder)}
    if start.code_folder:
        places["code_folder"] = opening.original_in(folder, start.code_folder)
    for place in places.values():
        os.makedirs(place, exist_ok=True)
    again.start = again.options.recorded = start.model_copy(update=places)
    for number, pin in enumerate(again.replay.pinned):
        if pin.location.startswith("/"):
            again.replay.pinned[number] = pin.model_copy(update={"location": opening.original_in(folder, pin.location)})


def _author_of(again: Rerun, own_site: Site) -> str:
    """Return a sentence that says who signed for a run's code, and whether anything but the bundle vouches for that."""
    workspace = again.workspace
    level = "restricted" if again.start.is_restricted else "internal"
    key_id = signer_of(workspace.storage, layout.run_start(workspace.root(level), again.earlier.id))  # type: ignore[arg-type]
    keyring = Keyring(own_site.trusted_keys)
    if key_id in keyring.site_keys:
        whose = f"which your site knows as that of {keyring.person(key_id)}"
    elif key_id in keyring.trusted:
        whose = "which is your own"
    else:
        whose = "for which only the bundle itself vouches"
    return f"This is the code of {again.earlier.user}, signed with the key {key_id[:16]}, {whose}."
