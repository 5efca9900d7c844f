"""The signed documents that say what happened. The catalog indexes them."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from arno.address import Address
from arno.encoding import Json, refs_in
from arno.namespace import layout
from arno.namespace.audit import Event
from arno.namespace.documents import Document
from arno.namespace.jobs import CheckpointNote, Function, Outcome, Snapshot, Spec
from arno.namespace.layout import JobFolder
from arno.needs import Needs
from arno.ref import Ref
from arno.values import Level, Value

RunState = Literal["running", "done", "failed", "cancelled"]
CallState = Literal["running", "done", "reused", "failed", "cancelled"]


class Verdict(Value):
    target: str
    eligible: bool
    reason: str


class Decision(Value):
    """Where a step goes, and why each target was or was not chosen."""

    target: str | None
    nodes: int = 0
    waiting: bool = False
    considered: tuple[Verdict, ...]

    @property
    def reason(self) -> str:
        return next((verdict.reason for verdict in self.considered if verdict.target == self.target), "")


class Git(Value):
    commit: str
    dirty: bool


class Start(Document):
    """All that is needed to run a flow again."""

    type_name = "start"
    id: str
    flow: str
    function: Function | None
    code: Snapshot | None
    folder: str  # the working directory, for parameters that are relative paths
    code_folder: str | None  # where the snapshot's files were
    parameters: dict[str, Json]
    unrecorded: tuple[str, ...] = ()  # parameters that are not JSON
    on: dict[str, str] = {}
    needs: dict[str, dict[str, Json]] = {}
    libraries: dict[str, str]
    variables: dict[str, str] | None = None  # those that its code names, and that were set
    git: Git | None
    restricts_calls: bool = False  # whether every call is restricted, whatever its inputs
    is_restricted: bool = False  # whether the start lies in the restricted zone
    is_stand_in: bool = False  # whether this only holds the place of the start in the internal zone


class Pinned(Value):
    given: str  # as the flow wrote it
    location: str
    ref: Ref


class Result(Document):
    """What a flow returned or raised, kept in the zone of the most sensitive data that it read."""

    type_name = "result"
    value: Json = None
    error: str | None = None
    summary: tuple[str, ...] = ()  # in the flow's own words
    attention: tuple[str, ...] = ()
    sources: tuple[Pinned, ...] = ()
    published: dict[str, str] = {}
    releases: dict[str, str | None] = {}  # the version that each name had when the flow read it
    logged: tuple[str, ...] = ()  # what the flow of a restricted run logged, which Prefect does not get
    withdrawn: bool = False


class Run(Document):
    type_name = "run"
    id: str
    project: str
    flow: str
    name: str | None = None  # if someone chose one in Prefect
    state: RunState = "running"
    user: str  # who started it, or last resumed it
    earlier_users: tuple[str, ...] = ()
    starter_key: str | None = None  # with which that user asked a serving account for it
    started: float
    ended: float | None = None
    sensitivity: Level = "internal"
    error: str | None = None
    prefect_id: str | None = None
    earlier_prefect_ids: tuple[str, ...] = ()  # from before it was resumed
    prefect_server: str | None = None
    conversation: str | None = None
    tool: str | None = None
    rerun_of: str | None = None
    pinned: bool = False
    reads: dict[str, float] = {}  # when the flow itself first read each artifact, by address
    withdrawals: tuple[
        str, ...
    ] = ()  # those whose data it took out of a collection, so that its results are free of it

    @property
    def first_user(self) -> str:
        return (*self.earlier_users, self.user)[0]

    @property
    def event(self) -> Event:
        """Of its first start."""
        return Event(
            time=self.started,
            user=self.first_user,
            action="run",
            what=self.id,
            detail=f"flow {self.flow}" + f", as a rerun of {self.rerun_of}" * bool(self.rerun_of),
            run=self.id,
            conversation=self.conversation,
            tool=self.tool,
        )


class Call(Document):
    """One use of a step by a run. While it is running, it is that run's lease on the generation."""

    type_name = "call"
    run: str
    key: str
    occurrence: int
    position: int = 0  # in the order that the flow made its calls
    item: int | None = None  # its number in a map
    project: str
    name: str
    label: str | None = None  # that the flow gave it
    title: str | None = None  # its whole label, as in `solve[re=2000]`; none in format 1, or after a withdrawal
    state: CallState = "running"
    sensitivity: Level
    inputs: tuple[Ref, ...]
    generation: int | None = None
    target: str | None = None
    output: Ref | None = None
    error: str | None = None
    started: float
    ended: float | None = None


class Calls(Document):
    """Some calls of a run as they stood. A later batch supersedes an earlier one."""

    type_name = "calls"
    format: int = 2
    calls: tuple[Call, ...]


def presumed_reads(run: Run, calls: Iterable[Call]) -> dict[str, float]:
    """A run that was killed did not say which of its own outputs it read, so it is taken to have read each at once."""
    reads = dict(run.reads)
    for call in calls:
        if call.output:
            reads[call.output.address] = min(call.ended or call.started, reads.get(call.output.address, math.inf))
    return reads


def numbered(calls: list[Call]) -> dict[tuple[str, int], Call]:
    """Each call by its name and which use of that name it is. Two runs of a flow are matched by this."""
    uses: Counter[str] = Counter()
    found = {}
    for call in calls:
        uses[call.name] += 1
        found[call.name, uses[call.name]] = call
    return found


class Attempt(Document):
    """One try at a call. It holds pointers and exception types only, so the catalog may keep it at any sensitivity."""

    type_name = "attempt"
    project: str
    key: str
    generation: int
    number: int
    address: str
    job: str
    step: str
    shape: str  # steps with the same name and declared needs share a history
    run: str
    user: str | None = None  # who submitted it; an earlier Arno left that to the run
    env: str
    target: str
    needs: Needs
    decision: Decision
    private: bool = False  # made for one run, and never offered to others
    state: str = "live"  # then `done`, or one of the endings in `jobs.Ending`
    handle: str | None = None
    detail: str | None = None
    nodes: tuple[str, ...] = ()
    span: str | None = None
    submitted: float
    started: float | None = None
    ended: float | None = None
    peak_memory: int = 0
    peak_gpu_memory: int = 0
    input_bytes: int | None = None
    checkpoints: tuple[CheckpointNote, ...] = ()
    slot: int | None = None  # its turn in its job; None in format 1, where the job had the attempt's own folder
    sealed_by: str | None = None  # the run that is writing its record

    @property
    def job_folder(self) -> JobFolder:
        root = Address.parse(self.address).root
        return JobFolder(self.address) if self.slot is None else layout.job(root, self.job)


class Record(Document):
    """How one artifact was made."""

    type_name = "record"
    format: int = 3
    output: Ref
    user: str
    committed: float
    conversation: str | None = None
    tool: str | None = None
    route: tuple[str, ...] = ()  # each downloaded input, such as a model's revision, and the target that it ran on
    manifests: dict[str, str] = {}  # the SHA-256 of the stored manifest of the output and of each source read
    spec: Spec
    attempt: Attempt
    outcome: Outcome

    @property
    def inputs(self) -> list[Ref]:
        return list(refs_in([list(self.spec.arguments.values()), list(self.spec.function.closure.values())]))


class Release(Document):
    type_name = "release"
    project: str
    name: str
    version: int
    parts: dict[str, Ref]
    scores: Json = None
    sensitivity: Level
    run: str | None
    user: str
    created: float
    bundle: str = ""  # the SHA-256 of the signature that `model_signing` checks
    approval: str | None = None
    replaces: int | None = None  # the version that this is, less what was withdrawn
    keep: int | None = None  # how many earlier versions `gc` spares while this is the newest; None for all
    withdrawn: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def event(self) -> Event:
        return Event(
            time=self.created,
            user=self.user,
            action="publish",
            what=self.label,
            detail=f"as {self.sensitivity}, with the parts {', '.join(self.parts)}",
            run=self.run,
            digests=self.digests,
        )

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(sorted({ref.digest for ref in self.parts.values()}))
