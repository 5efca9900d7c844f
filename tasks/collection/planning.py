"""What a run of the index flow has to do. This runs in the flow, on digests alone."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import arno
from arno import Ref, Refused
from arno.documents import Reading
from arno.errors import Withdrawn
from arno.tasks.collection import inventory, layers
from arno.tasks.collection.layers import Layers
from arno.tasks.models import on_hub, pin_model
from arno.values import within

# Trained for retrieval in Italian and English among others, with a 512-token window, under Apache 2.0.
DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
CLUTTER = (".*", "~$*", "thumbs.db", "desktop.ini", "lost+found/", "__macosx/")
MAX_SHARED_ARTIFACTS = 64


@dataclass(frozen=True)
class Plan:
    model: Ref
    settings: dict[str, Any]
    previous: Ref | None
    layers: Layers  # what can be kept of the previous release
    unread: list[str]
    state: str  # of the files and the settings
    current: bool  # the previous release is already of this state

    @property
    def bloated(self) -> bool:
        """Whether most stored rows are dead, or lie in many small artifacts."""
        before = self.previous.value if self.previous else None
        if not before or self.layers != before["layers"]:
            return False
        return before["stored"] > 2 * before["passages"] or len(self.layers["texts"]) > MAX_SHARED_ARTIFACTS


def plan(
    name: str,
    documents: Ref,
    model: str | None,
    reading: Reading,
    chunk_tokens: int | None,
    precision: str,
    confirmed: bool,
    retry: bool,
) -> Plan:
    parts = arno.release(name, missing_ok=True)
    if parts and "collection" not in parts:
        raise Refused(f"The release {name} is not a collection's index. Give this one another name.")
    previous = parts["collection"].whole() if parts else None
    before: Any = previous.value if previous else {"files": 0, "settings": {}}
    found = inventory.listed(documents, reading)
    if not found and not previous:
        raise Refused(f"The source {documents.uri} holds no file that the patterns take.")
    if not parts and not model:
        _refuse_another_model(name)
    if 2 * len(found) < before["files"] and not confirmed:
        raise Refused(
            f"The source {documents.uri} has {len(found)} files, and had {before['files']}. Is it mounted? "
            "The index is left as it is. If they are meant to go, run again with --confirm-removals."
        )

    # A collection keeps its model until it is given another, whatever the hub or a later Arno now prefers.
    same = bool(parts) and (not model or (model == before["settings"]["model_name"] and on_hub(model)))
    model = model or before["settings"].get("model_name", DEFAULT_MODEL)
    pinned = parts["model"] if same and parts["model"].is_intact() else pin_model(str(model))
    settings: dict[str, Any] = {
        "reading": reading.to_json(),
        "model_name": model,
        "passages": [pinned.digest, chunk_tokens],
        "vectors": [pinned.digest, precision],
    }

    def usable(ref: Ref) -> bool:
        """What was stored before the source's sensitivity was raised lies in the wrong zone."""
        return within(documents.sensitivity, ref.sensitivity) and ref.is_intact()

    kept = {
        layer: [ref for ref in before["layers"][layer] if usable(ref)]
        if previous and before["settings"].get(layer) == settings.get(layer)
        else []
        for layer in layers.NAMES
    }
    kept["texts"] = [ref for ref in kept["texts"] if not (retry and ref.value["partial"])]
    if previous and layers.partial(kept["texts"]) < before["partial"]:  # they may now give more, under the same keys
        kept["passages"] = []
    state = state_of(settings, found)
    if previous and not retry and (state, kept) == (before["state"], before["layers"]) and previous.is_intact():
        return Plan(pinned, settings, previous, kept, [], state, True)

    given_up = []
    if previous and not retry and (previous / "collection").is_intact():
        now, then = (each["reading"] | {"readers": None} for each in (settings, before["settings"]))
        again = (inventory.CHANGING, *("too slow", "too large") * (now != then))
        aside = inventory.read(previous / "collection/files.parquet", set_aside=True)
        given_up = [entry.key for entry in aside if entry.key and entry.reason not in again]
    done = layers.distinct([layers.held(layers.shards(kept["texts"], "texts")), layers.keys(given_up)])
    readable = [entry for entry in found if entry.key]
    known = layers.among(layers.keys(entry.key or b"" for entry in readable), done)
    unread = {entry.key: entry.path for entry, has in zip(readable, known, strict=True) if not has}
    return Plan(pinned, settings, previous, kept, sorted(unread.values()), state, False)


def state_of(settings: dict[str, Any], found: list[inventory.Entry]) -> str:
    precision = settings["vectors"][1]
    digest = hashlib.sha256(json.dumps([settings["reading"], settings["passages"], precision], sort_keys=True).encode())
    for entry in found:
        digest.update(entry.path.encode() + b"\0" + (entry.key or str(entry.reason).encode()))
    return digest.hexdigest()


def _refuse_another_model(name: str) -> None:
    """A collection whose newest version was withdrawn whole is built afresh, but not with a model that nobody chose."""
    try:
        arno.release(name)
    except Withdrawn:
        raise Refused(
            f"The newest version of {name} was withdrawn with its settings, so name its model again with --model."
        ) from None
    except Refused:
        pass  # it is a new collection
