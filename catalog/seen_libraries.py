"""The libraries that a run's steps were seen to use, from which a rerun builds their environments again."""

from collections.abc import Iterable

from arno.namespace.history import Record


def seen_libraries(records: Iterable[Record]) -> dict[str, dict[str, str]]:
    """Return the versions that each step used, by the step's name, for the steps that declare no packages.

    Left out are Python itself, Arno's own steps, which are always today's, and the libraries that came from no index.
    """
    found: dict[str, dict[str, str]] = {}
    for record in records:
        spec = record.spec
        if not (record.attempt.lock or spec.function.module.startswith("arno.")):
            left_out = {"python", *record.outcome.unindexed}
            versions = {name: version for name, version in record.outcome.libraries.items() if name not in left_out}
            found[spec.step] = versions | found.get(spec.step, {})
    return found
