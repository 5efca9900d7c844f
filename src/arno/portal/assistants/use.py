"""Each student's count of questions, and the sums that a teacher sees. None of it holds what was asked."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from arno.collection.search.messages import Message
from arno.encoding import fingerprint
from arno.namespace.assistants import AssistantFolder, StudentDay
from arno.namespace.storage import Stat, Storage
from arno.portal.refusals import TooOften

SHOWN_DAYS = 30
KEPT_DAYS = 365
_locks = [threading.Lock() for _ in range(64)]  # A person's file is changed under the lock that its address hashes to.


def today() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d}"


def document_key(collection: str, source: str) -> str:
    """Return what stands for a document in the counts, which must not keep the name of one that is withdrawn."""
    return fingerprint("cited", [collection, source])[:16]


class StudentUse:
    """One person's use of an assistant today."""

    def __init__(self, storage: Storage, folder: AssistantFolder, user: str) -> None:
        self._storage = storage
        self._user = user
        self._address = f"{folder.use}/{today()}/{fingerprint('student', user)[:24]}.json"
        self._lock = _locks[hash(self._address) % len(_locks)]

    def day(self) -> StudentDay:
        return StudentDay.find(self._storage, self._address) or StudentDay(user=self._user)

    def counted(self) -> int:
        """Return how many questions count against the person's limit."""
        day = self.day()
        return day.asked - day.forgiven

    def _change(self, day: StudentDay, **changes: object) -> None:
        day.model_copy(update=changes).save(self._storage, self._address)

    def take_one(self, limit: int | None) -> None:
        """Count a question before it is answered, and raise `TooOften` if the person has had all theirs."""
        with self._lock:
            day = self.day()
            if limit is not None and day.asked - day.forgiven >= limit:
                raise TooOften(
                    Message(
                        "You have asked your {limit} questions for today. Your teacher can give you more.", limit=limit
                    )
                )
            self._change(day, asked=day.asked + 1)

    def give_back(self) -> None:
        """Take back a question that got no answer through no fault of the person's."""
        with self._lock:
            day = self.day()
            self._change(day, asked=max(day.forgiven, day.asked - 1))

    def note_answer(self, documents: Iterable[str]) -> None:
        """Count a question that the collections answered, with the `document_key` of each document that was cited."""
        with self._lock:
            day = self.day()
            self._change(day, answered=day.answered + 1, cited=dict(Counter(day.cited) + Counter(set(documents))))

    def reset(self) -> None:
        """Give the person their whole limit again. The teacher's sums still count what was asked."""
        with self._lock:
            day = self.day()
            if day.asked:
                self._change(day, forgiven=day.asked)


@dataclass
class DayOfUse:
    day: str
    asked: int = 0
    answered: int = 0
    people: int = 0


@dataclass
class UseSummary:
    days: list[DayOfUse]  # The oldest first.
    cited: Counter[str] = field(default_factory=Counter)
    today: list[StudentDay] = field(default_factory=list)


def summary(storage: Storage, folder: AssistantFolder) -> UseSummary:
    """Add up the use of the last `SHOWN_DAYS`."""
    now = datetime.now(UTC)
    found = UseSummary([DayOfUse(f"{now - timedelta(days=back):%Y-%m-%d}") for back in reversed(range(SHOWN_DAYS))])
    stored = set(storage.names(folder.use))
    for day in (day for day in found.days if day.day in stored):
        place = f"{folder.use}/{day.day}"
        files = [(f"{place}/{name}", stat) for name, stat in storage.walk(place).items() if name[0] != "."]
        students = [each for each in storage.each(lambda file: _read(storage, *file), files) if each and each.asked]
        day.asked = sum(student.asked for student in students)
        day.answered = sum(student.answered for student in students)
        day.people = len(students)
        for student in students:
            found.cited.update(student.cited)
        if day is found.days[-1]:
            found.today = sorted(students, key=lambda student: (student.forgiven - student.asked, student.user))
    return found


@lru_cache(maxsize=20_000)
def _read(storage: Storage, address: str, stat: Stat) -> StudentDay | None:
    """Read one person's day. `stat` is there for the cache's key, so that a file which has changed is read again."""
    return StudentDay.find(storage, address)


def delete_old(storage: Storage, folder: AssistantFolder) -> None:
    """Delete the counts of the days that are more than `KEPT_DAYS` ago."""
    oldest = f"{datetime.fromtimestamp(time.time() - 86400 * KEPT_DAYS, UTC):%Y-%m-%d}"
    for day in storage.names(folder.use):
        if day < oldest:
            storage.remove(f"{folder.use}/{day}")
