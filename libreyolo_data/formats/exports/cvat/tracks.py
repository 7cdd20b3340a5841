"""CVAT's tracks: one object's shape on each frame, also on the frames between its keyframes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from .elements import LINE
from .shapes import is_set, points_of

MAX_FRAMES = 1_000_000  # of one video, and between two keyframes
_MOVING = ("xtl", "ytl", "xbr", "ybr", "cx", "cy", "rx", "ry")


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
