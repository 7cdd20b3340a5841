"""What each LibreYOLO family expects of a batch."""

from dataclasses import dataclass
from typing import Literal

from ...augment.recipe import Fit
from ...errors import ConfigError
from . import recipes

# Pixels: class, cx, cy, w, h in pixels, then any angle or keypoints. Corners: class, x1, y1, x2, y2 as
# fractions, with class -1 in empty rows. Fractions: class, cx, cy, w, h as fractions, and the angle over pi.
Layout = Literal["pixels", "corners", "fractions", "dense"]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SCALES = {"unit": None, "raw": ((0.0,) * 3, (1 / 255,) * 3), "imagenet": IMAGENET}


@dataclass(frozen=True)
class Family:
    """One row of the table."""

    task: str
    names: str  # a size may follow a colon
    order: Literal["RGB", "BGR"]
    scale: str
    fit: Fit
    pad: int
    layout: Layout
    recipe: recipes.Recipe


_YOLO9 = "yolo9 yolo9_e2e yolo9_p2 yolo7"
_DFINE = "dfine deim rtdetrv4 domedetr deimv2:atto deimv2:femto deimv2:pico deimv2:n"
_CLASSIFIERS = "resnet convnext convnextv2 mobilenetv4 efficientnetv2 dinov2"
_SEGMENTERS = "segformer ppliteseg unet lingbotvision dinov2 gtr"
FAMILIES = (
    Family("detect", _YOLO9, "RGB", "unit", "top-left", 114, "corners", recipes.yolo9),
    Family("detect", "rtdetr rtdetrv2", "RGB", "unit", "stretch", 114, "corners", recipes.yolo9),
    Family("detect", "yolox", "BGR", "raw", "top-left", 114, "pixels", recipes.yolox),
    Family("detect", "rtmdet", "BGR", "imagenet", "top-left", 114, "pixels", recipes.yolox),
    Family("detect", "picodet", "RGB", "imagenet", "stretch", 114, "pixels", recipes.yolox),
    Family("detect", "yolonas", "RGB", "unit", "top-left", 114, "pixels", recipes.yolonas),
    Family("detect", "ppyoloe", "RGB", "imagenet", "stretch", 114, "pixels", recipes.yolonas),
    Family("detect", _DFINE, "RGB", "unit", "stretch", 0, "pixels", recipes.detr),
    Family("detect", "ec tinyformer deimv2", "RGB", "imagenet", "stretch", 0, "pixels", recipes.detr),
    Family("detect", "gtr", "RGB", "imagenet", "stretch", 0, "pixels", recipes.gtr),
    Family("detect", "rfdetr", "RGB", "imagenet", "stretch", 0, "pixels", recipes.square_crop),
    Family("segment", "dfine", "RGB", "unit", "stretch", 0, "pixels", recipes.square_crop),
    Family("segment", "rfdetr ec gtr", "RGB", "imagenet", "stretch", 0, "pixels", recipes.square_crop),
    Family("pose", "yolonas", "BGR", "unit", "letterbox", 127, "pixels", recipes.pose),
    Family("pose", "ec gtr", "RGB", "imagenet", "stretch", 114, "pixels", recipes.pose),
    Family("pose", "rfdetr", "RGB", "imagenet", "stretch", 0, "pixels", recipes.square_crop),
    Family("obb", "yolonas", "BGR", "unit", "top-left", 114, "pixels", recipes.flips_and_colour),
    Family("obb", "rfdetr", "RGB", "imagenet", "stretch", 0, "pixels", recipes.square_crop),
    Family("obb", "gtr", "RGB", "imagenet", "top-left", 0, "fractions", recipes.gtr_obb),
    Family("classify", _CLASSIFIERS, "RGB", "imagenet", "stretch", 0, "dense", recipes.classify),
    Family("semantic", _SEGMENTERS, "RGB", "unit", "top-left", 114, "dense", recipes.semantic),
    Family("restore", "nafnet", "RGB", "unit", "native", 0, "dense", recipes.restore),
    Family("depth", "gtr", "RGB", "unit", "stretch", 114, "dense", recipes.depth),
)


def find_family(name: str, task: str, size: str) -> Family:
    """Return the row for a model, or raise."""
    rows = {(row.task, each): row for row in FAMILIES for each in row.names.split()}
    if row := rows.get((task, f"{name}:{size}")) or rows.get((task, name)):
        return row
    raise ConfigError(
        f"lyd.feed does not know what batches the family {name!r} expects for {task}. Pass a plain path."
    )
