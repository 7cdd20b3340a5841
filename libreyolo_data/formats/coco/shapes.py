"""The shapes of COCO annotations, in pixels: polygons, run lengths, keypoints and oriented boxes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import msgspec
import numpy as np
import simdjson
from msgspec import Raw
from pycocotools import mask as coco_mask

from ...samples.masks import decode_rle, expand_runs
from ...structures.columns import Ragged, concat, to_offsets
from ...structures.outlines import Outlines, Rings, all_points
from ...structures.rectangles import rectangle_corners
from .structure import Annotation, Rle

Refuse = Callable[[int, str], None]  # an annotation's position, and what is wrong with it
_DIGIT = re.compile(rb"\d")
_CHUNK = 1024  # annotations parsed at once, which then fit the processor's cache
_OPEN, _CLOSE, _COMMA = b"[],"
_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | Rle | None, strict=False)
_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)


def has_segmentation(annotation: Annotation) -> bool:
    """Whether its `segmentation` holds a number, and so is not `null`, `[]` or `[[]]` with any spacing."""
    return _DIGIT.search(memoryview(annotation.segmentation)) is not None


def is_run_lengths(annotation: Annotation) -> bool:
    """Whether its `segmentation` is a run-length mask."""
    return memoryview(annotation.segmentation)[0] == ord("{")


def read_segmentations(
    texts: Sequence[Raw], sizes: np.ndarray, refuse: Refuse, units: np.ndarray | None = None
) -> tuple[Outlines, dict[int, str]]:
    """Return each annotation's polygons, divided by its `units`, and the run lengths of those that have them."""
    rles: dict[int, str] = {}

    def as_polygons(row: int) -> bytes:
        """Return the JSON of a list of polygons, whichever way the segmentation is written."""
        try:
            found: Any = _SEGMENTATION.decode(texts[row]) or []
            if isinstance(found, Rle):
                rles[row] = _checked_counts(found, *sizes[row].tolist())
                return b"[]"
            # Some tools write one polygon without the outer list.
            rings = msgspec.convert(
                [found] if found and isinstance(found[0], float) else found, list[list[float]]
            )
            return msgspec.json.encode([ring for ring in rings if ring]).replace(b"null", b"1e30")
        except (msgspec.DecodeError, ValueError) as error:
            refuse(row, f"its segmentation is unusable: {error}")
            return b"[]"

    # Room for as many points as the text could hold. Pages that stay unused cost nothing.
    points, used = np.empty((sum(map(len, texts)) // 4 + 1, 2), np.float32), 0
    ring_counts, point_counts, parser = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], simdjson.Parser()
    for start in range(0, len(texts), _CHUNK):
        chunk = enumerate(texts[start : start + _CHUNK], start)
        found = _parse(
            [text if memoryview(text)[0] == _OPEN else as_polygons(row) for row, text in chunk], parser
        )
        found = found or _parse(
            [as_polygons(row) for row in range(start, min(start + _CHUNK, len(texts)))], parser
        )
        assert found is not None
        counts = found.values.counts
        if not (usable := (counts % 2 == 0) & (counts >= 6)).all():  # one or two points enclose nothing
            for row in found.owners[counts % 2 == 1].tolist():
                refuse(start + row, "a polygon has an odd number of coordinates")
            found = found.filter(usable)
        each = np.diff(found.values.offsets[found.offsets]) // 2
        scale = 1 if units is None else np.repeat(units[start : start + _CHUNK], each, axis=0)
        points[used : used + each.sum()] = found.values.values.reshape(-1, 2).clip(-1e9, 1e9) / scale
        used += each.sum()
        ring_counts.append(found.counts)
        point_counts.append(found.values.counts // 2)
    polygons = Ragged(points[:used], to_offsets(concat(point_counts)))
    return Ragged(Rings(polygons, np.zeros(len(polygons), bool)), to_offsets(concat(ring_counts))), rles


def _parse(texts: list[Any], parser: Any) -> Ragged[Ragged[np.ndarray]] | None:
    """Return the numbers of each ring of each object, or None unless all texts are lists of lists of numbers.

    simdjson gives the numbers without making a Python float of each, and the brackets say how they group.
    """
    text = b"[%b]" % b",".join(texts)
    try:
        numbers = np.frombuffer(parser.parse(text).as_buffer(of_type="d"))
    except (TypeError, ValueError, RuntimeError):
        return None
    codes = np.frombuffer(text, np.uint8)
    brackets = np.flatnonzero((codes == _OPEN) | (codes == _CLOSE))
    opens = codes[brackets] == _OPEN
    depths = np.cumsum(np.where(opens, 1, -1))
    rings = np.flatnonzero(opens & (depths == 3))
    counts = np.diff(np.searchsorted(np.flatnonzero(codes == _COMMA), brackets))[rings] + 1
    if depths.max() > 3 or counts.sum() != len(numbers):
        return None
    firsts = np.searchsorted(rings, np.append(np.flatnonzero(opens & (depths == 2)), len(brackets)))
    return Ragged(Ragged(numbers, to_offsets(counts)), firsts)


def _checked_counts(rle: Rle, width: int, height: int) -> str:
    """Return compressed counts that cover the image exactly. pycocotools itself trusts what it is given."""
    if rle.size != (height, width):
        raise ValueError(f"its size is {list(rle.size)}, but the image's is {[height, width]}")
    runs = expand_runs(rle.counts) if isinstance(rle.counts, str) else np.array(rle.counts, np.int64)
    if runs.sum() != width * height or (runs < 0).any():
        raise ValueError(f"its runs cover {runs.sum()} pixels, not {width * height}")
    if isinstance(rle.counts, str):
        return rle.counts
    return coco_mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)[
        "counts"
    ].decode()


def rle_box(counts: str, width: int, height: int) -> np.ndarray:
    """Return the xyxy box of a run-length mask."""
    x, y, w, h = coco_mask.toBbox({"size": [height, width], "counts": counts.encode()})
    return np.array([x, y, x + w, y + h])


def read_keypoints(
    annotations: Sequence[Annotation], count: int, refuse: Refuse, expected: Callable[[int], int]
) -> np.ndarray:
    """Return (N, K, 3) points. An object with none keeps all of them unlabelled."""
    points: np.ndarray = np.zeros((len(annotations), count * 3), np.float32)
    for row, annotation in enumerate(annotations):
        try:
            numbers = _NUMBERS.decode(annotation.keypoints) or []
        except msgspec.ValidationError as error:
            refuse(row, f"its keypoints are unusable: {error}")
            continue
        if len(numbers) in (0, 3 * count, 3 * min(expected(annotation.category_id), count)):
            points[row, : len(numbers)] = numbers
        else:
            refuse(row, f"it has {len(numbers)} keypoint values, not {3 * count}")
    points = points.reshape(-1, count, 3)
    for row in np.flatnonzero(~np.isin(points[..., 2], (0, 1, 2)).all(axis=1)).tolist():
        refuse(row, "a keypoint's visibility is not 0, 1 or 2")
    points[points[..., 2] == 0] = 0
    for row in np.flatnonzero(~np.isfinite(points).all(axis=(1, 2))).tolist():
        refuse(row, "a labelled keypoint is not at a finite position")
    return points


def read_corners(
    annotations: Sequence[Annotation], of_boxes: np.ndarray, sizes: np.ndarray, refuse: Refuse
) -> np.ndarray:
    """Return (N, 4, 2) corners from `obb`, else from around the segmentation, else those `of_boxes`."""
    corners = of_boxes.astype(np.float32)
    outlines, rles = read_segmentations([each.segmentation for each in annotations], sizes, refuse)
    points = all_points(outlines)
    for row, annotation in enumerate(annotations):
        if annotation.obb and len(annotation.obb) == 8:
            corners[row] = np.reshape(annotation.obb, (4, 2))
        elif annotation.obb and len(annotation.obb) == 5:
            corners[row] = rectangle_corners(np.array([annotation.obb]))[0]
        elif annotation.obb:
            refuse(row, f"`obb` has {len(annotation.obb)} values, not 8 corners or cx, cy, w, h, radians")
        else:
            around = points[row]
            if row in rles:
                around = decode_rle(rles[row], int(sizes[row, 1])).traced().points.values
            if len(around):
                corners[row] = cv2.boxPoints(cv2.minAreaRect(around))
    return corners
