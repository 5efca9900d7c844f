import getpass
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.catalog import usage
from arno.engine.scheduler.poll import Poller

DESK = """
    [targets.{}]
    kind = "process"
    cpus = 4
    memory = "8GB"
    gpus = 2
    gpu_memory = "8GB"
    nominal_gpus = true
"""
DESKS = DESK.format("first") + DESK.format("second")
FLOW = """
    @step(needs=Needs(cpus=2, gpus=1))
    def work(ctx, n):
        (ctx.out / "data").write_bytes(b"x" * 100_000)
        time.sleep(0.2)
    @flow
    def main(first: int = 0, count: int = 1): work.map(range(first, first + count)).result()
"""


def stretch(lab, run, start, end):
    """Make a run's one attempt to have lasted from one time to another."""
    index = lab.workspace.index
    [call] = index.calls(run.json["id"])
    [attempt] = index.attempts(call.key, call.generation)
    index.save(attempt.model_copy(update={"submitted": start - 1800, "started": start, "ended": end}))


def test_hours_are_split_between_months_and_reuse_counts_what_it_saved(lab):
    lab.overlay(DESKS)
    lab.code(FLOW)
    new_year = datetime(2021, 1, 1, tzinfo=UTC).timestamp()
    stretch(lab, lab.run(), new_year - 3600, new_year + 7200)
    lab.run()
    lab.run("--project", "other")
    rows = lab.arno("usage").json["usage"]
    figures = ("month", "attempts", "gpu_hours", "core_hours", "queue_hours", "saved_gpu_hours", "reused_calls")
    assert [[row[name] for name in figures] for row in rows if row["target"]] == [
        ["2020-12", 1, 1, 2, 0.5, 0, 0],
        ["2021-01", 0, 2, 4, 0, 0, 0],
        [f"{datetime.now(UTC):%Y-%m}", 0, 0, 0, 0, 3, 1],
    ]
    assert {(row["user"], row["target"]) for row in rows} == {(getpass.getuser(), "first"), (None, None)}

    # Storage is counted for each project.
    stored = sum(file.stat().st_size for file in lab.home.glob("namespace/*/default/**/*") if file.is_file())
    by_project = lab.arno("usage", "--all-projects", "--by", "project").json["usage"]
    assert [row["project"] for row in by_project] == ["default", "other"]
    assert by_project[0]["stored_bytes"] == stored > 100_000

    # One month can be chosen, and a misspelt grouping is refused.
    assert lab.arno("usage", "--month", "2021-01").json["total"]["gpu_hours"] == 2
    assert "Did you mean user" in lab.text("usage", "--by", "users", expect=2).err


def test_placement_keeps_to_a_budget_and_says_so(lab):
    lab.overlay(DESKS + "    [budgets.first]\n    gpu_hours = 0.25")
    lab.code(FLOW)
    answer = lab.run("--count", 5, "--needs", "work.minutes=20")
    assert {step["target"] for step in answer.steps} == {"second"}
    assert "first is over budget" in answer.err
    assert lab.arno("place", "--gpus", 1, "--minutes", 15, "--offline").json["target"] == "first"
    assert lab.arno("place", "--minutes", 20).json["target"] == "first"  # which takes no GPU

    # Once the budget is spent, work goes elsewhere, and is refused if it insists on that target.
    lab.overlay(DESKS + f"    [budgets.first]\n    gpu_hours = {0.1 / 3600}")
    assert lab.run("--first", 10).step("work")["target"] == "first"
    assert lab.run("--first", 11).step("work")["target"] == "second"
    refusal = lab.run("--first", 12, "--on", "work=first", expect=2).err
    assert "over budget: the project has used" in refusal
    assert "arno usage" in refusal
    [budget] = lab.arno("usage").json["budgets"]
    assert budget["target"] == "first"
    assert budget["left"] == 0
    assert budget["used"] > 0.2 / 3600

    # Another project's budget is its own.
    assert lab.run("--project", "other").step("work")["target"] == "first"


@pytest.mark.parametrize("pause", [0, 0.2])
def test_a_map_moves_on_when_the_budget_runs_out_under_it_though_the_catalog_is_slow(lab, monkeypatch, pause):
    balances = usage.balances
    monkeypatch.setattr(usage, "balances", lambda archive: time.sleep(pause) or balances(archive))
    lab.overlay(DESKS + f"    [budgets.first]\n    gpu_hours = {0.1 / 3600}")
    lab.code(FLOW)
    targets = [step["target"] for step in lab.run("--count", 8).steps]
    assert targets[:2] == ["first"] * 2
    assert targets[-2:] == ["second"] * 2


@pytest.fixture
def slow_poller(monkeypatch):
    """It sees all the jobs under way end at once, so the next calls are placed before any of theirs is committed."""
    poll = Poller.poll

    def once_all_have_ended(self, a_process_ended):
        for job in self.jobs.values():
            while self.workspace.backend(job.target).poll([job.id])[0].phase in ("queued", "running"):
                time.sleep(0.05)
        return poll(self, True)

    monkeypatch.setattr(Poller, "poll", once_all_have_ended)


def test_calls_that_have_ended_count_against_the_budget_before_they_are_committed(lab, slow_poller):
    lab.overlay(DESKS + f"    [budgets.first]\n    gpu_hours = {0.1 / 3600}")
    lab.code(FLOW)
    assert [step["target"] for step in lab.run("--count", 8).steps] == ["first"] * 2 + ["second"] * 6


def test_calls_that_have_ended_no_longer_count_for_the_minutes_that_they_declared(lab, slow_poller, monkeypatch):
    balances = usage.balances
    used = []

    def noted(archive):
        found = balances(archive)
        used.extend(balance.gpu_hours for balance in found)
        return found

    monkeypatch.setattr(usage, "balances", noted)
    lab.overlay(DESK.format("first") + "    [budgets.first]\n    gpu_hours = 100")
    lab.code(FLOW)
    lab.run("--count", 4, "--needs", "work.minutes=600")
    assert 0 < max(used) < 1


@given(st.floats(1e9, 4e9), st.floats(0, 1e8))
def test_the_months_of_a_span_add_up_to_it(start, seconds):
    parts = list(usage.hours_by_month(start, start + seconds))
    assert sum(hours for _, hours in parts) == pytest.approx(seconds / 3600, abs=1e-6)
    assert [month for month, _ in parts] == sorted({month for month, _ in parts})
