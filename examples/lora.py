"""A trainer of your own in a step: LoRA with TRL, on conversations. `arno run tune` does this and more.

arno run examples/lora.py --chats chats.jsonl --steps 200
"""

from typing import Annotated, Any

from pydantic import Field

from arno import Context, Needs, Ref, flow, publish, source, step, tasks
from arno.tasks import language, tables
from arno.tasks.language import loading


@step(needs=Needs(cpus=2, memory="4GB", gpus=1, gpu_memory="6GB", cpu_ok=True, resumable=True))
def fit(ctx: Context, data: Ref, model: Ref, steps: int, rate: float) -> dict[str, Any]:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    from arno.tasks.language.callback import Reporting

    loading.quiet()
    settings = {"max_steps": steps, "learning_rate": rate, "use_cpu": not ctx.gpus, "bf16": bool(ctx.gpus)}
    trainer = SFTTrainer(
        str(ctx.path(model)),
        SFTConfig(str(ctx.scratch), **settings, max_length=None, save_strategy="no", disable_tqdm=True),
        train_dataset=Dataset(tables.read(ctx, data / "train.parquet")),  # input_ids, and labels on the answers
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear", use_dora=True),
        callbacks=[Reporting(ctx)],  # the loss curve, the progress bar and checkpoints
    )
    trainer.train(resume_from_checkpoint=ctx.restore())
    trainer.model.save_pretrained(ctx.out)
    return {"method": "lora"}


@flow
def lora(
    chats: Annotated[str, Field(description="conversations, in any form that `arno run tune` reads")],
    name: str = "lora",
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    steps: Annotated[int, Field(description="updates of the weights", ge=1)] = 200,
    rate: Annotated[float, Field(description="the first learning rate, which falls to 0", gt=0)] = 1e-3,
) -> dict[str, Any]:
    """Tune with DoRA, a variant of LoRA, and compare the loss on held-out answers before and after."""
    base = tasks.pin_model(model)
    data = language.prepare(source(chats), base)
    adapter = fit(data, base, steps, rate)
    tuned = language.merge(base, adapter, data)
    scores = {label: language.answer(data, each).value for label, each in (("base", base), ("tuned", tuned))}
    return {"release": publish(name, {"adapter": adapter, "model": tuned}, scores), "scores": scores}
