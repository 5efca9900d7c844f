"""A run's page in Prefect: its name and tables. Nothing restricted may come here, and nothing here fails a run."""

import json
import threading
from contextlib import suppress
from typing import Any

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext

from arno.engine import notices
from arno.namespace.history import Decision

MAX_ROWS = 400


class Page:
    def __init__(self, run_id: str) -> None:
        self.run_id, self.context = run_id, FlowRunContext.get()
        self.tables: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        self.sent: dict[str, tuple[Any, int]] = {}  # each table's artifact, and how many rows it has
        self.warnings: set[str] = set()
        self.named, self.lock = False, threading.Lock()

    def add(self, key: str, description: str, rows: list[dict[str, Any]]) -> None:
        known = self.tables.setdefault(key, (description, []))[1]
        known += rows[: MAX_ROWS - len(known)]

    def warn(self, text: str) -> None:
        """In the run's log, once."""
        if text not in self.warnings:
            self.warnings.add(text)
            notices.warn(text)

    def placed(self, step: str, decision: Decision, reused: bool = False) -> None:
        rows = [{"Step": step, "Target": decision.target, "Why": "reused from an earlier run"}]
        if not reused:
            chosen, *others = sorted(decision.considered, key=lambda verdict: verdict.target != decision.target)
            rows = [{"Step": step, "Target": chosen.target, "Why": chosen.reason}]
            rows += [{"Step": "", "Target": f"not {other.target}", "Why": other.reason} for other in others]
        self.add("placement", f"Where the steps of Arno run {self.run_id} went", rows)

    def scored(self, label: str, scores: Any) -> None:
        if not isinstance(scores, dict) or not scores:
            return
        nested = all(isinstance(each, dict) for each in scores.values())
        rows = [{"System": name, **each} for name, each in scores.items()] if nested else [scores]
        shown = [{k: f"{v:.4f}" if isinstance(v, float) else str(v) for k, v in row.items()} for row in rows]
        self.add("scores", f"The scores of {label}", shown)

    def send(self) -> None:
        """What is new since the last time."""
        if not self.context or not self.context.flow_run or not self.context.flow:
            return
        client: Any = self.context.client
        flow, flow_run = self.context.flow, self.context.flow_run
        with self.lock, suppress(Exception):
            if not self.named and not flow.flow_run_name:
                client.update_flow_run(flow_run.id, name=f"{flow.name}-{self.run_id}")
            self.named = True
            for key, (description, rows) in list(self.tables.items()):
                artifact, count = self.sent.get(key, (None, 0))
                if count == len(rows := list(rows)):
                    continue
                if artifact:
                    client.update_artifact(artifact, ArtifactUpdate(data=json.dumps(rows)))
                else:
                    fields: Any = {"type": "table", "description": description, "data": json.dumps(rows)}
                    artifact = client.create_artifact(ArtifactCreate(key=key, flow_run_id=flow_run.id, **fields)).id
                self.sent[key] = artifact, len(rows)
