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
    # parameter, step, code, input, argument, found, library, environment, sensitivity, target, output, score or result
    kind: str
    step: str | None = None
    item: int | None = None  # its number in a map
    label: str | None = None  # of the first run's call, or else of the second's
    name: str = ""
    a: Any = None
    b: Any = None


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flat(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list) and any(isinstance(item, Ref | dict | list) for item in value):
        yield from _flat({str(number): item for number, item in enumerate(value)}, path)
    else:
        yield path, value


def _shown(value: Any) -> Any:
    return "/".join(filter(None, (value.digest[:12], value.subpath))) if isinstance(value, Ref) else value


def _changed(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in dict.fromkeys([*first, *second]):
        a, b = first.get(name), second.get(name)
        if canonical(encode(_shown(a), name)) != canonical(encode(_shown(b), name)):
            yield name, a, b


def diff(archive: Archive, first: Run, second: Run) -> list[Difference]:
    held = withheld.now(archive.storage)
    held.refuse_run(first.id)
    held.refuse_run(second.id)
    starts = [archive.start(run.id, clearance="restricted") for run in (first, second)]
    found = [
        Difference(kind="parameter", name=name, a=_shown(a), b=_shown(b))
        for name, a, b in _changed(*(dict(_flat(decode(start.parameters))) for start in starts))
    ]
    calls, others = (numbered(archive.index.calls(run.id)) for run in (first, second))
    for name, use in dict.fromkeys([*calls, *others]):
        step, a, b = name if use == 1 else f"{name} #{use}", calls.get((name, use)), others.get((name, use))
        call = a or others[name, use]
        which = {"step": step, "item": call.item, "label": call.title or step}
        if a and b and a.output and b.output:
            found += [difference.model_copy(update=which) for difference in _steps(archive, a, b)]
        elif (a and a.state) != (b and b.state):
            found.append(Difference(kind="step", a=a and a.state, b=b and b.state).model_copy(update=which))
    for name, a, b in _changed(*(dict(_flat(decode(archive.result(run).value))) for run in (first, second))):
        found.append(
            Difference(kind="score" if name.startswith("scores.") else "result", name=name, a=_shown(a), b=_shown(b))
        )
    return found


def _steps(archive: Archive, first: Call, second: Call) -> Iterator[Difference]:
    assert first.output and second.output
    if first.output == second.output:
        return
    with suppress(Damaged, PermissionError):  # a withdrawn step has no record, and only its digest is compared
        yield from _records(archive, archive.record(first.output), archive.record(second.output))
    if first.output.digest != second.output.digest:
        yield Difference(kind="output", a=_shown(first.output), b=_shown(second.output))


def _records(archive: Archive, first: Record, second: Record) -> Iterator[Difference]:
    one, two = first.spec, second.spec
    if one.code_digest != two.code_digest:
        files = [name for name, _, _ in _changed(_code(archive, first), _code(archive, second))]
        a, b = (
            f"version {spec.version}" if one.version != two.version else spec.code_digest[:12] for spec in (one, two)
        )
        yield Difference(kind="code", name=", ".join(files), a=a, b=b)
    for name, a, b in _changed(*(dict(_flat(decode(spec.arguments))) for spec in (one, two))):
        yield Difference(kind="input" if isinstance(a, Ref) else "argument", name=name, a=_shown(a), b=_shown(b))
        if isinstance(a, Ref) and isinstance(b, Ref) and layout.is_source(a.address):
            hashes = ({file.path: file.sha256[:12] for file in archive.artifacts.files(ref)} for ref in (a, b))
            yield from (Difference(kind="input", name=f"{name}: {path}", a=x, b=y) for path, x, y in _changed(*hashes))
    for name, a, b in _changed(findings.short_states(first), findings.short_states(second)):
        yield Difference(kind="found", name=name, a=a, b=b)
    for name, a, b in _changed(*(record.outcome.libraries | {"arno": record.spec.arno} for record in (first, second))):
        yield Difference(kind="library", name=name, a=a, b=b)
    facts = ({"environment": s.env, "sensitivity": s.sensitivity, "target": s.allocation.target} for s in (one, two))
    yield from (Difference(kind=kind, a=a, b=b) for kind, a, b in _changed(*facts))
    if one.key == two.key:
        why = (
            "not reusable"
            if first.attempt.private or second.attempt.private
            else "the earlier result could not be used"
        )
        yield Difference(kind="generation", name=why, a=first.attempt.generation, b=second.attempt.generation)


def _code(archive: Archive, record: Record) -> dict[str, int]:
    if not record.spec.code:
        return {}
    with snapshots.open_checked(archive.storage, record.spec.code) as snapshot:
        return {entry.filename: entry.CRC for entry in snapshot.infolist()}
