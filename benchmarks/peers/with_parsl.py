import sys

import parsl
from parsl.executors import HighThroughputExecutor


@parsl.python_app
def link(n):
    return n


executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=int(sys.argv[2]))
with parsl.load(parsl.Config([executor], usage_tracking=0)):
    for future in [link(n) for n in range(int(sys.argv[1]))]:
        future.result()
