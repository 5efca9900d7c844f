"""The report's page, the sections that evaluate gives it, and runs in a notebook."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import arno
from arno.catalog import lineage_svg
from arno.catalog.archive import Archive
from arno.catalog.report import boxes, metrics, report_page, timing
from arno.catalog.report.report_tables import Section
from arno.cli.printing.results import print_result
from arno.namespace.history import Attempt, Call
from arno.ref import Ref
from arno.tasks.research import evaluation, packaging
from arno.tasks.research.queries import JudgedQuery


def log(rows):
    lines = [json.dumps(row).encode() for row in rows]
    return metrics.read(lines, sum(map(len, lines)))


def test_a_resumed_curve_drops_what_was_done_again():
    first, second = log({"step": n, "loss": 9.0} for n in (1, 2, 3)), log({"step": n, "loss": 1.0} for n in (3, 4))
    [curve] = metrics.curves([first, second], 6)
    assert [point[:2] for point in curve.points] == [(1, 9), (2, 9), (3, 1), (4, 1)]
    assert curve.resumed == (3,)


def test_a_curve_without_steps_counts_rows_and_shows_that_it_diverged():
    [curve] = metrics.curves([log([{"loss": 2.0}, {"loss": None}]), log([{"loss": 1.0}])], 6)
    assert curve.axis == "row"
    assert [point[:2] for point in curve.points] == [(1, 2), (3, 1)]
    assert curve.diverged


def test_a_long_series_is_thinned_and_a_rare_metric_survives():
    rows = [{"step": n, "loss": 1 / n} if n % 9999 else {"step": n, "accuracy": 0.5} for n in range(1, 40_001)]
    loss, accuracy = metrics.curves([sample := log(rows)], 6)
    assert len(sample) < len(rows)
    assert len(loss.points) <= 200
    assert loss.points[0].high == 1
    assert loss.last == 1 / 40_000
    assert [point.x for point in accuracy.points] == [9999, 19998, 29997, 39996]


def a_thousand_steps(names):
    """Return a chain of a thousand calls that have `names` different names, and a bar of the timeline for each."""
    steps = []
    bars = []
    outputs = [Ref(f"arno://p/internal/steps/{n}/1/1", f"{n:064}") for n in range(1000)]
    for n, output in enumerate(outputs):
        name = f"s{n % names}"
        inputs = (Ref(f"arno://p/restricted/sources/s/{n}", "d"), *outputs[:n][-1:])
        call = Call.model_construct(name=name, state="done", sensitivity="internal", inputs=inputs, output=output)
        attempt = Attempt.model_construct(step=name, target="t", number=1, address=output.address, state="done")
        steps.append(step := timing.ReportedCall(name, call, (attempt,)))
        bars.append(timing.Bar(step, attempt, True, n, timing.Cost(1, 2, gpu_hours=0.5)))
    return steps, bars


@pytest.mark.parametrize("names", [3, 1000])
def test_a_thousand_steps_make_a_small_graph(home, names):
    steps, _ = a_thousand_steps(names)
    graph = boxes.graph(Archive(), steps, [], "internal")
    drawn = ElementTree.fromstring(lineage_svg.svg(graph, across=4))
    assert len(graph.nodes) <= 28
    assert float(drawn.get("width")) < 1200
    assert "997 more inputs" in drawn.itertext()


@pytest.mark.parametrize("names", [3, 1000])
def test_a_thousand_steps_make_a_small_timeline(home, names):
    _, bars = a_thousand_steps(names)
    timeline = timing.arrange(bars)
    assert len(timeline.targets["t"]) == min(names, 21)
    assert timeline.spent == timing.Cost(1000, 2000, 500)
    assert len(report_page.render("timeline", timeline)) < 300_000


def evaluated(synthetic=False, **ndcg):
    test = [JudgedQuery(f"q{n}", f"query {n}", {}) for n in range(4)]
    each = {name: dict.fromkeys(evaluation.MEASURES, values) for name, values in ndcg.items()}
    models = [name for name in ndcg if name != "bm25"]
    pairs = [(a, b) for a in models for b in ("base", "bm25") if a != b]
    summary = {
        "scores": {name: dict.fromkeys(evaluation.MEASURES, sum(values) / 4) for name, values in ndcg.items()},
        "differences": {f"{a} - {b}": evaluation.interval(ndcg[a], ndcg[b], 0) for a, b in pairs},
        "validation": {"ndcg@10": {name: ndcg[name][0] for name in models}, "synthetic": False},
        "winner": max(models, key=lambda name: ndcg[name][0]),
        "queries": {"test": 4, "validation": 1},
        "synthetic": synthetic,
    }
    sections = evaluation.sections(summary, each, test, 0)
    assert sections == evaluation.sections(summary, each, test, 0)
    return summary, [Section.model_validate_json(json.dumps(section)) for section in sections]


def printed(capsys, flow, result, summary=(), attention=()):
    print_result({"id": "r", "flow": flow, "result": result, "summary": summary, "attention": attention}, brief=True)
    return capsys.readouterr().out


SYSTEMS = {"base": [0.5] * 4, "a - b": [0.1] * 4, "lr 2": [0.75, 1.0, 0.5, 0.0], "bm25": [0.0] * 4}


def test_evaluate_gives_each_system_a_mean_score_with_an_interval():
    _, (scores, _, _, _) = evaluated(**SYSTEMS)
    assert [(row[0], row[1].mean) for row in scores.rows] == [(n, sum(v) / 4) for n, v in SYSTEMS.items()]
    assert scores.rows[2][1].low < 0.5625 < scores.rows[2][1].high


def test_evaluate_says_whether_each_difference_is_clear():
    _, (_, differences, _, _) = evaluated(**SYSTEMS)
    assert [(*row[:2], row[3]) for row in differences.rows[:3]] == [
        ("a - b", "base", "worse"),
        ("lr 2", "base", "no clear difference"),
        ("base", "bm25", "better"),
    ]


def test_evaluate_compares_the_base_with_the_best_tuned_model_query_by_query():
    _, (_, _, gained, lost) = evaluated(**SYSTEMS)
    assert gained.rows == (("query 1", 0.5, 1.0, 0.5, "q1"), ("query 0", 0.5, 0.75, 0.25, "q0"))
    assert lost.columns[1:3] == ("base", "lr 2")
    assert lost.rows == (("query 3", 0.5, 0.0, -0.5, "q3"),)


def test_the_summary_of_a_release_names_the_winner_and_its_gain(capsys, monkeypatch):
    summary, _ = evaluated(**SYSTEMS)
    monkeypatch.setattr(arno, "summarize", lambda text, attention: print(text))
    packaging.summarize("r@1", SimpleNamespace(value={"skipped": 0}), summary)
    said = capsys.readouterr().out
    assert [words in said for words in ("+0.062", "r@1 holds the lr 2 model")] == [True] * 2


def test_the_printed_result_of_a_sweep_keeps_a_name_that_has_a_dash(capsys):
    summary, _ = evaluated(**SYSTEMS)
    assert "a - b  " in printed(capsys, "sweep", summary | {"release": "r@1"}, ["Done."])


def test_synthetic_scores_say_so_in_every_title():
    _, sections = evaluated(True, base=[0.5] * 4, bm25=[0.5, 0.5, 0.5, 1.0])
    assert all("synthetic" in section.title for section in sections)


def test_an_untuned_model_is_compared_with_bm25():
    _, sections = evaluated(True, base=[0.5] * 4, bm25=[0.5, 0.5, 0.5, 1.0])
    assert sections[2].rows == ()
    assert sections[3].columns[1:3] == ("bm25", "base")
    assert len(sections[3].rows) == 1


def test_a_result_is_printed_in_the_flows_words(capsys):
    aside = [f"Set aside as encrypted: {n}\x1b.pdf" for n in range(30)]
    lines = printed(capsys, "index", {"embedded": 7}, ["Documents: 3 added."], aside).splitlines()
    assert lines[:2] == ["Documents: 3 added.", "Needs attention:"]
    assert len(lines) == 28
    assert "\x1b" not in lines[2]
    assert lines[-1] == "  For the rest: arno show r"


def test_a_result_without_a_summary_is_printed_as_json(capsys):
    for flow, own in (("index", {"documents": 5}), ("research", {"differences": 1})):
        assert json.loads(printed(capsys, flow, own)) == own
