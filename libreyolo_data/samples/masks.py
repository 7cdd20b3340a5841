"""Instance masks at an image's own size, from polygons, run lengths or image files."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..errors import LabelError
from ..io.images import Size, decode_values
from ..io.images.colours import instance_values
from ..structures.columns import Ragged, concat, to_offsets
from ..structures.geometry import extents
from ..structures.index import Objects
from ..structures.outlines import MAX_REACH, Outlines, Patch, Rings, rasterise, with_points


def _pixel_points(rings: Rings, size: Size) -> NDArray[np.float64]:
    """Return the (P, 2) points of `rings` in pixels."""
    # The doctor also shows objects that no dataset accepts, and drawing trusts its input.
    points = rings.points.values.astype(np.float64)
    return np.where(np.isnan(points), 0, points.clip(-MAX_REACH, MAX_REACH)) * size


def pixel_polygons(rings: Rings, size: Size) -> list[list[float]]:
    """Return flat `x, y, ...` lists in pixels. Rounding undoes float32's error, so COCO's numbers come back."""
    numbers = _pixel_points(rings, size).round(3).ravel().tolist()
    return [numbers[start:end] for start, end in itertools.pairwise((2 * rings.points.offsets).tolist())]


def expand_runs(counts: str) -> np.ndarray:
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


def decode_rle(counts: str, height: int) -> Patch:
    """Return the mask of compressed COCO run lengths. pycocotools would fill and transpose the whole image."""
    runs = expand_runs(counts)
    if not len(filled := np.flatnonzero(runs[1::2])):
        return Patch((slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool))
    first, last = 2 * filled[0] + 1, 2 * filled[-1] + 2
    # Runs go down one column after another. Only the columns from the first set pixel to the last are made.
    (left, above), runs = divmod(int(runs[:first].sum()), height), runs[first:last]
    runs = np.concatenate([[above], runs, [-(above + runs.sum()) % height]])
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).view(np.uint8).reshape(-1, height)
    top, _, rows, _ = cv2.boundingRect(columns)
    place = slice(top, top + rows), slice(left, left + len(columns))
    return Patch(place, cv2.transpose(columns[:, place[0]]).view(bool))


def encode_rle(mask: np.ndarray) -> str:
    """Return the compressed COCO run-length counts of an (H, W) 0/1 mask."""
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


def instance_patches(objects: Objects, size: Size) -> Iterator[Patch]:
    """Yield each object's mask, within its box. Polygons are drawn as pycocotools draws them."""
    assert objects.outlines is not None
    rings = objects.outlines.values
    outlines = with_points(objects.outlines, rings.points.holding(_pixel_points(rings, size)))
    for drawn, stored in zip(rasterise(outlines, size), _stored_masks(objects, size)):
        yield drawn if stored is None else stored


def instance_masks(objects: Objects, size: Size) -> Iterator[np.ndarray]:
    """Yield each object's (H, W) 0/1 uint8 mask."""
    for patch in instance_patches(objects, size):
        mask = np.zeros(size[::-1], np.uint8)
        mask[patch.place] = patch.pixels
        yield mask


def value_boxes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted values above 0 of an (H, W) map, and the xyxy box of each, in one pass."""
    is_start = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    (ys, xs), lengths = np.divmod(starts, values.shape[1]), np.diff(starts, append=values.size)
    found, owners = np.unique(values.ravel()[starts], return_inverse=True)
    runs = np.stack([xs, ys, xs + lengths, ys + 1], axis=1)[np.argsort(owners)].reshape(-1, 2)
    boxes = extents(Ragged(runs, 2 * to_offsets(np.bincount(owners))))
    return found[found > 0].astype(np.int64), boxes[found > 0]


def has_stored_masks(objects: Objects) -> bool:
    """Whether any object is given as pixels, and not as polygons."""
    columns = (objects.rles, None if objects.mask_files is None else objects.mask_files.paths)
    return any(column is not None and column.filled.any() for column in columns)


def traced_outlines(objects: Objects, size: Size) -> Outlines:
    """Return every object's outline, tracing those that are given as pixels, so that all move alike."""
    assert objects.outlines is not None
    parts = []
    for row, stored in enumerate(_stored_masks(objects, size)):
        if stored is None:
            parts.append(objects.outlines[row])
            continue
        rings = stored.traced()
        points = (rings.points.values / size).astype(np.float32)
        parts.append(rings.replace(points=rings.points.holding(points)))
    return Ragged(concat(parts), to_offsets([len(part) for part in parts]))


def _stored_masks(objects: Objects, size: Size) -> Iterator[Patch | None]:
    """Yield the part of each object's mask that may be set; None for one of polygons."""
    files = objects.mask_files

    @lru_cache(maxsize=1)  # the instances of one file follow each other
    def read(place: tuple[str, int]) -> tuple[np.ndarray, dict[int, list[int]]]:
        assert files is not None
        stored = decode_values(files.read(row), files.name(row))
        values = np.atleast_3d(stored)[..., 0] if objects.mask_values is None else instance_values(stored)
        if values.shape != size[::-1]:
            raise LabelError(
                f"{files.name(row)}: {values.shape[1]}x{values.shape[0]}, but its image is {size[0]}x{size[1]}."
            )
        return values, {} if objects.mask_values is None else dict(
            zip(*(found.tolist() for found in value_boxes(values)))
        )

    for row in range(len(objects)):
        if objects.rles is not None and (counts := objects.rles[row]):
            yield decode_rle(counts, size[1])
        elif files is not None and files.paths[row]:
            values, boxes = read((files.paths[row], 0 if files.spans is None else files.spans[row, 0]))
            value = 0 if objects.mask_values is None else int(objects.mask_values[row])
            x1, y1, x2, y2 = boxes.get(value, (0, 0, *size))
            place = slice(y1, y2), slice(x1, x2)
            yield Patch(place, values[place] == value if value else values > 0)
        else:
            yield None
