"""Errors that are shown to people without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

_NO_SPACE = ("No space left on device", "Disk quota exceeded", "XMinioStorageFull", "minimum free drive threshold")


class ArnoError(Exception):
    """Something failed, and the message says what, why and what to do.

    If a call raised it, `label` names that call, as in `solve[re=2000]`.
    """

    label: str | None = None


class Refused(ArnoError):
    """The input cannot be accepted. Raised in a step, it is never retried, and the command exits with status 2."""


class BadResult(Refused):
    """A step returned what cannot be stored."""


class NoSuchRelease(Refused):
    """The project has no release of that name."""


class Superseded(Refused):
    """Another run has published a name since this one read it."""


class Withdrawn(Refused):
    """A release was withdrawn."""


class StepFailed(ArnoError):
    """A step ended without a result."""


class Shareable(ArnoError):
    """An error whose text is free of restricted data, and so may be shown in Prefect and kept in the catalog."""


class ShareableRefusal(Shareable, Refused):
    """A refusal that may leave the restricted zone, such as that of a call."""


class CallFailed(Shareable, StepFailed):
    """The failure of a call, in words that may leave the call's zone."""


class Cancelled(Shareable):
    """The run was cancelled."""


class Damaged(ArnoError):
    """Stored bytes are missing, or are not what was recorded."""


def as_shareable(error: ArnoError) -> Shareable:
    """Return an error as a `Shareable` with the same text and notes, so that it may leave the restricted zone.

    Nothing is checked or removed: the caller vouches that the error quotes no restricted data.
    """
    if isinstance(error, Shareable):
        return error
    error_type = ShareableRefusal if isinstance(error, Refused) else CallFailed
    shareable = error_type(str(error))
    for note in getattr(error, "__notes__", ()):
        shareable.add_note(note)
    return shareable


def is_disk_full(error: BaseException) -> bool:
    """Tell whether an error means that a disk or a quota is full.

    The message is searched too, because S3, and libraries that wrap the system's error, give no error number.
    """
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(s in str(error) for s in _NO_SPACE)


def choices(wrong: str, valid: Iterable[str]) -> str:
    """Return the sentence that ends a message about an unknown name: the closest valid name, or a list of them."""
    names = sorted(valid)
    if close := get_close_matches(wrong, names, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {some(names, 20)}." if names else "There are none."


def some(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
