"""The documents of a service, which lie in one folder of its zone. Each has a single kind of writer.

People change the plan. The service's driver writes the state. Each replica writes its note, and each caller, such as a
portal, its report. None of them holds a secret, a prompt or an answer.
"""

import hashlib
from typing import Literal

from arno.encoding import Json
from arno.errors import Refused, choices
from arno.namespace.audit import ServedRequest
from arno.namespace.documents import StoredDocument
from arno.namespace.signing import Keyring, peek
from arno.namespace.storage import Storage
from arno.needs import Needs
from arno.ref import Ref
from arno.site.serving_settings import ModelKind
from arno.values import Level, Value, as_name

Precision = Literal["auto", "float32", "bfloat16", "8bit", "4bit"]
Phase = Literal["starting", "ready", "retiring"]


class NoSuchService(Refused):
    pass


class ServedModel(Value):
    """A model, with all that decides how a replica of it is started."""

    id: str  # This is new each time that the model is offered, so that an earlier trial does not count against it.
    label: str  # The release, or else the model's name on the hub or of its folder.
    weights: Ref
    adapters: dict[str, Ref] = {}
    releases: tuple[str, ...] = ()  # The labels of the releases that the weights and the adapters are parts of.
    kind: ModelKind
    precision: Precision
    context: int  # The most tokens of a prompt with its answer.
    slots: int  # The requests that one replica works on at once.
    cache_bytes: int  # The memory for the attention cache of all the slots.
    runtime: str | None = None  # None leaves the choice to each target.
    target: str | None = None
    needs: Needs

    @property
    def refs(self) -> list[Ref]:
        """The weights and the adapters."""
        return [self.weights, *(self.adapters[name] for name in sorted(self.adapters))]

    @property
    def revision(self) -> str:
        """What stands for this model in the key of a step that calls it."""
        digests = [ref.digest[:16] for ref in self.refs]
        return "-".join(digests if self.precision == "auto" else [*digests, self.precision])


class Objective(Value):
    """How well a service is meant to do."""

    availability: float = 0.99  # The share of requests that get their whole answer.
    first_token_seconds: float = 5  # The wait that `PROMPT_SHARE` of the streamed answers must stay within.


PROMPT_SHARE = 0.95


class ServicePlan(StoredDocument):
    """What people want a service to serve."""

    type_name = "service"
    name: str
    sensitivity: Level  # The service's zone, and the most sensitive text that may be sent to it.
    user: str
    changed: float
    news: str = ""  # What the last change was, in a sentence.
    is_stopped: bool = False
    within_run: str | None = None  # The run that has started the service for its own duration.
    main: ServedModel
    candidate: ServedModel | None = None
    previous: ServedModel | None = None  # What `main` replaced.
    share: float = 0  # The percentage of conversations that the candidate gets.
    group: str | None = None  # A group all of whose conversations the candidate gets.
    test_prompts: Ref | None = None  # A candidate must do no worse on these before it is promoted.
    least_replicas: int = 1
    most_replicas: int = 2
    idle_minutes: float | None = None  # After this long with no request, the service has no replica.
    objective: Objective = Objective()
    settings: dict[str, Json] = {}  # The choices that its last start was given, which a later start keeps.

    @property
    def models(self) -> list[ServedModel]:
        """The main model, and the candidate and the previous model where there are any."""
        return [model for model in (self.main, self.candidate, self.previous) if model]


class Endpoint(Value):
    """Where a replica listens, and the certificate by which it is known."""

    hosts: tuple[str, ...]  # The addresses to try, in order. The last is the node's name.
    port: int
    certificate: str


class ReplicaNote(StoredDocument):
    """What a running replica says of itself."""

    type_name = "replica"
    started: float
    beat: float
    runtime: str
    endpoint: Endpoint | None = None  # None while the model loads, and once the replica has been told to stop.
    is_idle: bool = False  # It has had no request for a few seconds.


class ReplicaEntry(Value):
    """What a service's driver knows of one replica."""

    id: str
    model: str  # The `id` of a `ServedModel`.
    label: str
    call: dict[str, Json]  # The arguments and the options of the replica's call, by which a new driver finds the call.
    asked: float
    phase: Phase = "starting"
    attempt: str | None = None  # The address of the call's latest attempt.
    target: str | None = None
    reason: str = ""  # Why it went to that target.
    job: str | None = None
    handle: str | None = None
    runtime: str | None = None
    endpoint: Endpoint | None = None
    began: float | None = None  # When its job began to run.
    ready: float | None = None  # When it first answered.
    ends: float | None = None  # When its target's time limit will end it.
    retired: float | None = None


class ServiceState(StoredDocument):
    type_name = "service-state"
    run: str
    replicas: tuple[ReplicaEntry, ...] = ()
    trouble: str = ""  # Why the service has fewer replicas than it wants, or has ended.


class Tally(Value):
    """Counts of the requests for one model."""

    requests: int = 0
    failed: int = 0
    streamed: int = 0  # The requests whose first token was timed.
    slow: int = 0  # Those of them that missed the objective.
    first_token_seconds: float = 0  # The sum of their waits.
    tokens: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: figure + getattr(other, name) for name, figure in self})


class CallerReport(StoredDocument):
    """What one process has asked of a service. The file's name is the hash of the token that replicas know it by."""

    type_name = "caller"
    time: float
    demand: dict[str, int] = {}  # The most requests that were open at once since the last report, by model.
    tallies: dict[str, dict[int, Tally]] = {}  # By model, and by the hour since 1970.


class UnsignedRequests(StoredDocument):
    """Requests that a step made. A worker has no key, so the service's driver adds them to the audit trail."""

    type_name = "requests"
    requests: tuple[ServedRequest, ...]


class ServiceFolder(Value):
    address: str

    @classmethod
    def of(cls, storage: Storage, name: str, level: Level) -> "ServiceFolder":
        """Return the folder of the service with this name in the zone of `level`."""
        return cls(address=f"{storage.access.root(level)}/services/{as_name(name, 'service')}")

    @property
    def plan(self) -> str:
        return f"{self.address}/plan.json"

    @property
    def state(self) -> str:
        return f"{self.address}/state.json"

    @property
    def callers(self) -> str:
        return f"{self.address}/callers"

    @property
    def unsigned(self) -> str:
        return f"{self.address}/unsigned"

    @property
    def replicas(self) -> str:
        return f"{self.address}/replicas"

    def note(self, replica_id: str) -> str:
        return f"{self.replicas}/{replica_id}.json"

    def report(self, token: str) -> str:
        """Return the address of the report of the caller that has this token."""
        return f"{self.callers}/{hashlib.sha256(token.encode(errors='replace')).hexdigest()}.json"


def folders(storage: Storage) -> dict[str, ServiceFolder]:
    """Return the folder of each service in the zones that this user may read, by the service's name."""
    zones = storage.open_zones(lambda root: storage.names(f"{root}/services"))
    return {name: ServiceFolder(address=f"{root}/services/{name}") for root, names in zones.items() for name in names}


def plans(storage: Storage) -> dict[str, ServicePlan]:
    """Return the plan of each service, by the service's name, in order to describe it. No signature is checked."""
    stored = {name: folder for name, folder in folders(storage).items() if storage.stat(folder.plan)}
    return {name: peek(storage, folder.plan, ServicePlan) for name, folder in sorted(stored.items())}


def find_plan(storage: Storage, keyring: Keyring, name: str) -> ServicePlan | None:
    """Return a service's plan, which a trusted key must have signed, or None if there is no such service."""
    folder = folders(storage).get(name)
    return keyring.load(storage, folder.plan, ServicePlan) if folder and storage.stat(folder.plan) else None


def load_plan(storage: Storage, keyring: Keyring, name: str) -> ServicePlan:
    """Return a service's plan as `find_plan` does, and raise `NoSuchService` if there is none."""
    if not (plan := find_plan(storage, keyring, name)):
        lack = f"Project {storage.access.project} has no service named {name}."
        raise NoSuchService(f"{lack} {choices(name, folders(storage))}".strip())
    return plan


def require_running(plan: ServicePlan) -> ServicePlan:
    """Return the plan, and refuse if its service has been stopped."""
    if plan.is_stopped:
        raise Refused(
            f"The service {plan.name} is not running. {plan.news} To start it: arno service start {plan.name}"
        )
    return plan


def folder_of(storage: Storage, plan: ServicePlan) -> ServiceFolder:
    return ServiceFolder.of(storage, plan.name, plan.sensitivity)


def find_state(storage: Storage, folder: ServiceFolder) -> ServiceState | None:
    """Return a service's state without checking its signature, or None if no driver has written one."""
    return peek(storage, folder.state, ServiceState) if storage.stat(folder.state) else None
