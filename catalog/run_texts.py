"""The texts that lie beside a run's record: its note, and what its driver printed when it had no terminal.

Either may quote the run's data. So they lie in the run's own zone, are never in the catalog, and are erased by a
withdrawal that reaches the run.
"""

from contextlib import suppress

from arno.catalog.archive import Archive
from arno.errors import Refused
from arno.namespace import layout, withheld
from arno.namespace.history import Note, Run
from arno.namespace.signing import peek
from arno.system.secret_shapes import looks_secret
from arno.values import Level

LONGEST_NOTE = 500  # characters


def as_note(text: str) -> str:
    """Return a text as a note, on one line. Refuse one that is too long, or that seems to hold a secret."""
    words = text.encode(errors="replace").decode().split()
    note = " ".join(words)
    if len(note) > LONGEST_NOTE:
        raise Refused(f"The note has {len(note):,} characters, and the limit is {LONGEST_NOTE}.")
    if any(looks_secret("", word) for word in words):
        raise Refused("A word of the note looks like a secret, and the note is recorded. Leave that word out.")
    return note


def save_note(archive: Archive, run_id: str, level: Level, text: str) -> None:
    """Store a run's note in the zone of `level`, in place of any earlier one. An empty text removes the note."""
    address = layout.run_note(archive.root(level), run_id)
    if text:
        archive.keyring.save(archive.storage, address, Note(text=text, user=archive.user))
    else:
        archive.storage.remove(address)


def change_note(archive: Archive, run: Run, text: str) -> None:
    """Give a recorded run another note, or with an empty text none. Refuse a run that is being withdrawn."""
    withheld.now(archive.storage).refuse_run(run.id)
    save_note(archive, run.id, run.sensitivity, as_note(text))
    if run.sensitivity != "restricted" and archive.index.run(run.id).sensitivity == "restricted":
        move_to_restricted_zone(archive, run.id)  # The run has become restricted meanwhile.


def note_of(archive: Archive, run: Run) -> str | None:
    """Return a run's note, or None if it has none that this user may read. The caller records a restricted read."""
    address = layout.run_note(archive.root(run.sensitivity), run.id)
    with suppress(PermissionError):
        if archive.storage.stat(address) and not withheld.now(archive.storage).covers_run(run.id):
            return peek(archive.storage, address, Note).text
    return None


def driver_log_of(archive: Archive, run: Run) -> bytes:
    """Return what a run's detached drivers have printed, if this user may read that. The caller records the read."""
    withheld.now(archive.storage).refuse_run(run.id)
    with suppress(FileNotFoundError, PermissionError):
        return archive.storage.read(layout.driver_log(archive.root(run.sensitivity), run.id))
    return b""


def move_to_restricted_zone(archive: Archive, run_id: str) -> None:
    """Move a run's note and its driver's log out of the internal zone, if they are there."""
    storage = archive.storage
    internal = archive.root("internal")
    if storage.stat(note := layout.run_note(internal, run_id)):
        moved = layout.run_note(archive.root("restricted"), run_id)
        archive.keyring.save(storage, moved, peek(storage, note, Note))
        storage.remove(note)
    if storage.stat(log := layout.driver_log(internal, run_id)):
        storage.write(layout.driver_log(archive.root("restricted"), run_id), storage.read(log))
        storage.remove(log)
