"""This module removes progress bars from a log, since how often a bar is drawn depends on the machine's speed."""

import re

_CURSOR_UP = "\x1b[A"
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_TQDM_BAR = re.compile(r"\[\d+(?::\d\d)+(?:<[\d:?]+)?, *[\d.?]+[A-Za-z ]*/[A-Za-z]+[^\]]*\]")
_TQDM_DRAWING = re.compile(r"(?<=%)\|[^|]*\|")
_SHARE_DONE = re.compile(r"\d ?%|\d ?/ ?\d|\d of \d")


def lasting_text(line: str) -> list[str]:
    """Return what a line says, less the states of progress that a terminal would have drawn over.

    The last state of a bar stays, since it often ends in a score. So does other text that was drawn over.
    """
    *overwritten, last = line.removesuffix("\n").rstrip("\r").split("\r")
    lasting = []
    for piece in overwritten:
        if bar := _TQDM_BAR.search(piece):
            lasting.append(piece[bar.end() :])
        elif not _SHARE_DONE.search(piece):
            lasting.append(piece)
    lasting.append(_last_piece(last, was_redrawn=bool(overwritten)))
    shown = (_CONTROLS.sub("", piece).rstrip() for piece in lasting)
    return [piece for piece in shown if piece]


def _last_piece(piece: str, was_redrawn: bool) -> str:
    """Return what counts of the last text on a line: a bar's final state without its drawing, or what follows a bar."""
    bar = _TQDM_BAR.search(piece)
    if not bar:
        return piece
    rest = piece[bar.end() :]
    is_inner_bar = _CURSOR_UP in rest
    # A message may interrupt a bar at whatever state the bar is in.
    is_interrupted = was_redrawn and bool(_CONTROLS.sub("", rest).strip())
    return rest.lstrip() if is_inner_bar or is_interrupted else _TQDM_DRAWING.sub("", piece, count=1)
