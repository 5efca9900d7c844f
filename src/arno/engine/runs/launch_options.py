"""How a command, a form or a rerun wants the next run to go."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arno.encoding import Json
from arno.namespace.history import Start
from arno.namespace.jobs import Progress
from arno.site.site_file import Site

if TYPE_CHECKING:  # A worker imports this module, and has no database library.
    from arno.engine.reruns.replay import Replay


@dataclass
class Overrides:
    """What a person has changed for one run. Each key is the name of a step or of a call."""

    on: dict[str, str] = field(default_factory=dict)
    needs: dict[str, dict[str, Json]] = field(default_factory=dict)


@dataclass
class Asker:
    """Who or what has asked for a run, beyond the user whose process carries it out."""

    conversation: str | None = None
    tool: str | None = None
    served: bool = False  # The run is carried out for someone in Prefect's UI.
    name: str | None = None  # The name that this person chose for the run.


@dataclass
class Display:
    """How the terminal follows a run."""

    progress: Callable[[str, str, Progress | None], None] | None = None
    expected_calls: int | None = None  # If this is known, the terminal counts the calls off.
    started: Callable[[str], None] | None = None  # This is given the run's id as soon as the catalog has the run.
    printed: Callable[[], bytes] | None = None  # For a detached driver, this returns all that it has printed so far.


@dataclass
class Launch:
    """All that is to be said of the next run beside its parameters. `run_id` is filled in when the run starts."""

    site: Site | None = None  # None stands for the user's own.
    overrides: Overrides = field(default_factory=Overrides)
    asker: Asker = field(default_factory=Asker)
    display: Display = field(default_factory=Display)
    recorded: Start | None = None  # The start of the run that is resumed or rerun.
    replay: "Replay | None" = None
    code_folder: str | None = None  # Where a recorded flow's snapshot was unpacked.
    copied_from: str | None = None  # For `arno exec`, the folder that `code_folder` holds copies from.
    planning: bool = False  # Nothing is computed or published.
    withdrawals: tuple[str, ...] = ()  # The withdrawals whose data the run takes out of a collection.
    restricts_calls: bool = False  # Every call is restricted, whatever its inputs.
    upgrades_packages: bool = False  # Each declaration of packages is resolved anew.
    note: str | None = None  # What the user has written about the run.
    notify: str | None = None  # The Prefect block, as `TYPE/NAME`, that is told of the run's end and of its approvals.
    run_id: str | None = None

    @property
    def resumes(self) -> Start | None:
        """The start of the run that is being resumed, or None for a new run or a rerun."""
        return None if self.replay else self.recorded


launch: ContextVar[Launch | None] = ContextVar("launch", default=None)
