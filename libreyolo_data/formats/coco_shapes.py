"""The shapes of COCO annotations, in pixels: polygons, run lengths, keypoints and oriented boxes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from ..columns import Ragged, concat, to_offsets
from ..geometry import box_corners
from ..masks import decode_rle
from ..outlines import Outlines, Rings, all_points, trace
from ..rectangles import rectangle_corners
from .coco_json import Annotation, Rle

Refuse = Callable[[int, str], None]  # an annotation's position, and what is wrong with it
_CHUNK = 512  # annotations whose numbers exist as Python floats at one time
_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | Rle | None, strict=False)
_POLYGONS = msgspec.json.Decoder(list[list[float]])
_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)


def read_segmentations(
    annotations: Sequence[Annotation], sizes: np.ndarray, refuse: Refuse
) -> tuple[Outlines, dict[int, str]]:
    """Return each annotation's polygons, and the compressed run lengths of those that have them instead."""
    rles: dict[int, str] = {}

    def unusual(row: int) -> list[list[float]]:
        try:
            found: Any = _SEGMENTATION.decode(annotations[row].segmentation) or []
            if not isinstance(found, Rle):  # some tools write one polygon without the outer list
                return msgspec.convert(
                    [found] if found and isinstance(found[0], float) else found, list[list[float]]
                )
            rles[row] = _checked_counts(found, *sizes[row].tolist())
        except (msgspec.DecodeError, ValueError) as error:
            refuse(row, f"its segmentation is unusable: {error}")
        return []

    def chunks() -> Iterator[Outlines]:
        for start in range(0, max(len(annotations), 1), _CHUNK):
            objects = []
            for row, annotation in enumerate(annotations[start : start + _CHUNK], start):
                try:
                    objects.append(_POLYGONS.decode(annotation.segmentation))
                except msgspec.ValidationError:
                    objects.append(unusual(row))
            yield _outlines(objects, start, refuse)

    return concat(list(chunks())), rles


def _outlines(objects: list[list[list[float]]], start: int, refuse: Refuse) -> Outlines:
    rings = list(itertools.chain.from_iterable(objects))
    counts = np.fromiter(map(len, rings), np.int64, len(rings))
    numbers = Ragged(
        np.fromiter(itertools.chain.from_iterable(rings), np.float32, counts.sum()), to_offsets(counts)
    )
    per_object = Ragged(numbers, to_offsets(list(map(len, objects))))
    if not (usable := (counts % 2 == 0) & (counts >= 6)).all():  # one or two points enclose nothing
        for row in per_object.owners[counts % 2 == 1].tolist():
            refuse(start + row, "a polygon has an odd number of coordinates")
        per_object = per_object.filter(usable)
    points = Ragged(per_object.values.values.reshape(-1, 2), per_object.values.offsets // 2)
    return per_object.holding(Rings(points, np.zeros(len(points), bool)))


def _checked_counts(rle: Rle, width: int, height: int) -> str:
    """Return compressed counts that cover the image exactly. pycocotools itself trusts what it is given."""
    if rle.size != (height, width):
        raise ValueError(f"its size is {list(rle.size)}, but the image's is {[height, width]}")
    runs = _expand(rle.counts) if isinstance(rle.counts, str) else np.array(rle.counts, np.int64)
    if runs.sum() != width * height or (runs < 0).any():
        raise ValueError(f"its runs cover {runs.sum()} pixels, not {width * height}")
    if isinstance(rle.counts, str):
        return rle.counts
    return coco_mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)[
        "counts"
    ].decode()


def _expand(counts: str) -> np.ndarray:
    """Return the run lengths in COCO's string form: signed groups of 5 bits, as steps from two runs back."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if (
        not len(ends)
        or ends[-1] != len(codes) - 1
        or lengths.max() > 7
        or codes.min() < 0
        or codes.max() > 63
    ):
        raise ValueError("`counts` is not a COCO run-length string")
    starts = ends + 1 - lengths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, lengths)), starts)
    runs -= (codes[ends] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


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
    return points


def read_corners(
    annotations: Sequence[Annotation], boxes: np.ndarray, sizes: np.ndarray, refuse: Refuse
) -> np.ndarray:
    """Return (N, 4, 2) corners from `obb`, else from around the segmentation, else from the box."""
    corners = box_corners(boxes).astype(np.float32)
    outlines, rles = read_segmentations(annotations, sizes, refuse)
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
                mask = decode_rle({"size": sizes[row, ::-1].tolist(), "counts": rles[row].encode()})
                around = trace(np.ascontiguousarray(mask)).points.values
            if len(around):
                corners[row] = cv2.boxPoints(cv2.minAreaRect(around))
    return corners
