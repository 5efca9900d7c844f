"""One rank of a data-parallel fine-tuning, as torchrun starts it."""

import json
import os
import sys
from pathlib import Path

from arno import Context
from arno.tasks.research.training import Example, TrainingPlan, train


def main(file: str) -> None:
    """Join the other ranks, and train by the plan and on the examples in the JSON `file`."""
    import torch

    ctx = Context.current()
    if ctx.gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if ctx.gpus else "gloo")
    rank = torch.distributed.get_rank()
    ranks = torch.distributed.get_world_size()
    if rank == 0:
        print(f"Training on {ranks} ranks with {torch.distributed.get_backend()}")
    plan, examples = json.loads(Path(file).read_text())
    train(ctx, TrainingPlan(**plan), [Example(*example) for example in examples], rank, ranks)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
