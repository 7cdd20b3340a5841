"""The doctor's thresholds."""

from dataclasses import dataclass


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
