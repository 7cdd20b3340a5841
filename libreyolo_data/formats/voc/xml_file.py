"""One Pascal VOC annotation file, with what CVAT, Roboflow, LabelMe and roLabelImg add to the format."""

import math
import re
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from ...errors import Problem
from ...structures.rectangles import rectangle_corners, turn_boxes
from ..accounting import unread
from ..common.named import EMPTY, Document, Named
from ..common.number_rows import number_or_nan, read_bytes

SIDES = ("xmin", "ymin", "xmax", "ymax")
# 1 and 0: the number of the first pixel, in boxes that include both ends. "edges": boxes are x, y, x + w, y + h.
Origin = Literal[0, 1, "edges"]
_READ = {"bndbox", "robndbox", "polygon"}
_NOT_OBJECTS = {"part", "point"}  # VOC's own marks within a person, for its layout and action tasks


def parse(path: str, origin: Origin | None = None, ignored: frozenset[str] = frozenset()) -> Document:
    """Read the file at `path`. With no `origin`, the file's writer decides. `ignored` tags are of no concern."""
    if not path:
        return EMPTY
    document = Document([], [])

    def report(cause: str, line: int | None = None, kind: str = "labels.syntax") -> Document:
        document.problems.append(Problem(path, line, cause, kind, kind == "labels.syntax"))
        return document

    try:
        data = read_bytes(path)
        body = data.lstrip()
        if not body:  # it may stand for a background image, or be what a failed export left
            return report("is empty, so its image is taken to have no objects", kind="labels.empty_xml")
        root = fromstring(body)
    except ParseError as error:
        return report(f"not valid XML ({error})", error.position[0] + data[: -len(body)].count(b"\n"))
    except DefusedXmlException:
        return report(
            "declares XML entities, which are refused",
            data[: max(data.find(b"<!ENTITY"), 0)].count(b"\n") + 1,
        )
    except (OSError, ValueError, LookupError) as error:
        return report(f"cannot be read ({error})")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        return report(f"its root is <{root.tag}>, not VOC's <annotation>")

    objects, starts = (
        root.findall("object"),
        [found.start() for found in re.finditer(rb"(?i)<object[\s>]", data)],
    )
    lines = np.cumsum([data.count(b"\n", a, b) for a, b in zip([0, *starts], starts)]) + 1
    if origin is None:
        origin = "edges" if _is_from_cvat(root) else 1
    elif origin == 0 and (_is_from_cvat(root) or _has_fractions(root)):
        origin = "edges"  # a fraction is a position, and not the number of a pixel
    for element, line in zip(objects, lines.tolist() if len(lines) == len(objects) else [0] * len(objects)):
        try:
            named = _read_object(element, origin, line)
        except ValueError as error:
            report(str(error), line or None)
            continue
        document.objects.append(named)
        if origin == 1 and 0 in _sides(element)[:2]:
            cause = "a coordinate is 0, but VOC counts from 1; set `voc_origin: 0` if these files do not"
            report(cause, line or None, "labels.zero_based")
        for child in _unknown_children(element, ignored):
            if unread.names_a_turn(child.tag) and _number(child.text) and not named.polygons:
                report(unread.turn_cause(child.tag), line or None)
            elif unread.names_a_shape(child.tag) and _holds_coordinates(child):
                report(unread.shape_cause(child.tag), line or None, "labels.unread")
    for child in root:
        is_other = child.tag != "object" and child.tag not in ignored
        if is_other and any(
            unread.names_a_shape(each.tag) and _holds_coordinates(each) for each in child.iter()
        ):
            report(
                f"<{child.tag}> holds shapes, but only an <object> directly under <annotation> is read. Move them "
                f"there, or add `ignore_keys: [{child.tag}]` to the dataset's YAML to do without them"
            )
    width, height = (number_or_nan(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
    return document._replace(size=(int(width), int(height)) if 0 < width < 1e9 and 0 < height < 1e9 else None)


def _is_from_cvat(root: Element) -> bool:
    """Whether CVAT or its library Datumaro wrote the file. They write a box's edges, counted from 0."""
    source = [root.findtext(f"source/{tag}", "").strip() for tag in ("database", "annotation", "image")]
    return source == ["Unknown"] * 3 or root.find("object/attributes/attribute/name") is not None


def _has_fractions(root: Element) -> bool:
    return any(side % 1 > 0 for element in root.findall("object") for side in _sides(element))


def _numbers(element: Element | None, tags: tuple[str, ...]) -> list[float]:
    return [math.nan if element is None else number_or_nan(element.findtext(tag, "")) for tag in tags]


def _sides(element: Element) -> list[float]:
    return _numbers(element.find("bndbox"), SIDES)


def _number(text: str | None) -> float:
    """Return the finite number that `text` spells, or else 0."""
    number = number_or_nan(text or "")
    return number if math.isfinite(number) else 0


def _unknown_children(element: Element, ignored: frozenset[str]) -> list[Element]:
    """Return what an object and its box hold that is not read."""
    known = _READ | _NOT_OBJECTS | ignored
    in_box = [child for box in element.findall("bndbox") for child in box if child.tag not in SIDES]
    return [child for child in (*element, *in_box) if child.tag not in known]


def _holds_coordinates(element: Element) -> bool:
    """Whether it holds several numbers, and so is more than a flag."""
    words = re.split(r"[\s,;()\[\]]+", " ".join(element.itertext()))
    return sum(math.isfinite(number_or_nan(word)) for word in words) > 1


def _read_object(element: Element, origin: Origin, line: int) -> Named:
    """Return one object in pixels. Raises `ValueError` for one that makes no sense."""
    name = element.findtext("name", "").strip()
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    polygons = [_polygon(polygon) for polygon in element.findall("polygon") if len(polygon)]
    boxes = element.findall("bndbox")
    if name and (turned := element.find("robndbox")) is not None:
        rectangle = _numbers(turned, ("cx", "cy", "w", "h", "angle"))
        if not all(map(math.isfinite, rectangle)) or min(rectangle[2:4]) < 0:
            raise ValueError("a robndbox needs the numbers cx, cy, w, h and angle, and no negative size")
        corners = rectangle_corners(np.array([rectangle])).ravel().tolist()
        return Named(name, corners, difficult, line, polygons, is_turned=True)
    if name and polygons and not boxes:
        points = np.concatenate(polygons).reshape(-1, 2)
        x1, y1 = points.min(axis=0)
        x2, y2 = points.max(axis=0)
    elif name and len(boxes) == 1 and all(map(math.isfinite, sides := _sides(element))):
        x1, y1, x2, y2 = _edges(sides, origin)
    else:
        raise ValueError("an object needs a name, and one bndbox with the numbers xmin, ymin, xmax and ymax")
    if not polygons and (degrees := _cvat_rotation(element)):
        corners = turn_boxes(np.array([[x1, y1, x2, y2]]), np.array([degrees])).ravel().tolist()
        return Named(name, corners, difficult, line, is_turned=True)
    return Named(name, (x1, y1, x2, y1, x2, y2, x1, y2), difficult, line, polygons)


def _edges(sides: list[float], origin: Origin) -> tuple[float, float, float, float]:
    """Return the xyxy box of a bndbox's numbers."""
    x1, y1, x2, y2 = sides
    slack = 0 if origin == "edges" else 1
    if x2 + slack < x1 or y2 + slack < y1:
        raise ValueError("the box has a negative width or height")
    if origin == "edges":
        return x1, y1, x2, y2
    return max(x1 - origin, min(x1, 0)), max(y1 - origin, min(y1, 0)), x2 + 1 - origin, y2 + 1 - origin


def _cvat_rotation(element: Element) -> float:
    """Return the degrees that the box is turned clockwise about its centre."""
    for attribute in element.findall("attributes/attribute"):
        if attribute.findtext("name", "").strip() == "rotation":
            return _number(attribute.findtext("value")) % 360
    return 0


def _polygon(element: Element) -> list[float]:
    """Return x, y, ... from `<x1><y1><x2>...`, or from points that each hold `<x>` and `<y>`."""
    xs, ys = (
        [number_or_nan(each.text or "") for each in element.iter() if each.tag.rstrip("0123456789") == axis]
        for axis in "xy"
    )
    if len(xs) != len(ys) or len(xs) < 3 or not all(map(math.isfinite, xs + ys)):
        raise ValueError("a polygon needs three or more points, as the numbers x1, y1, x2, y2 and so on")
    return [value for point in zip(xs, ys) for value in point]
