"""How the shapes, groups and points that a labelling tool draws become objects in pixels.

A shape that makes no sense raises `ValueError`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...errors import Problem
from ...io.images import Size
from ...io.images.headers import MAX_PIXELS, MAX_SIDE
from ...reading.masks import decode_rle, encode_rle
from ...structures.index import Skeleton
from ...structures.neighbours import touching
from ..labels.annotations import ImageAnnotation, Point, Shape, around, upright
from ..labels.skeleton import mirror_by_name
from .reader import SplitAnnotations

VISIBLE = 2
OCCLUDED = 1
SHAPE_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError)

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_SUBPIXEL_BITS = 4


class PointOrder(NamedTuple):
    """The keypoints that single points stand for."""

    names: tuple[str, ...] = ()
    is_declared: bool = False  # by the YAML, which makes keypoints also of points that are in no group

    def skeleton(self) -> Skeleton | None:
        """Return the skeleton of these points, if there are any."""
        return Skeleton(len(self.names), mirror_by_name(self.names), self.names) if self.names else None


def new_drawing(size: Size | None) -> ImageAnnotation:
    """Return the annotation of an image on which nothing is drawn yet. A tool knows the size that it showed."""
    return ImageAnnotation(size=size, trusts_size=size is not None)


def add_shape(drawing: ImageAnnotation, shape: Shape, group: Hashable = None) -> None:
    """Add one shape."""
    if not shape.name:
        raise ValueError("it has no class")
    drawing.objects.append(shape if group is None else shape._replace(group=group))


def unreadable(what: str, error: Exception) -> str:
    """Return why `what` is refused."""
    reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300]
    return f"{what} cannot be read: {reason}"


def with_groups_joined(config: Config, annotated: SplitAnnotations) -> SplitAnnotations:
    """Return `annotated` in which each group of shapes is one object, and single points are keypoints."""
    order = _point_order(config, annotated.annotations)
    annotations = [_joined(drawing, order) for drawing in annotated.annotations]
    skeletons = annotated.skeletons or list(filter(None, [order.skeleton()]))
    return replace(annotated, annotations=annotations, skeletons=skeletons)


def _joined(drawing: ImageAnnotation, order: PointOrder) -> ImageAnnotation:
    if not drawing.points and all(shape.group is None for shape in drawing.objects):
        return drawing
    members = defaultdict(list)
    for position, shape in enumerate(drawing.objects):
        members[shape.group, position if shape.group is None else shape.name].append(shape)
    joined = replace(drawing, objects=[], problems=list(drawing.problems))
    for shapes in members.values():
        joined.objects += _join(shapes, drawing.size, joined.problems)
    _attach(joined, order)
    return joined


def _point_order(config: Config, drawings: Iterable[ImageAnnotation]) -> PointOrder:
    """Return the YAML's `keypoints`, or else the sorted names of the points that are grouped with a shape."""
    if declared := config.get("keypoints", tuple[str, ...]):
        return PointOrder(declared, is_declared=True)
    names: set[str] = set()
    for drawing in drawings:
        if drawing.points:
            groups = {shape.group for shape in drawing.objects} - {None}
            names.update(point.name for point in drawing.points if point.group in groups)
    return PointOrder(tuple(sorted(names, key=_numbers_in_order)))


def _numbers_in_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def _join(shapes: list[Shape], size: Size | None, misfits: list[Problem]) -> list[Shape]:
    """Return the objects of a group's shapes of one class. Several boxes or skeletons stay several objects."""
    outlines = [shape for shape in shapes if shape.polygons or shape.rle]
    skeletons = [shape for shape in shapes if shape.keypoints]
    boxes = [shape for shape in shapes if not (shape.polygons or shape.rle or shape.keypoints)]
    if len(shapes) == 1 or len(boxes) > 1 or len(skeletons) > 1:
        return shapes
    whole = united(outlines, size) if outlines else boxes[0]
    if boxes and outlines and _lie_apart(boxes[0].points, whole.points):
        cause = (
            f"the box of a {whole.name!r} lies elsewhere than the outline in its group. "
            "Ungroup them if they are two objects"
        )
        misfits.append(Problem("", boxes[0].line or None, cause, "labels.box_off_mask"))
    if boxes:
        whole = whole._replace(points=boxes[0].points, is_turned=boxes[0].is_turned)
    if skeletons:
        whole = whole._replace(keypoints=skeletons[0].keypoints)
    return [whole]


def _lie_apart(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two boxes share under half of the smaller one's width or height."""
    for axis in (0, 1):
        starts = min(first[axis::2]), min(second[axis::2])
        ends = max(first[axis::2]), max(second[axis::2])
        shared = min(ends) - max(starts)
        if 2 * shared < min(ends[0] - starts[0], ends[1] - starts[1]):
            return True
    return False


def _attach(drawing: ImageAnnotation, order: PointOrder) -> None:
    """Make each point a keypoint of its object, and note each that cannot be one."""
    objects = drawing.objects
    rows_of = defaultdict(list)
    for row, each in enumerate(objects):
        rows_of[each.group].append(row)
    slots = {name: 3 * position for position, name in enumerate(order.names)}
    keypoints: dict[int, list[float]] = defaultdict(lambda: [0.0] * 3 * len(order.names))
    ungrouped = [point for point in drawing.points if point.group is None]
    rows_around = _rows_around(ungrouped, objects) if order.is_declared else {}
    for point in drawing.points:
        rows = rows_around.get(point, []) if point.group is None else rows_of[point.group]
        what = f"the point {point.name!r}"
        if not rows or point.name not in slots:
            cause = (
                f"{what} is not read. A keypoint is grouped with its object, or lies inside it and is listed"
            )
            drawing.problems.append(
                Problem("", None, f"{cause} under `keypoints` in the YAML", "labels.unread")
            )
        elif len(rows) > 1 or keypoints[rows[0]][slots[point.name] + 2]:
            cause = f"{what} fits several objects, or its object has it twice. Give each object a group of its own"
            drawing.refuse(cause, part="keypoints")
        else:
            slot = slots[point.name]
            keypoints[rows[0]][slot : slot + 3] = point.x, point.y, VISIBLE
    for row, values in keypoints.items():
        objects[row] = objects[row]._replace(keypoints=values)


def _rows_around(points: Sequence[Point], objects: Sequence[Shape]) -> dict[Point, list[int]]:
    """Return the rows of the objects in whose upright box each point lies."""
    distinct = list(dict.fromkeys(points))
    if not distinct:
        return {}
    places = np.array([(point.x, point.y, point.x, point.y) for point in distinct], np.float64)
    boxes = np.array([_upright_box(each.points) for each in objects], np.float64)
    numbers, rows = touching(places, np.zeros(len(places), np.int64), boxes, np.zeros(len(boxes), np.int64))
    rows_around = defaultdict(list)
    for number, row in zip(numbers.tolist(), rows.tolist()):
        rows_around[distinct[number]].append(row)
    return rows_around


def _upright_box(corners: Sequence[float]) -> tuple[float, float, float, float]:
    xs = corners[0::2]
    ys = corners[1::2]
    return min(xs), min(ys), max(xs), max(ys)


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
