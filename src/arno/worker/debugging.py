"""Runs one call in the terminal, for `arno debug`. Its job's address is a temporary folder, so nothing is recorded."""

import sys
from bdb import BdbQuit
from pathlib import Path

from arno.encoding import canonical, decode, encode_result, refs_in
from arno.errors import Damaged
from arno.namespace.sources import SourceChanged
from arno.worker import gpu_memory, post_mortem, step_process
from arno.worker.context import Context
from arno.worker.errors import ProgramFailed, Stopping, Unfit
from arno.worker.job import Job, adopt_orphans, end_descendants, use_threads

VALUE = "value.json"


def main(job: Job) -> int:
    adopt_orphans()
    use_threads(job.spec.allocation.cpus)
    gpu_memory.cap(job)
    ctx = Context._install(job, part=False)
    try:
        for ref in refs_in(job.spec.arguments):
            ctx._guard.watch(ref)
        found = job.enter()
        out = ctx.out
        returned = step_process.call(getattr(found, "body", found), ctx, decode(job.spec.arguments))
        (job.work / VALUE).write_bytes(canonical(encode_result(returned, "The step's return value", out)))
    except (BdbQuit, KeyboardInterrupt, Stopping):
        return 1
    except (ProgramFailed, Unfit, SourceChanged, Damaged) as error:  # the step's frames would explain nothing
        print(error, file=sys.stderr)
        return 1
    except Exception as error:
        post_mortem.examine(error)
        return 1
    finally:
        end_descendants()
    return 0


if __name__ == "__main__":
    sys.exit(main(Job.model_validate_json(Path(sys.argv[1]).read_bytes())))
