"""Writing YOLO text labels."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Ragged, to_offsets
from ...structures.geometry import Polygons, box_corners, clip_polygons, extents
from ...structures.index import Objects
from ...structures.outlines import Rings
from ..common.writing import COMMON_IMAGES, ImageRules, Item, Sink

CANNOT_HOLD = (
    "crowds",
    "second_shape",
    "holes",
    "parts",
    "empty_masks",
    "outside",
    "difficult",
    "attributes",
)
IMAGES = ImageRules(COMMON_IMAGES)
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
    rows: Any
    if objects.corners is not None:
        rows = objects.corners.reshape(-1, 8)
    elif objects.outlines is not None:
        rows = _polygons(objects)
    else:
        low = objects.boxes[:, :2].astype(np.float64)
        high = objects.boxes[:, 2:]
        columns = [(low + high) / 2, high - low]
        if objects.keypoints is not None:
            columns.append(objects.keypoints.reshape(len(objects), 3 * objects.keypoints.shape[1]))
        rows = np.concatenate(columns, axis=1)
    lines = []
    for label, row in zip(objects.labels.tolist(), rows):
        numbers = [f"{value:.7f}".rstrip("0").rstrip(".") for value in row.tolist()]
        lines.append(f"{label} {' '.join(numbers)}\n")
    return "".join(lines)


def _polygons(objects: Objects) -> list[NDArray[np.floating]]:
    """Return one flat `x, y, ...` polygon per object."""
    outlines = objects.outlines
    assert outlines is not None
    polygons = outlines.values.points
    if (outlines.counts != 1).any():
        rings = [
            _one_ring(outlines[row]) if count else box_corners(objects.boxes[[row]])[0]
            for row, count in enumerate(outlines.counts.tolist())
        ]
        polygons = Ragged(np.concatenate(rings), to_offsets([len(ring) for ring in rings]))
    if is_too_far_out(extents(polygons)).any():
        polygons = inside_image(polygons)
    numbers = polygons.values.ravel()
    return [numbers[start:end] for start, end in itertools.pairwise((2 * polygons.offsets).tolist())]


def _one_ring(rings: Rings) -> np.ndarray:
    """Fill holes, and join parts by seams of no width."""
    ring, *others = (rings.points[row] for row in np.flatnonzero(~rings.holes).tolist())
    for part in others:
        here = np.abs(ring - part.mean(axis=0)).sum(axis=1).argmin()
        there = np.abs(part - ring[here]).sum(axis=1).argmin()
        ring = np.concatenate([ring[: here + 1], part[there:], part[: there + 1], ring[here:]])
    return ring
