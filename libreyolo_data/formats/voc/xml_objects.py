"""One `<object>` of a VOC file, with the polygons and turned boxes that labelling tools add."""

import math
from collections.abc import Sequence
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from ...structures.rectangles import rectangle_corners, turn_boxes
from ..labels.annotations import Shape, upright
from ..labels.boxes import LARGEST_NORMALIZED
from ..text.number_rows import number_or_nan

SIDES = ("xmin", "ymin", "xmax", "ymax")
# 1 and 0: the number of the first pixel, in boxes that include both ends. "edges": boxes are x, y, x + w, y + h.
Origin = Literal[0, 1, "edges"]
_NO_BOX = "an object needs a name, and one bndbox with the numbers xmin, ymin, xmax and ymax"


def read_object(element: Element, sides: list[float], origin: Origin, line: int, is_plain: bool) -> Shape:
    """Return one object in pixels, given its `written_sides`. Raises `ValueError` for one that makes no sense.

    One that `is_plain` is known to have no polygon, turned box or attributes.
    """
    name = element.findtext("name", "").strip()
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    if is_plain and name:
        return Shape(name, upright(*_box(element, sides, (), origin)), difficult, line)

    polygons = [_polygon(polygon) for polygon in element.findall("polygon") if len(polygon)]
    if not name:
        raise ValueError(_NO_BOX)

    turned_box = element.find("robndbox")
    if turned_box is not None:
        return Shape(name, _robndbox_corners(turned_box), difficult, line, polygons, is_turned=True)

    x1, y1, x2, y2 = _box(element, sides, polygons, origin)
    degrees = 0 if polygons else _cvat_rotation(element)
    if degrees:
        corners = turn_boxes(np.array([[x1, y1, x2, y2]]), np.array([degrees]))
        return Shape(name, corners.ravel().tolist(), difficult, line, is_turned=True)
    return Shape(name, upright(x1, y1, x2, y2), difficult, line, polygons)


def written_sides(element: Element) -> list[float]:
    """Return the numbers of an object's first bndbox, with NaN for each that is missing."""
    box = element.find("bndbox")
    if box is None:
        return [math.nan] * len(SIDES)
    return _numbers(box, SIDES)


def number_or_zero(text: str | None) -> float:
    """Return the finite number that `text` spells, or else 0."""
    number = number_or_nan(text or "")
    return number if math.isfinite(number) else 0


def _numbers(element: Element, tags: tuple[str, ...]) -> list[float]:
    return [number_or_nan(element.findtext(tag, "")) for tag in tags]


def _box(
    element: Element, sides: list[float], polygons: Sequence[list[float]], origin: Origin
) -> list[float]:
    """Return the xyxy edges of an object's bndbox, or of its polygons if it has none."""
    box_count = len(element.findall("bndbox"))
    if polygons and box_count == 0:
        points = np.concatenate(polygons).reshape(-1, 2)
        return [*points.min(axis=0), *points.max(axis=0)]
    if box_count != 1 or not all(map(math.isfinite, sides)):
        raise ValueError(_NO_BOX)
    return _edges(sides, origin)


def _edges(sides: list[float], origin: Origin) -> list[float]:
    """Return the xyxy box of a bndbox's numbers."""
    x1, y1, x2, y2 = sides
    if x2 <= LARGEST_NORMALIZED and y2 <= LARGEST_NORMALIZED and any(side % 1 for side in sides):
        origin = "edges"  # fractions of the image count no pixels
    last_pixel = 0 if origin == "edges" else 1  # A box that includes both ends is one pixel larger.
    if x2 + last_pixel < x1 or y2 + last_pixel < y1:
        raise ValueError("the box has a negative width or height")
    if origin == "edges":
        return sides
    # Counting from 1 must not push a box that starts at 0 out of the image.
    left = x1 - origin if x1 >= origin else min(x1, 0)
    top = y1 - origin if y1 >= origin else min(y1, 0)
    return [left, top, x2 + 1 - origin, y2 + 1 - origin]


def _robndbox_corners(element: Element) -> list[float]:
    """Return x, y of the four corners of roLabelImg's turned box."""
    rectangle = _numbers(element, ("cx", "cy", "w", "h", "angle"))
    if not all(map(math.isfinite, rectangle)) or min(rectangle[2:4]) < 0:
        raise ValueError("a robndbox needs the numbers cx, cy, w, h and angle, and no negative size")
    return rectangle_corners(np.array([rectangle])).ravel().tolist()


def _cvat_rotation(element: Element) -> float:
    """Return the degrees that the box is turned clockwise about its centre."""
    if element.find("attributes") is None:  # Looking for a tag is much quicker than following a path.
        return 0
    for attribute in element.findall("attributes/attribute"):
        if attribute.findtext("name", "").strip() == "rotation":
            return number_or_zero(attribute.findtext("value")) % 360
    return 0


def _polygon(element: Element) -> list[float]:
    """Return x, y, ... from `<x1><y1><x2>...`, or from points that each hold `<x>` and `<y>`."""
    xs = _coordinates(element, "x")
    ys = _coordinates(element, "y")
    if len(xs) != len(ys) or len(xs) < 3 or not all(map(math.isfinite, xs + ys)):
        raise ValueError("a polygon needs three or more points, as the numbers x1, y1, x2, y2 and so on")
    return [value for point in zip(xs, ys) for value in point]


def _coordinates(polygon: Element, axis: str) -> list[float]:
    return [
        number_or_nan(each.text or "") for each in polygon.iter() if each.tag.rstrip("0123456789") == axis
    ]
