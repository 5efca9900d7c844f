"""The site file's `[portal]`."""

import re
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from arno.values import Level, Settings

DEFAULT_PORT = 8400
ANYONE, SIGNED_IN, OWNER = "anyone", "signed-in", "owner"  # the groups that Arno itself gives


def public_address(url: str) -> str:
    """Return an HTTP or HTTPS URL with no final slash. Raise `ValueError` for other text, a password or a query."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", url, re.ASCII):
        raise ValueError("give an address with no password or query, as in https://portal.example.org/arno")
    return url.rstrip("/")


class Oidc(Settings):
    issuer: str = Field(description="the provider's address, as in `https://login.example.org/realms/campus`")
    client_id: str = Field(description="what the provider knows the portal as")
    secret_variable: str = Field(
        default="ARNO_PORTAL_OIDC_SECRET", description="the environment variable that holds the client's secret"
    )
    scopes: tuple[str, ...] = Field(default=("openid", "email", "profile"), description="what to ask the provider for")
    user_claim: str = Field(default="email", description="the claim that names a person in the records")
    groups_claim: str = Field(default="groups", description="the claim that lists a person's groups")

    @field_validator("issuer")
    @classmethod
    def _protected(cls, url: str) -> str:
        """Return the issuer's URL with no final slash. Refuse plain HTTP, unless the provider is on this machine."""
        parts = urlsplit(url := public_address(url))
        if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "localhost"):
            raise ValueError("the provider must be reached by https")
        return url


class Token(Settings):
    variable: str = Field(description="the environment variable that holds the token")
    groups: tuple[str, ...] = Field(default=(), description="the groups that its holder is in")
    forwards_user: bool = Field(default=False, description="whether to believe the user that Open WebUI names with it")


class Deployment(Settings):
    groups: tuple[str, ...] = Field(description="who may start it")
    parameters: tuple[str, ...] = Field(default=(), description="those that they may set; the others stay as deployed")


class ServiceAccess(Settings):
    """Who may use a service, or one of the site's inference servers, through the portal. NAME may have a `*`."""

    groups: tuple[str, ...] = Field(description="who may use it; `signed-in` is everyone who has a key")
    requests_per_minute: int = Field(default=60, ge=1, description="the limit for each person")
    tokens_per_day: int = Field(
        default=1_000_000, ge=1, description="the limit for each person, on prompts and answers, in a day of UTC"
    )


class Portal(Settings):
    title: str | None = Field(default=None, description="the name at the top of each page")
    url: str | None = Field(default=None, description="the address that readers reach it at, with any path prefix")
    clearance: Level = Field(default="internal", description="the most sensitive releases that it may serve")
    readers: dict[str, tuple[str, ...]] = Field(
        default={}, description="for each release's name, or a pattern with `*`, the groups that may read it"
    )
    runs: tuple[str, ...] = Field(default=(), description="the groups that may see runs, reports and lineage")
    results: tuple[str, ...] = Field(
        default=(), description="the groups that may see runs, and also read the logs and files of their calls"
    )
    requests_per_minute: int | None = Field(
        default=None, ge=1, description="for each reader; by default 600, and no limit for the owner"
    )
    oidc: Oidc | None = Field(default=None, description="see `[portal.oidc]`")
    tokens: dict[str, Token] = Field(default={}, description="see `[portal.tokens.NAME]`")
    deployments: dict[str, Deployment] = Field(default={}, description="see `[portal.deployments.NAME]`")
    services: dict[str, ServiceAccess] = Field(default={}, description="see `[portal.services.NAME]`")

    @field_validator("url")
    @classmethod
    def _address(cls, url: str | None) -> str | None:
        """Return the portal's URL with no final slash. Refuse a URL with a password or a query."""
        return url and public_address(url)

    @property
    def groups(self) -> set[str]:
        """All the groups that the settings give any right to."""
        starters = (each.groups for each in self.deployments.values())
        users = (each.groups for each in self.services.values())
        lists = (*self.readers.values(), self.runs, self.results, *starters, *users)
        return {group for groups in lists for group in groups}
