"""Writing YOLO text labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..index import Objects
from ..outlines import Rings
from .export import Item, Sink

CANNOT_HOLD = ("crowds", "holes", "parts", "difficult")


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, and return its keys for the dataset's YAML."""
    for item in items:
        sink.save(f"images/{split}/{item.name}", item.data)
        sink.save(f"labels/{split}/{item.stem}.txt", format_rows(item.traced()))
    return {split: f"images/{split}"}


def format_rows(objects: Objects) -> str:
    """Return the text of a label file."""
    low, high = objects.boxes[:, :2].astype(np.float64), objects.boxes[:, 2:]
    rows: Any = np.concatenate([(low + high) / 2, high - low], axis=1)
    if objects.keypoints is not None:
        rows = [np.append(box, points) for box, points in zip(rows, objects.keypoints)]
    elif objects.corners is not None:
        rows = objects.corners
    elif objects.outlines is not None:
        rows = [_one_ring(objects.outlines[row]) for row in range(len(objects))]
    return "".join(
        " ".join([str(label), *(f"{value:.7f}".rstrip("0").rstrip(".") for value in row.ravel().tolist())])
        + "\n"
        for label, row in zip(objects.labels.tolist(), rows)
    )


def _one_ring(rings: Rings) -> np.ndarray:
    """Fill holes, and join parts by seams of no width."""
    ring, *others = (rings.points[row] for row in np.flatnonzero(~rings.holes).tolist())
    for part in others:
        here = np.abs(ring - part.mean(axis=0)).sum(axis=1).argmin()
        there = np.abs(part - ring[here]).sum(axis=1).argmin()
        ring = np.concatenate([ring[: here + 1], part[there:], part[: there + 1], ring[here:]])
    return ring
