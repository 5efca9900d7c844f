"""A run as OpenLineage events, or as a Workflow Run RO-Crate."""

import json
import tempfile
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from arno.catalog.archive import Archive
from arno.code import snapshots
from arno.encoding import decode
from arno.errors import Refused
from arno.namespace import layout
from arno.namespace.history import Call, Run
from arno.namespace.layout import Folder
from arno.ref import Ref
from arno.version import __version__

_PRODUCER = f"urn:arno:{__version__}"
_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": ("Process Run Crate", "0.5"),
    "https://w3id.org/ro/wfrun/workflow/0.5": ("Workflow Run Crate", "0.5"),
    "https://w3id.org/workflowhub/workflow-ro-crate/1.0": ("Workflow RO-Crate", "1.0"),
}


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


def _uri(archive: Archive, ref: Ref) -> str:
    """An export leaves the zone, so a restricted source is named by its pin, and not by its own path."""
    named = (
        layout.is_source(ref.address)
        and ref.sensitivity != "restricted"
        and archive.storage.stat(Folder(ref.address).manifest)
    )
    uri = archive.storage.uri(archive.artifacts.locate(ref) if named else Folder(ref.address).out)
    return Path(uri).as_uri() if uri.startswith("/") else uri


def _require_ended(run: Run) -> float:
    if run.ended is None:
        raise Refused(f"Run {run.id} has not ended. Resume or cancel it first.")
    return run.ended


def openlineage(archive: Archive, run: Run) -> list[dict[str, Any]]:
    """A START and a final event for the run, and for each step that it computed."""
    from openlineage.client import event_v2 as events
    from openlineage.client.facet_v2 import dataset_version_dataset, parent_run
    from openlineage.client.serde import Serde

    def dataset(kind: Any, ref: Ref) -> Any:
        parts = urlsplit(_uri(archive, ref))
        namespace, name = (
            ("file", unquote(parts.path))
            if parts.scheme == "file"
            else (f"{parts.scheme}://{parts.netloc}", parts.path[1:])
        )
        return kind(
            namespace,
            name,
            {"version": dataset_version_dataset.DatasetVersionDatasetFacet(ref.digest, producer=_PRODUCER)},
        )

    def pair(
        entry: Run | Call, identity: str, name: str, facets: dict[str, Any], inputs: Any = (), outputs: Any = ()
    ) -> list[Any]:
        last = {"failed": events.RunState.FAIL, "cancelled": events.RunState.ABORT}.get(
            entry.state, events.RunState.COMPLETE
        )
        return [
            events.RunEvent(
                eventType=state,
                eventTime=_time(moment),
                producer=_PRODUCER,
                run=events.Run(identity, facets),
                job=events.Job(space, name),
                inputs=[dataset(events.InputDataset, ref) for ref in inputs],
                outputs=[dataset(events.OutputDataset, ref) for ref in outputs if ref and state is last],
            )
            for state, moment in ((events.RunState.START, entry.started), (last, entry.ended or ended))
        ]

    ended, space, own = (
        _require_ended(run),
        f"arno://{run.project}",
        uuid.uuid5(uuid.NAMESPACE_URL, f"arno://{run.project}/{run.id}"),
    )
    parent = {
        "parent": parent_run.ParentRunFacet(
            parent_run.Run(str(own)), parent_run.Job(space, run.flow), producer=_PRODUCER
        )
    }
    calls = archive.index.calls(run.id)
    sources = dict.fromkeys(ref for call in calls for ref in call.inputs if layout.is_source(ref.address))
    start, end = pair(run, str(own), run.flow, {}, sources, dict.fromkeys(call.output for call in calls))
    steps = [
        event
        for call in calls
        if call.state != "reused"
        for event in pair(
            call,
            str(uuid.uuid5(own, f"{call.key}-{call.occurrence}")),
            f"{run.flow}.{call.name}",
            parent,
            call.inputs,
            [call.output],
        )
    ]
    return [json.loads(Serde.to_json(event)) for event in (start, *steps, end)]


def crate(archive: Archive, run: Run, folder: Path) -> None:
    """The code and the metadata. Data is referred to by URI and digest, and not copied."""
    from rocrate.model import ComputerLanguage, ContextEntity, DataEntity
    from rocrate.rocrate import ROCrate

    ended, start, package = _require_ended(run), archive.start(run.id), ROCrate(version="1.1")

    def add(identifier: str, kind: Any, /, **properties: Any) -> Any:
        return package.get(identifier) or package.add(ContextEntity(package, identifier, {"@type": kind, **properties}))

    def data(ref: Ref) -> Any:
        properties = {"@type": "Dataset", "name": ref.digest[:12], "identifier": f"urn:arno:digest:{ref.digest}"}
        return package.get(uri := f"{_uri(archive, ref)}/") or package.add(DataEntity(package, uri, properties))

    def action(identifier: str, entry: Run | Call, **properties: Any) -> Any:
        status = f"http://schema.org/{'Completed' if entry.state in ('done', 'reused') else 'Failed'}ActionStatus"
        times = {"startTime": _time(entry.started), "endTime": _time(entry.ended or ended)}
        return add(
            identifier,
            "CreateAction",
            actionStatus=status,
            agent=agent,
            **times,
            **{k: v for k, v in properties.items() if v},
        )

    package.name, package.datePublished = f"Run {run.id} of {run.flow}", _time(ended)
    package.description = f"A run of the Arno flow {run.flow}, in project {run.project}."
    package.license = "Not stated by the run. Ask its owner."
    package.root_dataset["conformsTo"] = [
        add(uri, "CreativeWork", name=n, version=v) for uri, (n, v) in _PROFILES.items()
    ]
    agent = add(f"#user-{uuid.uuid5(uuid.NAMESPACE_OID, run.user)}", "Person", name=run.user)
    python = {"name": "Python", "version": start.libraries["python"]}
    language = package.add(ComputerLanguage(package, "https://www.python.org/", python))
    with tempfile.TemporaryDirectory() as code:
        if start.code and start.code.main:
            snapshots.unpack(archive.storage, start.code, Path(code))
            main = start.code.main
        else:
            name = f"{start.function.module}.{start.function.name}" if start.function else run.flow
            Path(code, main := "flow.py").write_text(
                f"# The flow is {name!r}, as installed with Arno {start.libraries['arno']}.\n"
            )
        for file in sorted(path for path in Path(code).rglob("*") if path.is_file() and path != Path(code, main)):
            package.add_file(file, f"code/{file.relative_to(code)}")
        workflow = package.add_workflow(
            Path(code, main), f"code/{main}", main=True, lang=language, properties={"name": run.flow}
        )
        calls, given = archive.index.calls(run.id), []
        for name, value in start.parameters.items():
            kind = {bool: "Boolean", int: "Integer", float: "Float"}.get(type(value), "Text")
            workflow.append_to(
                "input", formal := add(f"#parameter-{name}", "FormalParameter", name=name, additionalType=kind)
            )
            text = value if isinstance(value, str) else json.dumps(decode(value, lambda ref: ref.digest, str))
            given.append(add(f"#value-{name}", "PropertyValue", name=name, value=text, exampleOfWork=formal))
        actions = []
        for number, call in enumerate(calls, 1):
            tool = add(f"#tool-{number}", "SoftwareApplication", name=call.name, identifier=f"urn:arno:key:{call.key}")
            made = [data(call.output)] if call.output else []
            for each in made:
                workflow.append_to(
                    "output",
                    formal := add(f"#output-{number}", "FormalParameter", name=call.name, additionalType="Dataset"),
                )
                each.append_to("exampleOfWork", formal)
            description = f"{call.state} on {call.target}"
            actions.append(
                action(
                    f"#step-{number}",
                    call,
                    name=call.name,
                    description=description,
                    instrument=tool,
                    object=[data(ref) for ref in call.inputs],
                    result=made,
                )
            )
        given += [
            data(ref)
            for ref in dict.fromkeys(ref for call in calls for ref in call.inputs)
            if layout.is_source(ref.address)
        ]
        results = [data(ref) for ref in dict.fromkeys(call.output for call in calls) if ref]
        package.root_dataset["mentions"] = [
            action(f"#run-{run.id}", run, name=package.name, instrument=workflow, object=given, result=results),
            *actions,
        ]
        package.write(folder)
