"""The ways in which the portal says no. Each has its HTTP status, and a name for the record."""

from arno.collection.search.messages import Message
from arno.errors import ArnoError, Damaged, Refused, Withdrawn


class NotSignedIn(Refused):
    pass


class Forbidden(Refused):
    pass


class NotFound(Refused):
    """The thing does not exist, or the reader may not know that it does."""


class Gone(Refused):
    """The thing was collected, changed or removed."""


class TooOften(Refused):
    pass


_KINDS: dict[type[BaseException], tuple[int, str]] = {
    NotSignedIn: (401, "not signed in"),
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not found"),
    Gone: (410, "gone"),
    Withdrawn: (410, "withdrawn"),
    TooOften: (429, "too often"),
    Refused: (400, "refused"),
}
FAILURES = (ArnoError, OSError)


def kind_of(error: BaseException) -> tuple[int, str]:
    """Return an error's HTTP status, and its name in the audit trail."""
    return next((found for kind, found in _KINDS.items() if isinstance(error, kind)), (503, "failed"))


def words_for(error: BaseException) -> str:
    """Return what a reader is told of an error. A failure's own words name paths and hosts, and are left out."""
    if isinstance(error, Refused) and not isinstance(error, Damaged):
        # A `Message` is kept as it is, so that a page can translate it.
        return error.args[0] if error.args and isinstance(error.args[0], Message) else str(error)
    return "The portal cannot read this just now. Try again, and tell its administrator if that does not help."
