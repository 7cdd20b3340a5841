"""The objects of one record, from whatever lists, arrays or tensors hold them.

Only their layout is checked here, and their numbers are packed as float32 bytes. A NumPy call for each record
would take most of the time, so all else is done for all records at once, in `objects.py`.
"""

import contextlib
import struct
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...io.images import Size
from ...reading.masks import encode_rle
from .fields import BadField, Fields, check_count, parsed
from .options import Options
from .pictures import to_array

UNSTATED = float(np.finfo(np.float32).min)  # fills the place of a number that is worked out later
_FLOATS = [struct.Struct(f"{count}f") for count in range(9)]
_BOX = _FLOATS[4]
_NO_BOX = _BOX.pack(*[UNSTATED] * 4)
_GAP = _FLOATS[1].pack(UNSTATED)


@dataclass(slots=True)
class Shapes:
    """N objects, in the record's own coordinates."""

    boxes: bytes = b""  # (N, 4), as `box_format` says
    # (N, 8) corners or padded xywhr, (N, K, 3) keypoints, or the (P, 2) points of all rings
    points: bytes = b""
    keypoint_count: int = 0
    ring_counts: Sequence[int] = ()  # of each object
    point_counts: Sequence[int] = ()  # of each ring
    rles: Sequence[str] = ()
    mask_boxes: bytes = b""  # (N, 4) xyxy around each of `rles`
    size: Size | None = None  # that of its masks


def _packed(rows: Any, width: int, padding: bytes = b"") -> bytes | None:
    """Return lists of `width` numbers as bytes, each followed by `padding`; None if they are anything else."""
    try:
        return padding.join(starmap(_FLOATS[width].pack, rows)) + padding
    except (struct.error, TypeError):
        return None


def _rows(value: Any, *shapes: tuple[int, ...]) -> NDArray[np.float32]:
    """Return (N, ...) numbers, whose rows have one of `shapes`."""
    numbers = to_array(value).astype(np.float32)
    if numbers.shape[:1] == (0,):
        return numbers.reshape(0, *shapes[0])
    if numbers.shape[1:] not in shapes:
        expected = " or ".join(f"(N, {', '.join(map(str, shape))})" for shape in shapes)
        raise ValueError(f"has the shape {numbers.shape}, and not {expected}")
    return numbers


def _check_own_format(value: Any, expected: str) -> None:
    """torchvision's boxes know their format."""
    if hasattr(value, "canvas_size") and value.format.name != expected.upper():
        raise ValueError(f"holds {value.format.name} boxes, where {expected.upper()} is expected")


def _boxes(value: Any, options: Options) -> bytes:
    if type(value) is list and (packed := _packed(value, 4)) is not None:
        return packed
    _check_own_format(value, options.box_format or "xyxy")
    return _rows(value, (4,)).tobytes()


def detect_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read upright boxes."""
    if not count and fields.get("boxes") is None:
        return Shapes()
    boxes = parsed(fields, "boxes", _boxes, options)
    if len(boxes) != count * _BOX.size:
        check_count("boxes", len(boxes) // _BOX.size, count)
    return Shapes(boxes)


def _corners(value: Any) -> bytes:
    if type(value) is list and value and (packed := _packed(value, 8) or _packed(value, 5, 3 * _GAP)):
        return packed
    _check_own_format(value, "xyxyxyxy")
    rows = _rows(value, (8,), (4, 2), (5,))
    return _corners(rows.tolist()) if rows.shape[1:] == (5,) else rows.tobytes()


def obb_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read oriented boxes, from their corners if there are both."""
    field = "xywhr" if fields.get("boxes") is None and fields.get("xywhr") is not None else "boxes"
    if not count and fields.get(field) is None:
        return Shapes()
    corners = parsed(fields, field, _corners)
    check_count(field, len(corners) // _FLOATS[8].size, count)
    return Shapes(_NO_BOX * count, corners)


def _keypoints(value: Any, fields: Fields) -> tuple[bytes, int, int]:
    """Return (N, K, 3) keypoints, N and K."""
    visibility = fields.get("visibility")
    if type(value) is list and value and type(value[0]) is list and value[0] and visibility is None:
        points = list(chain.from_iterable(value))
        packed = _packed(points, 3) or _packed(points, 2, _GAP)
        if packed and len(set(map(len, value))) == 1:
            return packed, len(value), len(value[0])
    given = to_array(value)
    if given.shape[:1] == (0,):
        return b"", 0, 0
    if given.ndim != 3 or given.shape[2] not in (2, 3) or not given.shape[1]:
        raise ValueError(f"has the shape {given.shape}, and not (N, K, 2) or (N, K, 3)")
    keypoints = np.full((*given.shape[:2], 3), UNSTATED, np.float32)
    keypoints[..., : given.shape[2]] = given
    if visibility is not None:
        flags = parsed(fields, "visibility", to_array)
        if given.shape != (*flags.shape, 2):
            raise BadField("visibility", f"must be {given.shape[:2]}, beside keypoints of only x and y")
        keypoints[..., 2] = 2 * flags if flags.dtype == bool else flags
    return keypoints.tobytes(), len(given), given.shape[1]


def pose_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read boxes with keypoints."""
    shapes = detect_shapes(fields, count, options)
    if count or fields.get("keypoints") is not None:
        shapes.points, found, shapes.keypoint_count = parsed(fields, "keypoints", _keypoints, fields)
        check_count("keypoints", found, count)
    return shapes


def _ring(value: Any) -> bytes:
    """Return the points of a polygon, which are (P, 2), OpenCV's (P, 1, 2), or flat x, y, ..."""
    if type(value) is list:
        with contextlib.suppress(TypeError):
            return _packed(value, 2) or array("f", value).tobytes()
    ring = to_array(value)
    if ring.ndim != 1 and ring.shape[1:] not in ((2,), (1, 2)):
        raise ValueError(f"has a polygon of the shape {ring.shape}, and not (P, 2)")
    return ring.astype(np.float32).tobytes()


def _is_one_ring(value: Any) -> bool:
    """Whether an object's outline starts with a number or a point, and not with a polygon."""
    first: Any = value[0] if len(value) else 0
    return type(first) in (int, float) or getattr(first, "ndim", 1) == 0 or len(first) in (1, 2)


def _polygon_shapes(value: Any) -> Shapes:
    rings: list[bytes] = []
    ring_counts = []
    for outline in value:
        if type(outline) is not list and isinstance(outline, Mapping | str):
            raise ValueError("must hold a list of numbers or of points for each object")
        parts = [outline] if _is_one_ring(outline) else outline
        rings += map(_ring, parts)
        ring_counts.append(len(parts))
    point_counts = []
    for ring in rings:
        point_count, rest = divmod(len(ring), _FLOATS[2].size)
        if rest or point_count < 3:
            raise ValueError(f"has a polygon of {len(ring) // 4} numbers; each needs 3 or more x, y points")
        point_counts.append(point_count)
    return Shapes(b"", b"".join(rings), 0, ring_counts, point_counts)


def _mask_shapes(value: Any) -> Shapes:
    rles = []
    boxes = []
    size = None
    for each in value:
        mask = to_array(each)
        if mask.ndim != 2 or size not in (None, mask.shape[::-1]):
            raise ValueError(f"has a mask of the shape {mask.shape}; all must be the image's (H, W)")
        is_set = np.ascontiguousarray(mask != 0)
        if mask.dtype != bool and (mask[is_set] != mask.max()).any():
            raise ValueError("has a mask of more than two values; give each object one of 0 and 1")
        x, y, width, height = cv2.boundingRect(is_set.view(np.uint8))
        boxes.append(_BOX.pack(x, y, x + width, y + height))
        rles.append(encode_rle(is_set))
        size = (mask.shape[1], mask.shape[0])
    return Shapes(ring_counts=[0] * len(rles), rles=rles, mask_boxes=b"".join(boxes), size=size)


def segment_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read polygons or masks, and any boxes beside them."""
    has_masks = fields.get("masks") is not None
    has_polygons = fields.get("polygons") is not None
    if not (count or has_masks or has_polygons):
        return detect_shapes(fields, count, options)
    if has_masks == has_polygons:
        raise BadField("polygons", "or else `masks` must be given, and not both")
    if has_masks and options.normalized:
        raise BadField("masks", "are pixels, so normalized=True does not fit them")
    field = "masks" if has_masks else "polygons"
    shapes = parsed(fields, field, _mask_shapes if has_masks else _polygon_shapes)
    check_count(field, len(shapes.ring_counts), count)
    has_boxes = fields.get("boxes") is not None
    shapes.boxes = detect_shapes(fields, count, options).boxes if has_boxes else _NO_BOX * count
    return shapes


def whole_image_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Stand in for the boxes of classes and segments, which have none."""
    return Shapes(_BOX.pack(0, 0, 1, 1) * count)


SHAPES_OF_TASK = {
    "detect": detect_shapes,
    "segment": segment_shapes,
    "painted": segment_shapes,
    "pose": pose_shapes,
    "obb": obb_shapes,
}
