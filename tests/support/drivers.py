"""`arno` in a process of its own, forked from one that has done its imports: they are most of a short command."""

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
    """Be killed just before the nth change to the storage, the catalog or Prefect."""
    from prefect.client.orchestration import SyncPrefectClient

    from arno.catalog.database import Database
    from arno.namespace.storage import Storage

    changes = itertools.count(1)

    def counted(real):
        def change(self, *args, **kwargs):
            if args[0] not in ("GET", "POST") and next(changes) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(self, *args, **kwargs)

        return change

    for owner, name in ((Storage, "write"), (Storage, "remove"), (Database, "write"), (SyncPrefectClient, "request")):
        setattr(owner, name, counted(getattr(owner, name)))


def _run(words, environment, folder, files, uid, umask):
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
    atexit._run_exitfuncs()  # which multiprocessing leaves out, and Prefect flushes in
    sys.exit(status)


class Forked:
    """With as much of Popen as the tests use."""

    def __init__(self, words, files):
        os.umask(umask := os.umask(0o022))
        place = dict(os.environ), os.getcwd(), [file.name for file in files], os.geteuid(), umask
        self._process = _WARM.Process(target=_run, args=(words, *place))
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
