import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Refused
from arno.cli.running.exec_points import as_format, points
from arno.flows.exec_flow import at_point, typed

CLEAN = [{"name": "città", "lr": "0.001"}, {"name": "007", "lr": "3e-4"}]


@pytest.mark.parametrize(
    "data",
    [
        "name,lr\ncittà,0.001\n007,3e-4\n".encode(),
        "\ufeffMy sweep\r\n\r\nname;lr;\r\ncittà; 0,001;\r\n;;\r\n007;3e-4;\r\n".encode(),
        ',name,lr\n0,città,"0,001"\n1,007,3e-4'.encode("cp1252"),
        "name\tlr\ncittà\t0.001\n007\t3e-4\n".encode("utf-16"),
    ],
)
def test_a_table_gives_the_same_points_however_it_was_saved(tmp_path, data):
    (file := tmp_path / "points.csv").write_bytes(data)
    assert points([], str(file)) == CLEAN
    assert points([str(file), "seed=1,2"], None) == [point | {"seed": seed} for point in CLEAN for seed in "12"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.000;2\n", "line 2: 1.000 may have a mark for thousands"),
        ("0.5,0.1\n0.3,0.4\n", "needs a row of names"),
        ("a,b\n1,#DIV/0!\n", "line 2 holds the spreadsheet's error"),
        ("a,b\n(m),-\n1,2\n", "line 2 looks like a row of units"),
        ("a,b\nx,2\nTotal,2\n", "line 3 looks like a row of totals"),
        ("a,a\n1,2\n", "two columns named a"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    (file := tmp_path / "points.csv").write_text(text)
    with pytest.raises(Refused, match=message):
        points([], str(file))


@given(st.text())
def test_a_points_value_reaches_the_command_as_it_was_typed(value):
    template = as_format('${HOME} {{x}} {"a": {x}} {out}', ["x", "out"])
    assert at_point(template, {"x": value}).format(out="o") == f'${{HOME}} {{x}} {{"a": {value}}} o'


def test_numbers_are_recorded_as_numbers_and_codes_as_text():
    assert repr([typed(text) for text in ("1e-4", ".5", "10", "007", "1e", "", "nan")]) == repr(
        [0.0001, 0.5, 10, "007", "1e", "", "nan"]
    )
