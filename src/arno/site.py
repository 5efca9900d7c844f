"""The site file: zones, catalog, targets and policy."""

import getpass
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator, model_validator

from arno import host
from arno.errors import Refused, choices
from arno.host import home
from arno.kinds import KINDS, Kind
from arno.values import LEVELS, Arch, Level, Settings, Size, as_name, explain


def without_secret(url: str) -> str:
    parts = urlsplit(url)
    if parts.password or "password=" in parts.query:
        raise ValueError("the URL holds a password; keep it in the environment or the usual credential file")
    return url


class S3(Settings):
    endpoint: str | None = None
    region: str = "us-east-1"
    profile: str | None = None

    @field_validator("endpoint")
    @classmethod
    def _public(cls, url: str | None) -> str | None:
        return url and without_secret(url)


class Cache(Settings):
    folder: str | None = None
    limit: Size = 50 * 10**9


class Environment(Settings):
    python: str = "python3"
    setup: tuple[str, ...] = ()
    image: str | None = None


class Target(Settings):
    kind: Literal["process", "ray", "slurm"]
    clearance: Level = "internal"
    arch: Arch = "amd64"
    nodes: int = Field(default=1, ge=1)
    cpus: int = Field(ge=1)
    memory: Size
    gpus: int = Field(default=0, ge=0)
    gpu_memory: Size = 0
    unified_memory: bool = False
    nominal_gpus: bool = False
    interconnect: bool = False
    premium: bool = False
    max_users: int | None = Field(default=None, ge=1)
    max_minutes: int | None = Field(default=None, ge=1)
    nodes_per_switch: int | None = Field(default=None, ge=1)

    ssh: tuple[str, ...] = ()
    workdir: str | None = None
    mounts: dict[str, str] = {}
    s3: bool = True
    cache: Cache = Cache()
    envs: dict[str, Environment] = {}

    address: str | None = None

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    gres: str = "gpu"
    container: Literal["pyxis", "apptainer"] = "pyxis"
    mpi: tuple[str, ...] = ("srun", "--ntasks={ranks}", "--cpus-per-task={threads}")

    @field_validator("ssh", mode="before")
    @classmethod
    def _host(cls, ssh: Any) -> Any:
        return (ssh,) if isinstance(ssh, str) and ssh else ssh or ()

    @model_validator(mode="after")
    def _coherent(self) -> "Target":
        if self.traits.needs_address and not self.address:
            raise ValueError(
                f"a {self.kind} target needs the address of its Jobs API, as in http://ray.example.org:8265"
            )
        if self.traits.one_machine and self.nodes > 1:
            raise ValueError(f"a {self.kind} target is one machine, so nodes must be 1")
        if self.gpus and not (self.gpu_memory or self.unified_memory):
            raise ValueError("a target with GPUs needs gpu_memory, or unified_memory = true")
        if not self.traits.runs_images and any(env.image for env in self.envs.values()):
            raise ValueError("only a slurm target runs images")
        without_secret(self.address or "")
        return self

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def here(self) -> bool:
        """Whether its workers are processes on the machine that runs the flow."""
        return self.traits.one_machine and not self.ssh


class Inference(Settings):
    """A server with OpenAI's `/v1/embeddings`."""

    url: str
    model: str
    clearance: Level = "internal"
    key_variable: str | None = None
    batch: int = Field(default=64, ge=1)

    @field_validator("url")
    @classmethod
    def _http(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")) or "?" in url:
            raise ValueError("give a URL with no query, as in https://embed.example.org/v1")
        return without_secret(url).rstrip("/").removesuffix("/embeddings").removesuffix("/v1") + "/v1"


class Policy(Settings):
    long_minutes: float = Field(default=30, gt=0)
    checkpoint_minutes: float = Field(default=5, ge=0)
    stop_seconds: float = Field(default=25, ge=0)
    max_interruptions: int = Field(default=10, ge=0)
    outage_minutes: float = Field(default=10, ge=0)
    visibility_seconds: float = Field(default=90, ge=0)


class Site(Settings):
    """Where data lives and where steps may run, for one user and one project."""

    project: str
    zones: dict[Level, str]
    s3: S3 = S3()
    mounts: dict[str, str] = {}
    cache: Cache = Cache()
    sensitivity: dict[str, Level] = {}
    catalog: str
    trusted_keys: str | None = None
    untrusted_releases: Literal["warn", "refuse"] = "warn"
    approvers: tuple[str, ...] = ()
    policy: Policy = Policy()
    inference: dict[str, Inference] = {}
    targets: dict[str, Target] = Field(min_length=1)
    _file: str | None = None

    @field_validator("catalog")
    @classmethod
    def _database(cls, url: str) -> str:
        if not url.startswith(("sqlite:///", "postgresql://", "postgresql+")):
            raise ValueError("give a URL that starts with sqlite:/// or postgresql://")
        return without_secret(url)

    @field_validator("zones")
    @classmethod
    def _separate(cls, zones: dict[Level, str]) -> dict[Level, str]:
        if missing := {"public", "internal"} - zones.keys():
            raise ValueError(f"the {' and '.join(sorted(missing))} zone must be given")
        for level, url in zones.items():
            if not url.startswith(("s3://", "/")):
                raise ValueError(f"the {level} zone must be an s3:// URL or an absolute path")
            if any(other != level and f"{url}/".startswith(f"{zones[other]}/") for other in zones):
                raise ValueError(f"the {level} zone lies inside another; give each its own bucket or folder")
        return zones

    @model_validator(mode="after")
    def _approvers_have_keys(self) -> "Site":
        if self.approvers and not self.trusted_keys:
            raise ValueError(
                "approvers are known by their keys, so trusted_keys must name the folder that holds NAME.pub"
            )
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None, project: str | None = None) -> "Site":
        """Read a site file and the user's overlay. The defaults are `ARNO_SITE` and `ARNO_PROJECT`.

        Within a flow, the defaults are the site and the project of its run.
        """
        if _in_use and not path:
            if project in (None, _in_use[-1].project):
                return _in_use[-1]
            return _in_use[-1].of_project(str(project))
        return cls._read(path or os.environ.get("ARNO_SITE"), project)

    @property
    def variables(self) -> dict[str, str]:
        """What another Arno process needs in order to load this site."""
        return {"ARNO_PROJECT": self.project} | ({"ARNO_SITE": self._file} if self._file else {})

    def of_project(self, project: str) -> "Site":
        return self._read(self._file, project)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For a flow's own code, which names no site as it calls `source` or reads a Ref, in whichever thread."""
        _in_use.append(self)
        try:
            yield
        finally:
            _in_use.remove(self)

    @classmethod
    def _read(cls, path: str | os.PathLike[str] | None, project: str | None) -> "Site":
        files = [Path(path).expanduser()] if path else []
        if (overlay := home() / "site.toml").exists() and not any(f.exists() and f.samefile(overlay) for f in files):
            files.append(overlay)
        data: dict[str, Any] = {}
        for file in files:
            data = _overlay(data, read_toml(file, "The site file"))
        project = as_name(project or os.environ.get("ARNO_PROJECT") or data.get("project", "default"), "project")
        if not path:  # the overlay adds to a site's targets, which are not there without one
            own = {name: keys for name, keys in data.pop("targets", {}).items() if "kind" in keys}
            data |= {"targets": own} if own else {}
        zones = data.get("zones") or {level: f"{home()}/namespace/{level}" for level in LEVELS}
        if isinstance(zones, dict):
            zones = {
                level: url.rstrip("/") + ("" if "{project}" in url else "/{project}") if isinstance(url, str) else url
                for level, url in zones.items()
            }
        data = {"catalog": f"sqlite:///{home()}/catalog.db", **data, "zones": zones, "project": project}
        if "targets" not in data:
            data["targets"] = {"local": _this_machine()}
        try:
            site = cls.model_validate(_fill(data, {"{user}": getpass.getuser(), "{project}": project}))
        except ValidationError as error:
            raise Refused(f"In {' with '.join(map(str, files))}: {explain(error, _advice_on_key)}") from None
        site._file = os.path.abspath(files[0]) if path else None
        return site

    def target(self, name: str) -> Target:
        if name not in self.targets:
            raise Refused(f"The site has no target named {name}. {choices(name, self.targets)}")
        return self.targets[name]


_in_use: list[Site] = []
TABLES: dict[str, type[Settings]] = {
    "": Site,
    "s3": S3,
    "cache": Cache,
    "policy": Policy,
    "inference.NAME": Inference,
    "targets.NAME": Target,
    "targets.NAME.cache": Cache,
    "targets.NAME.envs.NAME": Environment,
}


def _advice_on_key(path: tuple[Any, ...]) -> str:
    """From the keys of its own table, unless it is spelt right and has only strayed from another."""
    *parents, key = path
    table = ".".join("NAME" if position % 2 else name for position, name in enumerate(parents))
    own = TABLES[table].model_fields
    homes = [f"in [{name}]" if name else "above the first table" for name, m in TABLES.items() if key in m.model_fields]
    if homes and not get_close_matches(key, own, cutoff=0.8):
        return f"It belongs {' or '.join(homes)}."
    return choices(key, own)


def read_toml(file: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused(f"{what} {file} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise Refused(f"{what} {file} is not TOML in UTF-8: {error}") from None


def _overlay(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _overlay(base.get(key), value) for key, value in over.items()}
    return over


def _fill(data: Any, names: dict[str, str]) -> Any:
    if isinstance(data, dict):
        return {_fill(key, names): _fill(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [_fill(item, names) for item in data]
    if isinstance(data, str):
        for name, value in names.items():
            data = data.replace(name, value)
    return data


@cache
def _this_machine() -> dict[str, Any]:
    gpus = host.gpu_sizes()
    return {
        "kind": "process",
        "clearance": "restricted",
        "arch": host.arch(),
        "cpus": host.cores(),
        "memory": host.memory("MemTotal"),
        "gpus": len(gpus),
        "gpu_memory": min(gpus, default=0),
        "unified_memory": 0 in gpus,
        "interconnect": len(gpus) < 2,  # shared memory links the cores; what links two GPUs is not known
    }
