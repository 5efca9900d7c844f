"""This module fills in the report's template, and escapes all that goes into it."""

import time
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from arno.catalog import lineage_svg
from arno.catalog.report.scales import ticks
from arno.errors import some
from arno.values import counted

# Each unit has the least duration that is shown in it, its length in seconds, and its name.
_TIME_UNITS = ((7200, 3600, "h"), (120, 60, "min"), (0, 1, "s"))


def number(value: float) -> str:
    """Format a number for a report, with a precision that suits its size and with a true minus sign."""
    if isinstance(value, int):
        text = f"{value:,}" if abs(value) >= 10_000 else str(value)
    elif not value or 1e-3 <= abs(value) < 1e3:
        text = f"{value + 0:.3f}"
    elif 1e3 <= abs(value) < 1e12:
        text = f"{value:,.0f}"
    else:
        text = f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours, whichever suits its length, as in `2.5 min`."""
    size, unit = next((size, unit) for least, size, unit in _TIME_UNITS if max(0, seconds) >= least)
    return f"{seconds / size:,.1f} {unit}"


def _clock(seconds: float) -> list[tuple[float, str]]:
    """Return the marks of a time axis that is `seconds` long, each as a time and its label."""
    size, unit = next((size, unit) for least, size, unit in _TIME_UNITS if seconds >= least)
    return [(tick * size, f"{tick:g} {unit}") for tick in ticks(0, seconds / size)]


def _percent(value: float, low: float, high: float) -> str:
    """Return how far a value lies from `low` towards `high`, as a percentage between 0 and 100."""
    share = (value - low) / (high - low) if high != low else 0.5
    return f"{100 * min(1, max(0, share)):.2f}"


def _brief(value: Any, most: int) -> str:
    """Return a value as text of at most `most` characters, ending in an ellipsis if the text was cut."""
    text = str(value)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _final(value: Any) -> Any:
    """Replace the characters that are unsafe to show in a value that the template prints, unless it is markup."""
    return value if isinstance(value, Markup) else lineage_svg.legible(str(value))


@cache
def _macros() -> Any:
    """Load `page.jinja` with the report's filters, and return a module whose attributes are the template's macros."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_final,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=number,
        duration=duration,
        percent=_percent,
        brief=_brief,
        counted=counted,
        some=some,
        when=lambda moment: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment)),
        picture=lambda graph: Markup(lineage_svg.svg(graph, across=4)),
    )
    environment.globals.update(ticks=ticks, clock=_clock)
    return environment.get_template("page.jinja").module


def render(macro: str, value: Any) -> str:
    """Return the HTML that one macro of `page.jinja` makes of a value."""
    return str(getattr(_macros(), macro)(value))
