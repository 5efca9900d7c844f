import datetime
import json
import unicodedata

import openpyxl
import pytest

from arno import Refused
from arno.documents.tables.catalogue import describe
from arno.tasks.collection import describing

PATHS = ["a/Senso.pdf", unicodedata.normalize("NFD", "b/Senilità.txt")]
SHEET = """File,Titolo,AUTHOR,Data,Acquired,Pages,Price,Shelf,Lent
a/Senso.pdf,Senso,Boito,01/02/1883,03/04/2020 10:30,1860.0,1.234,007,TRUE
b/Senilità.txt,Senilità,,21/02/1898,25/12/2020,12,2.5,,FALSE
"""
FIELDS = {
    PATHS[0]: {"title": "Senso", "Titolo": "Senso", "author": "Boito", "Data": "1883-02-01", "date": "1883-02-01"}
    | {"year": 1883, "Acquired": "2020-04-03T10:30:00", "Pages": 1860, "Price": 1.234, "Shelf": "007", "Lent": True},
    PATHS[1]: {"title": "Senilità", "Titolo": "Senilità", "Data": "1898-02-21", "date": "1898-02-21"}
    | {"year": 1898, "Acquired": "2020-12-25", "Pages": 12, "Price": 2.5, "Lent": False},
}


@pytest.fixture
def described(tmp_path):
    def described(data, paths=PATHS, column=None, name="sheet.csv"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return describe(tmp_path / name, paths, column)

    return described


def exactly(fields):
    return json.dumps(fields, sort_keys=True)  # which tells 1860 from 1860.0


@pytest.mark.parametrize(
    "data",
    [
        SHEET,
        unicodedata.normalize("NFD", SHEET),
        SHEET.replace(",", ";").replace("1.2", "1,2").replace("2.5", "2,5").replace("\n", "\r\n").encode("cp1252"),
        SHEET.replace(",", "\t").encode("utf-16"),
        "Holdings\nExported,2024-01-05\n\n" + SHEET,
    ],
)
def test_a_sheet_gives_the_same_fields_however_it_is_saved(described, data):
    found = described(data)
    assert exactly(found.fields) == exactly(FIELDS)
    assert found.column == "File"
    assert [problem for problem in found.problems if "was read as cp1252" not in problem] == []


def test_a_workbook_gives_the_same_fields(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the holdings"])
    sheet, at = book.create_sheet("Books"), datetime.datetime
    sheet.append(["Holdings"])
    sheet.append(SHEET.split("\n")[0].split(","))
    sheet.append(["a/Senso.pdf", "Senso", "Boito", "01/02/1883", at(2020, 4, 3, 10, 30), 1860.0, 1.234, "007", True])
    sheet.append(["b/Senilità.txt", "Senilità", None, "21/02/1898", at(2020, 12, 25), 12, 2.5, None, False])
    book.save(tmp_path / "sheet.xlsx")
    found = describe(tmp_path / "sheet.xlsx", PATHS)
    assert exactly(found.fields) == exactly(FIELDS)
    assert found.problems == []


@pytest.mark.parametrize(
    "cell",
    [r".\b\Senilità.txt", r"D:\Scans\b\Senilità.txt", "B/SENILITÀ.TXT", "Senilità.txt", "senilità", "/srv/b/Senilità"],
)
def test_a_file_may_be_named_in_many_ways(described, cell):
    found = described(f"anno,where\n1898,{cell}\n")
    assert found.fields == {PATHS[1]: {"anno": 1898, "year": 1898}}
    assert found.column == "where"


def test_each_row_and_file_that_cannot_be_joined_is_named(described):
    paths = ["x/a.pdf", "y/a.pdf", "b.pdf", "c.pdf", "C.pdf"]
    found = described("file,title\nx/b.pdf,0\na.pdf,1\nb.pdf,2\nB,3\nC,4\nC.pdf,4\n,5\n", paths)
    assert found.fields == {"C.pdf": {"title": "4"}}
    assert found.problems == [
        "Line 2 names x/b.pdf, which matches no file.",
        "Line 3 names a.pdf, which matches 2 files: x/a.pdf, y/a.pdf. Give its path.",
        "Line 8 names no file.",
        "No row describes x/a.pdf.",
        "No row describes y/a.pdf.",
        "The rows for b.pdf (line 4, line 5) disagree on title, so none is applied.",
        "No row describes c.pdf.",
    ]


def test_the_header_of_a_sparse_sheet_is_found_below_its_notes(described):
    found = described("Exported by,Ada\nfile,title,year,note\nSenso,A\nSenilità,B\n")
    assert found.fields == {PATHS[0]: {"title": "A"}, PATHS[1]: {"title": "B"}}


def test_dates_that_nothing_settles_are_kept_and_reported(described):
    found = described("file,date,seen,shelf\nSenso,01/02/1883,21/02/20,1.2.1203\nSenilità,1898,,40.17.1203\n")
    assert found.fields == {
        PATHS[0]: {"date_as_written": "01/02/1883", "year": 1883, "seen": "21/02/20", "shelf": "1.2.1203"},
        PATHS[1]: {"date": "1898", "year": 1898, "shelf": "40.17.1203"},
    }
    assert [problem.split()[2] for problem in found.problems] == ["seen", "date"]


def test_a_number_that_nothing_settles_is_kept_and_reported(described):
    found = described("file;copies\nSenso;1.860\n", PATHS[:1])
    assert found.fields == {PATHS[0]: {"copies": "1.860"}}
    assert "such as 1.860 in line 2" in found.problems[0]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (SHEET, {"column": "path"}, "no column path. It has: File, Titolo"),
        (SHEET, {"column": "author"}, "column AUTHOR .* names none of the files. It has Boito"),
        (SHEET, {"paths": ["other.pdf"]}, "No column .* names any of the files"),
        (SHEET, {"name": "sheet.xlsx"}, "cannot be read as XLSX"),
        (SHEET, {"name": "sheet.ods"}, "Save it as CSV, TSV or XLSX"),
        (SHEET.partition("\n")[2], {}, "no header"),
        ("", {}, "no rows"),
    ],
)
def test_a_sheet_of_no_use_is_refused_with_the_cause(described, data, options, cause):
    with pytest.raises(Refused, match=cause):
        described(data, **options)


def test_shelf_marks_that_look_like_one_number_stay_apart(described):
    fields = described("file,shelf\na.txt,12.1\nb.txt,12.10\n", ["a.txt", "b.txt"]).fields
    assert fields == {"a.txt": {"shelf": "12.1"}, "b.txt": {"shelf": "12.10"}}


def test_the_dates_that_give_no_year_are_named_in_one_line(described):
    found = described("file,anno\na,s.d.\nb,ante 1900\nc,s.d.\nd,1850\ne,\n", [f"{name}.pdf" for name in "abcde"])
    [problem] = found.problems
    assert 'no year in 3 rows: "s.d.", "ante 1900".' in problem


@pytest.mark.parametrize(
    ("cell", "author"),
    [
        ("Tolstoj, Lev; Ginzburg, Leone", ["Tolstoj, Lev", "Ginzburg, Leone"]),
        ("Tolstoj, Lev||Ginzburg, Leone", ["Tolstoj, Lev", "Ginzburg, Leone"]),
        ("Tolstoj, Lev | Ginzburg, Leone", ["Tolstoj, Lev", "Ginzburg, Leone"]),
        ("Tolstoj, Lev;", "Tolstoj, Lev"),
        ("Rossi, Mario <1900-1980 ; pittore>", "Rossi, Mario <1900-1980 ; pittore>"),
    ],
)
def test_several_authors_in_a_cell_become_a_list(described, cell, author):
    found = described(f'file\tAutore\na.pdf\t"{cell}"\n', ["a.pdf"])
    assert found.fields == {"a.pdf": {"Autore": author, "author": author}}


def test_the_summary_has_one_line_for_the_files_that_no_row_describes(described):
    paths = [f"{name}.pdf" for name in "abcdefg"]
    problems = described("file,title\na.pdf,One\nlost.pdf,Two\n", paths).problems
    assert describing.for_summary(problems, set_aside=["b.pdf"]) == [
        "Line 3 names lost.pdf, which matches no file.",
        "No row describes 5 files: c.pdf, d.pdf, e.pdf and 2 more. The run's report lists them.",
    ]
    assert describing.for_summary(problems, set_aside=paths[:-1])[1:] == ["No row describes g.pdf."]
    assert describing.for_summary(problems, set_aside=paths)[1:] == []
