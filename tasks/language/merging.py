"""The merge step, which writes the tuned model as a plain Hugging Face folder."""

import json
import shutil
from typing import Any

from arno import Context, Ref, step
from arno.tasks.language import language_needs, loading

TUNED_FOR = "tuned_for.json"
_OF_THE_BASE = ("*token*", "vocab.*", "merges.txt", "*.model", "chat_template.*", "generation_config.json", "LICENSE*")


@step(id="arno.tasks.language.merging.merge", version=1, needs=language_needs.for_merge)
def merge(ctx: Context, model: Ref, tuned: Ref, data: Ref) -> None:
    """Write the tuned model whole, with any adapter merged into the base model's weights.

    The result keeps the base model's precision and files of settings, which servers with older libraries can read.
    """
    from peft import PeftModel
    from transformers import AutoConfig

    base = ctx.path(model)
    saved = ctx.scratch / "merged"
    config = loading.opened(AutoConfig.from_pretrained, base)
    if tuned.value["method"] == "full":
        network = loading.causal(ctx.path(tuned), config.dtype or "auto")
    else:
        network = PeftModel.from_pretrained(loading.causal(base, "auto"), ctx.path(tuned)).merge_and_unload()
    network.save_pretrained(saved, max_shard_size="5GB")
    patterns = list(_OF_THE_BASE)
    # A vision model keeps only its language part, which the base model's config.json does not describe.
    if config.architectures == [type(network).__name__]:
        patterns.append("config.json")
    base_files = (file for pattern in patterns for file in base.glob(pattern))
    for file in (*saved.iterdir(), *base_files):
        if file.is_file():
            shutil.copyfile(file, ctx.out / file.name)
    if not data.value["has_template"]:
        (ctx.out / "chat_template.jinja").write_text(loading.PLAIN_TEMPLATE)
    (ctx.out / TUNED_FOR).write_text(json.dumps(data.value["tuned_for"], indent=2))


def tuned_for(model: Ref) -> dict[str, Any] | None:
    """Return how the tune flow taught a model, or None for a model that came from elsewhere.

    The keys are the `prompt`, `column` and `system` that it was taught with, and the form of its `answers`.
    """
    if any(file.path.rpartition("/")[2] == TUNED_FOR for file in model.files()):
        return json.loads((model / TUNED_FOR).path().read_bytes())
    return None
