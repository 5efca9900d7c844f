"""The rule that tokens and restricted text never cross a network as plain HTTP."""

import ipaddress
from urllib.parse import urlsplit

from arno.errors import Refused


def is_loopback(host: str) -> bool:
    """Tell whether a host's name or address stands for this machine alone."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_exposed(url: str | None) -> bool:
    """Tell whether others on the network could read what is sent to a URL."""
    parts = urlsplit(url or "")
    return parts.scheme == "http" and not is_loopback(parts.hostname or "")


def require_protected(url: str | None, server: str, cargo: str) -> None:
    """Refuse to send `cargo`, such as "its key", to a `server` whose URL is plain HTTP beyond this machine."""
    if is_exposed(url):
        raise Refused(
            f"{server} is reached by plain HTTP, so anyone on the network could read {cargo}. "
            "Give it an https:// address, or reach it through an ssh tunnel to 127.0.0.1."
        )
