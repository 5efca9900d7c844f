"""The points of `arno exec`, from `--grid` or a table, and the placeholders that they fill."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from arno.errors import Refused, choices

Point = dict[str, str]
MOST_POINTS = 10_000
BUILT_IN = ("out", "cpus", "gpus")
_TAKEN = (*BUILT_IN, "ctx", "argv", "exec_flags", "kwargs", "wait_for")
_PLACEHOLDER = re.compile(r"\{\{([^\W\d][\w-]*)\}\}|(?<!\$)\{([^\W\d][\w-]*)\}")


def points(grids: Sequence[str], table: str | None) -> list[Point]:
    """Return every combination of the table's rows and the grids' values. A grid may also name a table's file.

    With no table and no grid, there is one empty point. Refuse an empty value in a grid, a name that is given twice,
    and more than `MOST_POINTS` points.
    """
    factors = [_rows(Path(table))] if table else []
    for grid in grids:
        name, is_set, values = grid.partition("=")
        if not is_set and Path(grid).is_file():
            factors.append(_rows(Path(grid)))
            continue
        texts = [text.strip() for text in values.split(",")]
        if not all(texts):
            raise Refused(f"--grid takes NAME=VALUE,VALUE,... with no empty value, not {grid!r}.")
        factors.append([{name.strip(): text} for text in texts])
    names = [name for factor in factors for name in factor[0]]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Refused(f"The points give {twice[0]} twice. Give all its values in one --grid.")
    count = math.prod(map(len, factors))
    if count > MOST_POINTS:
        raise Refused(f"That makes {count:,} points, and the limit is {MOST_POINTS:,}. For more, write a flow.")
    return [{name: text for part in parts for name, text in part.items()} for parts in itertools.product(*factors)]


def require_name(name: str) -> None:
    """Refuse a name that Arno itself uses, or that cannot be written as a placeholder."""
    if name in _TAKEN:
        raise Refused(f"{name} cannot name an input or a value of a point, since Arno uses it. Choose another name.")
    if not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise Refused(f"{name!r} cannot be a placeholder. Use letters, digits, '_' and '-', starting with a letter.")


def as_format(text: str, known: Collection[str]) -> str:
    """Return `text` as a format string in which only the placeholders are fields.

    Other braces are doubled, so `${HOME}` and JSON stay as they are. A placeholder that is not `known` is refused.
    """

    def convert(match: re.Match[str]) -> str:
        name = match[2]
        if name and name not in known:
            raise Refused(
                f"Nothing fills {{{name}}}. {choices(name, known)} To pass it on as it is, write {{{{{name}}}}}."
            )
        return match[0] * 2 if match[0] in "{}" else match[0]

    return re.sub(rf"{_PLACEHOLDER.pattern}|[{{}}]", convert, text)


def names_in(text: str) -> set[str]:
    """Return the names of the placeholders in `text`, without those that are escaped as `{{NAME}}`."""
    return {name for _, name in _PLACEHOLDER.findall(text) if name}


def filled(text: str, point: Point) -> str:
    """Replace the placeholders that `point` has values for, and leave the others as they are."""
    return _PLACEHOLDER.sub(lambda match: point.get(match[2], match[0]), text)


def _rows(file: Path) -> list[Point]:
    """Read a CSV or TSV file as points, one for each row. Columns that are empty or have no name are left out.

    Refuse any other kind of file, and a table with no points, a repeated name, or a row of units or totals.
    """
    from arno.documents import Reading, Unreadable
    from arno.documents.tables import grids

    suffix = file.suffix.lower()
    if not file.is_file() or suffix not in (".csv", ".tsv"):
        raise Refused(f"The points must be in a .csv or .tsv file, and {file} is not one.")
    found = []
    try:
        for row in itertools.islice(grids.rows(file, suffix, Reading(), lambda: None), MOST_POINTS + 1):
            where = f"{file}, {row.place}"
            found.append((where, {name: _plain(text, row.decimal_marks, where) for name, text in row.cells.items()}))
    except Unreadable as error:
        raise Refused(error.about(str(file))) from None
    headers = list(found[0][1]) if found else []
    columns = [name for name in headers if any(cells[name] for _, cells in found)]
    # The reader calls a column without a name "column N", and adds " (2)" to a name that is repeated.
    named = [name for name in columns if not re.fullmatch(r"column \d+", name)]
    if not named:
        raise Refused(f"{file} needs a row of names, and below it a row for each point.")
    _refuse_other_rows(found)
    for name in named:
        if name.endswith(" (2)"):
            raise Refused(f"{file} has two columns named {name[:-4]}. Rename one.")
    return [{re.sub(r"[^\w-]+", "_", name).strip("_"): cells[name] for name in named} for _, cells in found]


def _refuse_other_rows(rows: list[tuple[str, Point]]) -> None:
    """Refuse a table that has a row of units below its names, or a row of totals at its end."""
    first, units = rows[0]
    last, totals = rows[-1]
    if len(rows) > 1 and all(re.fullmatch(r"-?|\(\D*\)|\[\D*\]", text) for text in units.values()):
        raise Refused(f"{first} looks like a row of units, and would be run as a point. Take it out.")
    if len(rows) > 1 and re.fullmatch(r"(?i)total[es]?:?", next(filter(None, totals.values()))):
        raise Refused(f"{last} looks like a row of totals, and would be run as a point. Take it out.")


def _plain(text: str, decimal_marks: str, where: str) -> str:
    """Return a cell's text, with a number written as programs read it, whatever the language of the spreadsheet.

    A spreadsheet's error is refused, and so is a number that may have a mark for thousands.
    """
    if re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", text):
        raise Refused(f"{where} holds the spreadsheet's error {text}. Mend that cell.")
    text = re.sub(r"^\N{MINUS SIGN}(?=\d)", "-", text)
    is_grouped = re.fullmatch(r"-?[1-9]\d{0,2}([,\s']\d{3})+([.,]\d+)?|-?[1-9]\d{0,2}(\.\d{3})+,\d+", text)
    if is_grouped or ("," in decimal_marks and re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", text)):
        raise Refused(f"{where}: {text} may have a mark for thousands. Write it with none, or with an exponent.")
    if re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", text) and ("," in decimal_marks or re.match(r"-?0,", text)):
        return text.replace(",", ".")
    return text
