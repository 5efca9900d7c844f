"""This module runs `arno` in a process forked from one that has done the imports, which are most of a short command."""

import atexit
import itertools
import multiprocessing
import os
import pwd
import signal
import subprocess
import sys

from infra.testbed import users

_WARM = multiprocessing.get_context("forkserver")
_WARM.set_forkserver_preload(
    [
        "support.drivers",
        "arno.cli.running.launching",
        "arno.engine.prefect.terminal",
        "arno.engine.prefect.prefect_flow",
    ]
)


def _die_at(count):
    """Make this process kill itself just before its change number `count` to the storage, the catalog or Prefect.

    A request to Prefect counts as a change only if its method is neither GET nor POST.
    """
    from prefect.client.orchestration import SyncPrefectClient

    from arno.catalog.database import Database
    from arno.namespace.storage import Storage

    changes = itertools.count(1)

    def counted(real):
        """Return a wrapper of the method `real` that counts each change, and dies at the chosen one."""

        def change(self, *args, **kwargs):
            if args[0] not in ("GET", "POST") and next(changes) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(self, *args, **kwargs)

        return change

    for owner, name in ((Storage, "write"), (Storage, "remove"), (Database, "write"), (SyncPrefectClient, "request")):
        setattr(owner, name, counted(getattr(owner, name)))


def _run(words, environment, folder, files, uid, umask):
    """In the forked process, take on the caller's user, umask, environment and folder, then run `arno` and exit.

    `files` are the paths that standard output and standard error are appended to.
    """
    from arno import cli

    if uid != os.geteuid():
        users.become(pwd.getpwuid(uid).pw_name, for_good=True)
    os.umask(umask)
    if count := environment.get("ARNO_TEST_DIE_AT"):
        _die_at(int(count))
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    status = cli.main(words)
    atexit._run_exitfuncs()  # multiprocessing would leave these out, and Prefect flushes in one of them.
    sys.exit(status)


class Forked:
    """This runs an `arno` command in a forked process, and offers as much of Popen's interface as the tests use."""

    def __init__(self, words, files):
        umask = os.umask(0o022)  # The only way to read the umask is to set it, so it is put back at once.
        os.umask(umask)
        arguments = {
            "words": words,
            "environment": dict(os.environ),
            "folder": os.getcwd(),
            "files": [file.name for file in files],
            "uid": os.geteuid(),
            "umask": umask,
        }
        self._process = _WARM.Process(target=_run, kwargs=arguments)
        with users.as_root():
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("arno", timeout)
        return self.poll()
