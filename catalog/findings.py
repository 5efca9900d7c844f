"""What a step was seen to depend on, in the words that `lineage` and `diff` use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from arno.errors import some
from arno.namespace.history import Record
from arno.namespace.observations import ABSENT, CONTENT_KINDS, Finding

_VERBS = {
    "file": "read",
    "code": "read",
    "program": "ran",
    "lookup": "used the program",
    "written": "wrote",
    "folder": "listed",
    "metadata": "looked at",
}


def worth_showing(findings: Iterable[Finding], variables: Mapping[str, str]) -> list[Finding]:
    """Return a step's findings and the variables that it was sent. Libraries are shown apart, by their versions."""
    shown = [finding for finding in findings if finding.kind not in ("library", "modules")]
    observed = {finding.name for finding in shown if finding.kind in ("variable", "setting")}
    return shown + [Finding("variable", name, f"={value}") for name, value in variables.items() if name not in observed]


def short_states(record: Record) -> dict[str, str]:
    """Return a short form of the state of each thing that a call found, by name. A variable's name starts with `$`."""
    findings = record.outcome.observed.findings if record.outcome.observed else ()
    variables = record.spec.watch.variables if record.spec.watch else {}
    states = {}
    for finding in worth_showing(findings, variables):
        if finding.kind in ("variable", "setting"):
            states[f"${finding.name}"] = "not set" if finding.state == ABSENT else finding.state[1:]
        elif finding.kind == "time":
            states[f"time of {finding.name}"] = finding.state
        else:
            is_digest = finding.kind in (*CONTENT_KINDS, "lookup", "folder")
            states[finding.name] = finding.state[:12] if is_digest else finding.state
    return states


def sentences(findings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return a line for each thing that a step did, from the `found` of its node in a lineage."""
    names = defaultdict(list)
    for finding in findings:
        kind = finding["kind"]
        name = finding["name"]
        state = finding["state"]
        if kind in ("variable", "setting") and state != ABSENT:
            names["had"].append(f"{name}{state:.60}")
        elif kind == "presence" and state == ABSENT and "/." not in name:
            names["found no"].append(name)
        elif kind in _VERBS and state != ABSENT:
            names[_VERBS[kind]].append(name)
    return [f"{verb} {some(sorted(each, key=lambda name: name[0] == '/'))}" for verb, each in names.items()]
