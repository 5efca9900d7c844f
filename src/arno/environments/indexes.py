"""Which index packages come from, and the credentials for it. These stay in memory, and are never stored."""

import configparser
import netrc
import os
import re
import sys
import tomllib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from arno.environments.declarations import Declaration
from arno.site.site_file import Packages

_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_KEYS = {"index", "index-url", "extra-index-url", "find-links", "no-index"}
_FROM_PIP = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "find-links": "UV_FIND_LINKS"}
_OWN_DEFAULT_INDEX = re.compile(r"(?<!extra-)index-url|['\"]-i |no-index|'default': True")
_URL = re.compile(r"https?://[^\s'\"`,)]+")


def without_addresses(text: str) -> str:
    """Return a text in which each address is cut to its host, since a login or a path may be a credential."""
    return _URL.sub(lambda url: re.sub(r"(\w+://)(?:[^/]*@)?([^/?]*).*", r"\1\2", url[0]), text)


class Indexes:
    """The indexes of one declaration: those that it or uv's settings name, or else pip's, or else the site's."""

    def __init__(self, declaration: Declaration, site: Packages) -> None:
        self.declaration = declaration
        self.site = site

    @cached_property
    def _uv_settings(self) -> list[dict[str, Any]]:
        """The tables of uv's own files of settings: the project's, the user's and the system's."""
        folders = [self.declaration.folder, *self.declaration.folder.parents]
        files = [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")]
        files += [_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml"), Path(os.environ.get("UV_CONFIG_FILE", ""))]
        tables = []
        for file in files:
            with suppress(OSError, ValueError):  # uv itself says what is wrong with a file that it uses.
                whole = tomllib.loads(file.read_text())
                table = whole.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else whole
                tables += [table, table.get("pip", {})]
        return tables

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables to run uv with. uv does not read pip's settings, so they are passed on here."""
        variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        variables |= {"UV_NO_PROGRESS": "1", "NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1"}
        if any(map(os.environ.get, _UV_VARIABLES)) or any(_UV_KEYS & table.keys() for table in self._uv_settings):
            return variables
        of_pip = _pip_settings()
        added = {name: " ".join(of_pip[key].split()) for key, name in _FROM_PIP.items() if of_pip.get(key)}
        if "UV_FIND_LINKS" in added:
            added["UV_FIND_LINKS"] = ",".join(added["UV_FIND_LINKS"].split())
        if "UV_EXTRA_INDEX_URL" in added:  # pip takes the best version from any of its indexes.
            added["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        if self.site.index:
            added.setdefault("UV_INDEX_URL", self.site.index)
        if _OWN_DEFAULT_INDEX.search(self._declared_text):
            added.pop("UV_INDEX_URL", None)
        return added | variables

    @property
    def _declared_text(self) -> str:
        """All that the declaration says, with the values of the variables that it names."""
        declaration = self.declaration
        return os.path.expandvars(repr([declaration.requirements, declaration.contents, declaration.conda_channels]))

    def login_for(self, url: str) -> tuple[str, str] | None:
        """Return the user's name and password for an address, from where uv finds them, or None if there are none."""
        wanted = urlsplit(url)
        given = [self.variables.get(name, "") for name in _UV_VARIABLES]
        for text in [url, self._declared_text, *given, repr(self._uv_settings)]:
            for known in map(urlsplit, _URL.findall(text)):
                if known.username and _origin(known) == _origin(wanted):
                    return unquote(known.username), unquote(known.password or "")
        for name, index_url in self._named_indexes().items():
            prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
            login = os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
            if any(login) and _origin(urlsplit(index_url)) == _origin(wanted):
                return login
        with suppress(FileNotFoundError, netrc.NetrcParseError):
            if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(wanted.hostname or ""):
                return entry[0], entry[2] or ""
        return None

    def _named_indexes(self) -> dict[str, str]:
        """Return the address of each index that has a name, which the variables with its login go by."""
        indexes = [index for table in self._uv_settings for index in table.get("index", ())]
        named = {index["name"]: index["url"] for index in indexes if "name" in index}
        given = " ".join(self.variables.get(name, "") for name in _UV_VARIABLES)
        return named | dict(re.findall(r"([\w.-]+)=(https?://\S+)", given))


def _origin(url: Any) -> tuple[str, str | None, int | None]:
    """Return the scheme, the host and the port of an address that is split into its parts."""
    return url.scheme, url.hostname, url.port


def _config_home() -> Path:
    """Return the folder of the user's own settings, which is usually `~/.config`."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _pip_settings() -> dict[str, str]:
    """Return pip's settings, from its files and its variables."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf")]
    files += [str(_config_home() / "pip/pip.conf"), f"{sys.prefix}/pip.conf", chosen]
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):  # pip itself refuses such a file.
        parser.read([] if chosen == os.devnull else files)
    settings: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        settings |= {key.replace("_", "-"): value for key, value in parser[section].items()}
    variables = {key: os.environ.get("PIP_" + key.upper().replace("-", "_")) for key in _FROM_PIP}
    return settings | {key: value for key, value in variables.items() if value}
