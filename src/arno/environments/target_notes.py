"""What is known of the Python of each target, which decides the wheels that it gets.

Nothing is sent to ask. A target is taken to have this machine's version of Python, and Arno. A job that finds otherwise
says so and ends, and is prepared anew. `arno site check` finds it out too.
"""

import json
import re
import sys
import time
from collections import Counter
from contextlib import suppress

from arno.environments.selection import ANY_GLIBC
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.packages import Platform, TargetNote, root_of_packages
from arno.namespace.storage import Storage
from arno.site.site_file import Site, Target
from arno.worker.environments.bootstrap import OTHER_PLATFORM, this_platform

_OTHER_PLATFORM = re.compile(re.escape(OTHER_PLATFORM) + r"(\{[^{}]*\})")
_NO_ARNO = re.compile(r"specification for 'arno\.worker' \(ModuleNotFoundError: No module named 'arno'\)")
_MOST_CORRECTIONS = 3  # A target whose nodes differ from each other would be corrected without end.


def own_platform() -> Platform:
    """Return the platform of this process."""
    return Platform.model_validate(this_platform())


def is_this_python(target: Target, env: str) -> bool:
    """Tell whether the jobs of a target's environment run in the very Python of this process."""
    settings = target.envs.get(env)
    if not target.here:
        return False
    return not settings or (settings.python == sys.executable and not (settings.setup or settings.image))


class TargetNotes:
    """Reads and corrects the notes on a site's targets."""

    def __init__(self, site: Site, storage: Storage) -> None:
        self.site = site
        self.storage = storage
        self._notes: dict[tuple[str, str], TargetNote] = {}
        self._corrected: dict[tuple[str, str], float] = {}
        self._corrections: Counter[tuple[str, str]] = Counter()

    def of(self, target: str, env: str) -> TargetNote:
        """Return what is known of one environment of a target."""
        if (target, env) not in self._notes:
            note = None
            if is_this_python(self.site.targets[target], env):
                note = TargetNote(target=target, env=env, platform=own_platform())
            else:
                with suppress(Damaged, OSError):  # The next job shows it again.
                    note = TargetNote.find(self.storage, self._address(target, env))
            self._notes[target, env] = note or TargetNote(target=target, env=env)
        return self._notes[target, env]

    def platform(self, target: str, env: str) -> Platform:
        """Return the platform that a job has shown a target to be, or else the one that it is taken to be."""
        arch = self.site.targets[target].arch
        return self.of(target, env).platform or Platform(python=this_platform()["python"], arch=arch, glibc=ANY_GLIBC)

    def amend(self, target: str, env: str, **facts: object) -> None:
        """Store what a job has shown of one environment of a target."""
        self._notes[target, env] = note = self.of(target, env).model_copy(update=facts)
        note.save(self.storage, self._address(target, env))

    def explains(self, target: str, env: str, last_words: str, submitted: float) -> bool:
        """Tell whether a job failed to start only because it was prepared on a wrong note, and correct the note.

        `last_words` is the end of what the job printed, and `submitted` is when it was sent.
        """
        if other := _OTHER_PLATFORM.search(last_words):
            facts: dict[str, object] = {"platform": Platform(**json.loads(other[1]))}
        elif _NO_ARNO.search(last_words):
            facts = {"has_arno": False}
        else:
            return False
        place = target, env
        note = self.of(target, env)
        if note.model_copy(update=facts) != note and self._corrections[place] < _MOST_CORRECTIONS:
            self.amend(target, env, **facts)
            self._corrections[place] += 1
            self._corrected[place] = time.time()
        return submitted <= self._corrected.get(place, 0)

    def _address(self, name: str, env: str) -> str:
        """Return the address of a note. A change to how the target is reached or set up starts a new one."""
        target = self.site.targets[name]
        settings = target.envs[env].model_dump() if env in target.envs else target.default_python
        return layout.target_note(root_of_packages(self.storage), [name, env, target.arch, target.ssh, settings])
