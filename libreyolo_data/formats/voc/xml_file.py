"""Pascal VOC annotation files, as VOC itself, CVAT, Roboflow, LabelMe and roLabelImg write them."""

import math
import re
from collections.abc import Sequence
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from ...errors import Problem
from ...io.images import Size
from ...io.stores import ByteStore
from ...structures.geometry import MAX_COORDINATE
from ...structures.rectangles import rectangle_corners, turn_boxes
from ..accounting import unread
from ..labels.annotations import EMPTY, ImageAnnotation, Shape, upright
from ..labels.boxes import LARGEST_NORMALIZED
from ..labels.cycle_collector import collector_paused
from ..text import MAX_LABEL_BYTES, as_utf8, number_or_nan

SIDES = ("xmin", "ymin", "xmax", "ymax")
# 1 and 0: the number of the first pixel, in boxes that include both ends. "edges": boxes are x, y, x + w, y + h.
Origin = Literal[0, 1, "edges"]
_NO_BOX = "an object needs a name, and one bndbox with the numbers xmin, ymin, xmax and ymax"

_SHAPE_TAGS = {"bndbox", "robndbox", "polygon"}
_TAGS_BEYOND_A_BOX = {"robndbox", "polygon", "attributes"}
_NOT_OBJECTS = {"part", "point"}  # VOC's own marks within a person, for its layout and action tasks
_OBJECT_START = re.compile(rb"(?i)<object[\s>]")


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


class XmlFiles:
    """Reads annotation files, each only once."""

    def __init__(
        self, store: ByteStore, origin: Origin | None = None, ignored: frozenset[str] = frozenset()
    ) -> None:
        """With no `origin`, each file's writer decides it. Tags that are `ignored` are never reported."""
        self._store = store
        self._origin = origin
        self._ignored = ignored
        self._annotations = {"": EMPTY}  # An image with no file has the empty path.

    def read(self, paths: Sequence[str]) -> list[ImageAnnotation]:
        """Return what each file holds. What is wrong with one is among its problems."""
        new_paths = [path for path in dict.fromkeys(paths) if path not in self._annotations]
        for path, data in zip(new_paths, self._store.read_many(new_paths, MAX_LABEL_BYTES)):
            with collector_paused():
                self._annotations[path] = _Parser(path, self._origin, self._ignored).parse(data)
        return [self._annotations[path] for path in paths]


class _Parser:
    """Collects the objects and problems of one file."""

    def __init__(self, path: str, origin: Origin | None, ignored: frozenset[str]) -> None:
        self._path = path
        self._origin = origin
        self._ignored = ignored
        self._known = _SHAPE_TAGS | _NOT_OBJECTS | ignored
        self._problems: list[Problem] = []

    def parse(self, data: bytes | OSError) -> ImageAnnotation:
        if isinstance(data, OSError):
            self._refuse(f"cannot be read ({data})")
            return ImageAnnotation([], self._problems)
        text = as_utf8(data)
        root = self._root(text)
        if root is None:
            return ImageAnnotation([], self._problems)
        objects = self._objects(root, text)
        self._refuse_shapes_outside_objects(root)
        return ImageAnnotation(objects, self._problems, _recorded_size(root))

    def _refuse(self, cause: str, line: int = 0) -> None:
        self._problems.append(Problem(self._path, line or None, cause, "labels.syntax", fatal=True))

    def _warn(self, cause: str, kind: str, line: int = 0) -> None:
        self._problems.append(Problem(self._path, line or None, cause, kind))

    def _root(self, data: bytes) -> Element | None:
        """Return the `<annotation>`, with all tags in lower case and without namespaces, or None if there is none."""
        body = data.lstrip()  # XML allows nothing before its declaration.
        if not body:  # It may stand for a background image, or be what a failed export left.
            self._warn("is empty, so its image is taken to have no objects", "labels.empty_xml")
            return None
        try:
            root = _parse_xml(body)
        except ParseError as error:
            stripped_lines = data[: -len(body)].count(b"\n")
            self._refuse(f"not valid XML ({error})", stripped_lines + error.position[0])
            return None
        except DefusedXmlException:
            offset = max(data.find(b"<!ENTITY"), 0)
            self._refuse("declares XML entities, which are refused", data.count(b"\n", 0, offset) + 1)
            return None
        except (ValueError, LookupError) as error:
            self._refuse(f"cannot be read ({error})")
            return None
        for tag in {element.tag for element in root.iter()}:
            plain_tag = tag.rpartition("}")[2].lower()
            if plain_tag != tag:
                for element in root.iter(tag):
                    element.tag = plain_tag
        if root.tag != "annotation":
            self._refuse(f"its root is <{root.tag}>, not VOC's <annotation>")
            return None
        return root

    def _objects(self, root: Element, data: bytes) -> list[Shape]:
        origin = _origin_of(root, self._origin)
        elements = root.findall("object")
        tags = {child.tag for element in elements for child in element}
        is_plain = tags.isdisjoint(_TAGS_BEYOND_A_BOX)
        has_unread_tags = self._may_leave_unread(root, tags)
        objects = []
        for element, line in zip(elements, _object_lines(data, len(elements))):
            sides = written_sides(element)
            try:
                shape = read_object(element, sides, origin, line, is_plain)
            except ValueError as error:
                self._refuse(str(error), line)
                continue
            objects.append(shape)
            if origin == 1 and 0 in sides[:2]:
                cause = "a coordinate is 0, but VOC counts from 1; set `voc_origin: 0` if these files do not"
                self._warn(cause, "labels.zero_based", line)
            if has_unread_tags:
                self._account_for_unread_tags(element, shape)
        return objects

    def _may_leave_unread(self, root: Element, object_tags: set[str]) -> bool:
        """Whether any tag in an object or its box is unknown, and named like a shape or an angle."""
        box_tags = {child.tag for box in root.iter("bndbox") for child in box}.difference(SIDES)
        unknown = (object_tags | box_tags) - self._known
        return any(unread.names_a_turn(tag) or unread.names_a_shape(tag) for tag in unknown)

    def _account_for_unread_tags(self, element: Element, shape: Shape) -> None:
        """Refuse an object whose box is turned by a tag that is not read, and report shapes under such tags."""
        in_box = [child for box in element.findall("bndbox") for child in box if child.tag not in SIDES]
        for child in [*element, *in_box]:
            if child.tag in self._known:
                continue
            if unread.names_a_turn(child.tag) and number_or_zero(child.text) and not shape.polygons:
                self._refuse(unread.turn_cause(child.tag), shape.line)
            elif _is_a_shape(child):
                self._warn(unread.shape_cause(child.tag), "labels.unread", shape.line)

    def _refuse_shapes_outside_objects(self, root: Element) -> None:
        for child in root:
            if child.tag == "object" or child.tag in self._ignored:
                continue
            if any(map(_is_a_shape, child.iter())):
                self._refuse(
                    f"<{child.tag}> holds shapes, but only an <object> directly under <annotation> is read. Move them "
                    f"there, or add `ignore_keys: [{child.tag}]` to the dataset's YAML to do without them"
                )


def _object_lines(data: bytes, count: int) -> list[int]:
    """Return the line of each of `count` objects, or zeros if the text has other `<object>` tags too."""
    lines = []
    line = 1
    counted_to = 0
    for match in _OBJECT_START.finditer(data):
        line += data.count(b"\n", counted_to, match.start())
        counted_to = match.start()
        lines.append(line)
    return lines if len(lines) == count else [0] * count


def _parse_xml(body: bytes) -> Element:
    """Parse a file, refusing entities. Those need a `<!`, and without one the fast parser is just as safe."""
    may_declare_entities = b"<!" in body or b"\0" in body  # in UTF-16, a zero byte would come between the two
    return fromstring(body) if may_declare_entities else ElementTree.fromstring(body)


def _origin_of(root: Element, given: Origin | None) -> Origin:
    if given is None:
        return "edges" if _is_from_cvat(root) else 1
    if given == 0 and (_is_from_cvat(root) or _has_fractions(root)):
        return "edges"  # A fraction is a position, and not the number of a pixel.
    return given


def _is_from_cvat(root: Element) -> bool:
    """Whether CVAT or its library Datumaro wrote the file. They write a box's edges, counted from 0."""
    source = [root.findtext(f"source/{tag}", "").strip() for tag in ("database", "annotation", "image")]
    if source == ["Unknown"] * 3:
        return True
    has_attributes = next(root.iter("attributes"), None) is not None  # much quicker than following a path
    return has_attributes and root.find("object/attributes/attribute/name") is not None


def _has_fractions(root: Element) -> bool:
    return any(side % 1 > 0 for element in root.findall("object") for side in written_sides(element))


def _is_a_shape(element: Element) -> bool:
    """Whether a tag is named like a shape and holds several numbers, and so is more than a flag."""
    if not unread.names_a_shape(element.tag):
        return False
    words = re.split(r"[\s,;()\[\]]+", " ".join(element.itertext()))
    return sum(math.isfinite(number_or_nan(word)) for word in words) > 1


def _recorded_size(root: Element) -> Size | None:
    width = number_or_nan(root.findtext("size/width", ""))
    height = number_or_nan(root.findtext("size/height", ""))
    if 0 < width < MAX_COORDINATE and 0 < height < MAX_COORDINATE:
        return int(width), int(height)
    return None
