"""The signed documents that say what happened. The catalog indexes them."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from arno.address import Address
from arno.encoding import Json, refs_in
from arno.namespace import layout
from arno.namespace.audit import Event
from arno.namespace.documents import StoredDocument
from arno.namespace.jobs import CheckpointNote, Function, Outcome, Snapshot, Spec
from arno.namespace.layout import JobFolder
from arno.needs import Needs
from arno.ref import Ref
from arno.values import Level, Value

RunState = Literal["running", "done", "failed", "cancelled"]
CallState = Literal["running", "done", "reused", "failed", "cancelled"]


class Verdict(Value):
    """Whether one target could take a step, and why the target was or was not chosen."""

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
        """Why the chosen target was chosen, or an empty string if no target was."""
        return next((verdict.reason for verdict in self.considered if verdict.target == self.target), "")


class Git(Value):
    commit: str
    dirty: bool


class Start(StoredDocument):
    """All that is needed to run a flow again."""

    type_name = "start"
    id: str
    flow: str
    function: Function | None
    code: Snapshot | None
    folder: str  # The working directory, for parameters that are relative paths.
    code_folder: str | None  # The folder that the snapshot's files were taken from.
    parameters: dict[str, Json]
    unrecorded: tuple[str, ...] = ()  # The names of the parameters that are not JSON.
    on: dict[str, str] = {}
    needs: dict[str, dict[str, Json]] = {}
    libraries: dict[str, str]
    locks: dict[str, str] = {}  # The digest of each step's lock, by the step's id and its `packages`.
    variables: dict[str, str] | None = None  # The variables that the flow's code names, and that were set.
    git: Git | None
    restricts_calls: bool = False  # Whether every call is restricted, whatever its inputs.
    is_restricted: bool = False  # Whether the start lies in the restricted zone.
    is_stand_in: bool = False  # Whether this only holds the place of the start in the internal zone.


class Pinned(Value):
    """A source that a run pinned."""

    given: str  # The location as the flow wrote it.
    location: str
    ref: Ref


class Result(StoredDocument):
    """What a flow returned or raised, kept in the zone of the most sensitive data that it read."""

    type_name = "result"
    value: Json = None
    error: str | None = None
    summary: tuple[str, ...] = ()  # The outcome in the flow's own words.
    attention: tuple[str, ...] = ()
    sources: tuple[Pinned, ...] = ()
    published: dict[str, str] = {}
    releases: dict[str, str | None] = {}  # The version that each name had when the flow read it.
    logged: tuple[str, ...] = ()  # What the flow of a restricted run logged, which Prefect does not get.
    withdrawn: bool = False


class Note(StoredDocument):
    """What a person has written about a run. It lies in the run's own zone."""

    type_name = "note"
    text: str
    user: str


class Run(StoredDocument):
    type_name = "run"
    id: str
    project: str
    flow: str
    name: str | None = None  # The run's name, if someone chose one in Prefect.
    state: RunState = "running"
    user: str  # Who started the run, or last resumed it.
    earlier_users: tuple[str, ...] = ()
    starter_key: str | None = None  # The key with which that user asked a serving account for the run.
    started: float
    ended: float | None = None
    sensitivity: Level = "internal"
    error: str | None = None
    # While the run waits for an approval, a sentence that says whose. It holds no restricted text.
    awaits: str | None = Field(default=None, exclude_if=lambda sentence: sentence is None)
    prefect_id: str | None = None
    earlier_prefect_ids: tuple[str, ...] = ()  # The ids that the run had before it was resumed.
    prefect_server: str | None = None
    conversation: str | None = None
    tool: str | None = None
    rerun_of: str | None = None
    pinned: bool = False
    reads: dict[str, float] = {}  # When the flow itself first read each artifact, by address.
    # The withdrawals whose data this run took out of a collection. The run's results are free of that data.
    withdrawals: tuple[str, ...] = ()

    @property
    def first_user(self) -> str:
        """The user who first started the run, whoever has resumed the run since."""
        return (*self.earlier_users, self.user)[0]

    @property
    def event(self) -> Event:
        """The audit event of the run's first start."""
        detail = f"flow {self.flow}"
        if self.rerun_of:
            detail += f", as a rerun of {self.rerun_of}"
        return Event(
            time=self.started,
            user=self.first_user,
            action="run",
            what=self.id,
            detail=detail,
            run=self.id,
            conversation=self.conversation,
            tool=self.tool,
        )


class Call(StoredDocument):
    """One use of a step by a run. While it is running, it is that run's lease on the generation."""

    type_name = "call"
    run: str
    key: str
    occurrence: int
    position: int = 0  # The call's place in the order that the flow made its calls.
    item: int | None = None  # The call's number within a map.
    project: str
    name: str
    label: str | None = None  # The label that the flow gave the call.
    title: str | None = None  # The whole label, as in `solve[re=2000]`. None in format 1, or after a withdrawal.
    state: CallState = "running"
    sensitivity: Level
    inputs: tuple[Ref, ...]
    generation: int | None = None
    target: str | None = None
    output: Ref | None = None
    error: str | None = None
    started: float
    ended: float | None = None


class Calls(StoredDocument):
    """A batch of a run's calls, in the state that they had when it was written. A later batch supersedes this one."""

    type_name = "calls"
    format: int = 2
    calls: tuple[Call, ...]


def presumed_reads(run: Run, calls: Iterable[Call]) -> dict[str, float]:
    """Return when a killed run is taken to have first read each artifact, by address.

    Such a run did not record which of its own outputs it read, so it is taken to have read each as soon as it existed.
    """
    reads = dict(run.reads)
    for call in calls:
        if call.output:
            reads[call.output.address] = min(call.ended or call.started, reads.get(call.output.address, math.inf))
    return reads


def numbered(calls: list[Call]) -> dict[tuple[str, int], Call]:
    """Return each call by its name and by which use of that name it is, from 1. This matches the calls of two runs."""
    uses: Counter[str] = Counter()
    found = {}
    for call in calls:
        uses[call.name] += 1
        found[call.name, uses[call.name]] = call
    return found


class Attempt(StoredDocument):
    """One try at a call. It holds pointers and exception types only, so the catalog may keep it at any sensitivity."""

    type_name = "attempt"
    project: str
    key: str
    generation: int
    number: int
    address: str
    job: str
    step: str
    shape: str  # Steps with the same name and declared needs have one shape, and share a history.
    run: str
    user: str | None = None  # Who submitted the attempt. In a document that lacks this, the run says who did.
    env: str
    lock: str | None = None  # The digest of the lock of its packages.
    target: str
    needs: Needs
    decision: Decision
    private: bool = False  # Whether the result is made for one run, and is never offered to others.
    state: str = "live"  # Later it is `done`, or one of the endings in `jobs.Ending`.
    handle: str | None = None
    detail: str | None = None
    nodes: tuple[str, ...] = ()
    span: str | None = None
    # When the call began to wait for room on a target. The attempts of earlier releases lack this.
    ready: float | None = Field(default=None, exclude_if=lambda moment: moment is None)
    submitted: float
    started: float | None = None
    ended: float | None = None
    peak_memory: int = 0
    peak_gpu_memory: int = 0
    input_bytes: int | None = None
    checkpoints: tuple[CheckpointNote, ...] = ()
    slot: int | None = None  # The attempt's turn in its job. None in format 1, where the job uses the attempt's folder.
    sealed_by: str | None = None  # The run that is writing the attempt's record.

    @property
    def job_folder(self) -> JobFolder:
        """The folder of the job that runs this attempt. In format 1, that is the attempt's own folder."""
        root = Address.parse(self.address).root
        return JobFolder(self.address) if self.slot is None else layout.job(root, self.job)


class Record(StoredDocument):
    """How one artifact was made."""

    type_name = "record"
    format: int = 3
    output: Ref
    user: str
    committed: float
    conversation: str | None = None
    tool: str | None = None
    # Each downloaded input, such as a model's revision, and the target that the step ran on.
    route: tuple[str, ...] = ()
    manifests: dict[str, str] = {}  # The SHA-256 of the stored manifest of the output and of each source read.
    spec: Spec
    attempt: Attempt
    outcome: Outcome

    @property
    def inputs(self) -> list[Ref]:
        """The Refs in the step's arguments and in the closure of the step's function."""
        return list(refs_in([list(self.spec.arguments.values()), list(self.spec.function.closure.values())]))


class Release(StoredDocument):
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
    bundle: str = ""  # The SHA-256 of the signature that `model_signing` checks.
    approval: str | None = None
    replaces: int | None = None  # The version that this one repeats without the withdrawn data.
    keep: int | None = None  # How many earlier versions `gc` spares while this is the newest. None spares all.
    withdrawn: bool = False

    @property
    def label(self) -> str:
        """The release's name and version, as in `papers@3`."""
        return f"{self.name}@{self.version}"

    @property
    def event(self) -> Event:
        """The audit event that says that this release was published."""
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
        """The digests of the release's parts, sorted and without repeats."""
        return tuple(sorted({ref.digest for ref in self.parts.values()}))
