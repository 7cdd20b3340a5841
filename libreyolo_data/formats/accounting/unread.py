"""Telling, by its name, whether something that a reader does not know says where an object is."""

import re
from functools import lru_cache

from ...config import Config
from ...errors import Problem

_TURN_WORDS = {"rotation", "rotate", "rot", "angle", "theta"}
_TURN_QUALIFIERS = {
    "box",
    "bbox",
    "bndbox",
    "deg",
    "degree",
    "degrees",
    "rad",
    "radians",
    "object",
    "objects",
    "image",
}
_SHAPE_WORD = re.compile(
    r"\w*box(es)?|obb|rect(angle)?s?|poly(gon|line)?s?|quad|corners|contours?|vertices|ellipse|circle|cuboid|"
    r"(key)?points|keypoint|kpts|landmarks|masks?|rle|seg(m|mentations?)?|[xy](min|max)|"
    r"coords?|coordinates|xyxy|yxyx|xywh\w?|rois?"
)
_ABOUT_A_SHAPE = re.compile(r"num|count|scores?|conf(idence)?|mode|format|ids?|areas?|type|labels?|names?")


def _words(key: str) -> set[str]:
    """Return the words of a key in lower case, whether it is written `box_angle` or `boxAngle`."""
    with_underscores = re.sub("(?<=[a-z])(?=[A-Z])", "_", key)
    return set(re.findall("[a-z]+", with_underscores.lower()))


@lru_cache(maxsize=1024)
def names_a_turn(key: str) -> bool:
    """Whether `key` is named like the angle of a box, as `rotation` is and `view_angle` is not."""
    words = _words(key)
    return bool(words & _TURN_WORDS) and words <= _TURN_WORDS | _TURN_QUALIFIERS


@lru_cache(maxsize=1024)
def names_a_shape(key: str) -> bool:
    """Whether `key` is named like a box, an outline, a mask or points, as `rbox` is and `num_boxes` is not."""
    words = _words(key)
    return any(map(_SHAPE_WORD.fullmatch, words)) and not any(map(_ABOUT_A_SHAPE.fullmatch, words))


@lru_cache(maxsize=1024)
def names_a_box_form(key: str) -> bool:
    """Whether `key` says what a box's four numbers are, as detectron2's `bbox_mode` does."""
    words = _words(key)
    return len(words) == 2 and bool(words & {"box", "bbox"}) and bool(words & {"mode", "format"})


def is_another_box_form(value: object) -> bool:
    """Whether the value of such a key means corners or a centre. detectron2 numbers its XYXY modes 0 and 2."""
    return re.search("^[02]$|xyxy|yxyx|x1y1x2y2|ltrb|cxcy|voc|yolo", str(value).lower()) is not None


def box_form_cause(key: str, value: object) -> str:
    """Return why an object with this key and value is refused."""
    return (
        f"`{key}` is {value!r}, but a `bbox` is read as x, y, width, height. Rewrite it so, and remove the key. "
        f"If it is so already, add `ignore_keys: [{key}]` to the dataset's YAML"
    )


def ignored_keys(config: Config) -> frozenset[str]:
    """Return the keys that the dataset declares to be of no concern."""
    return frozenset(key.lower() for key in config.texts("ignore_keys"))


def turn_cause(key: str) -> str:
    """Return why an object with this key is refused."""
    return (
        f"`{key}` seems to turn the box, but its unit and direction are unknown. If the box is right as it "
        f"stands, add `ignore_keys: [{key}]` to the dataset's YAML"
    )


def shape_cause(key: str) -> str:
    """Return what is reported of a shape under this key."""
    return f"the shapes under `{key}` are not read; `ignore_keys: [{key}]` in the dataset's YAML accepts that"


def boxes_as_masks(file: str, count: int, total: int) -> list[Problem]:
    """Return the report, if one is due, that `count` of a segment dataset's objects are only boxes."""
    if not count:
        return []
    cause = f"{count:,} of {total:,} objects have only a box, so their masks are rectangles"
    return [Problem(file, None, cause, "labels.box_as_mask")]
