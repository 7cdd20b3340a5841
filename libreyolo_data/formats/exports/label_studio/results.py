"""The results of a Label Studio annotation. Their coordinates are percentages of the image's sides."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....io.images import Size
from ...labels.annotations import ImageAnnotation, Point, Shape
from .. import drawn_shapes
from ..drawings import SHAPE_ERRORS, add_shape, new_drawing, unreadable

Result = dict[str, Any]
_GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL", "sequence"}
_CHANNELS = 4  # a brush stroke is stored as RGBA


def draw(results: list[Result], where: str) -> ImageAnnotation:
    """Return what an annotation draws. Results with one id are one region, such as a box and its class."""
    sizes = (
        drawn_shapes.image_size(each.get("original_width"), each.get("original_height")) for each in results
    )
    size = next(filter(None, sizes), None)
    drawing = new_drawing(size)
    drawing.is_normalized = size is None
    regions = defaultdict(list)
    for position, result in enumerate(results):
        if result.get("type") == "relation":
            drawing.pass_over(f"a relation in {where}")
        else:
            regions[_region_of(result, position)].append(result)
    targets = {(each.get("to_name"), each.get("item_index")) for each in results if "original_width" in each}
    if len(targets) > 1:
        drawing.refuse(f"the regions of {where} are drawn on several images")
    for region, members in regions.items():
        try:
            _draw_region(drawing, region, members, size, where)
        except SHAPE_ERRORS as error:
            is_point = any(member.get("type") == "keypointlabels" for member in members)
            drawing.refuse(
                unreadable(f"a region of {where}", error), part="keypoints" if is_point else "objects"
            )
    return drawing


def _region_of(result: Result, position: int) -> Hashable:
    value = result.get("value") or {}
    if result.get("id") and "from_name" in result:
        return result.get("copy"), result["id"]
    if "from_name" in result or _GEOMETRY.isdisjoint(value):
        return position
    # JSON-MIN has no ids, and repeats a region's place for each tool that describes it.
    return result.get("copy"), repr(
        [value.get(key) for key in ("x", "y", "width", "height", "points", "rle")]
    )


def _draw_region(
    drawing: ImageAnnotation, region: Hashable, members: list[Result], size: Size | None, where: str
) -> None:
    values = [member["value"] for member in members]
    shaped = [value for value in values if not _GEOMETRY.isdisjoint(value)]
    choices = [choice for value in values for choice in value.get("choices", ())]
    choices += [path[-1] for value in values for path in value.get("taxonomy", ())]
    if not shaped:
        drawing.tags += map(str, choices)
        if not choices:
            drawing.pass_over(f"the {members[0].get('type', 'result')} of {where}")
        return

    classed = [(value, name) for value in shaped for name in _classes(value)]
    if not classed:
        # The class comes from a result without a place, or else from the region's choice.
        names = [name for value in values for name in _classes(value)] or choices
        if not names:
            raise ValueError("it has no class. Give it one in Label Studio")
        classed = [(shaped[0], name) for name in names]
    for value, name in classed:
        if "x" in value and "height" not in value and "radiusX" not in value:
            x, y = _pixels([value["x"], value["y"]], size)
            parent = members[0].get("parentID")
            point = Point(str(name), x, y, (members[0].get("copy"), parent) if parent else None)
            drawing.points = [*drawing.points, point]
        elif shape := _shape(value, str(name), size):
            add_shape(drawing, shape, region if len(classed) == 1 else None)
        else:
            drawing.pass_over(f"the {members[0].get('type', 'shape')} {name!r} of {where}")


def _classes(value: Result) -> list[str]:
    lists = [names for key, names in value.items() if key.endswith("labels")]
    return [name for names in lists for name in ([names] if isinstance(names, str) else names)]


def _pixels(percentages: list[Any], size: Size | None) -> list[float]:
    """Return flat `x, y, ...` in pixels, or as fractions of an image whose size is not recorded."""
    sides = size or (1, 1)
    pixels = [float(number) * sides[axis % 2] / 100 for axis, number in enumerate(percentages)]
    drawn_shapes.require_finite(pixels)
    return pixels


def _shape(value: Result, name: str, size: Size | None) -> Shape | None:
    """Return the object of a region, or None if it is of a kind that no task holds."""
    degrees = float(value.get("rotation") or 0)
    if size is None and (degrees % 360 or "rle" in value):
        raise ValueError("it needs `original_width` and `original_height`")
    if size and "rle" in value:
        return drawn_shapes.painted(name, _brushed(value["rle"], size), (0, 0), size)
    if "points" in value:
        return drawn_shapes.polygon(
            name, _pixels([number for x, y in value["points"] for number in (x, y)], size)
        )
    if "radiusX" in value:
        x, y, across, down = _pixels([value[key] for key in ("x", "y", "radiusX", "radiusY")], size)
        return drawn_shapes.ellipse(name, (x, y), (across, down), degrees)
    if "x" in value:
        x, y, width, height = _pixels([value[key] for key in ("x", "y", "width", "height")], size)
        return drawn_shapes.box(name, (x, y, x + width, y + height), degrees, pivot=(x, y))
    return None


class _Bits:
    """Reads numbers of any width from bytes, with the highest bit first."""

    def __init__(self, data: bytes) -> None:
        self._digits = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}"
        self._position = 0

    def take(self, width: int) -> int:
        start = self._position
        self._position += width
        if self._position > len(self._digits):
            raise ValueError("its `rle` ends early")
        return int(self._digits[start : self._position], 2)


def _brushed(rle: list[int], size: Size) -> NDArray[np.bool_]:
    """Return the (H, W) mask in a brush's `rle`, which packs the image's RGBA values into runs of bits."""
    if not isinstance(rle, list):
        raise ValueError("its `rle` must be a list of bytes")
    bits = _Bits(bytes(rle))
    width, height = size
    count = bits.take(32)
    if count != width * height * _CHANNELS:
        raise ValueError(f"its `rle` has {count // _CHANNELS:,} pixels, but the image is {width}x{height}")
    value_bits = bits.take(5) + 1
    length_bits = [bits.take(4) + 1 for _ in range(4)]
    values = []
    ends = [0]
    while ends[-1] < count:
        is_repeated = bits.take(1)
        length = bits.take(length_bits[bits.take(2)]) + 1
        for run in [length] if is_repeated else [1] * length:
            values.append(bits.take(value_bits))
            ends.append(ends[-1] + run)
    # Alpha is each pixel's last value, and fades out at the stroke's edge.
    pixel_counts = np.diff(np.minimum(ends, count) // _CHANNELS)
    alphas = np.array(values)
    is_set = 2 * alphas > alphas[pixel_counts > 0].max()
    return np.repeat(is_set, pixel_counts).reshape(height, width)
