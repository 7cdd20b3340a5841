"""What a check finds, and how serious that is."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Problem


class Severity(str, Enum):
    """An error fails the check, and a warning fails a strict one."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    def __str__(self) -> str:
        return self.value


class Copy(NamedTuple):
    """One of two images that are identical or look alike."""

    file: str
    split: str


@dataclass
class Finding:
    """One thing that a check found. `count` is the total; `paths`, `locations` and `pairs` are examples."""

    check_id: str
    severity: Severity
    message: str
    split: str | None = None
    paths: list[Path] = field(default_factory=list)
    count: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    locations: list[Problem] = field(default_factory=list)
    remedy: str = ""  # what to do about it
    pairs: list[tuple[Copy, Copy]] = field(default_factory=list)  # of duplicates and leaks

    def to_dict(self) -> dict[str, Any]:
        """Return the finding for JSON, without what is unset."""
        result: dict[str, Any] = {
            "check_id": self.check_id,
            "severity": self.severity.value,
            "message": self.message,
        }
        if self.split:
            result["split"] = self.split
        if self.count is not None:
            result["count"] = self.count
        if self.paths:
            result["paths"] = [str(path) for path in self.paths]
        if self.details:
            result["details"] = self.details
        if self.locations:
            result["locations"] = [
                {"file": place.file, "line": place.line, "cause": place.cause} for place in self.locations
            ]
        if self.remedy:
            result["remedy"] = self.remedy
        if self.pairs:
            result["pairs"] = [[copy._asdict() for copy in pair] for pair in self.pairs]
        return result
