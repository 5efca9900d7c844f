"""Workbooks and exports, read as the person who opens them sees them."""

import datetime
from types import SimpleNamespace

import openpyxl
import pytest

from arno import File, Refused
from arno.documents import Reading
from arno.documents.tables import catalogue, cell_formats, grids, rows
from arno.tasks.shared import records
from support.lab import REPOSITORY

SAMPLES = REPOSITORY / "tests/fixtures/everyday-files/annotate"


def read(file, *columns):
    """Return the cells of each row of a file or a folder, as annotating and tuning get them, and the remarks."""
    names = [each.name for each in file.iterdir()] if file.is_dir() else [file.name]
    source = SimpleNamespace(files=lambda: [File(name, 1, "") for name in names])
    remarks = []
    found = records.read(SimpleNamespace(path=lambda _: file), source, columns, None, remarks.append)
    return [record.cells for record in found], remarks


def test_a_hidden_sheet_is_left_out_and_named():
    cells, [remark] = read(SAMPLES / "hidden-sheet.xlsx")
    assert len(cells) == 2
    assert "marzipan" not in str(cells)
    assert remark.endswith("is hidden, and was left out.")


@pytest.fixture
def partly_hidden(tmp_path):
    book = openpyxl.Workbook()
    for row in (["file", "text", "pay"], ["a.pdf", "one", 1], ["b.pdf", "two", 2], ["c.pdf", "three", 3]):
        book.active.append(row)
    book.active.row_dimensions[3].hidden = True
    book.active.column_dimensions["A"].hidden = True
    book.active.column_dimensions["C"].hidden = True
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_hidden_rows_and_columns_are_left_out_and_named_unless_a_column_is_asked_for(partly_hidden):
    cells, remarks = read(partly_hidden, "file")
    assert cells == [{"file": "a.pdf", "text": "one"}, {"file": "c.pdf", "text": "three"}]
    assert remarks == [
        "a.xlsx: The sheet Sheet has hidden or filtered rows, which were left out: 3.",
        "a.xlsx: The sheet Sheet has hidden columns, which were left out: pay.",
    ]


def test_a_catalogue_may_name_its_files_in_a_hidden_column(partly_hidden):
    found = catalogue.describe(partly_hidden, ["a.pdf", "b.pdf", "c.pdf"])
    assert found.fields == {"a.pdf": {"text": "one"}, "c.pdf": {"text": "three"}}
    assert "hidden or filtered rows" in found.problems[0]


def test_a_code_keeps_its_zeros():
    first = read(SAMPLES / "zero-format.xlsx")[0][0]
    assert first["id"] == "0007"
    assert first["cap"] == "00184"


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (7, '"AB-"000', "AB-007"),
        (12345678, r"000\-00\-0000", "012-34-5678"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (12.1, "0.00", "12.10"),
        (2.5, "0", "3"),
        (0.5, "#.##", ".5"),
        (0.125, "0.0%", "12.5%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (1234567, '0.0,," M"', "1.2 M"),
        (3.5, "[$€-410] #,##0.00", "€ 3.50"),
        (5, r'_-* #,##0.00\ "€"_-;\-* #,##0.00\ "€"_-;_-* "-"??\ "€"_-;_-@_-', "5.00 €"),
        (5, 'General" kg"', "5 kg"),
        (0.1 + 0.2, "General", "0.3"),
        (123456, "0.00E+00", "123456"),
        (184, "@", "184"),
        (datetime.datetime(1950, 3, 1), "mmm-yy", "1950-03"),
        (datetime.datetime(1950, 1, 1), "yyyy", "1950"),
        (datetime.datetime(1950, 3, 1, 9), "[$-410]dd/mm/yyyy;@", "1950-03-01"),
        (datetime.timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, code, text):
    assert rows.as_text(rows.as_json(cell_formats.shown(value, code))) == text


def test_an_amount_is_shown_in_the_text_and_stays_a_number_in_the_metadata(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["town", "people", "cap"])
    book.active.append(["Roma", 2873, 184])
    book.active["B2"].number_format = "#,##0"
    book.active["C2"].number_format = "00000"
    book.save(file := tmp_path / "a.xlsx")
    [document] = rows.documents(lambda: grids.rows(file, ".xlsx", Reading(), lambda: None), Reading())
    assert document.text == "town: Roma\npeople: 2,873\ncap: 00184"
    assert document.metadata == {"sheet": "Sheet", "town": "Roma", "people": 2873, "cap": "00184"}


def test_excels_escape_of_a_carriage_return_is_a_line_end():
    assert "Il tetto perde\nda tre giorni" in read(SAMPLES / "x000d.xlsx")[0][0].values()


@pytest.mark.parametrize("column", ["Q1", "What would you change?"])
def test_the_questions_of_a_survey_are_no_rows(column):
    cells, [remark] = read(SAMPLES / "survey-export.csv", column)
    assert [row[column] for row in cells] == ["Longer hours", "More desks"]
    assert "survey's export" in remark


@pytest.mark.parametrize(
    "export",
    [
        "StartDate,ResponseId,Q1\nStart Date,Response ID,Why?\n2024-01-02,R_1,Desks\n",
        "Respondent ID,Start Date,Q1,Which?,,\n,,Open-Ended Response,Red,Green,Blue\n11,2024-01-02,Desks,Red,Green,Blue\n",
    ],
)
def test_a_survey_may_have_two_rows_of_header(tmp_path, export):
    (file := tmp_path / "a.csv").write_text(export)
    assert [row["Q1"] for row in read(file)[0]] == ["Desks"]


def test_excels_unicode_text_is_a_table_and_a_readme_beside_it_is_not(tmp_path):
    (tmp_path / "a.txt").write_text('id\ttext\r\n1\t"Città,\npiù"\r\n2\r\n', "utf-16")
    (tmp_path / "readme.txt").write_text("\tOne paragraph.\n\tAnother.\n", "utf-16")
    assert read(tmp_path) == ([{"id": "1", "text": "Città,\npiù"}, {"id": "2", "text": ""}], [])
    with pytest.raises(Refused, match="holds no table"):
        read(tmp_path / "readme.txt")


@pytest.mark.parametrize(
    ("table", "code", "columns"),
    [
        ([[datetime.datetime(2011, 9, 15, 15, 22)]], "m/d/yy h:mm", ["column 1"]),
        ([["Ada", datetime.time(14, 40)], ["Bo", datetime.time(11, 30)]], "hh:mm", ["column 1", "column 2"]),
        ([[0.5], [0.25]], "0%", ["column 1"]),
        ([["Town", datetime.date(2020, 1, 31)], ["Pisa", "wet"]], "yyyy-mm-dd", ["Town", "2020-01-31"]),
    ],
)
def test_a_date_a_time_or_a_percentage_is_no_header_of_more_such_values(tmp_path, table, code, columns):
    book = openpyxl.Workbook()
    for number, cells in enumerate(table, 1):
        book.active.append(cells)
        book.active.cell(number, len(cells)).number_format = code
    book.save(tmp_path / "book.xlsx")
    first, *_ = grids.rows(tmp_path / "book.xlsx", ".xlsx", Reading(), lambda: None)
    assert list(first.cells) == columns
