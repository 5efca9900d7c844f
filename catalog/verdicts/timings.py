"""This module finds where a program's log tells how long the program took and how fast it went.

A time may also be a result, as a half-life is. So a duration is set aside only if the words before it say that the
program measured itself, and if it is no longer than the run's calls took.
"""

import re

from arno.catalog.verdicts.occasions import Occasion, Occasions

_ROUNDING_SECONDS = 2
_UNITS = {
    r"ns|nanoseconds?": 1e-9,
    r"[uµμ]s|microseconds?": 1e-6,
    r"ms|msecs?|milliseconds?": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"m|mins?|minutes?": 60.0,
    r"h|hrs?|hours?": 3600.0,
}
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_WITH_UNIT = rf"{_NUMBER} ?(?:{'|'.join(_UNITS)})(?![a-z/^²])"
_DURATION = rf"(?:\d+(?::\d\d){{1,2}}(?:\.\d+)?|{_WITH_UNIT}(?: ?{_WITH_UNIT})*)"
_OWN_TIME = (
    r"(?<![a-z])(?:elapsed(?:[ _]time)?|time[ _](?:taken|elapsed|spent|used)|(?:wall(?:[ _-]?clock)?|run|running"
    r"|execution|training|train|fit|eval|evaluation|inference|epoch|iter|batch|load|loading|compute|total)[ _-]?time)"
)
_ENDED = r"\b(?:done|finished|completed?|ran|trained|fitted|loaded|saved|processed|evaluated|built|compiled|passed)\b"
_WORK = r"(?:it|iters?|steps?|samples?|examples?|tokens?|toks?|batch(?:es)?|imgs?|images?|files?|rows?|docs?|i?B)"
_SPEED_UNIT = rf"(?:[kMG]? ?{_WORK}/(?:s|sec|second)|[muµ]?s/(?:it|iter|epoch|batch))"

# The group `timing` of each pattern is what varies from run to run.
_DURATIONS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:\btook|{_OWN_TIME})['\"]?\s?[:=]?(?P<timing>\s*{_DURATION})",
        rf"{_OWN_TIME}(?: ?\(s(?:ec|econds)?\)|_s|_seconds)?['\"]?\s?[:=](?P<timing>\s*{_NUMBER})(?=\s*(?:$|[,;|)}}]))",
        rf"{_ENDED}.{{0,60}}?\bin(?P<timing>\s+{_DURATION})",
        rf"(?P<timing>(?<![\d.:]){_DURATION}) elapsed\b",
        rf"\b(?:iter|iteration|epoch|batch)\b.{{0,200}}?[,|;(-] ?(?:time|dt)\s?[:=]?(?P<timing>\s*{_DURATION})",
        rf"^real(?P<timing>\s+{_DURATION})$",
    )
]
# The length of the run is no limit to speeds, to forecasts, or to the time of several cores.
_SPEEDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\[(?P<timing>\d+(?::\d\d)+(?:<[\d:?]+)?, *[\d.?]+[a-z ]*/[a-z]+)",  # tqdm
        r"(?P<timing>\b\d+s \d+[muµ]?s/step)",  # Keras
        rf"(?P<timing>(?<! ) *(?<![\d.]){_NUMBER} ?{_SPEED_UNIT})\b",
        rf"(?<![a-z]){_WORK}(?:_per_second|/s|/sec)['\"]?\s?[:=](?P<timing>\s*{_NUMBER})",
        rf"\bmfu:?(?P<timing>\s*-?{_NUMBER}%)",
        rf"\b(?:eta|cpu time):?(?P<timing>\s*{_DURATION})",
        r"^(?:user|sys)(?P<timing>\s+\d+m[\d.]+s)$",
    )
]


def without_timings(old: str, new: str, occasions: Occasions) -> tuple[str, str]:
    """Return two lines of a log, each with a mark in place of its timings."""
    return _without_timings(old, occasions[0]), _without_timings(new, occasions[1])


def _without_timings(line: str, occasion: Occasion) -> str:
    """Return a line with a mark in place of each speed, and of each measured duration that fits within the run."""

    def marked_if_plausible(match: re.Match[str]) -> str:
        return _marked(match) if _seconds(match["timing"]) <= occasion.seconds + _ROUNDING_SECONDS else match[0]

    for pattern in _SPEEDS:
        line = pattern.sub(_marked, line)
    for pattern in _DURATIONS:
        line = pattern.sub(marked_if_plausible, line)
    return line


def _marked(match: re.Match[str]) -> str:
    """Return the text of a match, with `<timing>` in place of the group `timing`."""
    before = match.string[match.start() : match.start("timing")]
    after = match.string[match.end("timing") : match.end()]
    return f"{before}<timing>{after}"


def _seconds(duration: str) -> float:
    """Return the number of seconds in a duration such as `1:02:03` or `2m 5s`. A bare number counts as seconds."""
    if ":" in duration:
        return sum(float(part) * 60**place for place, part in enumerate(reversed(duration.split(":"))))
    parts = re.findall(rf"({_NUMBER}) ?([^\W\d]*)", duration, re.IGNORECASE)
    return sum(float(number) * _seconds_in(unit) for number, unit in parts)


def _seconds_in(unit: str) -> float:
    """Return the number of seconds in a unit of time such as `ms`, or 1 if the unit is empty or unknown."""
    return next((seconds for names, seconds in _UNITS.items() if re.fullmatch(names, unit, re.IGNORECASE)), 1.0)
