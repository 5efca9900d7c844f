"""Whether the output of a rerun is identical to the recorded one, equivalent to it, or different.

`outputs.py` compares two artifacts. It passes each pair of files to `files.py`, which chooses how to compare them.
"""

from arno.catalog.verdicts.findings import Finding, Verdict
from arno.catalog.verdicts.occasions import Occasion
from arno.catalog.verdicts.outputs import Comparison
from arno.catalog.verdicts.values import TOLERANCE

__all__ = ["TOLERANCE", "Comparison", "Finding", "Occasion", "Verdict"]
