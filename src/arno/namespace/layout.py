"""Every name in the namespace. docs/reference/formats.md draws the tree."""

from dataclasses import dataclass

from arno.address import Address
from arno.encoding import fingerprint
from arno.values import Level, as_level

# Where the result of a command holds what it printed: its output, and its errors.
PRINTED_FILES = ("arno-stdout.log", "arno-stderr.log")


@dataclass(frozen=True)
class Folder:
    """The folder of one artifact, source or checkpoint. It holds the files, and the manifest written after them."""

    address: str

    @property
    def out(self) -> str:
        return f"{self.address}/out"

    @property
    def manifest(self) -> str:
        return f"{self.address}/manifest.json"

    @property
    def staged(self) -> str:
        """The document that says that a source has been copied here whole."""
        return f"{self.address}/staged.json"

    @property
    def origin(self) -> str:
        """The document that says where a declassified copy came from."""
        return f"{self.address}/origin.json"

    @property
    def mark(self) -> str:
        """The document with which `arno gc` marks this folder for deletion."""
        return f"{self.address}/marked.json"

    @property
    def tombstone(self) -> str:
        return f"{self.address}/gone.json"

    @property
    def parent(self) -> str:
        return self.address.rpartition("/")[0]


class AttemptFolder(Folder):
    @property
    def spec(self) -> str:
        return f"{self.address}/spec.json"

    @property
    def entry(self) -> str:
        return f"{self.address}/attempt.json"

    @property
    def status(self) -> str:
        return f"{self.address}/status.json"

    @property
    def outcome(self) -> str:
        return f"{self.address}/outcome.json"

    @property
    def log(self) -> str:
        return f"{self.address}/log.txt"

    @property
    def metrics(self) -> str:
        return f"{self.address}/metrics.jsonl"

    @property
    def checkpoints(self) -> str:
        return f"{self.address}/checkpoints"

    @property
    def shards(self) -> str:
        return f"{self.address}/shards"

    @property
    def observed(self) -> str:
        """The folder that says what the attempt had read when it saved its checkpoints."""
        return f"{self.address}/observed"

    @property
    def partial(self) -> Folder:
        """The folder that keeps what the attempt had written, if the attempt failed."""
        return Folder(f"{self.address}/partial")

    def checkpoint(self, number: int) -> Folder:
        return Folder(f"{self.checkpoints}/{number}")

    def lineage(self) -> list["AttemptFolder"]:
        """Return this attempt and the earlier attempts of its generation, newest first."""
        own_number = int(self.address.rpartition("/")[2])
        return [attempt(self.parent, number) for number in range(own_number, 0, -1)]


@dataclass(frozen=True)
class JobFolder:
    """The folder that the attempts of one job share. It is deleted when they have all been recorded."""

    address: str

    @property
    def spec(self) -> str:
        return f"{self.address}/spec.json"

    @property
    def installed(self) -> str:
        """The file that the worker writes first, which therefore also shows that the job has started."""
        return f"{self.address}/installed.json"

    @property
    def neighbourhood(self) -> str:
        return f"{self.address}/neighbourhood.json"

    @property
    def stop(self) -> str:
        """The file that tells the worker to end now."""
        return f"{self.address}/stop"

    @property
    def drain(self) -> str:
        """The file that tells the worker to begin no further attempt."""
        return f"{self.address}/drain"


def job(root: str, name: str) -> JobFolder:
    return JobFolder(f"{root}/jobs/{name}")


def step(root: str, key: str) -> str:
    return f"{root}/steps/{key}"


def generation(root: str, key: str, number: int) -> str:
    return f"{step(root, key)}/{number}"


def attempt(generation: str, number: int) -> AttemptFolder:
    return AttemptFolder(f"{generation}/{number}")


def record(generation: str) -> str:
    return f"{generation}/record.json"


def source(root: str, location: str) -> str:
    return f"{root}/sources/{fingerprint('location', location)[:24]}"


def stamps(source: str) -> str:
    return f"{source}/stamps.json"


def level_of(address: str) -> Level:
    return as_level(Address.parse(address).level)


def is_source(address: str) -> bool:
    return Address.parse(address).section == "sources"


def is_code(address: str) -> bool:
    return Address.parse(address).section == "code"


def code(root: str, digest: str) -> str:
    return f"{root}/code/{digest}.zip"


def edits(root: str, subject: object) -> str:
    """Return the address of the document that lists the code that a versioned step has had."""
    return f"{root}/edits/{fingerprint('edits', subject)[:32]}.json"


def run(root: str, run_id: str) -> str:
    return f"{root}/runs/{run_id}"


def run_start(root: str, run_id: str) -> str:
    return f"{run(root, run_id)}/start.json"


def run_entry(root: str, run_id: str) -> str:
    return f"{run(root, run_id)}/run.json"


def run_result(root: str, run_id: str) -> str:
    return f"{run(root, run_id)}/result.json"


def calls(root: str, run_id: str) -> str:
    return f"{run(root, run_id)}/calls"


def call_batch(root: str, run_id: str, number: int, token: str) -> str:
    """Return the address of a batch of a run's calls. Its name sorts after format 1's, which start with a key."""
    return f"{calls(root, run_id)}/group-{number:06}-{token}.json"


def is_call_batch(address: str) -> bool:
    return address.rpartition("/")[2].startswith("group-")


def releases(root: str, name: str = "") -> str:
    return f"{root}/releases/{name}".rstrip("/")


def release(root: str, name: str, version: int) -> str:
    return f"{releases(root, name)}/{version}.json"


def bundle(release: str) -> str:
    return f"{release.removesuffix('.json')}.sig"


def report(release: str) -> str:
    return f"{release.removesuffix('.json')}.html"


def approval(root: str, petition: str) -> str:
    return f"{root}/approvals/{petition}"


def withdrawals(root: str) -> str:
    return f"{root}/withdrawals"


def withdrawal(root: str, withdrawal_id: str, name: str = "order") -> str:
    """Return the address of a withdrawal's document. `name` is `order`, `done`, `lift-NUMBER` or `purged-NUMBER`."""
    return f"{withdrawals(root)}/{withdrawal_id}/{name}.json"


def holds(root: str) -> str:
    return f"{root}/withheld"


def hold(root: str, subject: str, withdrawal_id: str) -> str:
    """Return where an unfinished withdrawal says what it reaches. `subject` is the hash of what was named."""
    return f"{holds(root)}/{subject[:16]}-{withdrawal_id}.json"


def numbered(names: list[str]) -> list[int]:
    """Return the numbers among a folder's names, with or without `.json`, in ascending order."""
    stems = (name.removesuffix(".json") for name in names)
    return sorted(int(stem) for stem in stems if stem.isdecimal())
