"""These helpers let a test act as the testbed's ordinary users."""

import os
import pwd
import shutil
from contextlib import contextmanager
from unittest.mock import patch

from arno.backends.local import backend as local
from infra.testbed import users

_fork_servers = {}  # Each user's workers must be forked from a process of that user's own.


@contextmanager
def acting_as(name, campus, **variables):
    """Act as the user `name` during the block, with their umask, their home, and their keys to the servers in use."""
    earlier = pwd.getpwuid(os.geteuid()).pw_name
    own = campus.variables_of(name)
    variables |= {key: value for key, value in own.items() if key in os.environ}
    variables |= {"USER": name, "LOGNAME": name, "HOME": str(campus.home_of(name))}
    variables["PREFECT_HOME"] = f"{variables['HOME']}/prefect"
    was = {key: os.environ.get(key) for key in variables}
    users.become(name)
    os.environ.update(variables)
    umask = os.umask(users.UMASKS.get(name, 0o022))
    try:
        with patch.object(local, "_fork_servers", _fork_servers.setdefault(name, {})):
            yield
    finally:
        os.umask(umask)
        for key, value in was.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value
        users.become(earlier)


@users.as_root()
def give(folder, name):
    """Make the user `name` the owner of one of pytest's folders, which until now only root could reach."""
    shutil.chown(folder, name)
    folder.chmod(0o755)
    open_the_way(folder)


@users.as_root()
def open_the_way(folder):
    """Let every user pass through the folders above `folder`."""
    for above in folder.parents:
        if not above.stat().st_mode & 0o001:
            above.chmod(0o711)
