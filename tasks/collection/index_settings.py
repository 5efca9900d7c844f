"""The settings that a collection gets from its flags, and remembers for its next run."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import arno
from arno import ArnoError, Ref, Refused
from arno.documents import Reading, file_formats
from arno.errors import some
from arno.patterns import Choice
from arno.tasks.shared.parameters import Parameters
from arno.tasks.shared.reading import CLUTTER
from arno.values import counted

NO_SHEET = "none"


@dataclass(frozen=True)
class IndexSettings(Parameters):
    """A collection's settings. The fields are named as the flow's parameters, and a new collection has the defaults."""

    source: str | None = None
    sensitivity: Any = "internal"
    include: list[str] | None = None
    exclude: list[str] | None = None
    id_column: str | None = None
    text_columns: list[str] | None = None
    ocr_language: str = "eng"
    chunk_tokens: int | None = None
    precision: Any = "float32"
    server: str | None = None
    max_megabytes: float = 500
    max_seconds: float = 300
    keep: int = 3
    language: str | None = None
    metadata: str | None = None
    metadata_column: str | None = None
    force_ocr: bool = False
    speech_model: str | None = None
    encoding: str | None = None

    @property
    def reading(self) -> Reading:
        """The settings that decide how files are read, with the readers' versions and added suffixes."""
        return Reading(
            id_column=self.id_column,
            text_columns=self.text_columns or (),
            ocr_language=self.ocr_language,
            max_megabytes=float(self.max_megabytes),
            max_seconds=float(self.max_seconds),
            readers=file_formats.reader_versions(),
            force_ocr=self.force_ocr,
            speech_model=self.speech_model,
            added_suffixes=file_formats.added_suffixes(),
            encoding=self.encoding,
        )

    @property
    def choice(self) -> Choice:
        """The choice of the source's files to index. It leaves out a catalogue sheet that lies among the documents."""
        left_out = [*CLUTTER, *(self.exclude or ()), *_sheet_within(self.source, self.metadata)]
        return Choice(self.include or (), left_out, int(self.max_megabytes * 1e6))

    def to_json(self) -> dict[str, Any]:
        """Return the settings with one spelling for each value, so that only a real change makes a release."""
        lists = {name: list(getattr(self, name) or ()) or None for name in ("include", "exclude", "text_columns")}
        limits = {"max_megabytes": float(self.max_megabytes), "max_seconds": float(self.max_seconds)}
        return asdict(self) | lists | limits


def _sheet_within(source: str | None, sheet: str | None) -> list[str]:
    """Return a list with the catalogue sheet's pattern if the sheet lies in the source, and otherwise an empty list."""
    if not (source and sheet):
        return []
    folder = f"{_resolved(source)}/"
    sheet_location = _resolved(sheet)
    if not sheet_location.startswith(folder):
        return []
    return ["/" + glob.escape(sheet_location.removeprefix(folder))]


def _resolved(location: str) -> str:
    """Return a location in one spelling: a URL without a final slash, or a real absolute path."""
    return location.rstrip("/") if "://" in location else os.path.realpath(os.path.expanduser(location))


def last_of(name: str, previous: Ref | None) -> IndexSettings | None:
    """Return the settings of a collection's previous version, or None if they are not known."""
    if not previous:
        return None
    if remembered := previous.value["settings"].get("run"):
        return IndexSettings.among(remembered)
    with suppress(ArnoError):  # A collection of format 1 has its settings only in its run's record.
        catalog = arno.Catalog()
        releases = [row for row in catalog.releases().to_pylist() if row["name"] == name and row["run"]]
        for row in sorted(releases, key=lambda row: -row["version"]):
            given = catalog.parameters(row["run"])
            if "source" in given:
                nodes = {node["id"]: node for node in catalog.lineage(previous).to_pylist()}
                inputs = (nodes[address] for address in nodes[previous.address]["inputs"])
                source = next((node["uri"] for node in inputs if node["kind"] == "source"), None)
                return IndexSettings.among(given | {"source": source})
    return None


def settle(name: str, changes: dict[str, Any], last: IndexSettings | None) -> tuple[IndexSettings, list[str]]:
    """Return the last settings with this run's changes, and a sentence for each change that cannot be made."""
    chosen = replace(last or IndexSettings(), **changes)
    said = []
    if not chosen.source:
        raise Refused(f"The collection {name} has no earlier run to repeat. Say what to index with --source.")
    if last and last.sensitivity == "restricted" and chosen.sensitivity != "restricted":
        said.append(f"The collection is restricted, and stays so: --sensitivity {chosen.sensitivity} cannot lower it.")
        chosen = replace(chosen, sensitivity="restricted")
    if chosen.metadata == NO_SHEET or ("metadata" in changes and not chosen.metadata):
        chosen = replace(chosen, metadata=None, metadata_column=None)
    former = _sheet_within(chosen.source, last.metadata) if last else []
    # The former sheet stays out of the index, since it may describe files that are excluded.
    if former != _sheet_within(chosen.source, chosen.metadata) and former:
        chosen = replace(chosen, exclude=list(dict.fromkeys([*(chosen.exclude or ()), *former])))
    return chosen, said


def contested(
    changes: dict[str, Any], wanted: IndexSettings, before: IndexSettings | None, now: IndexSettings
) -> list[str]:
    """Return the flags of this run that would undo what another run has changed since the settings were `before`."""
    own = wanted.to_json()
    first = (before or IndexSettings()).to_json()
    theirs = now.to_json()
    return [_flag(key) for key in changes if theirs[key] not in (first[key], own[key])]


def differences(now: IndexSettings, last: IndexSettings | None) -> Iterator[str]:
    """Yield a sentence for each setting that differs from the last run's."""
    if not last:
        return
    for key, before in last.to_json().items():
        value = now.to_json()[key]
        if value != before and (before or key != "source"):
            yield f"The setting {_flag(key)} was {_shown(before)} in the last run, and is now {_shown(value)}."


def newly_taken(paths: list[str], now: IndexSettings, last: IndexSettings | None) -> Iterator[str]:
    """Yield a sentence about the files that the last run's patterns left out, and that this run's patterns take."""
    if last and (now.include or None, now.exclude or None) != (last.include or None, last.exclude or None):
        before = last.choice
        if taken := [path for path in paths if not before.reaches(path)]:
            yield f"The last run left out {counted(len(taken), 'file')} that this one takes: {some(taken, 20)}"


def require_patterns_within(paths: list[str], now: IndexSettings) -> None:
    """Refuse a pattern that starts with the source's own folder, and so does not exclude what its author meant."""
    folder = str(now.source).rstrip("/").rpartition("/")[2]
    for pattern in now.exclude or ():
        _, found, rest = f"/{pattern}".rpartition(f"/{folder}/")
        if found and rest and not all(map(Choice(exclude=[f"/{rest}"]).reaches, paths)):
            raise Refused(
                f"Patterns start within the source, so {pattern} does not exclude {rest}. Write it as /{rest}. "
                f"If you do mean an inner folder named {folder}, write that as [{folder[0]}]{folder[1:]}."
            )


def _flag(key: str) -> str:
    """Return the command-line flag for a setting, such as `--id-column` for `id_column`."""
    return f"--{key.replace('_', '-')}"


def _shown(value: Any) -> str:
    """Return a setting's value as a message shows it, such as "on" or "not set"."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list):
        return " ".join(value)
    return "not set" if value is None else str(value)
