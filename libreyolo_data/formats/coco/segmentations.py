"""The `segmentation` of COCO annotations: polygons, or a run-length mask."""

import itertools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ...reading.masks import expand_runs
from ...structures.columns import Ragged, concat, to_offsets
from ...structures.geometry import MAX_COORDINATE
from ...structures.outlines import Outlines, Rings
from .structure import Annotation, Rle

Refuse = Callable[[int, str], None]  # takes an annotation's position, and what is wrong with it
Polygon = Sequence[float]  # x, y, x, y, ... in pixels
_DIGIT = re.compile(rb"\d")
# Annotations whose numbers are Python floats at one time, so that they fit the processor's cache.
_CHUNK = 256
_POLYGONS = msgspec.json.Decoder(tuple[tuple[float, ...], ...] | None)
_ANY_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | Rle | None, strict=False)


class Segmentations(NamedTuple):
    """The segmentations of N annotations."""

    outlines: Outlines  # N rows, which are empty where there is no polygon
    rles: dict[int, str]  # the compressed counts of those that are run lengths, by row


def ignore_refusal(row: int, cause: str) -> None:
    """A `Refuse` for faults that are reported elsewhere, or are of no concern to the task."""


def has_segmentation(annotation: Annotation) -> bool:
    """Whether its `segmentation` holds a number, and so is not `null`, `[]` or `[[]]` with any spacing."""
    return _DIGIT.search(memoryview(annotation.segmentation)) is not None


def is_run_lengths(annotation: Annotation) -> bool:
    """Whether its `segmentation` is a run-length mask."""
    return memoryview(annotation.segmentation)[0] == ord("{")


def read_segmentations(
    texts: Sequence[Raw], sizes: NDArray[np.int32], refuse: Refuse, as_fractions: bool = False
) -> Segmentations:
    """Parse the `segmentation` of N annotations.

    Args:
        texts: The JSON of each.
        sizes: (N, 2) width and height of each one's image.
        as_fractions: Give points as fractions of the image's size, and not in pixels.
    """
    rles: dict[int, str] = {}

    def polygons_of(row: int) -> Sequence[Polygon]:
        try:
            segmentation = _decode(texts[row])
            if not isinstance(segmentation, Rle):
                return segmentation
            width, height = sizes[row].tolist()
            rles[row] = _checked_counts(segmentation, width, height)
        except (msgspec.DecodeError, ValueError) as error:
            refuse(row, f"its segmentation is unusable: {error}")
        return ()

    # A point takes four characters or more, so there is room for all. Pages that stay unused cost nothing.
    points = np.empty((sum(map(len, texts)) // 4 + 1, 2), np.float32)
    filled = 0
    polygons_per_row = [np.zeros(0, np.int64)]
    points_per_polygon = [np.zeros(0, np.int64)]
    for start in range(0, len(texts), _CHUNK):
        rows = range(start, min(start + _CHUNK, len(texts)))
        chunk = _to_columns([polygons_of(row) for row in rows])
        chunk = _usable_polygons(chunk, start, refuse)
        chunk_points = chunk.values.values.reshape(-1, 2).clip(-MAX_COORDINATE, MAX_COORDINATE)
        if as_fractions:
            points_per_row = np.diff(chunk.values.offsets[chunk.offsets]) // 2
            chunk_points /= np.repeat(sizes[rows.start : rows.stop], points_per_row, axis=0)
        points[filled : filled + len(chunk_points)] = chunk_points
        filled += len(chunk_points)
        polygons_per_row.append(chunk.counts)
        points_per_polygon.append(chunk.values.counts // 2)
    polygons = Ragged(points[:filled], to_offsets(concat(points_per_polygon)))
    rings = Rings(polygons, np.zeros(len(polygons), bool))
    return Segmentations(Ragged(rings, to_offsets(concat(polygons_per_row))), rles)


def _decode(text: Raw) -> Sequence[Polygon] | Rle:
    """Return a segmentation, whichever way it is written."""
    try:
        return _POLYGONS.decode(text) or ()  # the usual way, which needs no further look
    except msgspec.DecodeError:
        found: Any = _ANY_SEGMENTATION.decode(text) or []
    if isinstance(found, Rle):
        return found
    if found and isinstance(found[0], float):  # Some tools write one polygon without the outer list.
        found = [found]
    polygons = msgspec.convert(found, list[list[float]])
    # A coordinate that is not finite is put far outside the image, where it is refused like any other.
    return [[value if math.isfinite(value) else MAX_COORDINATE for value in polygon] for polygon in polygons]


def _to_columns(rows: list[Sequence[Polygon]]) -> Ragged[Ragged[NDArray[np.float64]]]:
    """Return the coordinates of each polygon of each row."""
    polygons = list(itertools.chain.from_iterable(rows))
    offsets = to_offsets(list(map(len, polygons)))
    numbers: list[float] = []
    for polygon in polygons:
        numbers += polygon
    # `struct` converts Python floats twice as fast as NumPy does, and a large file has tens of millions.
    coordinates = np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers), np.float64)
    return Ragged(Ragged(coordinates, offsets), to_offsets(list(map(len, rows))))


def _usable_polygons(
    chunk: Ragged[Ragged[NDArray[np.float64]]], first_row: int, refuse: Refuse
) -> Ragged[Ragged[NDArray[np.float64]]]:
    """Refuse polygons with half a point, and leave out those of fewer than three, which enclose nothing."""
    counts = chunk.values.counts
    is_odd = counts % 2 == 1
    is_usable = ~is_odd & (counts >= 6)
    if is_usable.all():
        return chunk
    for row in chunk.owners[is_odd].tolist():
        refuse(first_row + row, "a polygon has an odd number of coordinates")
    return chunk.filter(is_usable)


def _checked_counts(rle: Rle, width: int, height: int) -> str:
    """Return compressed counts that cover the image exactly. pycocotools itself trusts what it is given."""
    if rle.size != (height, width):
        raise ValueError(f"its size is {list(rle.size)}, but the image's is {[height, width]}")
    runs = expand_runs(rle.counts) if isinstance(rle.counts, str) else np.array(rle.counts, np.int64)
    if runs.sum() != width * height or (runs < 0).any():
        raise ValueError(f"its runs cover {runs.sum()} pixels, not {width * height}")
    if isinstance(rle.counts, str):
        return rle.counts
    compressed = coco_mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)
    return compressed["counts"].decode()


def rle_box(counts: str, size: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the (4,) xyxy box in pixels of a run-length mask, whose (2,) `size` is its width and height."""
    width, height = size.tolist()
    x, y, box_width, box_height = coco_mask.toBbox({"size": [height, width], "counts": counts.encode()})
    return np.array([x, y, x + box_width, y + box_height])
