"""Messages to readers, which the portal can put into their language."""

from typing import Any, Self


class Message(str):
    """An English message that remembers its template and its values. The portal's `it.toml` translates the template."""

    template: str
    values: dict[str, Any]

    def __new__(cls, template: str, /, **values: Any) -> Self:
        message = super().__new__(cls, template.format(**values))
        message.template = template
        message.values = values
        return message

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Let a copy be plain text, since formatting the finished message again would misread its braces."""
        return str, (str(self),)
