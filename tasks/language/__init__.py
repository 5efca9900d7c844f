"""Language models: reading chats, tuning, generating and scoring."""

from arno.tasks.language.merging import merge
from arno.tasks.language.preparing import prepare
from arno.tasks.language.scoring import answer, compare, summarize
from arno.tasks.language.supervised_tuning import TuningSettings, train

# This model is instruction-tuned in many languages, Italian among them. It is under Apache 2.0, is not gated, and fits
# a desk's GPU.
DEFAULT_MODEL = "Qwen/Qwen3-4B-Instruct-2507"

__all__ = ["DEFAULT_MODEL", "TuningSettings", "answer", "compare", "merge", "prepare", "summarize", "train"]
