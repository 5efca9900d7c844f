"""The card of a tuned language model."""

import json
from typing import Any

from arno.tasks.language import measures
from arno.values import counted


def text(origin: dict[str, str], data: dict[str, Any], training: dict[str, Any], summary: dict[str, Any]) -> str:
    method = {"lora": "LoRA", "qlora": "QLoRA", "full": "full tuning"}[training["method"]]
    rank = f" of rank {training['rank']}" * (training["method"] != "full")
    rows = [
        f"| {title} | {summary['scores']['base'][m]:.3f} | {summary['scores']['tuned'][m]:.3f} | "
        f"{gap['low']:+.3f} to {gap['high']:+.3f} | {measures.finding(m, gap)} |"
        for m, title in measures.TITLES.items()
        if (gap := summary["differences"][m])
    ]
    lines = [
        "# Model card",
        "",
        f"This is `{origin['model']}`, at revision `{origin['revision']}`, after {method}{rank} on "
        f"{counted(data['examples'], 'example')}. The base model's licence applies to it. "
        "It may repeat its training data, so share it only with those who may read that.",
        "",
        f"Training took {counted(training['steps'], 'step')} of {training['batch_size']} examples, with a learning "
        f"rate of {training['learning_rate']:g} and seed {training['seed']}. The loss was on the answers alone.",
        "",
        "## Scores",
        "",
        f"These are of greedy answers to {counted(data['test_prompts'], 'prompt')} that it was not trained on. "
        "chrF and BLEU are sacrebleu's, over all references.",
        "",
        "| Measure | Base | Tuned | 95% interval of the change | Finding |",
        "|---|---|---|---|---|",
        *rows,
        "",
        "## Asking it",
        "",
        "Apply its chat template. It was taught with this wording, in which null means that none was set:",
        "",
        *(f"    {line}" for line in json.dumps(data["tuned_for"], indent=2, ensure_ascii=False).splitlines()),
    ]
    return "\n".join(lines) + "\n"
