"""What ties a Hugging Face trainer to its step: metrics, progress and checkpoints."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from arno import Context, Refused


class Reporting(TrainerCallback):
    """A callback that reports a Trainer's loss and progress to its step, and saves checkpoints when they are due.

    Give it to any Trainer within a step, and train with `resume_from_checkpoint=ctx.restore()`.
    """

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Tell Arno that this step saves checkpoints, and print where a resumed training continues."""
        self.ctx.checkpoint_due  # noqa: B018 - once this has been read, TERM leaves the step time for a checkpoint
        if state.global_step and state.is_world_process_zero:
            print(f"Continuing after step {state.global_step}")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        """Report the loss and the progress from rank 0. Raise Refused if the loss is not finite."""
        loss = logs.get("loss")
        if loss is None:
            return
        if not math.isfinite(loss):
            raise Refused(f"The loss is {loss} at step {state.global_step}. Try a lower learning rate.")
        if state.is_world_process_zero:
            self.ctx.log_metrics(step=state.global_step, loss=loss)
            self.ctx.progress(state.global_step, state.max_steps, f"loss {loss:.3f}")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Ask the trainer to save if a checkpoint is due. The first rank decides, since all must save together."""
        is_due_here = state.is_world_process_zero and self.ctx.checkpoint_due
        due = torch.tensor([is_due_here], dtype=torch.int, device=args.device)
        if args.world_size > 1:
            torch.distributed.all_reduce(due)
        control.should_save = bool(due) and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Wait until every rank has saved, and then have rank 0 keep the Trainer's folder as the step's checkpoint."""
        if args.world_size > 1:
            torch.distributed.barrier()
        if state.is_world_process_zero:
            self.ctx.checkpoint(Path(args.output_dir, f"checkpoint-{state.global_step}"))
