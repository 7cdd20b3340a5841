"""The objects of one record, from whatever lists, arrays or tensors hold them."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ...io.images import Size
from ...samples.masks import encode_rle
from ...structures.geometry import enclosing_boxes
from ...structures.rectangles import rectangle_corners
from .fields import BadField
from .options import BOX_FORMATS, Options
from .pictures import to_array

T = TypeVar("T")
Fields = dict[str, Any]
_BOX = struct.Struct("4f")
_MOST_RADIANS = 2 * np.pi + 1e-3


@dataclass(slots=True)
class Shapes:
    """N objects, in the record's own coordinates. As bytes, a million records' boxes cost no garbage collection."""

    boxes: bytes = b""  # (N, 4) float32 xyxy
    corners: NDArray[np.float32] | None = None  # (N, 4, 2)
    keypoints: NDArray[np.float32] | None = None  # (N, K, 3)
    polygons: list[list[NDArray[np.float32]]] | None = None  # each object's (P, 2) rings
    rles: list[str] | None = None
    size: Size | None = None  # that of its masks


def parsed(fields: Fields, field: str, parse: Callable[..., T], *arguments: Any) -> T:
    """Return what `parse` makes of a field that must be there."""
    if fields.get(field) is None:
        raise BadField(field, "is missing")
    try:
        return parse(fields[field], *arguments)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        cause = str(error).rstrip(".")
        is_ours = cause.startswith(("has ", "holds ", "is ", "must "))
        raise BadField(field, cause if is_ours else f"cannot be read ({cause})") from None


def as_list(value: Any) -> list[Any]:
    """Return one value for each object."""
    if type(value) is list:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def check_count(field: str, found: int, count: int) -> None:
    """Raise unless a field has an entry for each of `count` objects."""
    if found != count:
        raise BadField(field, f"has {found} entries, but `labels` has {count}")


def _rows(value: Any, *shapes: tuple[int, ...]) -> NDArray[np.float32]:
    """Return (N, ...) numbers, whose rows have one of `shapes`."""
    array = to_array(value).astype(np.float32)
    if array.shape[:1] == (0,):
        return array.reshape(0, *shapes[0])
    if array.shape[1:] not in shapes:
        expected = " or ".join(f"(N, {', '.join(map(str, shape))})" for shape in shapes)
        raise ValueError(f"has the shape {array.shape}, and not {expected}")
    return array


def _boxes(value: Any, box_format: str | None) -> bytes:
    if type(value) is list and box_format in (None, "xyxy"):
        try:
            return b"".join(starmap(_BOX.pack, value))
        except (struct.error, TypeError):
            pass  # the slower way says what is wrong
    if hasattr(value, "canvas_size"):  # torchvision's boxes know their format
        box_format = value.format.name.lower()
        if box_format not in BOX_FORMATS:
            raise ValueError(f"holds {value.format.name} boxes, which are for the task obb")
    boxes = _rows(value, (4,))
    if box_format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if box_format in ("xywh", "cxcywh"):
        boxes[:, 2:] += boxes[:, :2]
    return boxes.tobytes()


def detect_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read upright boxes."""
    if not count and fields.get("boxes") is None:
        return Shapes()
    boxes = parsed(fields, "boxes", _boxes, options.box_format)
    if len(boxes) != count * _BOX.size:
        check_count("boxes", len(boxes) // _BOX.size, count)
    return Shapes(boxes)


def _corners(value: Any, options: Options) -> NDArray[np.float32]:
    if hasattr(value, "canvas_size") and value.format.name != "XYXYXYXY":
        raise ValueError(f"holds {value.format.name} boxes; convert them to XYXYXYXY")
    rows = _rows(value, (8,), (4, 2), (5,))
    if rows.shape[1:] != (5,):
        return rows.reshape(-1, 4, 2)
    if options.normalized:
        raise ValueError("has angles, which mean nothing in fractions of an image; give the corners")
    if (np.abs(rows[:, 4]) > _MOST_RADIANS).any():
        raise ValueError("has angles that seem to be degrees; xywhr takes radians, clockwise")
    if (rows[:, 2:4] < 0).any():
        raise ValueError("has a negative width or height")
    return rectangle_corners(rows).astype(np.float32)


def obb_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read oriented boxes, from their corners if there are both."""
    field = "xywhr" if fields.get("boxes") is None and fields.get("xywhr") is not None else "boxes"
    if not count and fields.get(field) is None:
        return Shapes()
    corners = parsed(fields, field, _corners, options)
    check_count(field, len(corners), count)
    return Shapes(enclosing_boxes(corners).tobytes(), corners=corners)


def pose_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read boxes with keypoints. A point that is NaN, or (0, 0) with no visibility, is not labelled."""
    shapes = detect_shapes(fields, count, options)
    if not count and (fields.get("keypoints") is None or not as_list(fields["keypoints"])):
        return shapes
    points = parsed(fields, "keypoints", to_array).astype(np.float32)
    if points.ndim != 3 or points.shape[2] not in (2, 3) or not points.shape[1]:
        raise BadField("keypoints", f"has the shape {points.shape}, and not (N, K, 2) or (N, K, 3)")
    check_count("keypoints", len(points), count)
    field = "keypoints"
    if fields.get("visibility") is not None:
        field = "visibility"
        visibility = parsed(fields, field, to_array)
        if visibility.shape != points.shape[:2] or points.shape[2] == 3:
            raise BadField(field, f"must be {points.shape[:2]}, beside keypoints of only x and y")
        visibility = 2 * visibility if visibility.dtype == bool else visibility
    elif points.shape[2] == 3:
        visibility = points[..., 2]
    else:
        visibility = 2 * (points.any(axis=2) & ~np.isnan(points).any(axis=2))
    if not ((visibility == 0) | (visibility == 1) | (visibility == 2)).all():
        raise BadField(field, "has a visibility other than 0 (not labelled), 1 (hidden) or 2 (visible)")
    shapes.keypoints = np.dstack([points[..., :2], visibility]).astype(np.float32)
    shapes.keypoints[visibility == 0] = 0
    if not np.isfinite(shapes.keypoints).all():
        raise BadField("keypoints", "has a labelled point that is not finite")
    return shapes


def _rings(value: Any) -> list[NDArray[np.float32]]:
    """Return one object's rings, from one polygon or a list of them. Each is (P, 2), or flat x, y, ..."""
    is_one = len(value) and (not np.ndim(value[0]) or np.shape(value[0]) == (2,))
    rings = []
    for part in [value] if is_one or not len(value) else value:
        ring = to_array(part).astype(np.float32)
        is_points = ring.size % 2 == 0 if ring.ndim == 1 else ring.shape[1:] == (2,)
        if not is_points or ring.size < 6 or not np.isfinite(ring).all():
            raise ValueError(
                f"has a polygon of the shape {ring.shape}; each needs 3 or more finite x, y points"
            )
        rings.append(ring.reshape(-1, 2))
    return rings


def _polygon_shapes(value: Any) -> Shapes:
    if isinstance(value, Mapping | str) or any(isinstance(each, Mapping | str) for each in value):
        raise ValueError("must hold lists of numbers")
    polygons = [_rings(each) for each in value]
    boxes = [enclosing_boxes(np.concatenate(rings)[None]).tobytes() for rings in polygons]
    return Shapes(b"".join(boxes), polygons=polygons)


def _mask_shapes(value: Any) -> Shapes:
    shapes = Shapes()
    shapes.rles = []
    for each in value:
        mask = to_array(each)
        if mask.ndim != 2 or shapes.size not in (None, mask.shape[::-1]):
            raise ValueError(f"has a mask of the shape {mask.shape}; all must be the image's (H, W)")
        is_set = np.ascontiguousarray(mask != 0)
        if mask.dtype != bool and (mask[is_set] != mask.max()).any():
            raise ValueError("has a mask of more than two values; give each object one of 0 and 1")
        x, y, width, height = cv2.boundingRect(is_set.view(np.uint8))
        shapes.boxes += _BOX.pack(x, y, x + width, y + height)
        shapes.rles.append(encode_rle(is_set))
        shapes.size = (mask.shape[1], mask.shape[0])
    return shapes


def segment_shapes(fields: Fields, count: int, options: Options) -> Shapes:
    """Read polygons or masks, with the boxes around them unless the record has its own."""
    given = [field for field in ("polygons", "masks") if fields.get(field) is not None]
    if not given and not count:
        return detect_shapes(fields, count, options)
    if len(given) != 1:
        raise BadField("polygons", "or else `masks` must be given, and not both")
    if given == ["masks"] and options.normalized:
        raise BadField("masks", "are pixels, so normalized=True does not fit them")
    shapes = parsed(fields, given[0], _polygon_shapes if given == ["polygons"] else _mask_shapes)
    check_count(given[0], len(shapes.boxes) // _BOX.size, count)
    if fields.get("boxes") is not None:
        shapes.boxes = _boxes_that_fit(detect_shapes(fields, count, options).boxes, shapes.boxes, options)
    return shapes


def _boxes_that_fit(given: bytes, around_masks: bytes, options: Options) -> bytes:
    """Return the `given` boxes, widened to hold their masks. Raises for one that lies elsewhere."""
    own = np.frombuffer(given, np.float32).reshape(-1, 2, 2)
    drawn = np.frombuffer(around_masks, np.float32).reshape(-1, 2, 2)
    sides = drawn[:, 1] - drawn[:, 0]
    slack = sides / 2 + (0.01 if options.normalized else 2)
    is_near = ((own[:, 0] <= drawn[:, 0] + slack) & (own[:, 1] >= drawn[:, 1] - slack)).all(axis=1)
    is_drawn = sides.all(axis=1)
    if (is_drawn & ~is_near).any():
        raise BadField(
            "boxes", "has a box that lies elsewhere than its mask. Check box_format, or leave it out"
        )
    widened = enclosing_boxes(np.concatenate([own, drawn], axis=1))
    return np.where(is_drawn[:, None], widened, drawn.reshape(-1, 4)).tobytes()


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
