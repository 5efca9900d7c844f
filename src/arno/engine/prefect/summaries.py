"""A run's summary on its page: as the first and the last entry of its log, and as an artifact."""

import hashlib
import logging
import math
import os
import re
import time
from contextlib import suppress
from typing import Any

import prefect
from prefect.client.schemas.actions import ArtifactCreate
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler
from prefect.logging.loggers import flow_run_logger

from arno.engine.runs.summary import Summary
from arno.namespace.portals import report_path

PREFECT = os.path.dirname(prefect.__file__)
NEEDS_ATTENTION = "arno.run.needs-attention"
_LONGEST_NOTICE = 20_000
ended: set[str] = set()  # The ids of the flow runs whose pages are closed, and to whose logs Prefect may not add.


def reports_variable(project: str) -> str:
    """Return the name of the Prefect variable in which `arno serve` says where it serves a project's reports."""
    return f"arno-reports-{hashlib.sha256(project.encode()).hexdigest()[:16]}"


def show(context: Any, summary: Summary, level: int, project: str) -> None:
    """Put a summary on a flow run's page, with links to the reports of its releases.

    The summary is logged at the logging level `level`, and is also made an artifact. An error in making the artifact is
    ignored.
    """
    flow_run = context.flow_run
    reports = _reports(context.client, summary, project)
    text = "\n".join([summary.text(), *(f"{words} {url}".rstrip() for words, url in reports)])
    logger = flow_run_logger(flow_run, context.flow)
    with suppress(Exception):
        links = [f"[{_as_text(words.rstrip(':'))}]({url})" if url else _as_text(words) for words, url in reports]
        paragraphs = [*map(_as_text, [summary.headline, *summary.lines]), *links]
        attention = "\n".join(f"- {_as_text(line)}" for line in summary.attention)
        data = "\n\n".join([*paragraphs, "### Needs attention", attention] if attention else paragraphs)
        fields: Any = {"type": "markdown", "description": "\n\n".join(paragraphs[:2]), "data": data}
        context.client.create_artifact(ArtifactCreate(key="summary", flow_run_id=flow_run.id, **fields))
    if level < logging.ERROR or reports:  # after a mere refusal, the log is short enough
        # The page opens on its log, oldest entry first, and has no other place for text.
        # The later that a summary is written, the earlier it is dated, so that after Retry the newest comes first.
        created = flow_run.created.timestamp()
        first = {"msg": text, "levelno": level, "created": created - math.log1p(max(0, time.time() - created)) / 100}
        APILogHandler().emit(logging.makeLogRecord({"name": logger.name, **(logger.extra or {}), **first}))
    logger.log(level, "%s", text, extra={"is_shown_by_command": True})


def notify(flow_run: Any, summary: Summary) -> None:
    """Emit the event on which the automation that `arno serve` made sends a run's summary as a notice.

    Do nothing for a run that has no deployment. An error in emitting the event is ignored.
    """
    if flow_run.deployment_id:
        deployment = {"prefect.resource.id": f"prefect.deployment.{flow_run.deployment_id}"}
        with suppress(Exception):
            emit_event(
                NEEDS_ATTENTION,
                {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"},
                related=[deployment | {"prefect.resource.role": "deployment"}],
                payload={"summary": summary.text()[:_LONGEST_NOTICE]},
            )


def _reports(client: Any, summary: Summary, project: str) -> list[tuple[str, str]]:
    """Return the words and the address of a link to each release's report, and of one to the run in the portal.

    The address of a report that is not served is empty.
    """
    base = summary.portal
    found: list[tuple[str, str]] = []
    if not base and summary.reports:
        with suppress(Exception):
            base = client.read_variable_by_name(reports_variable(project)).value
    for label, is_restricted in summary.reports.items():
        if base and not is_restricted:
            found.append((f"Open the report of {label}:", base + report_path(label)))
        else:
            why = "is restricted" if is_restricted else "opens from here while arno portal runs"
            found.append((f"The report of {label} {why}. To save it: arno show {label} --html", ""))
    if summary.portal:
        found.append(("Open the run in the portal:", f"{summary.portal}/runs/{summary.run}"))
    return found


def _as_text(text: str) -> str:
    """Escape a text and put it on one line, so that Markdown shows a file's name or a result literally."""
    return re.sub(r"[\\`*_\[\]<>#|~&!$]|^[-+=]|(?<=:)/(?=/)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def _is_wanted(record: logging.LogRecord) -> bool:
    """Tell whether to keep a log record. What Prefect itself logs after a page is closed is dropped.

    Prefect's account of the ending would come after the summary, and it calls a cancel a crash.
    """
    return not (record.pathname.startswith(PREFECT) and getattr(record, "flow_run_id", None) in ended)


logging.getLogger("prefect.flow_runs").addFilter(_is_wanted)
