"""Reaching a login node: through the user's own connection if there is one, and without getting them locked out."""

import hashlib
import re
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property

from arno.backends import ssh_certificates
from arno.system import host
from arno.system.waiting import Away

# Sites commonly lock an account after three to five failures in ten or fifteen minutes.
RETRY_LOGIN_SECONDS = 600
_DENIED = re.compile(r"Permission denied \(|Too many authentication failures|Host key verification failed")
_MARK = "--- arno ---\n"
Done = subprocess.CompletedProcess[str]


class LoginNeeded(Away):
    """Nothing was run, and nothing can be until the user logs in."""


class Connection:
    def __init__(self, name: str, words: Sequence[str], execute: Callable[[list[str], str], Done]) -> None:
        self.name = name
        self.words = words
        self.execute = execute
        folder = host.home() / "ssh"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        # The last denial is kept in a file, so that all of the user's commands observe the same pause.
        self.denied = folder / f"{hashlib.sha256(shlex.join(words).encode()).hexdigest()[:16]}.denied"
        self.denied_certificates = self.denied.with_suffix(".certificates")
        self.has_worked = False

    @cached_property
    def _settings(self) -> str:
        """All the settings that ssh would use for the host."""
        return self.execute(["ssh", "-G", *self.words], "").stdout

    @cached_property
    def _socket(self) -> list[str]:
        """The options for Arno's control socket. There are none if the user has their own, or the path would not do."""
        has_own = re.search(r"(?m)^controlpath ", self._settings)
        folder = self.denied.parent
        fits = len(bytes(folder)) < 48 and " " not in str(folder)  # a socket's path holds about 104 bytes
        return ["-o", f"ControlPath={folder}/%C"] if fits and not has_own else []

    def run(self, script: str, stdin: str) -> Done:
        """Run a script on the login node, and return the result without what logging in printed.

        Raise `LoginNeeded` if the login is denied, now or recently, and `Away` if ssh fails in another way.
        """
        # Until one login has worked, logins are tried one at a time.
        with nullcontext() if self.has_worked else host.locked(self.denied.with_suffix(".lock")):
            if (why := self._recent_denial()) and not self._is_open():
                raise self._login_needed(why)
            certificates = None if self.has_worked else self._certificates()  # They may be renewed during the try.
            done = self._run(script, stdin)
            has_logged_in = _MARK in done.stdout
            self.has_worked = has_logged_in
            if has_logged_in:
                self.denied.unlink(missing_ok=True)
            elif _DENIED.search(done.stderr):
                self.denied_certificates.write_text("\n".join(certificates or self._certificates()))
                why = done.stderr.strip().splitlines()[-1]
                self.denied.write_text(why)
                raise self._login_needed(why)
        if done.returncode == 255 or not has_logged_in:
            last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            raise Away(f"ssh to {self.name} failed: {last_words}")
        # Before the marks come the banner, and whatever the user's start-up files print.
        done.stdout = done.stdout.partition(_MARK)[2]
        done.stderr = done.stderr.rpartition(_MARK)[2]
        return done

    def streaming_bash(self) -> list[str]:
        """Return the command that starts bash on the login node, for a caller that streams to it and from it.

        Raise as `run` does if the login does not work.
        """
        self._log_in()
        return ["ssh", *self._options, *self.words, "bash -s"]

    def relay(self, node: str, port: int, connection: socket.socket) -> None:
        """Join `connection` to a port of a node through the login node, until either side closes."""
        self._log_in()
        command = ["ssh", *self._options, "-W", f"{node}:{port}", *self.words]
        subprocess.run(command, stdin=connection.fileno(), stdout=connection.fileno(), stderr=subprocess.DEVNULL)

    def _log_in(self) -> None:
        """Open the shared connection unless it is open. Going through `run` observes the pause after a denial."""
        if not (self.has_worked and self._is_open()):
            self.run("true", "")

    @property
    def _options(self) -> list[str]:
        """The options of ssh for a connection that asks nothing of the user, and is shared where it can be."""
        options = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=10"]
        options += ["-o", "RemoteCommand=none"]
        if self._socket:
            options += [*self._socket, "-o", "ControlMaster=auto", "-o", "ControlPersist=30"]
        return options

    def _run(self, script: str, stdin: str) -> Done:
        """Send a script over standard input, so that the login shell, which may be tcsh, sees only `bash -s`."""
        mark = f"printf %s {shlex.quote(_MARK)}"
        line = f"{mark}; {mark} >&2; bash -c {shlex.quote(script)} < <(printf %s {shlex.quote(stdin)}); "
        # Status 255 is how ssh says that it failed itself, and sbatch may exit with 255 too.
        line += "exit $(($? == 255 ? 1 : $?))\n"
        return self.execute(["ssh", *self._options, *self.words, "bash -s"], line)

    def _recent_denial(self) -> str | None:
        """Return ssh's message if a login was denied in the last `RETRY_LOGIN_SECONDS`, and otherwise None.

        A denial no longer counts once the user has a certificate that they did not have then.
        """
        with suppress(FileNotFoundError):
            is_recent = time.time() - self.denied.stat().st_mtime < RETRY_LOGIN_SECONDS
            if is_recent and set(self._certificates()) <= set(self.denied_certificates.read_text().splitlines()):
                return self.denied.read_text()
        return None

    def _certificates(self) -> list[str]:
        return ssh_certificates.offered(self._settings, self.execute)

    def _is_open(self) -> bool:
        """Return whether a shared connection is open. This asks a local socket, and not the server."""
        return not self.execute(["ssh", "-O", "check", *self._socket, *self.words], "").returncode

    def _login_needed(self, why: str) -> LoginNeeded:
        """Return the error that asks for a new certificate, or gives the command for a connection to share."""
        if expired := ssh_certificates.expiry(self._certificates(), self.execute):
            return LoginNeeded(
                f"{self.name} needs you to log in: your ssh certificate expired at {expired}.",
                "Get a new one as the site describes. Arno then goes on by itself, and your jobs are kept.",
            )
        command = shlex.join(["ssh", "-fN", "-o", "ControlMaster=auto", *self._socket, *self.words])
        return LoginNeeded(
            f"{self.name} needs you to log in ({why.rstrip('.')}).",
            "If the site issues ssh certificates, get a new one. "
            f"Otherwise, in another terminal, open a connection for Arno to use:\n  {command}",
        )
