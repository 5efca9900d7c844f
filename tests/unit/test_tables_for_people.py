"""What people read of results: spreadsheets, conditions on a table, findings, and messages about a form."""

import io

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from arno import Refused, flows, spreadsheet
from arno.catalog import table
from arno.catalog.report import finding
from arno.engine.prefect import forms


def call(number, state="done", value=None, metrics=None, **arguments):
    place = {"run": "r", "step": "fit", "label": f"fit[n={number}]", "position": number, "started": 0, "target": "desk"}
    outcome = {"state": state, "seconds": number, "output": ["a", "d"] if state == "done" else None}
    return place | outcome | {"arguments": arguments, "value": value, "metrics": metrics or {}}


@settings(max_examples=30)
@given(st.text(st.characters(codec="utf-8", exclude_characters="_"), min_size=1))
@example("=1+1")
@example("{=A1}")
@example("007")
@example("http://example.org")
@example("<r><t>a</t></r>")
@example("<r>&</r>")
def test_any_text_stays_that_text_in_a_workbook(text):
    sheet = openpyxl.load_workbook(io.BytesIO(spreadsheet.as_xlsx({text: [text]}))).active
    assert [(unescape(cell.value), cell.data_type) for cell in sheet["A"]] == [(text, "s")] * 2


def test_a_workbook_keeps_numbers_and_refuses_what_it_would_cut():
    cells = [1.5, True, None, 2**60, float("inf"), [1]]
    sheet = openpyxl.load_workbook(io.BytesIO(spreadsheet.as_xlsx({"a": cells}))).active
    assert [cell.value for cell in sheet["A"]] == ["a", 1.5, True, None, str(2**60), "Infinity", "[1]"]
    with pytest.raises(Refused, match="Row 1 of the column a has 32,768 characters"):
        spreadsheet.as_xlsx({"a": ["x" * 32_768]})


@pytest.mark.parametrize(
    ("condition", "positions"),
    [
        ("step = 5", [1]),
        ("metrics.step = 5", [1]),
        ("step = fit", [0, 1]),
        ("test.auc = 0.666667", [0]),
        ("test.auc != 0.666667", [1]),
        ("test.auc >= 0.666667", [1]),
        ("State = done and Time > 0", [1]),
        ("Call = fit[n=0]", [0]),
        ("target = 5", []),
    ],
)
def test_a_condition_finds_what_a_table_shows(condition, positions):
    rows = [call(n, value={"test": {"auc": auc}}, metrics={"step": 4 + n}) for n, auc in enumerate([2 / 3, 0.9])]
    assert [row["position"] for row in table.narrowed(rows, [condition], [])] == positions


@pytest.mark.parametrize(
    ("results", "sentence"),
    [
        ([{"loss": 1, "val_loss": 4}, {"loss": 2, "val_loss": 3}], "fit[n=1] has the lowest val_loss, 3."),
        (
            [{"size": 1, "test": {"auc": 0.9}}, {"size": 2, "test": {"auc": 0.8}}],
            "fit[n=0] has the highest test.auc, 0.9.",
        ),
        ([{"neg_mse": -2}, {"neg_mse": -1}], "neg_mse ranges from -2 for fit[n=0] to -1 for fit[n=1]."),
        ([{"acc": 1}, {"acc": 1}, {"acc": 0}], "fit[n=0] and 1 other have the highest acc, 1."),
        ([{"loss": {"$float": "nan"}}, {"loss": 2}, {"loss": 1}], "fit[n=2] has the lowest loss, 1."),
    ],
)
def test_a_finding_names_the_best_call_only_if_a_measures_name_says_which_way_is_better(results, sentence):
    rows = [call(n, value=value) for n, value in enumerate(results)]
    rows.append(call(9, "failed", metrics={"val_loss": 0, "loss": 0, "acc": 2}))
    assert finding.of_calls(rows).partition("calls, ")[2] == sentence
    assert (finding.leader(rows) is None) == ("ranges" in sentence)


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("--schema takes a file.", "The field schema takes a file."),
        ("Give --model or --server, and not both.", "Give the field model or the field server, and not both."),
        ("Give it a folder, or --per page.", "Give it a folder, or the field per set to page."),
        ("Give this one another --name.", "Give this one another value in the field name."),
        (
            "It was cut to --max-characters: see (--prompt)",
            "It was cut to the field max_characters: see (the field prompt)",
        ),
        ("Run again with --retry-failed.", "Run again with the field retry_failed turned on."),
        ("Choose one with --on ingest=TARGET.", "Choose one with the field Targets set to ingest=TARGET."),
        ("Make it again: arno run annotate --name a", "Make it again: arno run annotate --name a"),
        ("The program has no --lr, nor a--name.", "The program has no --lr, nor a--name."),
    ],
)
def test_a_message_about_a_form_names_its_fields(message, reworded):
    assert forms.naming_fields(message, flows.annotate.fn) == reworded
