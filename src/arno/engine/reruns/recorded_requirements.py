"""Writing the library versions of a recorded run as requirements files."""

import re
from pathlib import Path

from arno.engine.reruns.rerun import Rerun
from arno.namespace import packages


def write_requirements(again: Rerun, file: Path) -> list[Path]:
    """Write the versions of the run that is being repeated to `file` and beside it, and return all the files.

    `file` has the driver's versions, except where a step that declares no packages imported another. The lock of each
    other step goes into a file of its own, whose name ends with the step's.
    """
    versions = dict(again.start.libraries)
    steps_by_lock: dict[str, str] = {}
    for record in again.records:
        if record.spec.lock:
            steps_by_lock.setdefault(record.spec.lock, record.spec.step)
        else:
            versions |= record.outcome.libraries
    lines = [f"# Run {again.start.id}, on Python {versions.pop('python')}."]
    lines.append("# Arno is not on PyPI: install this version of it from its repository first.")
    lines += [f"{name}=={versions[name]}" for name in sorted(versions, key=lambda name: (name != "arno", name))]
    texts = {file: "\n".join(lines) + "\n"}
    for digest, step in steps_by_lock.items():
        beside = file.with_stem(f"{file.stem}-{re.sub(r'[^A-Za-z0-9_-]+', '-', step)[:80]}")
        if beside in texts:  # One step was called with several declarations.
            beside = beside.with_stem(f"{beside.stem}-{digest[:12]}")
        texts[beside] = packages.load_lock(again.workspace.storage, digest).as_requirements()
    file.parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text)
    return list(texts)
