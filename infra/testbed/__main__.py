"""python -m infra.testbed start | stop | run COMMAND..."""

import os
import subprocess
import sys
from pathlib import Path

from . import isolation
from .campus import Campus, missing

NAMESPACE = "arno-testbed"


def main(words: list[str]) -> str | None:
    if words not in (["start"], ["stop"]) and not (words[:1] == ["run"] and words[1:]):
        return f"usage: {__doc__}"
    if lacking := missing():
        return f"The testbed lacks {', '.join(lacking)}. As root: make testbed-install"
    isolation.enter_named(NAMESPACE)
    campus = Campus(Path(os.environ.get("ARNO_TESTBED", "/var/tmp/arno-testbed")))
    if words[0] == "run":
        path = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]), "HF_HUB_OFFLINE": "1"}
        os.execvpe(words[1], words[1:], os.environ | campus.variables | campus.prefect_variables | path)
    if words[0] == "start":
        campus.start_prefect(wait=False)
        campus.start()
        campus.start_prefect()
        print(
            f"The testbed is up, and its site file is {campus.site}. Try: python -m infra.testbed run arno site check"
        )
    else:
        campus.stop()
        subprocess.run(["ip", "netns", "delete", NAMESPACE], check=True)
    return None


sys.exit(main(sys.argv[1:]))
