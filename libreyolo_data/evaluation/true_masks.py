"""The masks of true objects, as run lengths."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..formats.coco.structure import Annotation
from ..io.images import Size
from ..reading.masks import has_stored_masks, instance_patches, pixel_polygons
from ..structures.columns import Ragged
from ..structures.geometry import polygon_areas
from ..structures.index import Objects
from .mask_runs import from_runs, runs_of_patches
from .records import Rle, mask_column

_POLYGONS = msgspec.json.Decoder(list[list[float]])


def true_masks(
    objects: Ragged[Objects], sizes: NDArray[np.int64], annotations: Sequence[Annotation | None]
) -> tuple[NDArray[np.object_], NDArray[np.float64]]:
    """Return the mask of each of the N objects, and its area.

    Args:
        sizes: (n, 2) width and height of each sample's image.
        annotations: For each object, the annotation that describes it as the index has it, or None.
    """

    @lru_cache(maxsize=1)  # objects come sample by sample
    def indexed_masks(sample: int) -> list[tuple[Rle, float]]:
        return _masks_of_image(objects[sample], tuple(sizes[sample].tolist()))

    masks = []
    areas = []
    for row, sample in enumerate(objects.owners.tolist()):
        annotation = annotations[row]
        mask = None if annotation is None else _recorded_mask(annotation, tuple(sizes[sample].tolist()))
        if mask is None:
            mask, area = indexed_masks(sample)[row - objects.offsets[sample]]
        else:
            area = float(coco_mask.area(mask))
        masks.append(mask)
        areas.append(area)
    return mask_column(masks), np.array(areas, np.float64)


def _recorded_mask(annotation: Annotation, size: Size) -> Rle | None:
    """Return the annotation's mask, or None unless it is written in one of COCO's own two ways."""
    width, height = size
    try:
        polygons = [polygon for polygon in _POLYGONS.decode(annotation.segmentation) if len(polygon) >= 6]
        return from_polygons(polygons, size) if polygons else None
    except msgspec.DecodeError:
        found = msgspec.json.decode(annotation.segmentation)
    if not isinstance(found, dict):
        return None
    if isinstance(found["counts"], str):
        return {"size": [height, width], "counts": found["counts"].encode()}
    return from_runs(found["counts"], size)


def _masks_of_image(objects: Objects, size: Size) -> list[tuple[Rle, float]]:
    """Return the mask and the area of each of one image's objects."""
    outlines = objects.outlines
    assert outlines is not None
    width, height = size
    if has_stored_masks(objects) or outlines.values.holes.any() or not outlines.counts.all():
        drawn = instance_patches(objects, size)
        return [(runs_of_patches([each], size), float(each.pixels.sum())) for each in drawn]
    polygons = pixel_polygons(outlines.values, size)
    offsets = outlines.offsets.tolist()
    masks = [from_polygons(polygons[start:end], size) for start, end in itertools.pairwise(offsets)]
    shares_of_image = np.bincount(outlines.owners, polygon_areas(outlines.values.points), len(outlines))
    return list(zip(masks, (shares_of_image * width * height).tolist()))


def from_polygons(polygons: list[list[float]], size: Size) -> Rle:
    """Return the union of flat `x, y, ...` polygons, in pixels of an image of this width and height."""
    width, height = size
    return coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
