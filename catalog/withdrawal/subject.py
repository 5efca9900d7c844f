"""What a withdrawal is of, in one project: the contents of files, or artifacts."""

from dataclasses import dataclass, field

from arno.namespace.withdrawals import Standing


@dataclass
class WithdrawalSubject:
    name: str  # a hash, by which a repeated command finds its withdrawal when the file and its pins are gone
    contents: set[str] = field(default_factory=set)
    artifacts: set[str] = field(default_factory=set)  # addresses
    earlier: list[Standing] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.contents or self.artifacts or self.earlier)
