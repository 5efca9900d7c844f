"""Gathering a flow's parameters into one value."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Parameters:
    """The fields of a subclass are named as its flow's parameters."""

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})
