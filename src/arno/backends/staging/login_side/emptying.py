"""Telling the driver what jobs have written in the copy of the namespace."""

from __future__ import annotations

import base64
import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from arno.backends.staging.login_side.contents import sha256_of, stamp_of
from arno.backends.staging.login_side.staging_folder import Document, StagingFolder

LAST_WORDS = ("manifest.json", "outcome.json")
GROWING_FILES = ("log.txt", "metrics.jsonl")
_MOST_NEWS_BYTES = 16 * 2**20
_MOST_OFFERED = 200
Listed = list[Any]  # a file's path, size and SHA-256, and whether it is executable


class NotWhole(Exception):
    """A file is not as the job that wrote it has listed it."""


def look(folder: StagingFolder, jobs: dict[str, dict[str, str]]) -> dict[str, Document | None]:
    """Return the news of some jobs, given the stamps of the reports that the driver has. No ticket gives None.

    The news has the reports that have changed, and how many attempts are `finished`. With `has_more`, it was cut short.
    """
    found: dict[str, Document | None] = {}
    room = _MOST_NEWS_BYTES
    for name, known in jobs.items():
        found[name] = ticket = folder.read("tickets", name)
        if not ticket:
            continue
        folder.note_use("tickets", name)
        reports = _changed(folder, [f"{ticket['folder']}/installed.json"], known)
        finished = ticket["returned"]
        for attempt in ticket["attempts"][finished:]:
            if room <= 0:
                break
            # The last word is looked for first, so that the reports of a finished attempt are its final ones.
            is_finished = any((folder.top / attempt["path"] / word).exists() for word in LAST_WORDS)
            own = _changed(folder, [f"{attempt['path']}/{file}" for file in (*GROWING_FILES, "status.json")], known)
            room -= sum(len(report["data"]) for report in own.values() if report)
            reports.update(own)
            if not is_finished:
                break
            finished += 1
        found[name] = {
            "folder": ticket["folder"],
            "returned": ticket["returned"],
            "finished": finished,
            "reports": reports,
            "has_more": room <= 0,
        }
    return found


def _changed(folder: StagingFolder, paths: list[str], known: dict[str, str]) -> dict[str, Document | None]:
    """Return what is new in each of some reports. Of a file that only grows, that is its end. None means deleted."""
    found: dict[str, Document | None] = {}
    for path in paths:
        stamp = stamp_of(folder.top / path)
        if stamp == known.get(path):
            continue
        try:
            data = (folder.top / path).read_bytes()
        except FileNotFoundError:
            found[path] = None
            continue
        start = int(known[path].partition(".")[0]) if path in known and path.endswith(GROWING_FILES) else 0
        found[path] = {
            "stamp": f"{len(data)}.{str(stamp).partition('.')[2]}",
            "start": start,
            "data": base64.b64encode(data[start:]).decode(),
            "sha256": hashlib.sha256(data).hexdigest(),
        }
    return found


def offer(folder: StagingFolder, name: str, finished: int) -> list[Document]:
    """Return what the next attempts of a job have left, up to the first `finished`, and keep it by its contents.

    Each attempt has its `files`, the `lists` that name those, and its `last_word`, to be stored in this order. One with
    a `fault` has nothing: its `inputs` did not stay as they were sent, or its `result` is not as its manifest says.
    """
    ticket = folder.read("tickets", name)
    if not ticket:
        return []

    @cache
    def has_changed(parcel: str) -> bool:
        return folder.stamp_of(folder.read("parcels", parcel)) != ticket["stamps"].get(parcel)

    offers = []
    for attempt in ticket["attempts"][ticket["returned"] : finished][:_MOST_OFFERED]:
        path = attempt["path"]
        found: Document = {"files": [], "lists": [], "last_word": [], "fault": None}
        is_done = (folder.top / path / "manifest.json").exists()
        if ticket["stamps"] and any(map(has_changed, attempt["inputs"])):
            found["fault"] = "inputs"
        else:
            try:
                found.update(_Leavings(folder, path, is_done).listed())
            except NotWhole:
                found["fault"] = "result"
            # The worker checks all else by itself, so a change to that can explain a failure, and spoils nothing.
            if not is_done and ticket["stamps"] and any(map(has_changed, attempt["other"])):
                found["fault"] = "inputs"
        if found["fault"] and not found["files"]:  # A later attempt must not continue from it.
            folder.remove(f"{path}/checkpoints")
            folder.remove(f"{path}/shards")
        offers.append({"path": path, "filled_disk": _has_filled_disk(folder.top / path), **found})
    return offers


def _has_filled_disk(attempt: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        return json.loads((attempt / "outcome.json").read_bytes()).get("ending") == "disk"
    return False


class _Leavings:
    """What one attempt has left that is worth bringing back."""

    def __init__(self, folder: StagingFolder, path: str, is_done: bool) -> None:
        self.folder = folder
        self.path = path
        self.top = folder.top / path
        self.is_done = is_done
        self.files: dict[str, Listed] = {}
        self.lists: list[Listed] = []

    def listed(self) -> Document:
        """Return the attempt's files, lists and last word, and store them as a parcel.

        Raise NotWhole if the attempt has a result, and that differs from its manifest.
        """
        with self.folder.locked():  # Until the parcel is stored, the contents that it names would be cleared.
            if self.is_done:
                last_word = [self._take("manifest.json", "out")]
            else:
                last_word = self._documents("outcome.json")
                self._take_unfinished_work()
            with suppress(NotWhole):
                self.lists.append(self._take("partial/manifest.json", "partial/out"))
            everything = [*self.files.values(), *self.lists, *last_word]
            name = hashlib.sha256(self.path.encode()).hexdigest()[:32]
            self.folder.write("parcels", name, {"root": self.path, "files": everything})
        return {"files": list(self.files.values()), "lists": self.lists, "last_word": last_word}

    def _take_unfinished_work(self) -> None:
        """Take the newest whole checkpoint and the finished items of `ctx.map`, and what the step had read by then."""
        numbers = [int(each.name) for each in self.top.glob("checkpoints/*") if each.name.isdecimal()]
        for number in sorted(numbers, reverse=True):
            with suppress(NotWhole):
                self.lists.append(self._take(f"checkpoints/{number}/manifest.json", f"checkpoints/{number}/out"))
                break
        for shard in self.top.glob("shards/[!.]*.json"):
            with suppress(NotWhole):
                self.lists.append(self._take(f"shards/{shard.name}", "out"))
        self.files.update({each[0]: each for each in self._documents("observed/[!.]*")})

    def _take(self, list_name: str, files_folder: str) -> Listed:
        """Take the files that a manifest lists, and return the manifest's own entry. Raise NotWhole if one differs."""
        try:
            hashed_ns = (self.top / list_name).stat().st_mtime_ns
            manifest = json.loads((self.top / list_name).read_bytes())
            programs = set(manifest.get("executable", ()))
            files: list[Listed] = [
                [f"{self.path}/{files_folder}/{path}", size, sha256, path in programs]
                for path, size, sha256 in manifest["files"]
            ]
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            raise NotWhole from None
        for path, size, sha256, is_executable in files:
            if not self.folder.contents.adopt(self.folder.top / path, size, sha256, is_executable, hashed_ns):
                raise NotWhole
        self.files.update({each[0]: each for each in files})
        return self._document(self.top / list_name)

    def _documents(self, pattern: str) -> list[Listed]:
        return [self._document(file) for file in self.top.glob(pattern)]

    def _document(self, file: Path) -> Listed:
        """Keep a file that no manifest lists, and return its entry."""
        sha256 = sha256_of(file)
        if not self.folder.contents.find(sha256):
            self.folder.contents.add(file, sha256, is_executable=False)
        return [str(file.relative_to(self.folder.top)), file.stat().st_size, sha256, False]


def doubt(folder: StagingFolder, files: list[Listed]) -> None:
    """Hash some files that did not arrive as they are listed, and delete those that are damaged here."""
    for path, _, sha256, _ in files:
        for each in filter(None, [folder.contents.find(sha256), folder.top / path]):
            with suppress(FileNotFoundError):
                if sha256_of(each) != sha256:
                    each.unlink()


def returned(folder: StagingFolder, name: str, count: int, kept: list[str]) -> None:
    """Note that the next `count` attempts of a job are back, and delete their checkpoints but those in `kept`."""
    ticket = folder.read("tickets", name)
    if not ticket:
        return
    for attempt in ticket["attempts"][ticket["returned"] :][:count]:
        for checkpoint in list((folder.top / attempt["path"]).glob("checkpoints/*")):
            path = f"{attempt['path']}/checkpoints/{checkpoint.name}"
            if f"{path}/manifest.json" not in kept:
                folder.remove(path)
    folder.write("tickets", name, {**ticket, "returned": ticket["returned"] + count})
