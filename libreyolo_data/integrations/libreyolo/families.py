"""What each LibreYOLO family expects of a batch."""

from dataclasses import dataclass
from typing import Literal

from ...augment.recipe import Fit
from ...batch.images import IMAGENET
from ...errors import ConfigError
from ...structures.index import Schema
from . import recipes

# How a family takes its targets:
#   pixels: rows of class, cx, cy, w, h in pixels, and then any angle or keypoints.
#   corners: rows of class, x1, y1, x2, y2 as fractions. Empty rows have class -1.
#   fractions: rows of class, cx, cy, w, h as fractions, and the angle over pi.
#   dense: no rows, but one class or one map for each image.
TargetFormat = Literal["pixels", "corners", "fractions", "dense"]
# The mean and standard deviation of each channel, for pixels from 0 to 1.
NORMALIZATIONS = {
    "unit": None,
    "raw": ((0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)),
    "imagenet": IMAGENET,
}


@dataclass(frozen=True)
class Family:
    """The batches that some of LibreYOLO's families take for one task."""

    task: str
    names: str  # with spaces between; a model size may follow a name after a colon
    channel_order: Literal["RGB", "BGR"]
    normalization: str  # a key of `NORMALIZATIONS`
    fit: Fit
    pad: int  # the grey level around a fitted image
    target_format: TargetFormat
    recipe: recipes.Recipe


_YOLO9 = "yolo9 yolo9_e2e yolo9_p2 yolo7"
_DFINE = "dfine deim rtdetrv4 domedetr deimv2:atto deimv2:femto deimv2:pico deimv2:n"
_CLASSIFIERS = "resnet convnext convnextv2 mobilenetv4 efficientnetv2 dinov2"
_SEGMENTERS = "segformer ppliteseg unet lingbotvision dinov2 gtr"
_SHRINK_WITH_PILLOW = ("rfdetr", "rtdetrv2", "deimv2", "tinyformer", "gtr")  # as do all that predict no boxes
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


def predicts_with_noise(name: str, schema: Schema) -> bool:
    """Whether a family shrinks images to predict on them with OpenCV, which unlike Pillow keeps their noise."""
    return schema.kind.has_boxes and name not in _SHRINK_WITH_PILLOW


def find_family(name: str, task: str, size: str) -> Family:
    """Return the row for a model, or raise. A row for its size wins over one for its whole family."""
    for wanted in (f"{name}:{size}", name):
        for family in FAMILIES:
            if family.task == task and wanted in family.names.split():
                return family
    raise ConfigError(
        f"lyd.feed does not know what batches the family {name!r} expects for {task}. Pass a plain path."
    )
