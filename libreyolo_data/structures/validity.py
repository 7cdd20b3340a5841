"""What can be wrong with where an object lies in its image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .columns import Ragged
from .geometry import is_flat, quads_as_polygons
from .index import Objects
from .outlines import MAX_REACH, all_points

ROUNDING = 1e-5  # an overhang this small comes from writing six decimals, and is clipped without a word


class Fault(NamedTuple):
    """One thing that may be wrong with N objects."""

    marks: NDArray[np.bool_]  # (N,) those that it is wrong with
    kind: str
    cause: str
    fatal: bool


def faults(objects: Objects) -> Iterator[Fault]:
    """Yield the result of each check."""
    x1, y1, x2, y2 = objects.boxes.T
    is_negative = (x2 < x1) | (y2 < y1)
    yield Fault(is_negative, "labels.degenerate_box", "the box has a negative width or height", fatal=True)

    is_empty = has_no_area(objects) & ~is_negative
    cause = "the object has no area inside the image, and is left out"
    yield Fault(is_empty, "labels.degenerate_box", cause, fatal=False)

    reaches_out = (np.minimum(x1, y1) < -ROUNDING) | (np.maximum(x2, y2) > 1 + ROUNDING)
    cause = "the object reaches past the edge of the image"
    yield Fault(reaches_out & ~is_empty & ~is_negative, "labels.overhang", cause, fatal=False)

    cause = f"a point of the object lies over {MAX_REACH} times the image's size away from it"
    yield Fault(_is_far_out(objects), "labels.syntax", cause, fatal=True)

    if objects.keypoints is not None:
        from_centre = np.abs(objects.keypoints[..., :2] - 0.5)
        is_outside = (from_centre > 0.5 + ROUNDING).any(axis=(1, 2))
        cause = "a keypoint lies outside the image; the loader hides it"
        yield Fault(is_outside, "keypoints.outside", cause, fatal=False)


def clipped(objects: Ragged[Objects]) -> Ragged[Objects]:
    """Return the objects that have an area inside their image, with their boxes cut to it."""
    is_empty = has_no_area(objects.values)
    if is_empty.any():
        objects = objects.filter(~is_empty)
    boxes = np.clip(objects.values.boxes, 0, 1)
    return objects.holding(objects.values.replace(boxes=boxes))


def _is_far_out(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have a point too far from the image. NaN counts as too far."""
    is_far = np.zeros(len(objects), bool)
    if objects.corners is not None:
        is_far |= ~(np.abs(objects.corners) <= MAX_REACH).all(axis=(1, 2))
    if objects.outlines is not None:
        points = all_points(objects.outlines)
        # The extremes clear nearly every dataset, and cost far less than a verdict on each point.
        lowest = points.values.min(initial=0)
        highest = points.values.max(initial=0)
        if not -MAX_REACH <= lowest <= highest <= MAX_REACH:
            is_near = (np.abs(points.values) <= MAX_REACH).all(axis=1)
            is_far[points.owners[~is_near]] = True
    return is_far


def has_no_area(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have no area inside their image."""
    x1, y1, x2, y2 = objects.boxes.T
    has_no_width = np.minimum(x2, 1) <= np.maximum(x1, 0)
    has_no_height = np.minimum(y2, 1) <= np.maximum(y1, 0)
    is_empty: NDArray[np.bool_] = has_no_width | has_no_height
    if objects.corners is not None:
        is_empty |= is_flat(quads_as_polygons(objects.corners))
    return is_empty
