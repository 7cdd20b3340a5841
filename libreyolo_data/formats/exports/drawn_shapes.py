"""The shapes that labelling tools draw, as objects in pixels. One that makes no sense raises `ValueError`."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...io.images import Size
from ...io.images.headers import MAX_PIXELS, MAX_SIDE
from ...reading.masks import decode_rle, encode_rle
from ..labels.annotations import Shape, around, upright

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_SUBPIXEL_BITS = 4


def image_size(width: Any, height: Any) -> Size | None:
    """Return the size that a file records, or None if it records none that an image could have."""
    try:
        size = int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    is_possible = min(size) > 0 and 1 < max(size) <= MAX_SIDE and size[0] * size[1] <= MAX_PIXELS
    return size if is_possible else None


def require_finite(numbers: Sequence[float]) -> None:
    """Raise unless all `numbers` are finite."""
    if not math.isfinite(sum(numbers)):
        raise ValueError("its coordinates must be finite numbers")


def turned(points: Sequence[float], degrees: float, pivot: tuple[float, float]) -> list[float]:
    """Return flat `x, y, ...` turned clockwise about `pivot`."""
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    moved = []
    for x, y in zip(points[0::2], points[1::2]):
        across = x - pivot[0]
        down = y - pivot[1]
        moved += [pivot[0] + across * cos - down * sin, pivot[1] + across * sin + down * cos]
    return moved


def box(
    name: str,
    sides: Sequence[float],
    degrees: float = 0,
    pivot: tuple[float, float] | None = None,
    line: int = 0,
) -> Shape:
    """Return the box between two opposite corners, turned clockwise about `pivot`, or else its centre."""
    require_finite(sides)
    x1, y1, x2, y2 = sides
    if x2 < x1:
        x1, x2 = x2, x1
    if y2 < y1:
        y1, y2 = y2, y1
    corners = upright(x1, y1, x2, y2)
    if not degrees % 360:
        return Shape(name, corners, False, line)
    require_finite([degrees])
    centre = (x1 + x2) / 2, (y1 + y2) / 2
    return Shape(name, turned(corners, degrees, pivot or centre), line=line, is_turned=True)


def polygon(name: str, points: Sequence[float], line: int = 0) -> Shape:
    """Return the object inside flat `x, y, ...`."""
    require_finite(points)
    if len(points) < 6 or len(points) % 2:
        raise ValueError("a polygon needs three or more points, each with x and y")
    return Shape(name, around([points]), line=line, polygons=[points])


def ellipse(
    name: str, centre: tuple[float, float], radii: tuple[float, float], degrees: float = 0, line: int = 0
) -> Shape:
    """Return an ellipse, turned clockwise about its centre, as a polygon."""
    require_finite([*centre, *radii, degrees])
    xs = centre[0] + radii[0] * np.cos(_ELLIPSE_ANGLES)
    ys = centre[1] + radii[1] * np.sin(_ELLIPSE_ANGLES)
    points = np.stack([xs, ys], axis=1).ravel().tolist()
    return polygon(name, turned(points, degrees, centre), line)


def painted(
    name: str, patch: NDArray[np.bool_], corner: tuple[int, int], size: Size | None, line: int = 0
) -> Shape:
    """Return the object whose pixels are set in an (h, w) `patch` with its top left at `corner`."""
    canvas = _canvas(size)
    left, top = corner
    inside = patch[max(-top, 0) :, max(-left, 0) :]
    target = canvas[max(top, 0) :, max(left, 0) :][: inside.shape[0], : inside.shape[1]]
    target[:] = inside[: target.shape[0], : target.shape[1]]
    return _masked(Shape(name, (), line=line), canvas)


def united(parts: Sequence[Shape], size: Size | None) -> Shape:
    """Return the one object that is made of several polygons or masks."""
    polygons = [ring for part in parts for ring in part.polygons]
    if not any(part.rle for part in parts):
        return parts[0]._replace(points=around(polygons), polygons=polygons)
    canvas = _canvas(size)
    for ring in polygons:
        # OpenCV's whole numbers are the centres of pixels.
        points = (np.reshape(ring, (-1, 2)) - 0.5).clip(-2 * MAX_SIDE, 2 * MAX_SIDE)
        fixed_point = np.round(points * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(canvas, [fixed_point], (1,), shift=_SUBPIXEL_BITS)
    for part in parts:
        if part.rle:
            patch = decode_rle(part.rle, len(canvas))
            canvas[patch.place] |= patch.pixels
    return _masked(parts[0], canvas)


def _canvas(size: Size | None) -> NDArray[np.uint8]:
    if size is None:
        raise ValueError("a mask needs the width and height of its image, which are not recorded")
    return np.zeros((size[1], size[0]), np.uint8)


def _masked(shape: Shape, mask: NDArray[np.uint8]) -> Shape:
    x, y, width, height = cv2.boundingRect(mask)
    return shape._replace(points=upright(x, y, x + width, y + height), polygons=(), rle=encode_rle(mask))
