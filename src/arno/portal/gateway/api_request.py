"""One request to the API, once its caller is known and its body is parsed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arno.portal.gateway.admission import ApiCaller


@dataclass
class ApiRequest:
    caller: ApiCaller
    path: str
    headers: Mapping[str, str]
    raw: bytes
    body: dict[str, Any]
    conversation: str
    time: float
    base: str  # The portal's address, for links.

    @property
    def model(self) -> str:
        return self.body["model"]
