"""The lock of each declaration, which is resolved once and kept until the declaration changes."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from arno.environments.declarations import Declaration
from arno.environments.resolving import Resolution
from arno.errors import Damaged, some
from arno.namespace import layout, packages
from arno.namespace.packages import Lock, LockChoice, root_of_packages
from arno.namespace.signing import Keyring, Untrusted
from arno.namespace.storage import Storage
from arno.site.site_file import Site
from arno.values import counted

Say = Callable[[str], None]


class LockStore:
    """Finds, makes and stores locks. It remembers the declaration behind each, which says where its files are."""

    def __init__(self, site: Site, storage: Storage, keyring: Keyring) -> None:
        self.site = site
        self.storage = storage
        self.keyring = keyring
        self._resolutions: dict[str, Resolution] = {}

    def choice_address(self, declaration: Declaration) -> str | None:
        """Return the address of the newest trusted note of which lock a declaration has, or None if there is none."""
        folder = layout.lock_choices(root_of_packages(self.storage), declaration.digest)
        choices = {}
        for name in self.storage.names(folder):
            with suppress(Untrusted, Damaged):  # A stranger does not choose this user's packages.
                choice = self.keyring.load(self.storage, f"{folder}/{name}", LockChoice)
                if choice.declaration == declaration.digest:
                    choices[f"{folder}/{name}"] = choice.created
        return max(choices, key=choices.__getitem__, default=None)

    def kept(self, declaration: Declaration) -> Lock | None:
        """Return the lock that a declaration was given earlier, or None if it was given none."""
        address = self.choice_address(declaration)
        if not address:
            return None
        lock = packages.load_lock(self.storage, self.keyring.load(self.storage, address, LockChoice).lock)
        self.note_declaration(lock, declaration)
        return lock

    def resolve(self, declaration: Declaration, say: Say, *, upgrades: bool = False, is_chosen: bool = True) -> Lock:
        """Resolve a declaration now, and store the lock. With `is_chosen`, later runs get that lock too."""
        started = time.monotonic()
        resolution = Resolution(declaration, self.site, self.storage)
        lock = resolution.lock(upgrades)
        packages.save_lock(self.storage, lock)
        self._resolutions[lock.digest] = resolution
        if is_chosen:
            choice = LockChoice(declaration=declaration.digest, lock=lock.digest, created=time.time())
            folder = layout.lock_choices(root_of_packages(self.storage), declaration.digest)
            self.keyring.save(self.storage, f"{folder}/{self.keyring.key_id[:16]}.json", choice)
        count = len({each.name for each in lock.packages}) + max(map(len, lock.conda.values()), default=0)
        say(f"Resolved {counted(count, 'package')} in {time.monotonic() - started:.1f} s, as lock {lock.digest[:12]}")
        if resolution.left_out:
            say(f"Not installed, since your own code goes with each step that imports it: {some(resolution.left_out)}")
        return lock

    def note_declaration(self, lock: Lock, declaration: Declaration) -> None:
        """Remember a declaration that gave a lock, in case some of the lock's files have yet to be fetched."""
        self._resolutions.setdefault(lock.digest, Resolution(declaration, self.site, self.storage))

    def resolution_of(self, lock: Lock) -> Resolution:
        """Return what can find a lock's files: through its declaration if that is known, or else in the usual index.

        That is the index which the settings of the current folder name. The choice is remembered for this lock.
        """
        self.note_declaration(lock, Declaration(Path.cwd(), conda_channels=list(lock.conda_channels)))
        return self._resolutions[lock.digest]
