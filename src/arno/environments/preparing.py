"""Preparing all that a target needs to build an environment by itself, and saying where that cannot be done."""

import hashlib
import json
import threading
from functools import partial

from arno.environments import fetching, selection
from arno.environments.lock_store import LockStore, Say
from arno.environments.selection import Selection, Unservable
from arno.environments.target_notes import TargetNotes
from arno.environments.worker_archive import worker_archive
from arno.errors import Refused
from arno.namespace import layout, packages
from arno.namespace.access import Access
from arno.namespace.packages import Lock, Platform, Recipe, root_of_packages
from arno.namespace.signing import Keyring
from arno.namespace.storage import Storage
from arno.needs import Needs
from arno.site.site_file import Site, Target

_NO_PACKAGES = Lock(is_overlay=True)  # With this, Arno's worker comes along to a Python that has its own libraries.


class Environments:
    """The driver's side of the environments that Arno builds."""

    def __init__(self, site: Site, storage: Storage, keyring: Keyring) -> None:
        self.site = site
        self.storage = storage
        self.locks = LockStore(site, storage, keyring)
        self.notes = TargetNotes(site, storage)
        self._preparing = threading.Lock()  # Two targets of one kind would otherwise fetch the same files.
        self._selections: dict[tuple[str, Platform], Selection] = {}

    def obstacle(self, lock: Lock, name: str, env: str, needs: Needs) -> str | None:
        """Return why a lock's packages cannot serve a step on a target, or None if they can."""
        target = self.site.targets[name]
        if target.clearance == "public":
            return "it is not cleared for the internal zone, where packages are kept"
        try:
            chosen = self._select(lock, self.notes.platform(name, env))
        except Unservable as fault:
            is_assumed = not self.notes.of(name, env).platform
            return f"{fault} (if it has another Python, `arno site check` finds that out)" if is_assumed else str(fault)
        torch = selection.cpu_only_torch(chosen)
        if torch and needs.gpus and target.gpus and not needs.cpu_ok:
            return f"{torch} for {target.arch} was built without CUDA. Take it from an index that has a build for GPUs"
        return None

    def plan_for(self, lock: Lock | None, name: str, env: str, say: Say) -> str | None:
        """Store what a target needs to build an environment, and return the plan for its jobs' `bootstrap`.

        Return None if there is no lock and the target has Arno, so that there is nothing to build.
        """
        if not lock and self.notes.of(name, env).has_arno:
            return None
        try:
            return self.plan_on(lock or _NO_PACKAGES, self.site.targets[name], self.notes.platform(name, env), say)
        except Unservable as fault:
            raise Refused(f"The environment cannot be built on {name}: {fault}.") from None

    def plan_on(self, lock: Lock, target: Target, platform: Platform, say: Say) -> str:
        """Do what `plan_for` does, for a target whose platform is given."""
        chosen = self._select(lock, platform)
        with self._preparing:
            recipe = self.keep_recipe(lock, platform, say)
            worker = self._keep_worker(platform, sorted({platform.python, chosen.python}), say)
        access = Access.of(self.site, target)
        files = layout.package_file(root_of_packages(self.storage))
        plan = {
            "project": self.site.project,
            "workdir": target.workdir,
            "platform": platform.model_dump() | {"glibc": chosen.glibc},
            "recipe": recipe.digest,
            "is_locked": not recipe.inherits,
            "worker": worker,
            "files": access.mounted(files) or access.uri(files),
            "access": access.model_dump(mode="json"),
        }
        return json.dumps(plan)

    def keep_recipe(self, lock: Lock, platform: Platform, say: Say) -> Recipe:
        """Return the recipe of a lock for a platform, after storing it and fetching its files if that is not done."""
        chosen = self._select(lock, platform)
        recipe = Recipe(
            lock=None if lock is _NO_PACKAGES else lock.digest,
            inherits=lock.is_overlay,
            wheels=tuple(chosen.wheels.values()),
            conda=tuple(package.file for package in chosen.conda),
        )
        address = layout.recipe(root_of_packages(self.storage), recipe.digest)
        if stored := Recipe.find(self.storage, address):
            return stored
        fetching.fetch(self.locks, lock, chosen, platform.arch, say)
        if recipe.conda:
            recipe = recipe.model_copy(update={"micromamba": fetching.keep_micromamba(self.locks, platform.arch)})
        recipe.save(self.storage, address)
        return recipe

    def _select(self, lock: Lock, platform: Platform) -> Selection:
        """Return the files of a lock that a platform gets, which are worked out once."""
        known = lock.digest, platform
        if known not in self._selections:
            self._selections[known] = selection.select(lock, platform)
        return self._selections[known]

    def _keep_worker(self, platform: Platform, pythons: list[str], say: Say) -> str:
        """Put the worker for some versions of Python on a platform into the namespace, and return its SHA-256."""
        cores = partial(fetching.compiled_cores, self.locks, platform, pythons, say)
        archive = worker_archive(pythons, platform.arch, cores)
        sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
        if not packages.has_file(self.storage, sha256):
            packages.keep_file(self.storage, archive, sha256)
        return sha256
