"""Reading a person's groups from an OpenID Connect provider's claims, in the forms that providers send them."""

import logging
from typing import Any

from arno.site.portal_settings import Oidc

_EXAMPLES = 3  # of a person's groups that the log shows
log = logging.getLogger("arno")


def groups_among(named: set[str], claims: dict[str, Any], oidc: Oidc) -> set[str]:
    """Return those of the `named` groups that the claims put a person in, and log why if there are none."""
    sent = _values(claims.get(oidc.groups_claim), oidc.groups_separator)
    found = named & {name for value in sent for name in _names_of(value, oidc)}
    if named and not found:
        log.warning("Someone signed in who is in none of the portal's groups. %s", _why_none(sent, claims, oidc))
    return found


def _values(claim: Any, separator: str | None) -> list[str]:
    """Return the groups in a claim, which is a list, one group, or several that are joined in one text.

    Shibboleth joins groups with spaces. Without a `separator`, a text is split only if each word is a URN or has a
    scope, since splitting the one group "former staff" would make its members staff.
    """
    if not claim:
        return []
    if isinstance(claim, list):
        return [str(value) for value in claim]
    text = str(claim)
    if separator:
        return [value.strip() for value in text.split(separator)]
    if all(word.startswith("urn:") or "@" in word for word in text.split()):
        return text.split()
    return [text]


def _names_of(value: str, oidc: Oidc) -> set[str]:
    """Return a group's names: as it was sent, without Keycloak's first slash, and as the site calls it."""
    return {value, value.removeprefix("/"), oidc.group_names.get(value, value)}


def _why_none(sent: list[str], claims: dict[str, Any], oidc: Oidc) -> str:
    """Return what the provider sent in place of a known group, and what an administrator can do about that."""
    claim = oidc.groups_claim
    if claim in (claims.get("_claim_names") or ()) or claims.get("hasgroups"):
        return (
            f"The provider left out the claim {claim}, as Entra does for a person in over 200 groups. "
            "Have it send only the groups that are assigned to the portal."
        )
    if claim not in claims:
        return f"The provider sent no claim {claim}, but these: {sorted(claims)}. See groups_claim and scopes."
    if not sent:
        return f"The claim {claim} is empty."
    examples = [value[:100] for value in sent[:_EXAMPLES]]
    return f"The claim {claim} has {len(sent)}, such as {examples}. See group_names and groups_separator."
