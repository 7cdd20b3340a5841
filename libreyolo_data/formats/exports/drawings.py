"""What was drawn on one image in a labelling tool, and how its groups and points become objects."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...config import Config
from ...errors import Problem
from ...io.images import Size
from ...structures.index import Skeleton
from ..common.named import Document, Named
from ..common.skeleton import mirror_by_name
from .drawn_shapes import united

VISIBLE = 2
OCCLUDED = 1
SHAPE_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError)


class Point(NamedTuple):
    """A named point that was drawn by itself."""

    name: str
    x: float
    y: float
    group: Hashable  # None for none


class PointOrder(NamedTuple):
    """The keypoints that single points stand for."""

    names: tuple[str, ...] = ()
    is_declared: bool = False  # by the YAML, which makes keypoints also of points that are in no group

    def skeleton(self) -> Skeleton | None:
        """Return the skeleton of these points, if there are any."""
        return Skeleton(len(self.names), mirror_by_name(self.names), self.names) if self.names else None


@dataclass(slots=True, eq=False)
class Drawing:
    """The shapes of one image."""

    size: Size | None = None
    shapes: list[Named] = field(default_factory=list)
    groups: list[Hashable] = field(default_factory=list)  # of each shape; None for none
    points: list[Point] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    voids: Sequence[tuple[int, Named]] = ()  # as in `Document`

    def add(self, shape: Named, group: Hashable = None) -> None:
        """Add one shape."""
        if not shape.name:
            raise ValueError("it has no class")
        self.shapes.append(shape)
        self.groups.append(group)

    def refuse(self, what: str, error: Exception, line: int | None = None) -> None:
        """Note that `what` is malformed."""
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300]
        self.problems.append(Problem("", line, f"{what} cannot be read: {reason}", "labels.syntax", True))

    def pass_over(self, what: str, line: int | None = None) -> None:
        """Note that `what` is a kind of shape that no task has."""
        self.problems.append(
            Problem("", line, f"no task can hold {what}, so it is not read", "labels.unread")
        )

    def document(self, order: PointOrder) -> Document:
        """Return the image's objects."""
        objects = self.shapes
        problems = self.problems
        if self.points or self.groups.count(None) < len(self.groups):
            objects, groups, misfits = self._joined()
            problems = [*problems, *misfits, *_attach(self.points, objects, groups, order)]
        return Document(objects, problems, self.size, self.size is not None, self.tags, self.voids)

    def _joined(self) -> tuple[list[Named], list[Hashable], list[Problem]]:
        """Return the objects that the shapes make, the group of each, and the boxes that miss their outline."""
        members = defaultdict(list)
        for position, (shape, group) in enumerate(zip(self.shapes, self.groups)):
            members[group, position if group is None else shape.name].append(shape)
        objects = []
        groups = []
        misfits: list[Problem] = []
        for (group, _), shapes in members.items():
            joined = _join(shapes, self.size, misfits)
            objects += joined
            groups += [group] * len(joined)
        return objects, groups, misfits


def point_order(config: Config, drawings: Iterable[Drawing]) -> PointOrder:
    """Return the YAML's `keypoints`, or else the sorted names of the points that are grouped with a shape."""
    if declared := config.get("keypoints", tuple[str, ...]):
        return PointOrder(declared, is_declared=True)
    names: set[str] = set()
    for drawing in drawings:
        if drawing.points:
            groups = set(drawing.groups) - {None}
            names.update(point.name for point in drawing.points if point.group in groups)
    return PointOrder(tuple(sorted(names, key=_numbers_in_order)))


def _numbers_in_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def _join(shapes: list[Named], size: Size | None, misfits: list[Problem]) -> list[Named]:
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


def _attach(
    points: list[Point], objects: list[Named], groups: list[Hashable], order: PointOrder
) -> list[Problem]:
    """Make each point a keypoint of its object in `objects`. Return a problem for each that cannot be one."""
    rows_of = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    slots = {name: 3 * position for position, name in enumerate(order.names)}
    keypoints: dict[int, list[float]] = defaultdict(lambda: [0.0] * 3 * len(order.names))
    problems = []
    for point in points:
        rows = rows_of[point.group]
        if point.group is None:
            rows = [
                row for row, each in enumerate(objects) if order.is_declared and _holds(each.points, point)
            ]
        what = f"the point {point.name!r}"
        if not rows or point.name not in slots:
            cause = (
                f"{what} is not read. A keypoint is grouped with its object, or lies inside it and is listed"
            )
            problems.append(Problem("", None, f"{cause} under `keypoints` in the YAML", "labels.unread"))
        elif len(rows) > 1 or keypoints[rows[0]][slots[point.name] + 2]:
            cause = f"{what} fits several objects, or its object has it twice. Give each object a group of its own"
            problems.append(Problem("", None, cause, "labels.syntax", fatal=True))
        else:
            slot = slots[point.name]
            keypoints[rows[0]][slot : slot + 3] = point.x, point.y, VISIBLE
    for row, values in keypoints.items():
        objects[row] = objects[row]._replace(keypoints=values)
    return problems


def _holds(corners: Sequence[float], point: Point) -> bool:
    xs = corners[0::2]
    ys = corners[1::2]
    return min(xs) <= point.x <= max(xs) and min(ys) <= point.y <= max(ys)
