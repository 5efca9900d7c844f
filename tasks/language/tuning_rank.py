"""One rank of a language model's tuning, as torchrun starts it."""

import json
import sys

from arno import Context
from arno.tasks.language.supervised_tuning import fit


def main(plan: str) -> None:
    """Tune the model by the JSON `plan` as one rank, and then wait for the other ranks to finish."""
    import torch

    fit(Context.current(), json.loads(plan))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
