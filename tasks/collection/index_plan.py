"""Planning what a run of the index flow has to do. This runs in the flow, on digests alone."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import arno
from arno import Ref, Refused
from arno.collection.parts import Collection
from arno.documents import Reading
from arno.errors import Withdrawn
from arno.models import hub
from arno.models.inference_server import server_named
from arno.tasks.collection import compaction, inventory, layers, missing_tools
from arno.tasks.collection import index_settings as remembering
from arno.tasks.collection.index_settings import IndexSettings
from arno.tasks.collection.layers import Layers
from arno.tasks.shared import indexes, languages, reading_tools
from arno.tasks.shared.models import pin_model
from arno.values import within

# Trained for retrieval in Italian and English among others, with a 512-token window, under Apache 2.0.
DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
MAX_SHARED_ARTIFACTS = 64


@dataclass(frozen=True)
class IndexPlan:
    """What a run of the index flow starts from, which settings it has, and which files it must read."""

    chosen: IndexSettings
    announcements: list[str]  # sentences on how this run's settings differ from the last run's
    documents: Ref
    sheet: Ref | None
    model: Ref
    server: dict[str, Any] | None
    settings: dict[str, Any]  # as the collection records them
    state: str  # a digest of the files and the settings
    previous: Ref | None
    layers: Layers  # what can be kept of the previous release
    confirmed: bool
    retry: bool
    installed: set[str]  # the tools that files have waited for, and that are there now
    unread: list[str]
    is_current: bool  # the previous release already has this state

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that decide how files are read, in the form that steps take."""
        return self.settings["reading"]

    @property
    def earlier(self) -> Ref | None:
        """The previous list of files, if the earlier texts that it may keep have to be cut or embedded again."""
        if self.previous and not all(self.layers.values()) and (self.previous / "collection").is_intact():
            return self.previous / "collection/files.parquet"
        return None

    def compacted(self) -> "IndexPlan":
        """Write the layers again if most stored rows are dead or lie in many small artifacts. Return the new plan."""
        before = self.previous.value if self.previous else None
        if not before or self.layers != before["layers"]:
            return self
        if before["stored"] <= 2 * before["passages"] and len(self.layers["texts"]) <= MAX_SHARED_ARTIFACTS:
            return self
        whole = compaction.compact(self.previous)
        kept = {layer: [whole] for layer in self.layers}
        found = inventory.listed(self.documents, Reading(**self.reading))
        # A file that has come back may have lost its text just now.
        unread = _unread(found, kept, self.previous, self.settings, retry=self.retry, installed=self.installed)
        return replace(self, layers=kept, unread=unread)


def plan(name: str | None, changes: dict[str, Any], model: str | None, confirmed: bool, retry: bool) -> IndexPlan:
    """Settle the settings, pin the source and the model, and work out which files have to be read."""
    if not name:
        raise Refused("The flow needs --name.")
    parts = arno.release(name, missing_ok=True)
    published = Collection.of(parts)
    if parts and not published:
        raise Refused(f"The release {name} is not a collection's index. Give this one another name.")
    previous = published.built if published else None
    before: Any = previous.value if previous else {"files": 0, "settings": {}}

    last = remembering.last_of(name, previous)
    chosen, announcements = remembering.settle(name, changes, last)
    language = chosen.language and languages.named(chosen.language)
    choice = chosen.choice
    patterns: Any = {"include": choice.include, "exclude": choice.exclude, "largest": choice.largest}
    documents = arno.listing(str(chosen.source), chosen.sensitivity, **patterns)
    sheet = arno.source(chosen.metadata, chosen.sensitivity) if chosen.metadata else None
    chosen = replace(chosen, source=documents.uri, metadata=sheet.uri if sheet else None, language=language)
    announcements += remembering.differences(chosen, last)
    server = server_named(chosen.server, documents)

    installed = missing_tools.installed_since(previous, documents, chosen.ocr_language) if previous else set()
    for tool in sorted(installed):
        announcements.append(f"{tool} is now installed, so the files that may need it are read again.")
    reading = replace(chosen.reading, ocr_round=_ocr_round(before["settings"], installed))
    found = inventory.listed(documents, reading)
    paths = [entry.path for entry in found]
    remembering.require_patterns_within(paths, chosen)
    announcements += remembering.newly_taken(paths, chosen, last)
    if not found and not previous:
        raise Refused(f"The source {documents.uri} holds no file that the patterns take.")
    if not published and not model:
        _refuse_another_model(name)
    if 2 * len(found) < before["files"] and not confirmed:
        raise Refused(
            f"The source {documents.uri} has {len(found)} files, and had {before['files']}. Is it mounted? "
            "The index is left as it is. If they are meant to go, run again with --confirm-removals."
        )

    # A collection keeps its model until it is given another, whatever the hub or a later Arno now prefers.
    last_model = before["settings"].get("model_name")
    is_same = not model or (model == last_model and hub.is_name(model))
    model = model or last_model or DEFAULT_MODEL
    pinned = published.model if published and is_same and published.model.is_intact() else pin_model(model)
    if published and pinned.digest != published.model.digest:
        announcements.append(f"The model was {last_model} in the last run, and is now another: {model}.")
    elif published:
        model = model if hub.is_name(model) else last_model
    settings: dict[str, Any] = {
        "reading": reading.to_json(),
        "model_name": model,
        "passages": [pinned.digest, chosen.chunk_tokens],
        "vectors": [pinned.digest, chosen.precision],
        "sheet": sheet.digest if sheet else None,
        "run": chosen.to_json(),
    }

    state = state_of(settings, found)
    kept = _kept_layers(previous, settings, documents, retry)
    has_more_to_do = retry or installed or (confirmed and before.get("stale")) or not indexes.has_present_rules(before)
    is_same_state = previous and (state, kept) == (before["state"], before["layers"])
    is_current = bool(previous and is_same_state and not has_more_to_do and previous.is_intact())
    unread = [] if is_current else _unread(found, kept, previous, settings, retry=retry, installed=installed)
    return IndexPlan(
        chosen=chosen,
        announcements=announcements,
        documents=documents,
        sheet=sheet,
        model=pinned,
        server=server,
        settings=settings,
        state=state,
        previous=previous,
        layers=kept,
        confirmed=confirmed,
        retry=retry,
        installed=installed,
        unread=unread,
        is_current=is_current,
    )


def plan_again(name: str, overtaken: IndexPlan, changes: dict[str, Any], model: str | None) -> IndexPlan:
    """Plan afresh, from the version that another run has published meanwhile and from the source as it is now.

    Raise Refused if this run's settings would undo a change that the other run made.
    """
    if published := Collection.of(arno.release(name, missing_ok=True)):
        before = remembering.last_of(name, overtaken.previous)
        now = remembering.last_of(name, published.built) or IndexSettings()
        flags = remembering.contested(changes, overtaken.chosen, before, now)
        last_model = overtaken.previous.value["settings"]["vectors"][0] if overtaken.previous else None
        if model and published.model.digest not in (last_model, overtaken.model.digest):
            flags.append("--model")
        if flags:
            raise Refused(
                f"Another run has published {name} meanwhile, with another {', '.join(flags)}. This run has "
                "published nothing. If its settings are the ones to keep, run it again."
            )
    return plan(name, changes, model, confirmed=overtaken.confirmed, retry=overtaken.retry)


def _ocr_round(last_settings: dict[str, Any], installed: set[str]) -> int:
    """Return the number of the OCR round, which rises by one when Tesseract has been installed.

    In a new round, each file that Tesseract reads has a new key, and so is read again.
    """
    last = last_settings.get("reading", {}).get("ocr_round", 0)
    return last + 1 if reading_tools.TESSERACT in installed else last


def _kept_layers(previous: Ref | None, settings: dict[str, Any], documents: Ref, retry: bool) -> Layers:
    """Return the artifacts of each of the previous release's layers that still hold under these settings."""
    if not previous:
        return {layer: [] for layer in layers.NAMES}

    def usable(ref: Ref) -> bool:
        """Tell whether an artifact can be kept. One made before the sensitivity was raised lies in the wrong zone."""
        return within(documents.sensitivity, ref.sensitivity) and ref.is_intact()

    before = previous.value
    kept: Layers = {}
    for layer in layers.NAMES:
        has_same_settings = before["settings"].get(layer) == settings.get(layer)
        kept[layer] = list(filter(usable, before["layers"][layer])) if has_same_settings else []
    kept["texts"] = [ref for ref in kept["texts"] if not (retry and ref.value["partial"])]
    # The partly read files may now give more text, under the same keys.
    if layers.partial(kept["texts"]) < before["partial"]:
        kept["passages"] = []
    return kept


def _unread(
    found: list[inventory.InventoryEntry],
    kept: Layers,
    previous: Ref | None,
    settings: dict[str, Any],
    retry: bool,
    installed: set[str],
) -> list[str]:
    """Return one path for each key that has no text yet, unless reading it has already been tried in vain."""
    given_up = []
    if previous and not retry and (previous / "collection").is_intact():
        ignored = {"readers": None, "added_suffixes": None}
        now = settings["reading"] | ignored
        then = previous.value["settings"]["reading"] | ignored
        again = [inventory.CHANGING, inventory.NOT_TRANSCRIBED, inventory.TRANSCRIBES]
        if now != then:
            again += ["too slow", "too large"]
        for entry in inventory.read(previous / "collection/files.parquet", troubled=True):
            key = entry.tried if entry.stale else entry.key
            reason = entry.stale or entry.reason
            has_its_tool = installed & missing_tools.awaited_by(entry, {})
            if key and reason not in again and not has_its_tool:
                given_up.append(key)
    done = layers.distinct([layers.held(layers.shards(kept["texts"], "texts")), layers.keys(given_up)])
    readable = [entry for entry in found if entry.key]
    known = layers.among(layers.keys(entry.key or b"" for entry in readable), done)
    paths_by_key = {entry.key: entry.path for entry, is_known in zip(readable, known, strict=True) if not is_known}
    return sorted(paths_by_key.values())


def state_of(settings: dict[str, Any], found: list[inventory.InventoryEntry]) -> str:
    """Return a digest of the settings and the files, which changes whenever the index would have to."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for entry in found:
        digest.update(entry.path.encode() + b"\0" + (entry.key or str(entry.reason).encode()))
    return digest.hexdigest()


def _refuse_another_model(name: str) -> None:
    """Refuse to rebuild a collection that was withdrawn whole with a model that nobody chose."""
    try:
        arno.release(name)
    except Withdrawn:
        raise Refused(
            f"The newest version of {name} was withdrawn with its settings, so name its model again with --model."
        ) from None
    except Refused:
        pass  # it is a new collection
