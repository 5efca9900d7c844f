"""What a collection is told by its flags, and remembers for its next run."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import arno
from arno import ArnoError, Ref, Refused
from arno.documents import Reading, mended_readers
from arno.patterns import Choice
from arno.tasks.reading import CLUTTER


@dataclass(frozen=True)
class Settings:
    """Named as the flow's parameters, and with their defaults."""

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

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> "Settings":
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})

    @property
    def reading(self) -> Reading:
        limits = float(self.max_megabytes), float(self.max_seconds)
        reading = Reading(self.id_column, self.text_columns or (), self.ocr_language, *limits, mended_readers())
        return replace(reading, force_ocr=self.force_ocr, speech_model=self.speech_model)

    @property
    def choice(self) -> Choice:
        """A catalogue sheet that lies among the documents is not one of them."""
        left_out = [*CLUTTER, *(self.exclude or ())]
        if self.source and self.metadata:
            folder, sheet = f"{_resolved(self.source)}/", _resolved(self.metadata)
            if sheet.startswith(folder):
                left_out.append("/" + glob.escape(sheet.removeprefix(folder)))
        return Choice(self.include or (), left_out, int(self.max_megabytes * 1e6))

    def to_json(self) -> dict[str, Any]:
        """One spelling for each, so that only a real change makes a release."""
        lists = {name: list(getattr(self, name) or ()) or None for name in ("include", "exclude", "text_columns")}
        return (
            asdict(self) | lists | {"max_megabytes": float(self.max_megabytes), "max_seconds": float(self.max_seconds)}
        )


def _resolved(location: str) -> str:
    return location.rstrip("/") if "://" in location else os.path.realpath(os.path.expanduser(location))


def last_of(name: str, previous: Ref | None) -> Settings | None:
    if not previous:
        return None
    if remembered := previous.value["settings"].get("run"):
        return Settings.among(remembered)
    with suppress(ArnoError):  # a collection of format 1 has them only in the record of its run
        catalog = arno.Catalog()
        releases = [row for row in catalog.releases().to_pylist() if row["name"] == name and row["run"]]
        for row in sorted(releases, key=lambda row: -row["version"]):
            if "source" in (given := catalog.parameters(row["run"])):
                nodes = {node["id"]: node for node in catalog.lineage(previous).to_pylist()}
                inputs = (nodes[address] for address in nodes[previous.address]["inputs"])
                source = next((node["uri"] for node in inputs if node["kind"] == "source"), None)
                return Settings.among(given | {"source": source})
    return None


def settle(name: str, given: Settings, last: Settings | None) -> tuple[Settings, list[str]]:
    """The settings of this run, and a sentence for each that was kept although it was not given."""
    if not given.source:
        if not (last and last.source):
            raise Refused(f"The collection {name} has no earlier run to repeat. Say what to index with --source.")
        usual = asdict(Settings())
        return replace(last, **{key: value for key, value in asdict(given).items() if value != usual[key]}), []
    said = []
    for key in ("include", "exclude"):  # to forget one would publish what it kept out
        if last and getattr(last, key) and getattr(given, key) is None:
            given = replace(given, **{key: getattr(last, key)})
            said.append(
                f"The last run had {_flag(key)} {_shown(getattr(last, key))}, which this one was not given. "
                f"It still holds. To lift it, give {_flag(key)} '[]'."
            )
    if last and last.sensitivity == "restricted" != given.sensitivity:
        given = replace(given, sensitivity="restricted")
        said.append("The last run had --sensitivity restricted, which this one was not given. It still holds.")
    return given, said


def differences(now: Settings, last: Settings | None) -> Iterator[str]:
    for key, before in last.to_json().items() if last else ():
        if (value := now.to_json()[key]) != before and (before or key != "source"):
            yield f"The setting {_flag(key)} was {_shown(before)} in the last run, and is now {_shown(value)}."


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    return "not set" if value is None else " ".join(value) if isinstance(value, list) else str(value)
