"""Times as people give them on the command line."""

import math
import re
import time
from datetime import datetime

from arno.errors import Refused

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def since(given: str | None) -> float:
    """Return the Unix time that the value of `--since` means, or minus infinity if there is no value.

    The value is a span such as `30d`, a Unix time, or an ISO month, day or time. Anything else is refused. A day or a
    time is taken in this machine's time zone, unless the value names another.
    """
    if given is None:
        return -math.inf
    if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", given.strip()):
        return time.time() - float(span[1]) * _SECONDS[span[2]]
    if re.fullmatch(r"\d{9,10}(\.\d+)?", given):  # A Unix time, as `--json` prints times.
        return float(given)
    iso_text = re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", given.strip())  # A month stands for its first day.
    try:
        return datetime.fromisoformat(iso_text).timestamp()
    except ValueError:
        raise Refused(f"--since takes a day, a time or a span, as in 2026-03-01 or 30d, not {given!r}.") from None
