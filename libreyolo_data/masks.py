"""Instance masks at an image's own size, from polygons, run lengths or image files."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from .columns import Ragged, concat, to_offsets
from .errors import LabelError
from .geometry import extents
from .images import Size, decode_values
from .index import Objects
from .outlines import MAX_REACH, Outlines, Rings, trace


def pixel_polygons(rings: Rings, size: Size) -> list[list[float]]:
    """Return flat `x, y, ...` lists in pixels. Rounding undoes float32's error, so COCO's numbers come back."""
    # The doctor also shows objects that no dataset accepts, and pycocotools trusts its input.
    points = rings.points.holding(np.nan_to_num(rings.points.values).clip(-MAX_REACH, MAX_REACH))
    return [(points[ring].astype(np.float64) * size).round(3).ravel().tolist() for ring in range(len(rings))]


def decode_rle(rle: Any) -> np.ndarray:
    """Return the (H, W) uint8 mask of a compressed COCO run-length code."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from its use of NumPy 2
        return coco_mask.decode(rle)


def encode_rle(mask: np.ndarray) -> str:
    """Return the compressed COCO run-length counts of an (H, W) 0/1 mask."""
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


def instance_masks(objects: Objects, size: Size) -> Iterator[np.ndarray]:
    """Yield each object's (H, W) 0/1 uint8 mask. Polygons are drawn as pycocotools draws them."""
    assert objects.outlines is not None
    for row, stored in enumerate(_stored_masks(objects, size)):
        if stored is None:
            polygons = pixel_polygons(objects.outlines[row], size)
            yield decode_rle(coco_mask.merge(coco_mask.frPyObjects(polygons, size[1], size[0])))
        else:
            part, (x, y) = stored
            yield np.pad(part, ((y, size[1] - y - part.shape[0]), (x, size[0] - x - part.shape[1])))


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
        rings = trace(np.ascontiguousarray(stored[0]))
        points = ((rings.points.values + stored[1]) / size).astype(np.float32)
        parts.append(rings.replace(points=rings.points.holding(points)))
    return Ragged(concat(parts), to_offsets([len(part) for part in parts]))


def _stored_masks(objects: Objects, size: Size) -> Iterator[tuple[np.ndarray, tuple[int, int]] | None]:
    """Yield the part of each object's mask that may be set, with its corner; None for one of polygons."""
    files = objects.mask_files

    @lru_cache(maxsize=1)  # the instances of one file follow each other
    def read(place: tuple[str, int]) -> tuple[np.ndarray, dict[int, list[int]]]:
        assert files is not None
        values = np.atleast_3d(decode_values(files.read(row), files.name(row)))[..., 0]
        if values.shape != size[::-1]:
            raise LabelError(
                f"{files.name(row)}: {values.shape[1]}x{values.shape[0]}, but its image is {size[0]}x{size[1]}."
            )
        return values, {} if objects.mask_values is None else dict(
            zip(*(found.tolist() for found in value_boxes(values)))
        )

    for row in range(len(objects)):
        if objects.rles is not None and (counts := objects.rles[row]):
            yield decode_rle({"size": size[::-1], "counts": counts.encode()}), (0, 0)
        elif files is not None and files.paths[row]:
            values, boxes = read((files.paths[row], 0 if files.spans is None else files.spans[row, 0]))
            value = 0 if objects.mask_values is None else int(objects.mask_values[row])
            x1, y1, x2, y2 = boxes.get(value, (0, 0, *size))
            yield (values[y1:y2, x1:x2] == value if value else values > 0).view(np.uint8), (x1, y1)
        else:
            yield None
