"""Who is asking, and what the site lets them see."""

import hashlib
import hmac
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from arno.collection.search.messages import Message
from arno.errors import Refused
from arno.namespace.services import ServedModel, ServicePlan
from arno.portal import forwarded_users
from arno.portal.refusals import NotSignedIn
from arno.site.portal_settings import ANYONE, OWNER, SIGNED_IN, Portal
from arno.values import Level, within

TOKEN_VARIABLE = "ARNO_PORTAL_TOKEN"


@dataclass(frozen=True)
class PortalReader:
    """The person or program that sent a request, with the groups that decide what they may see."""

    name: str = "anonymous"
    groups: frozenset[str] = frozenset({ANYONE})
    token: str | None = None  # the name of the token that they came with

    @classmethod
    def known(cls, name: str, groups: Iterable[str], token: str | None = None) -> "PortalReader":
        """Return a signed-in reader, who belongs to `groups` and also to the groups `ANYONE` and `SIGNED_IN`."""
        return cls(name, frozenset({ANYONE, SIGNED_IN, *groups}), token)

    @property
    def is_known(self) -> bool:
        """Whether the reader has signed in, or has come with a token."""
        return SIGNED_IN in self.groups

    @property
    def has_site_token(self) -> bool:
        """Whether the reader has come with one of the tokens that the site lists, whose holder may name anyone."""
        return self.token is not None and OWNER not in self.groups


def may_read(settings: Portal, reader: PortalReader, name: str, level: Level) -> bool:
    """Tell whether a reader may read the release with this name and sensitivity.

    A release's own line in `readers` goes before the patterns. A restricted one needs a line that names groups.
    """
    if not within(level, settings.clearance):
        return False
    if level == "restricted":
        return not reader.groups.isdisjoint(set(settings.readers.get(name, ())) - {ANYONE, SIGNED_IN})
    if OWNER in reader.groups:
        return True
    lines = [name] if name in settings.readers else [line for line in settings.readers if fnmatchcase(name, line)]
    return any(not reader.groups.isdisjoint(settings.readers[line]) for line in lines)


def may_be_answered_by(settings: Portal, reader: PortalReader, plan: ServicePlan, model: ServedModel) -> bool:
    """Tell whether a reader is among the named readers of a restricted model's releases, or else of its service."""
    names = [label.partition("@")[0] for label in model.releases] or [plan.name]
    return all(may_read(settings, reader, name, "restricted") for name in names)


def may_see_runs(settings: Portal, reader: PortalReader) -> bool:
    """Tell whether a reader may see runs: the groups in `runs` or `results` may, unless the portal is public only."""
    groups = {OWNER, *settings.runs, *settings.results}
    return within("internal", settings.clearance) and not reader.groups.isdisjoint(groups)


def may_see_results(settings: Portal, reader: PortalReader) -> bool:
    """Tell whether a reader may see the logs and the files of calls, which may hold any data that is not restricted."""
    return may_see_runs(settings, reader) and not reader.groups.isdisjoint({OWNER, *settings.results})


def may_start(settings: Portal, reader: PortalReader, deployment: str) -> bool:
    """Tell whether a reader is signed in, and is in a group that the site allows to start a deployment."""
    listed = settings.deployments.get(deployment)
    return bool(listed and reader.is_known and not reader.groups.isdisjoint(listed.groups))


def secret_in(variable: str, what: str) -> str:
    """Return the secret in an environment variable. If there is none, raise `Refused`, calling the secret `what`."""
    if not (secret := os.environ.get(variable, "").strip()):
        raise Refused(f"The site file says that {variable} holds {what}, and that variable is not set.")
    return secret


class Tokens:
    """The owner's token, and those that the site lists."""

    challenge = "Bearer"  # how a refusal asks for a token
    takes_basic = False  # whether a browser's USER:PASSWORD counts as a token
    visitor = PortalReader()  # whoever comes with no token and no session

    def __init__(self, settings: Portal, owner: str) -> None:
        self._settings = settings
        self._owner = owner
        self._listed = {name: secret_in(each.variable, f"the token {name}") for name, each in settings.tokens.items()}
        self._jwt_secrets = {
            name: secret_in(each.jwt_secret_variable, f"the secret that signs the users of the token {name}")
            for name, each in settings.tokens.items()
            if each.jwt_secret_variable
        }
        self.own = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        self.is_made_up = not (self.own or settings.oidc)
        self.has_lasting_secrets = not self.is_made_up  # Whether `session_key` is the same after a restart.
        if self.is_made_up:
            self.own = secrets.token_urlsafe(24)
        if len({self.own, *self._listed.values()}) <= len(self._listed):
            raise Refused("Two of the portal's tokens are the same. Give each its own: openssl rand -hex 24")

    @classmethod
    def of_password(cls, password: str | None) -> "Tokens":
        """Return tokens in which the owner's is Prefect's `USER:PASSWORD`. With no password, anyone is the owner."""
        tokens = cls(Portal(), "token:prefect")
        if password:
            tokens.own = password
            tokens.takes_basic = True
            tokens.challenge = 'Basic realm="Arno reports", charset="UTF-8"'
        else:
            tokens.visitor = PortalReader.known("anonymous", [OWNER])
        return tokens

    def reader(self, given: str, headers: Mapping[str, str]) -> PortalReader:
        """Return the reader whom the token `given` stands for, or raise `NotSignedIn` if the token is unknown.

        For a token with `forwards_user`, the reader's name comes from Open WebUI's `headers`.
        """
        if self.own and _is_same(given, self.own):
            return PortalReader.known(self._owner, [OWNER], OWNER)
        for name, secret in self._listed.items():
            if _is_same(given, secret):
                token = self._settings.tokens[name]
                user = forwarded_users.user_in(headers, self._jwt_secrets.get(name)) if token.forwards_user else ""
                return PortalReader.known(user or f"token:{name}", set(token.groups) - {OWNER}, name)
        raise NotSignedIn(Message("The portal does not know this token."))

    def session_key(self) -> str:
        """Return the key that signs sessions. Copies of the portal that have the same secrets have the same key."""
        oidc = self._settings.oidc
        oidc_secret = secret_in(oidc.secret_variable, "the secret of the portal at its provider") if oidc else ""
        material = f"{self.own}\0{oidc_secret}"
        return hmac.new(material.encode(), b"arno portal sessions", hashlib.sha256).hexdigest()


def _is_same(given: str, secret: str) -> bool:
    """Tell whether a given token equals a secret, comparing in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
