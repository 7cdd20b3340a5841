"""What a check finds, how serious that is, and the thresholds that decide."""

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


class PairedImage(NamedTuple):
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
    pairs: list[tuple[PairedImage, PairedImage]] = field(default_factory=list)  # of duplicates and leaks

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


@dataclass
class DoctorConfig:
    """Sizes are pixels at `imgsz`, and tolerances and areas are fractions of the image."""

    imgsz: int = 640
    coord_tolerance: float = 1e-6
    box_spill_tolerance: float = 1e-3
    tiny_box_px: float = 3.0
    huge_box_area: float = 0.95
    extreme_box_aspect: float = 50.0
    duplicate_box_iou: float = 0.95
    crowded_min_objects: int = 50
    identical_label_files: int = 5
    few_instances: int = 10
    imbalance_warn_ratio: float = 100.0
    background_warn_ratio: float = 0.5
    split_skew_points: float = 0.10
    min_image_side: int = 32
    extreme_image_aspect: float = 20.0
    uniform_pixel_range: int = 2
    near_duplicate_distance: int = 4
    rectangle_fill: float = 0.85  # an oriented box that fills less of its smallest rectangle is no rectangle
    depth_range: tuple[float, float] = (0.1, 300.0)  # where a split's typical depth in metres should lie
    max_examples: int = 20
    workers: int | None = None  # threads that decode; by default one per core
    tile_below_px: float = 4.0  # tiles are suggested for objects that shrink to less
    near_duplicate_difference: float = 0.85  # the most that look-alikes differ anywhere, in local contrasts
