"""The merge step: the tuned model as a plain Hugging Face folder."""

import json
import shutil
from typing import Any

from arno import Context, Ref, step
from arno.tasks.language import loading, sizing

TUNED_FOR = "tuned_for.json"
_OF_THE_BASE = ("*token*", "vocab.*", "merges.txt", "*.model", "chat_template.*", "generation_config.json", "LICENSE*")


@step(id="arno.tasks.language.merging.merge", version=1, needs=sizing.for_merge)
def merge(ctx: Context, model: Ref, tuned: Ref, data: Ref) -> None:
    """It keeps the base's precision, and its own files of settings, which servers with older libraries can read."""
    from peft import PeftModel
    from transformers import AutoConfig

    base, saved = ctx.path(model), ctx.scratch / "merged"
    config = loading.opened(AutoConfig.from_pretrained, base)
    if tuned.value["method"] == "full":
        network = loading.causal(ctx.path(tuned), config.dtype or "auto")
    else:
        network = PeftModel.from_pretrained(loading.causal(base, "auto"), ctx.path(tuned)).merge_and_unload()
    network.save_pretrained(saved, max_shard_size="5GB")
    is_alike = config.architectures == [type(network).__name__]  # a vision model keeps only its language part
    own = (file for pattern in (*_OF_THE_BASE, *["config.json"] * is_alike) for file in base.glob(pattern))
    for file in filter(lambda file: file.is_file(), (*saved.iterdir(), *own)):
        shutil.copyfile(file, ctx.out / file.name)
    if not data.value["has_template"]:
        (ctx.out / "chat_template.jinja").write_text(loading.PLAIN_TEMPLATE)
    (ctx.out / TUNED_FOR).write_text(json.dumps(data.value["tuned_for"], indent=2))


def tuned_for(model: Ref) -> dict[str, Any] | None:
    """The `prompt`, `column` and `system` that the tune flow taught a model with, and the form of its `answers`."""
    if any(file.path.rpartition("/")[2] == TUNED_FOR for file in model.files()):
        return json.loads((model / TUNED_FOR).path().read_bytes())
    return None
