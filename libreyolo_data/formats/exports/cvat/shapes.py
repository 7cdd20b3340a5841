"""The labels that a CVAT file declares, and the shapes that it draws with them."""

import re
from xml.etree.ElementTree import Element

import numpy as np

from ....io.images import Size
from ....io.images.headers import MAX_PIXELS
from ....structures.index import Skeleton
from ...labels.annotations import ImageAnnotation, Shape, around
from ...labels.skeleton import mirror_by_name
from .. import drawn_shapes
from ..drawings import OCCLUDED, SHAPE_ERRORS, VISIBLE, add_shape, unreadable
from .elements import line_of


def is_set(value: str | None) -> bool:
    """Whether a flag is on."""
    return value is not None and value.strip().lower() in ("1", "true")


def points_of(element: Element) -> list[float]:
    """Return flat `x, y, ...` of an attribute such as `points="1,2;3,4"`."""
    return list(map(float, element.attrib["points"].strip("; ").replace(";", ",").split(",")))


class Labels:
    """A file's classes in order, and the names of the points of those that are skeletons."""

    def __init__(self, order: tuple[str, ...] = ()) -> None:
        """A skeleton whose first point is in `order` takes its positions from there."""
        self.classes: list[str] = []
        self.points: dict[str, dict[str, int]] = {}  # by class, the position of each point
        self._order = order
        self._drawings: dict[str, str] = {}  # by class, its skeleton as SVG

    def declare(self, elements: list[Element]) -> None:
        """Take in `<label>` elements. One with a parent is a point of that skeleton."""
        for label in elements:
            name = label.findtext("name", "").strip()
            if parent := label.findtext("parent", "").strip():
                self.position(parent, name)
            elif name:
                self.classes.append(name)
                self._drawings[name] = label.findtext("svg", "")

    def position(self, skeleton: str, point: str) -> int:
        """Return a point's position in its skeleton. One that is new comes last."""
        if skeleton not in self.points:
            known = self._order if point in self._order else ()
            self.points[skeleton] = {name: position for position, name in enumerate(known)}
        positions = self.points[skeleton]
        return positions.setdefault(point, len(positions))

    def skeleton(self) -> Skeleton | None:
        """Return the one skeleton that serves all classes, if any has points."""
        by_class = {name: tuple(points) for name, points in self.points.items()}
        if not by_class:
            return None
        if len(set(by_class.values())) > 1:
            return Skeleton(max(map(len, by_class.values())), names_by_class=tuple(by_class.items()))
        first, names = next(iter(by_class.items()))
        return Skeleton(len(names), mirror_by_name(names), names, self._limbs(first))

    def _limbs(self, name: str) -> tuple[tuple[int, int], ...]:
        tags = self._drawings.get(name, "").split("<")
        parts = [dict(re.findall(r'\sdata-([\w-]{1,20})="([^"]*)"', tag)) for tag in tags]
        positions = self.points[name]
        nodes = [part for part in parts if "node-id" in part and part.get("label-name") in positions]
        number_of = {node["node-id"]: positions[node["label-name"]] + 1 for node in nodes}
        ends = [(part.get("node-from"), part.get("node-to")) for part in parts]
        return tuple((number_of[a], number_of[b]) for a, b in ends if a in number_of and b in number_of)


def draw(elements: list[Element], drawing: ImageAnnotation, labels: Labels) -> None:
    """Add the shapes and tags of one frame to `drawing`, from the back to the front."""
    if len({element.get("z_order") for element in elements}) > 1:
        elements = sorted(elements, key=_layer)
    for element in elements:
        line = line_of(element)
        name = element.get("label", "").strip()
        try:
            if element.tag == "tag":
                drawing.tags.append(element.attrib["label"].strip())
            elif shape := _shape(element, name, line, drawing, labels):
                group = element.get("group_id") or "0"
                add_shape(
                    drawing,
                    _with_flags(shape, element) if len(element) else shape,
                    None if group == "0" else group,
                )
            else:
                drawing.pass_over(f"the <{element.tag}> {name!r}", line)
        except SHAPE_ERRORS as error:
            drawing.refuse(unreadable(f"the <{element.tag}> {name!r}", error), line, "objects")


def _layer(element: Element) -> int:
    written = element.get("z_order", "0")
    return int(written) if re.fullmatch(r"-?\d{1,9}", written) else 0


def _shape(element: Element, name: str, line: int, drawing: ImageAnnotation, labels: Labels) -> Shape | None:
    """Return the object of an element, or None if it is of a kind that no task holds."""
    values = element.attrib
    degrees = float(values["rotation"] or 0) if "rotation" in values else 0
    if element.tag == "box":
        sides = float(values["xtl"]), float(values["ytl"]), float(values["xbr"]), float(values["ybr"])
        return drawn_shapes.box(name, sides, degrees, None, line)
    if element.tag == "polygon":
        return drawn_shapes.polygon(name, points_of(element), line)
    if element.tag == "ellipse":
        centre = float(values["cx"]), float(values["cy"])
        return drawn_shapes.ellipse(name, centre, (float(values["rx"]), float(values["ry"])), degrees, line)
    if element.tag == "mask":
        return _mask(values, name, line, drawing.size)
    if element.tag == "skeleton":
        return _skeleton(element, name, line, drawing, labels)
    return None


def _mask(values: dict[str, str], name: str, line: int, size: Size | None) -> Shape:
    """The runs go along the rows of the mask's own box, and start with clear pixels."""
    left, top, width, height = (int(float(values[key])) for key in ("left", "top", "width", "height"))
    runs = [int(run) for run in values["rle"].split(",")]
    total = sum(runs)
    if total == (width + 1) * (height + 1):  # the first releases with masks wrote both sides one too short
        width += 1
        height += 1
    if total != width * height or total > MAX_PIXELS or min(*runs, width, height) < 0:
        raise ValueError(f"its runs cover {total:,} pixels, but it is {width}x{height}")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return drawn_shapes.painted(name, patch, (left, top), size, line)


def _skeleton(element: Element, name: str, line: int, drawing: ImageAnnotation, labels: Labels) -> Shape:
    points = element.findall("points")
    slots = [3 * labels.position(name, point.get("label", "").strip()) for point in points]
    if len(set(slots)) < len(slots):
        drawing.refuse(f"two points of the <skeleton> {name!r} have the same label", line, "keypoints")
    keypoints = [0.0] * (max(slots, default=0) + 3)
    shown = []
    for slot, point in zip(slots, points):
        if not is_set(point.get("outside")):
            x, y = points_of(point)
            keypoints[slot : slot + 3] = x, y, OCCLUDED if is_set(point.get("occluded")) else VISIBLE
            shown += [x, y]
    drawn_shapes.require_finite(shown)
    return Shape(name, around([shown or [0, 0]]), line=line, keypoints=keypoints)


def _with_flags(shape: Shape, element: Element) -> Shape:
    """Return `shape` with what the attributes `difficult` and `is_crowd` say."""
    flags = {each.get("name", "").lower() for each in element.findall("attribute") if is_set(each.text)}
    return shape._replace(
        difficult="difficult" in flags, is_crowd=not flags.isdisjoint({"is_crowd", "iscrowd"})
    )
