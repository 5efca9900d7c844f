"""Finding the Prefect server that a project has to itself."""

import os
from dataclasses import dataclass, field

from prefect import settings

from arno.errors import Refused
from arno.site.site_file import Site
from arno.system import transport


@dataclass(frozen=True)
class Login:
    """The address of a Prefect server's API, and the `user:password` that it takes."""

    url: str
    auth: str | None = field(repr=False)


def api_url(site: Site) -> str | None:
    """Return the address of the project's own server, or else of the one that the user has told Prefect of."""
    if site.prefect_url:
        return f"{site.prefect_url}/api"
    return os.environ.get("PREFECT_API_URL") or settings.PREFECT_API_URL.value()


def login(site: Site) -> Login | None:
    """Return how to reach the server that a project's runs report to, or None if that is the user's private one.

    Refuse if the project's password cannot be read, or if a password or a key would travel unprotected.
    """
    if not (url := api_url(site)):
        return None
    auth = os.environ.get("PREFECT_API_AUTH_STRING") or settings.PREFECT_API_AUTH_STRING.value()
    if site.prefect_url:
        auth = _password_of_project(site)
    if auth or settings.PREFECT_API_KEY.value():
        transport.require_protected(url, "The Prefect server", "its password")
    return Login(url, auth)


def _password_of_project(site: Site) -> str:
    """Read the password of the project's Prefect server, and refuse if the password's file cannot be read."""
    file = site.prefect_password_file
    try:
        return file.read_text().strip()
    except OSError as error:
        raise Refused(
            f"The password of project {site.project}'s Prefect server cannot be read from {file}: {error.strerror}. "
            "Name your project with --project, or have the administrator set this one up with: arno site project"
        ) from None
