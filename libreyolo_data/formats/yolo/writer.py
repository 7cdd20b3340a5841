"""Writing YOLO text labels."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Ragged, to_offsets
from ...structures.geometry import Polygons, box_corners, clip_polygons, extents
from ...structures.index import Objects
from ...structures.outlines import Outlines, Rings
from ..writing import BOX_BESIDE_MASK, COMMON_IMAGES, ImageRules, Item, Sink

CANNOT_HOLD = (
    "crowds",
    "second_shape",
    "holes",
    "parts",
    "empty_masks",
    "outside",
    "difficult",
    "attributes",
    BOX_BESIDE_MASK,
)
IMAGES = ImageRules(COMMON_IMAGES, holds_bands=True)
_LONGEST_SIDE = 1.009  # just inside Ultralytics' tolerance of 1%
_IMAGE_SIDES = np.array([[[1, 0, 0], [-1, 0, 1], [0, 1, 0], [0, -1, 1]]])  # a x + b y + c >= 0 inside


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, and return its keys for the dataset's YAML."""
    for item in items:
        sink.save(f"images/{split}/{item.name}", item.data)
        sink.save(f"labels/{split}/{item.stem}.txt", format_rows(item.traced()))
    return {split: f"images/{split}"}


def is_too_far_out(boxes: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return which shapes, given their (N, 4) xyxy extents, would make Ultralytics leave their image out."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sides = boxes[:, 2:] - boxes[:, :2]
    is_refused = (centres < 0) | (centres > 1) | (sides > _LONGEST_SIDE)
    return is_refused[:, 0] | is_refused[:, 1]


def inside_image(polygons: Polygons) -> Polygons:
    """Return the part of each polygon that lies in the image."""
    return clip_polygons(polygons, _IMAGE_SIDES.repeat(len(polygons), axis=0))


def format_rows(objects: Objects) -> str:
    """Return the text of a label file."""
    lines = []
    for label, coordinates in zip(objects.labels.tolist(), row_coordinates(objects)):
        numbers = [f"{value:.7f}".rstrip("0").rstrip(".") for value in coordinates.tolist()]
        lines.append(f"{label} {' '.join(numbers)}\n")
    return "".join(lines)


def row_coordinates(objects: Objects) -> Iterable[NDArray[np.floating]]:
    """Return, for each object, the numbers that follow its class id."""
    if objects.corners is not None:
        return objects.corners.reshape(-1, 8)
    if objects.outlines is not None:
        return _flat_polygons(objects.outlines, objects.boxes)
    top_left = objects.boxes[:, :2].astype(np.float64)
    bottom_right = objects.boxes[:, 2:]
    centres = (top_left + bottom_right) / 2
    sizes = bottom_right - top_left
    columns: list[NDArray[np.floating]] = [centres, sizes]
    if objects.keypoints is not None:
        keypoint_count = objects.keypoints.shape[1]
        columns.append(objects.keypoints.reshape(len(objects), 3 * keypoint_count))
    return np.concatenate(columns, axis=1)


def _flat_polygons(outlines: Outlines, boxes: NDArray[np.float32]) -> list[NDArray[np.floating]]:
    """Return one flat `x, y, ...` polygon per object."""
    polygons = _one_polygon_each(outlines, boxes)
    if is_too_far_out(extents(polygons)).any():
        polygons = inside_image(polygons)
    numbers = polygons.values.ravel()
    offsets = (2 * polygons.offsets).tolist()
    return [numbers[start:end] for start, end in itertools.pairwise(offsets)]


def _one_polygon_each(outlines: Outlines, boxes: NDArray[np.float32]) -> Polygons:
    """Return each outline as a single polygon. An object that has no outline gets its (N, 4) xyxy box."""
    if (outlines.counts == 1).all():
        return outlines.values.points
    polygons = []
    for row, ring_count in enumerate(outlines.counts.tolist()):
        if ring_count:
            polygons.append(_join_rings(outlines[row]))
        else:
            polygons.append(box_corners(boxes[[row]])[0])
    return Ragged(np.concatenate(polygons), to_offsets([len(polygon) for polygon in polygons]))


def _join_rings(rings: Rings) -> NDArray[np.float32]:
    """Return the (P, 2) points of one polygon in which holes are filled, and parts joined by seams of no width."""
    parts = [rings.points[row] for row in np.flatnonzero(~rings.holes).tolist()]
    joined = parts[0]
    for part in parts[1:]:
        # The seam leaves the polygon near the part, goes once around the part, and returns the same way.
        seam_start = np.abs(joined - part.mean(axis=0)).sum(axis=1).argmin()
        seam_end = np.abs(part - joined[seam_start]).sum(axis=1).argmin()
        around_part = np.concatenate([part[seam_end:], part[: seam_end + 1]])
        joined = np.concatenate([joined[: seam_start + 1], around_part, joined[seam_start:]])
    return joined
