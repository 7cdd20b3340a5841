"""Instance masks at an image's own size, from polygons, run lengths or image files."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from .columns import Ragged, concat, to_offsets
from .errors import LabelError
from .images import Size, decode_values
from .index import Objects
from .outlines import Outlines, Rings, trace


def pixel_polygons(rings: Rings, size: Size) -> list[list[float]]:
    """Return flat `x, y, ...` lists in pixels. Rounding undoes float32's error, so COCO's numbers come back."""
    return [
        (rings.points[ring].astype(np.float64) * size).round(3).ravel().tolist() for ring in range(len(rings))
    ]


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
    for row, mask in enumerate(_stored_masks(objects, size)):
        if mask is None:
            polygons = pixel_polygons(objects.outlines[row], size)
            mask = decode_rle(coco_mask.merge(coco_mask.frPyObjects(polygons, size[1], size[0])))
        yield mask


def has_stored_masks(objects: Objects) -> bool:
    """Whether any object is given as pixels, and not as polygons."""
    columns = (objects.rles, None if objects.mask_files is None else objects.mask_files.paths)
    return any(column is not None and column.filled.any() for column in columns)


def traced_outlines(objects: Objects, size: Size) -> Outlines:
    """Return every object's outline, tracing those that are given as pixels, so that all move alike."""
    assert objects.outlines is not None
    parts = []
    for row, mask in enumerate(_stored_masks(objects, size)):
        rings = objects.outlines[row] if mask is None else trace(np.ascontiguousarray(mask))
        scale = np.array((1, 1) if mask is None else size, np.float32)
        parts.append(rings.replace(points=rings.points.holding(rings.points.values / scale)))
    return Ragged(concat(parts), to_offsets([len(part) for part in parts]))


def _stored_masks(objects: Objects, size: Size) -> Iterator[np.ndarray | None]:
    files = objects.mask_files

    @lru_cache(maxsize=1)  # the instances of one id map follow each other
    def read(data: bytes, name: str) -> np.ndarray:
        values = decode_values(data, name)
        if values.shape[:2] != size[::-1]:
            raise LabelError(
                f"{name}: {values.shape[1]}x{values.shape[0]}, but its image is {size[0]}x{size[1]}."
            )
        return values if values.ndim == 2 else values[..., 0]

    for row in range(len(objects)):
        if objects.rles is not None and (counts := objects.rles[row]):
            yield decode_rle({"size": size[::-1], "counts": counts.encode()})
        elif files is not None and files.paths[row]:
            values, value = (
                read(files.read(row), files.names[row]),
                0 if objects.ids is None else objects.ids[row],
            )
            yield (values == value if value else values > 0).view(np.uint8)
        else:
            yield None
