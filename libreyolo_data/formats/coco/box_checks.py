"""Signs that a file's `bbox` is not x, y, width and height in pixels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import LabelError
from ...structures.geometry import box_areas, extents, intersect
from ...structures.index import Objects
from ...structures.outlines import all_points
from ..labels.boxes import judge_units, to_xyxy
from .segmentations import Refuse, Segmentations, ignore_refusal, read_segmentations, rle_box
from .structure import Annotation

_SAMPLE = 2000  # annotations whose box is compared with their segmentation
_LEAST_OVERLAP = 0.4  # of a box and its segmentation's extent, as intersection over union
# Writers differ by a pixel, which is much of a tiny object.
_MARGIN = np.array([-1, -1, 1, 1], np.float32)


def find_misfits(
    objects: Objects, segmentations: Segmentations, sizes: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Return the rows whose box lies elsewhere than their segmentation. Crowds' boxes are often loose.

    Args:
        segmentations: Those of the N objects, as fractions of the image.
        sizes: (N, 2) width and height of each object's image.
    """
    scale = np.tile(sizes, 2).astype(np.float32)
    mask_boxes = extents(all_points(segmentations.outlines)) * scale
    for row, counts in segmentations.rles.items():
        mask_boxes[row] = rle_box(counts, sizes[row])
    has_mask = (mask_boxes[:, 2:] > mask_boxes[:, :2]).all(axis=1)

    mask_boxes = mask_boxes.clip(0, scale) + _MARGIN
    boxes = objects.boxes.clip(0, 1) * scale + _MARGIN
    intersection = box_areas(intersect(boxes, mask_boxes))
    union = box_areas(boxes) + box_areas(mask_boxes) - intersection
    fits = intersection >= _LEAST_OVERLAP * union
    assert objects.crowds is not None
    return np.flatnonzero(has_mask & ~fits & ~objects.crowds)


def find_misfits_by_sampling(
    objects: Objects, annotations: Sequence[Annotation], order: NDArray[np.int64], sizes: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Return the misfits of a task that needs no polygons. All are parsed only if a sample has one.

    Args:
        order: (N,) the position in `annotations` of each object.
    """

    def among_every(step: int) -> NDArray[np.int64]:
        rows = np.arange(0, len(order), step)
        texts = [annotations[at].segmentation for at in order[rows].tolist()]
        segmentations = read_segmentations(texts, sizes[rows], ignore_refusal, as_fractions=True)
        return rows[find_misfits(objects.take(rows), segmentations, sizes[rows])]

    step = len(order) // _SAMPLE + 1
    misfits = among_every(step)
    if len(misfits) and step > 1:
        return among_every(1)
    return misfits


def check_boxes_are_pixels(objects: Objects, sizes: NDArray[np.int32], path: str, refuse: Refuse) -> None:
    """Refuse boxes that are fractions of their images. Whoever wrote those may have started them at the centre.

    Args:
        sizes: (N, 2) width and height of each object's image.
    """
    if objects.recorded is None or sizes.min(initial=3) < 3:
        return
    units = judge_units(to_xyxy(objects.recorded.boxes, "xywh"))
    if units.are_normalized:
        raise LabelError(
            f"{path}: every `bbox` lies in the top left pixel, so they seem to be fractions of the image. "
            "Write them as x, y, width, height in pixels."
        )
    for row in np.flatnonzero(units.is_odd).tolist():
        refuse(row, units.odd_cause)
