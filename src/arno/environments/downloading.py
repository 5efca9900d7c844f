"""Fetching a package's file from its index."""

import hashlib
import shutil
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx

from arno.environments.indexes import Indexes, without_addresses
from arno.errors import Refused
from arno.system import tls

_PAUSES = (1, 4, 0)  # A download is tried once for each of these, and a failure is followed by so many seconds.
_client_lock = threading.Lock()
_clients: list[httpx.Client] = []


def file_name_of(location: str) -> str:
    """Return the name of the file at an address or a path."""
    return unquote(urlsplit(location).path).rpartition("/")[2]


def download(location: str, folder: Path, indexes: Indexes) -> tuple[Path, str]:
    """Copy the file at an address or a path into a folder, and return the copy with its SHA-256."""
    copy = folder / file_name_of(location)
    if location.startswith(("http://", "https://")):
        _download_patiently(location, copy, indexes.login_for(location))
    else:
        shutil.copyfile(unquote(urlsplit(location).path) if location.startswith("file:") else location, copy)
    with copy.open("rb") as file:
        return copy, hashlib.file_digest(file, "sha256").hexdigest()


def _client() -> httpx.Client:
    """Return the one client of this process, whose connections all downloads share."""
    with _client_lock:
        if not _clients:
            _clients.append(httpx.Client(verify=tls.authorities(), follow_redirects=True, timeout=60))
        return _clients[0]


def _download_patiently(url: str, copy: Path, login: tuple[str, str] | None) -> None:
    """Write what an address holds to a file, trying again if the index is away. Refuse if that does not help."""
    for pause in _PAUSES:
        try:
            with _client().stream("GET", url, auth=login) as answer, copy.open("wb") as file:
                if answer.is_success:
                    file.writelines(answer.iter_bytes())
                    return
                fault = f"it answered {answer.status_code}"
                if answer.status_code in (401, 403):
                    fault += ". Put your login for it in ~/.netrc"
                if not (answer.is_server_error or answer.status_code == 429):
                    break
        except httpx.TransportError as error:
            fault = str(error) or type(error).__name__
        time.sleep(pause)
    raise Refused(f"{copy.name} cannot be fetched from {without_addresses(url)}: {without_addresses(fault)}.")
