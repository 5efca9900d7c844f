"""The keys of a Ray target in the site file."""

from typing import Self

from pydantic import Field, model_validator

from arno.site.site_file import Target, without_secret


class RayTarget(Target):
    address: str | None = Field(default=None, description="the address of Ray's Jobs API")

    @model_validator(mode="after")
    def _has_address(self) -> Self:
        """Refuse a target that has no address, or whose address holds a password."""
        if not self.address:
            raise ValueError("a ray target needs the address of its Jobs API, as in https://ray.example.org")
        without_secret(self.address)
        return self

    @property
    def default_python(self) -> str:
        return "python3"
