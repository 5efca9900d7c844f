"""Telling a variable or a file that holds a secret by its shape."""

import re

_WORDS = "TOKEN|KEYS?|SECRETS?|PASS(WORD|WD|PHRASE)?|_PWD|AUTH|CREDENTIALS?|CREDS|_PAT|JWT|COOKIE|WEBHOOK"
_NAME = re.compile(rf"({_WORDS})(?![A-Z])(?!.*_(FILE|PATH|DIR)$)", re.I)
# Settings of tables and tokenizers, whose names only sound like those of secrets.
_SETTING = re.compile(
    r"(SORT|GROUP|JOIN|MERGE|INDEX|PARTITION|COLUMN|LABEL|TEXT|TARGET)_KEYS?|(EOS|BOS|PAD|UNK|SEP|MASK)_TOKEN"
    r"|(N|NUM|MAX|MIN)_(TOKEN|PASS|KEYS?)",
    re.I,
)
# A URL with a login, a private key, or the prefix that a well-known service gives its tokens.
_TOKEN = r"(hf_|sk-|gh[opsu]_|github_pat_|glpat-|nvapi-|eyJ)[\w.-]{20,}"
_VALUE = re.compile(rf"://[^/\s]+@|PRIVATE KEY-|^{_TOKEN}$")
_FILE_NAME = re.compile(
    r"^(\.env(\.|rc$)|id_(rsa|dsa|ecdsa|ed25519)$|kaggle\.json$)|\.(env|pem|key|p12|pfx|keytab|kdbx|netrc|pgpass|pypirc|npmrc)$"
    r"|(?<![^._-])(secrets?|credentials?|creds|passwords?|token|api[_-]?keys?)(\.\w+)?$",
    re.I,
)
_CONTENTS = re.compile(
    rf"PRIVATE KEY-|://[^/\s:@]+:[^/\s@]+@|(?<![\w-]){_TOKEN}|\bAKIA[A-Z0-9]{{16}}\b"
    r"""|(?i:(password|secret|(api|access|secret)_?key|(api|access|auth)_?token)["']?\s*[:=]\s*["']?[\w+/-]{8,})"""
)


def looks_secret(name: str, value: str) -> bool:
    """Tell whether the name or the value of a variable suggests a secret."""
    has_secret_name = bool(_NAME.search(name)) and not _SETTING.fullmatch(name)
    return has_secret_name or bool(_VALUE.search(value))


def has_secret_file_name(name: str) -> bool:
    """Tell whether a file is named like one that holds keys or passwords. A Python module never counts as one."""
    return bool(_FILE_NAME.search(name)) and not name.endswith((".py", ".pyc"))


def holds_secret(start: bytes) -> bool:
    """Tell whether the first bytes of a file show a private key, a token or a password."""
    return bool(_CONTENTS.search(start.decode("latin-1")))
