"""What differs between two runs, which is also why a step was computed again."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from arno.catalog import findings
from arno.catalog.archive import Archive
from arno.code import snapshots
from arno.encoding import canonical, decode, encode
from arno.errors import Damaged
from arno.namespace import layout, withheld
from arno.namespace.history import Call, Record, Run, numbered
from arno.ref import Ref
from arno.values import Value


class Difference(Value):
    """One thing that differs between two runs. `a` is its value in the first run, and `b` in the second."""

    # parameter, step, code, input, argument, found, library, environment, sensitivity, target, output, score or result
    kind: str
    step: str | None = None
    item: int | None = None  # its number in a map
    label: str | None = None  # of the first run's call, or else of the second's
    name: str = ""
    a: Any = None
    b: Any = None


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of a nested value with its dotted path. A list of plain values counts as one leaf."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flat(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list) and any(isinstance(item, Ref | dict | list) for item in value):
        yield from _flat({str(number): item for number, item in enumerate(value)}, path)
    else:
        yield path, value


def _shown(value: Any) -> Any:
    """Return a Ref as its short digest and its subpath, and any other value as it is."""
    return "/".join(filter(None, (value.digest[:12], value.subpath))) if isinstance(value, Ref) else value


def _changed(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each name whose value differs between two mappings, with both values. A missing value is None."""
    for name in dict.fromkeys([*first, *second]):
        a = first.get(name)
        b = second.get(name)
        if canonical(encode(_shown(a), name)) != canonical(encode(_shown(b), name)):
            yield name, a, b


def diff(archive: Archive, first: Run, second: Run) -> list[Difference]:
    """Return the differences between two runs: in their parameters, then in each call, and then in their results.

    Refuse if either run is being withdrawn.
    """
    held = withheld.now(archive.storage)
    held.refuse_run(first.id)
    held.refuse_run(second.id)
    starts = [archive.start(run.id, clearance="restricted") for run in (first, second)]
    parameters = [dict(_flat(decode(start.parameters))) for start in starts]
    found = [Difference(kind="parameter", name=name, a=_shown(a), b=_shown(b)) for name, a, b in _changed(*parameters)]
    first_calls = numbered(archive.index.calls(first.id))
    second_calls = numbered(archive.index.calls(second.id))
    for name, use in dict.fromkeys([*first_calls, *second_calls]):
        step = name if use == 1 else f"{name} #{use}"
        a = first_calls.get((name, use))
        b = second_calls.get((name, use))
        call = a or second_calls[name, use]
        which = {"step": step, "item": call.item, "label": call.title or step}
        if a and b and a.output and b.output:
            found += [difference.model_copy(update=which) for difference in _steps(archive, a, b)]
        elif (a and a.state) != (b and b.state):
            found.append(Difference(kind="step", a=a and a.state, b=b and b.state).model_copy(update=which))
    results = [dict(_flat(decode(archive.result(run).value))) for run in (first, second)]
    for name, a, b in _changed(*results):
        kind = "score" if name.startswith("scores.") else "result"
        found.append(Difference(kind=kind, name=name, a=_shown(a), b=_shown(b)))
    return found


def _steps(archive: Archive, first: Call, second: Call) -> Iterator[Difference]:
    """Yield the differences between two calls that both have an output.

    If either record cannot be read, only the digests of the outputs are compared.
    """
    assert first.output and second.output
    if first.output == second.output:
        return
    with suppress(Damaged, PermissionError):  # a withdrawn step has no record, and only its digest is compared
        yield from _records(archive, archive.record(first.output), archive.record(second.output))
    if first.output.digest != second.output.digest:
        yield Difference(kind="output", a=_shown(first.output), b=_shown(second.output))


def _records(archive: Archive, first: Record, second: Record) -> Iterator[Difference]:
    """Yield the differences in how two artifacts were made."""
    first_spec = first.spec
    second_spec = second.spec
    specs = (first_spec, second_spec)
    if first_spec.code_digest != second_spec.code_digest:
        files = [name for name, _, _ in _changed(_code(archive, first), _code(archive, second))]
        versions_differ = first_spec.version != second_spec.version
        a, b = (f"version {spec.version}" if versions_differ else spec.code_digest[:12] for spec in specs)
        yield Difference(kind="code", name=", ".join(files), a=a, b=b)
    arguments = [dict(_flat(decode(spec.arguments))) for spec in specs]
    for name, a, b in _changed(*arguments):
        yield Difference(kind="input" if isinstance(a, Ref) else "argument", name=name, a=_shown(a), b=_shown(b))
        if isinstance(a, Ref) and isinstance(b, Ref) and layout.is_source(a.address):
            hashes = ({file.path: file.sha256[:12] for file in archive.artifacts.files(ref)} for ref in (a, b))
            for path, first_hash, second_hash in _changed(*hashes):
                yield Difference(kind="input", name=f"{name}: {path}", a=first_hash, b=second_hash)
    for name, a, b in _changed(findings.short_states(first), findings.short_states(second)):
        yield Difference(kind="found", name=name, a=a, b=b)
    if first_spec.lock != second_spec.lock:
        a, b = ((spec.lock or "none")[:12] for spec in specs)
        yield Difference(kind="environment", name="lock", a=a, b=b)
    libraries = [record.outcome.libraries | {"arno": record.spec.arno} for record in (first, second)]
    for name, a, b in _changed(*libraries):
        yield Difference(kind="library", name=name, a=a, b=b)
    facts = (
        {"environment": spec.env, "sensitivity": spec.sensitivity, "target": spec.allocation.target} for spec in specs
    )
    yield from (Difference(kind=kind, a=a, b=b) for kind, a, b in _changed(*facts))
    if first_spec.key == second_spec.key:
        is_private = first.attempt.private or second.attempt.private
        why = "not reusable" if is_private else "the earlier result could not be used"
        yield Difference(kind="generation", name=why, a=first.attempt.generation, b=second.attempt.generation)


def _code(archive: Archive, record: Record) -> dict[str, int]:
    """Return the CRC of each file in the snapshot of a call's code, by the file's name."""
    if not record.spec.code:
        return {}
    with snapshots.open_checked(archive.storage, record.spec.code) as snapshot:
        return {entry.filename: entry.CRC for entry in snapshot.infolist()}
