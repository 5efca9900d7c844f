"""Publishing a collection's next version, with its annotations, unless another run has overtaken this one."""

from contextlib import suppress
from dataclasses import dataclass

import arno
from arno import Ref, Superseded
from arno.collection.parts import Collection
from arno.tasks.collection.index_plan import IndexPlan


@dataclass(frozen=True)
class Published:
    """A version of a collection that a run has published."""

    label: str
    parts: dict[str, Ref]
    damaged: list[str]  # the names of the annotations that could not be carried into this version


def publish(name: str, plan: IndexPlan, built: Ref) -> Published | None:
    """Publish what was built, or return None if the collection is no longer the one that the plan started from."""
    while True:
        newest = arno.release(name, missing_ok=True)
        current = Collection.of(newest)
        if newest and not current:
            return None
        if (current.built if current else None) not in (plan.previous, built):
            return None
        attached = current.annotations if current else {}
        intact = {each: table for each, table in attached.items() if table.is_intact()}
        damaged = [each for each in attached if each not in intact]
        parts = Collection.from_output(plan.model, built, intact).parts
        with suppress(Superseded):  # the next turn sees whether an annotation was attached, or the collection changed
            label = arno.publish(name, parts, keep=plan.chosen.keep, replacing=newest)
            return Published(label, parts, damaged)
