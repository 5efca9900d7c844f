"""What is stored for the portal's API: people's keys, and the tokens that they have used today."""

from arno.namespace.documents import StoredDocument

_ID_LENGTH = 12


class ServiceKey(StoredDocument):
    type_name = "service-key"
    digest: str
    user: str
    groups: tuple[str, ...]  # The person's groups when the key was made.
    # The one service that a member of the project made the key for. None stands for all that the groups may use.
    service: str | None
    issuer: str
    created: float
    expires: float

    @property
    def id(self) -> str:
        """What the key is called in lists and in the audit trail."""
        return self.digest[-_ID_LENGTH:]


class Spending(StoredDocument):
    """The tokens that one process of the portal has given out on one day, by a hash of the service and the person."""

    type_name = "spending"
    tokens: dict[str, int]
