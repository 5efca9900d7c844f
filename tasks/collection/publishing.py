"""Publishing a collection's next version, with its annotations, unless another run has overtaken this one."""

from contextlib import suppress
from dataclasses import dataclass

import arno
from arno import Ref, Superseded
from arno.collection import annotations
from arno.tasks.collection.planning import Plan


@dataclass(frozen=True)
class Published:
    label: str
    parts: dict[str, Ref]
    damaged: list[str]  # the names of the annotations that could not be carried into this version


def publish(name: str, plan: Plan, built: Ref) -> Published | None:
    """Publish what was built, or return None if the collection is no longer the one that the plan started from."""
    while True:
        newest = arno.release(name, missing_ok=True)
        collection = newest["collection"].whole() if "collection" in newest else None
        if collection not in (plan.previous, built) or (newest and not collection):
            return None
        attached = annotations.among(newest)
        damaged = [each for each, table in attached.items() if not table.is_intact()]
        parts = {"model": plan.model, "index": built / "index", "collection": built / "collection"}
        parts |= {annotations.PREFIX + each: table for each, table in attached.items() if each not in damaged}
        with suppress(Superseded):  # the next turn sees whether an annotation was attached, or the collection changed
            return Published(arno.publish(name, parts, keep=plan.chosen.keep, replacing=newest), parts, damaged)
