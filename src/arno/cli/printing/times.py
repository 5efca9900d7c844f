"""Times as people give them on the command line."""

import math
import re
import time
from datetime import datetime

from arno.errors import Refused

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def since(given: str | None) -> float:
    """A day or a time is in this machine's zone, unless it names one."""
    if given is None:
        return -math.inf
    if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", given.strip()):
        return time.time() - float(span[1]) * _SECONDS[span[2]]
    if re.fullmatch(r"\d{9,10}(\.\d+)?", given):  # as `--json` gives it
        return float(given)
    try:
        return datetime.fromisoformat(re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", given.strip())).timestamp()
    except ValueError:
        raise Refused(f"--since takes a day, a time or a span, as in 2026-03-01 or 30d, not {given!r}.") from None
