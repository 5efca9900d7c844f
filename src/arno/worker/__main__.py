import sys

from arno.worker.supervisor import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
