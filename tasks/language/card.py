"""The card of a tuned language model."""

from typing import Any

from arno.errors import some
from arno.tasks.language import text_measures
from arno.values import counted


def text(origin: dict[str, str], data: dict[str, Any], training: dict[str, Any], summary: dict[str, Any]) -> str:
    """Return the model card in Markdown: how the model was tuned, how it scores, and how to prompt it."""
    method = {"lora": "LoRA", "qlora": "QLoRA", "full": "full tuning"}[training["method"]]
    rank = f" of rank {training['rank']}" if training["method"] != "full" else ""
    taught = data["tuned_for"]
    rows: list[str] = []
    for measure, title in text_measures.TITLES.items():
        if gap := summary["differences"][measure]:
            base = summary["scores"]["base"][measure]
            tuned = summary["scores"]["tuned"][measure]
            rows.append(
                f"| {title} | {base:.3f} | {tuned:.3f} | "
                f"{gap['low']:+.3f} to {gap['high']:+.3f} | {text_measures.finding(measure, gap)} |"
            )
    lines = [
        "# Model card",
        "",
        f"This is `{origin['model']}`, at revision `{origin['revision']}`, after {method}{rank} on "
        f"{counted(data['examples'], 'example')} from {some(data['files'])}. "
        "The base model's licence applies to it. It may repeat its training data, "
        "so share it only with those who may read that.",
        "",
        f"Training took {counted(training['steps'], 'step')} of {training['batch_size']} examples, with a learning "
        f"rate of {training['learning_rate']:g} and seed {training['seed']}. The loss was on the answers alone.",
        "",
        "## Scores",
        "",
        f"These are of greedy answers to {counted(data['test_prompts'], 'prompt')} that it was not trained on. "
        "chrF and BLEU are sacrebleu's, over all references. BLEU is 0 for answers of under four words.",
        "",
        "| Measure | Base | Tuned | 95% interval of the change | Finding |",
        "|---|---|---|---|---|",
        *rows,
        "",
        "## Asking it",
        "",
        "Apply its chat template." + (" It was taught to answer in JSON." if taught["answers"] != "text" else ""),
        *_quoted("Give it this system message:", taught["system"]),
        *_quoted(
            f"Word the user's message like this, where {{text}} stands for {taught['column'] or 'the prompt'}:",
            taught["prompt"],
        ),
    ]
    return "\n".join(lines) + "\n"


def _quoted(lead: str, words: str | None) -> list[str]:
    """Return the lines of `lead` followed by `words` as an indented block, or no lines if there are no words."""
    return ["", lead, "", *(f"    {line}" for line in words.splitlines())] if words else []
