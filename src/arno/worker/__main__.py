import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # imports make little garbage
    from arno.worker.supervisor import main

    gc.freeze()
    gc.enable()
    status = main(sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # all is written, and the scheduler waits while Python tidies up
