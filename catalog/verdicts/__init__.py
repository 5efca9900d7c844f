"""This package judges whether the output of a rerun is identical to the recorded one, equivalent to it, or different.

`outputs.py` compares two artifacts. It passes each pair of files to `files.py`, which chooses how to compare them.
"""

from arno.catalog.verdicts.assessments import Assessment, Verdict
from arno.catalog.verdicts.occasions import Occasion
from arno.catalog.verdicts.outputs import OutputComparison
from arno.catalog.verdicts.value_comparison import TOLERANCE

__all__ = ["TOLERANCE", "Assessment", "Occasion", "OutputComparison", "Verdict"]
