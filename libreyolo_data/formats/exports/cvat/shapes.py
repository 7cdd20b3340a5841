"""The labels that a CVAT file declares, and the shapes and tracks that it draws with them.

The XML is read piece by piece, since the whole tree would be ten times the file's size.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from ....errors import LabelError
from ....io.images import Size
from ....io.images.headers import MAX_PIXELS
from ....structures.index import Skeleton
from ...labels.annotations import ImageAnnotation, Shape, around
from ...labels.skeleton import mirror_by_name
from .. import drawings
from ..drawings import OCCLUDED, SHAPE_ERRORS, VISIBLE, add_shape, unreadable

MAX_FRAMES = 1_000_000  # of one video, and between two keyframes
_MOVING = ("xtl", "ytl", "xbr", "ybr", "cx", "cy", "rx", "ry")

LINE = "#line"  # no attribute in a file can have this name
_CHUNK = 1 << 15


def is_set(value: str | None) -> bool:
    """Whether a flag is on."""
    return value is not None and value.strip().lower() in ("1", "true")


def points_of(element: Element) -> list[float]:
    """Return flat `x, y, ...` of an attribute such as `points="1,2;3,4"`."""
    return list(map(float, element.attrib["points"].strip("; ").replace(";", ",").split(",")))


class DeclaredLabels:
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


def draw(elements: list[Element], drawing: ImageAnnotation, labels: DeclaredLabels) -> None:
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


def _shape(
    element: Element, name: str, line: int, drawing: ImageAnnotation, labels: DeclaredLabels
) -> Shape | None:
    """Return the object of an element, or None if it is of a kind that no task holds."""
    values = element.attrib
    degrees = float(values["rotation"] or 0) if "rotation" in values else 0
    if element.tag == "box":
        sides = float(values["xtl"]), float(values["ytl"]), float(values["xbr"]), float(values["ybr"])
        return drawings.box(name, sides, degrees, None, line)
    if element.tag == "polygon":
        return drawings.polygon(name, points_of(element), line)
    if element.tag == "ellipse":
        centre = float(values["cx"]), float(values["cy"])
        return drawings.ellipse(name, centre, (float(values["rx"]), float(values["ry"])), degrees, line)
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
    return drawings.painted(name, patch, (left, top), size, line)


def _skeleton(
    element: Element, name: str, line: int, drawing: ImageAnnotation, labels: DeclaredLabels
) -> Shape:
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
    drawings.require_finite(shown)
    return Shape(name, around([shown or [0, 0]]), line=line, keypoints=keypoints)


def _with_flags(shape: Shape, element: Element) -> Shape:
    """Return `shape` with what the attributes `difficult` and `is_crowd` say."""
    flags = {each.get("name", "").lower() for each in element.findall("attribute") if is_set(each.text)}
    return shape._replace(
        difficult="difficult" in flags, is_crowd=not flags.isdisjoint({"is_crowd", "iscrowd"})
    )


def frame_range(task: Element, step: int) -> range:
    """Return the numbers of a task's frames, or none if it does not say."""
    first = task.findtext("start_frame", "").strip()
    last = task.findtext("stop_frame", "").strip()
    if not re.fullmatch(r"\d{1,9} \d{1,9}", f"{first} {last}"):
        return range(0)
    return range(int(first), int(last) + 1, step)


def shapes_by_frame(track: Element, step: int, frames: range) -> Iterator[tuple[int, Element, bool]]:
    """Yield each frame on which the object shows, its shape there, and whether the file has that shape itself."""
    shapes = {int(shape.attrib["frame"]): shape for shape in _shapes(track)}
    for shape in shapes.values():
        shape.set("label", track.get("label", ""))
        shape.set("group_id", track.get("group_id") or shape.get("group_id", ""))
    numbers = sorted(shapes)
    is_filled_in = not all(is_set(shape.get("keyframe")) for shape in shapes.values())
    for number, following in zip(numbers, [*numbers[1:], None]):
        shape = shapes[number]
        if _is_outside(shape):
            continue
        yield number, shape, True
        if is_filled_in:
            continue  # CVAT has written every frame, so a gap is a deleted one
        if following is None:
            # An object stays until a keyframe ends it. CVAT leaves out that end if it falls on the last frame.
            rest = range(number + step, frames.stop, step) if number in frames else range(0)
            yield from ((later, shape, False) for later in rest if len(rest) > 1)
        elif following - number > MAX_FRAMES:
            raise ValueError(f"its keyframes are over {MAX_FRAMES:,} frames apart")
        else:
            for between in range(number + step, following, step):
                share = (between - number) / (following - number)
                yield between, _interpolated(shape, shapes[following], share), False


def _shapes(track: Element) -> list[Element]:
    """Return a track's shapes. Older releases give each point of a skeleton a track inside the skeleton's."""
    inner_tracks = track.findall("track")
    if not inner_tracks:
        return [shape for shape in track if shape.tag != "attribute"]
    points_on = defaultdict(list)
    for inner in inner_tracks:
        for point in inner.findall("points"):
            point.set("label", inner.get("label", ""))
            points_on[point.attrib["frame"]].append(point)
    skeletons = []
    for points in points_on.values():
        skeletons.append(
            Element("skeleton", {key: points[0].get(key, "") for key in ("frame", "keyframe", LINE)})
        )
        skeletons[-1].extend(points)
    return skeletons


def _is_outside(shape: Element) -> bool:
    if shape.tag == "skeleton" and all(is_set(point.get("outside")) for point in shape.findall("points")):
        return True
    return is_set(shape.get("outside"))


def _interpolated(start: Element, end: Element, share: float) -> Element:
    """Return the shape that lies `share` of the way from one keyframe to the next."""

    def mixed(first: float, last: float) -> str:
        return repr(first + share * (last - first))

    if start.tag in ("polygon", "mask") and _outline(start) != _outline(end):
        # CVAT matches the points of two outlines in a way of its own.
        raise ValueError(f"the {start.tag}s between its keyframes are missing. Export it from CVAT again")
    shape = Element(start.tag, start.attrib)
    for key in _MOVING:
        if key in start.attrib:
            shape.set(key, mixed(float(start.attrib[key]), float(end.attrib[key])))
    angle = float(start.get("rotation") or 0)
    shortest_turn = (float(end.get("rotation") or 0) - angle + 180) % 360 - 180
    shape.set("rotation", mixed(angle, angle + shortest_turn))
    shape.extend(start.findall("attribute"))

    end_points = {point.get("label"): point for point in end.findall("points")}
    for point in start.findall("points"):
        target = end_points.get(point.get("label"), point)
        moved = ",".join(map(mixed, points_of(point), points_of(target)))
        shape.append(Element("points", point.attrib, points=moved))
    return shape


def _outline(shape: Element) -> list[str | None]:
    return [shape.get(key) for key in ("points", "rle", "left", "top", "width")]


def line_of(element: Element) -> int:
    """Return the line on which an element starts."""
    return int(element.attrib[LINE])


def top_elements(path: str, text: str) -> Iterator[Element]:
    """Yield each element in `<annotations>`, with its names in lower case. ElementTree's parser keeps no lines."""
    body = text.lstrip()  # XML allows nothing before its declaration.
    lines_before = text.count("\n", 0, len(text) - len(body))
    builder = TreeBuilder()
    document = builder.start("document", {})
    names: dict[str, str] = {}  # of all tags and attributes so far
    parser = expat.ParserCreate(intern=names)

    def start(tag: str, attributes: dict[str, Any]) -> None:
        attributes[LINE] = lines_before + parser.CurrentLineNumber
        builder.start(tag, attributes)

    def refuse_entity(*_: object) -> None:
        line = lines_before + parser.CurrentLineNumber
        raise LabelError(f"{path}:{line}: declares XML entities, which are refused.", "labels.syntax")

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity

    position = 0
    is_last = False
    while not is_last:
        # A tag that is cut off is parsed again from its start, so a long one must not be cut often.
        cut = body.find("<", position + _CHUNK)
        is_last = cut < 0
        try:
            parser.Parse(body[position:] if is_last else body[position:cut], is_last)
        except expat.ExpatError as error:
            cause = f"not valid XML ({expat.ErrorString(error.code)}). Export it from CVAT again."
            raise LabelError(f"{path}:{lines_before + error.lineno}: {cause}", "labels.syntax") from None
        position = cut
        for root in document:
            if root.tag.lower() != "annotations":
                raise LabelError(
                    f"{path}: its root is <{root.tag}>, not CVAT's <annotations>.", "labels.syntax"
                )
            finished = root[:] if is_last else root[:-1]
            del root[: len(finished)]
            if finished and not "".join(names).islower():
                _to_lower_case(finished)
            yield from finished


def _to_lower_case(tops: list[Element]) -> None:
    for top in tops:
        for element in top.iter():
            element.tag = element.tag.lower()
            element.attrib = {name.lower(): value for name, value in element.items()}
