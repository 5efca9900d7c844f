"""A student's conversations. They are encrypted, since the members of a project can read its files."""

import base64
import hmac
import re
import secrets
import time
from contextlib import suppress
from typing import NamedTuple

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel

from arno.collection.search.hits import is_of_slides
from arno.namespace.assistants import AssistantFolder, SharedQuestion, StoredTurn
from arno.namespace.storage import Storage

MOST_LISTED = 50
_ID = re.compile(r"[0-9a-f]{24}")
_TURN = re.compile(r"\d{13}-(\d+)\.json")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
_DAY = 86400


class ShownCitation(BaseModel):
    number: int
    collection: str
    source: str
    file: str | None  # The SHA-256 of that file, if it is known.
    title: str
    label: str | None
    before: str  # The passage's text before the quotation.
    quote: str
    after: str
    link: str

    @property
    def is_of_slides(self) -> bool:
        return is_of_slides(self.source)


class ShownAnswer(BaseModel):
    text: str
    found: bool
    citations: list[ShownCitation]  # If nothing was found, these are the nearest passages.


class Asked(BaseModel):
    text: str
    shared_as: str | None = None  # The name of its copy for the teacher.


class Turn(NamedTuple):
    question: Asked
    answer: ShownAnswer | None  # None if a document that it drew on has been withdrawn.


def new_id() -> str:
    """Return the id of a new conversation. Those that are made later sort later."""
    return f"{int(time.time()):08x}{secrets.token_hex(8)}"


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


class Conversations:
    """One person's conversations with one assistant."""

    def __init__(self, storage: Storage, folder: AssistantFolder, secret: bytes, user: str) -> None:
        self._storage = storage
        self._user = user
        self._shared = folder.shared
        own = f"{folder.address} {user}".encode(errors="replace")
        self._folder = f"{folder.conversations}/{hmac.digest(secret, b'folder ' + own, 'sha256').hex()[:24]}"
        self._cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(secret, b"key " + own, "sha256")))

    def titles(self) -> dict[str, str]:
        """Return the first question of each of the latest conversations, by the conversation's id, the newest first."""
        ids = sorted(filter(is_id, self._storage.names(self._folder)), reverse=True)[:MOST_LISTED]
        openings = self._storage.each(lambda conversation: self.turns(conversation, most=1), ids)
        return {
            conversation: turns[0].question.text for conversation, turns in zip(ids, openings, strict=True) if turns
        }

    def turns(self, conversation: str, most: int | None = None) -> list[Turn]:
        """Return the turns of a conversation that have not expired and can be decrypted, or the first `most`."""
        folder = f"{self._folder}/{conversation}"
        names = [name for name in self._storage.names(folder) if not _has_expired(name)]
        turns = []
        for name in names[:most]:
            with suppress(InvalidToken):
                if stored := StoredTurn.find(self._storage, f"{folder}/{name}"):
                    turns.append(self._unsealed(stored))
        return turns

    def add(self, conversation: str, question: str, answer: ShownAnswer, days: float, share: bool) -> None:
        """Store a turn for so many days. With `share`, a question that found no answer is also left for the teacher."""
        expires = int(time.time() + _DAY * days)
        asked = Asked(text=question)
        if share and not answer.found:
            midnight = (expires // _DAY + 1) * _DAY  # An exact time would say who was asking just then.
            asked.shared_as = f"{midnight}-{secrets.token_hex(8)}.json"
            SharedQuestion(text=self._without_names(question)).save(self._storage, f"{self._shared}/{asked.shared_as}")
        turn = StoredTurn(
            question=self._sealed(asked),
            answer=self._sealed(answer),
            files=tuple({citation.file for citation in answer.citations if citation.file}),
            collections=tuple({citation.collection for citation in answer.citations if not citation.file}),
        )
        turn.save(self._storage, f"{self._folder}/{conversation}/{int(1000 * time.time())}-{expires}.json")

    def delete(self, conversation: str) -> None:
        """Delete a conversation, with the questions that were shared from it."""
        for turn in self.turns(conversation):
            if turn.question.shared_as:
                self._storage.remove(f"{self._shared}/{turn.question.shared_as}")
        self._storage.remove(f"{self._folder}/{conversation}")

    def delete_all(self) -> None:
        for conversation in filter(is_id, self._storage.names(self._folder)):
            self.delete(conversation)

    def _sealed(self, value: BaseModel) -> str:
        return self._cipher.encrypt(value.model_dump_json().encode()).decode()

    def _unsealed(self, stored: StoredTurn) -> Turn:
        """Decrypt a stored turn. Raise `InvalidToken` if it was not encrypted with this person's key."""
        answer = ShownAnswer.model_validate_json(self._cipher.decrypt(stored.answer)) if stored.answer else None
        question = Asked.model_validate_json(self._cipher.decrypt(stored.question))
        return Turn(question, answer)

    def _without_names(self, question: str) -> str:
        """Return a question without email addresses, and without the parts of its asker's own name."""
        own = [re.escape(word) for word in re.findall(r"[^\W\d_]{3,}", self._user.partition("@")[0])]
        text = _EMAIL.sub("…", question)
        return re.sub(rf"(?i)\b({'|'.join(own)})\b", "…", text) if own else text


def _has_expired(name: str) -> bool:
    """Tell whether the file of a turn is past its time. A file of any other name counts as expired."""
    match = _TURN.fullmatch(name)
    return not match or int(match[1]) <= time.time()


def shared_questions(storage: Storage, folder: AssistantFolder) -> list[str]:
    """Return the questions that students have shared, in an order that does not say when each was asked."""
    names = [name for name in storage.names(folder.shared) if not _is_past(name)]
    found = storage.each(lambda name: SharedQuestion.find(storage, f"{folder.shared}/{name}"), names)
    return sorted((question.text for question in found if question), key=str.casefold)


def _is_past(name: str) -> bool:
    """Tell whether the file of a shared question is past its time. A name that gives no time counts as past."""
    expiry = name.partition("-")[0]
    return not expiry.isdecimal() or int(expiry) <= time.time()


def delete_expired(storage: Storage, folder: AssistantFolder) -> None:
    """Delete everyone's turns and shared questions that are past their time. Nothing has to be decrypted for that.

    A conversation with no turn left goes whole. A stray file anywhere else goes alone.
    """
    kept = set()
    expired = []
    for path in storage.walk(folder.conversations):
        name = path.rpartition("/")[2]
        if name[0] == "." or not _has_expired(name):
            kept.add(_conversation_of(path))
        else:
            expired.append(path)
    unwanted = set()
    for path in expired:
        conversation = _conversation_of(path)
        unwanted.add(conversation if conversation and conversation not in kept else path)
    for path in unwanted:
        storage.remove(f"{folder.conversations}/{path}")
    for name in storage.names(folder.shared):
        if name[0] != "." and _is_past(name):
            storage.remove(f"{folder.shared}/{name}")


def _conversation_of(path: str) -> str | None:
    """Return `PERSON/CONVERSATION` for the path of a file in a conversation's folder, and None for any other file."""
    folders = path.split("/")[:-1]
    return "/".join(folders[:2]) if len(folders) >= 2 else None
