"""Telling a variable that holds a secret by its shape."""

import re

_WORDS = "TOKEN|KEYS?|SECRETS?|PASS(WORD|WD|PHRASE)?|_PWD|AUTH|CREDENTIALS?|CREDS|_PAT|JWT|COOKIE|WEBHOOK"
_NAME = re.compile(rf"({_WORDS})(?![A-Z])(?!.*_(FILE|PATH|DIR)$)", re.I)
# A URL with a login, a private key, or the prefix that a well-known service gives its tokens.
_VALUE = re.compile(r"://[^/\s]+@|PRIVATE KEY-|^(hf_|sk-|gh[opsu]_|github_pat_|glpat-|nvapi-|eyJ)[\w.-]{20,}$")


def looks_secret(name: str, value: str) -> bool:
    return bool(_NAME.search(name) or _VALUE.search(value))
