"""What is stored for an assistant besides its releases: which version answers, and what people have asked of it."""

from collections.abc import Collection

from arno.namespace.documents import StoredDocument
from arno.namespace.storage import Storage
from arno.values import Level, Value, as_name


class SheetScore(Value):
    """How one version did on a teacher's sheet of questions."""

    sheet: str  # The sheet's digest. Only scores on the same sheet can be compared.
    right: int
    questions: int
    wrong: tuple[int, ...] = ()  # The first few rows that it got wrong.


class Rollout(StoredDocument):
    """Which versions of an assistant answer. Each is the label of a release."""

    type_name = "rollout"
    name: str
    sensitivity: Level
    user: str
    changed: float
    news: str = ""
    is_stopped: bool = False
    main: str
    candidate: str | None = None
    previous: str | None = None
    share: float = 0
    group: str | None = None
    scores: dict[str, SheetScore] = {}


class StudentDay(StoredDocument):
    """How much one person has used an assistant on one day. It holds nothing of what they asked."""

    type_name = "student-day"
    user: str
    asked: int = 0
    answered: int = 0
    forgiven: int = 0  # How many of the questions a teacher has taken off the person's count.
    cited: dict[str, int] = {}  # By a hash of the collection and the document's file.


class StoredTurn(StoredDocument):
    """One question of a conversation with its answer, both encrypted with a key that the portal has for the student."""

    type_name = "turn"
    question: str
    answer: str | None  # None once a document that it drew on has been withdrawn.
    files: tuple[str, ...] = ()  # The digests of those documents' files, by which a withdrawal finds it.
    # The collections of the documents whose files' digests are not known. Any withdrawal from one of these reaches it.
    collections: tuple[str, ...] = ()


class SharedQuestion(StoredDocument):
    """A question that the material did not answer, which its student has let the teacher see."""

    type_name = "shared-question"
    text: str


class AssistantFolder(Value):
    address: str

    @classmethod
    def of(cls, storage: Storage, name: str, level: Level) -> "AssistantFolder":
        return cls(address=f"{storage.access.root(level)}/assistants/{as_name(name, 'assistant')}")

    @property
    def rollout(self) -> str:
        return f"{self.address}/rollout.json"

    @property
    def use(self) -> str:
        """The folder with `DAY/PERSON.json`."""
        return f"{self.address}/use"

    @property
    def conversations(self) -> str:
        """The folder with `PERSON/CONVERSATION/TIME-EXPIRY.json`."""
        return f"{self.address}/conversations"

    @property
    def shared(self) -> str:
        """The folder with `EXPIRY-ID.json`."""
        return f"{self.address}/shared"


def folders(storage: Storage) -> dict[str, AssistantFolder]:
    """Return the folder of each assistant in the zones that this user may read, by the assistant's name."""
    zones = storage.open_zones(lambda root: storage.names(f"{root}/assistants"))
    return {
        name: AssistantFolder(address=f"{root}/assistants/{name}") for root, names in zones.items() for name in names
    }


def blank_answers(storage: Storage, digests: Collection[str], collections: Collection[str]) -> None:
    """Take out of every conversation the answers that drew on a file with one of these digests.

    `collections` are the names of the releases that the withdrawal reaches.
    """
    for folder in folders(storage).values():
        for path in storage.walk(folder.conversations):
            address = f"{folder.conversations}/{path}"
            turn = None if path.rpartition("/")[2][0] == "." else StoredTurn.find(storage, address)
            if turn and _drew_on(turn, digests, collections):
                StoredTurn(question=turn.question, answer=None).save(storage, address)


def _drew_on(turn: StoredTurn, digests: Collection[str], collections: Collection[str]) -> bool:
    return any(file in digests for file in turn.files) or any(name in collections for name in turn.collections)
