"""The boxes, keypoints and oriented boxes of COCO annotations, in pixels, and signs that `bbox` has another form."""

import itertools
from collections.abc import Mapping, Sequence
from operator import attrgetter

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...errors import LabelError
from ...reading.masks import decode_rle
from ...structures.geometry import box_areas, box_corners, enclosing_boxes, extents, intersect
from ...structures.index import Objects
from ...structures.outlines import all_points
from ...structures.rectangles import rectangle_corners, smallest_rectangle
from ..labels.boxes import judge_units, to_xyxy
from .segmentations import Refuse, Segmentations, ignore_refusal, read_segmentations, rle_box
from .structure import Annotation

_NO_BOX = (np.nan,) * 4
_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)

_SAMPLE = 2000  # annotations whose box is compared with their segmentation
_LEAST_OVERLAP = 0.4  # of a box and its segmentation's extent, as intersection over union
# Writers differ by a pixel, which is much of a tiny object.
_MARGIN = np.array([-1, -1, 1, 1], np.float32)


def recorded_boxes(annotations: Sequence[Annotation]) -> NDArray[np.float64]:
    """Return each `bbox` as it is written: (N, 4) x, y, width and height, or NaN unless it has four numbers."""
    given = [box if box and len(box) == 4 else _NO_BOX for box in map(attrgetter("bbox"), annotations)]
    return np.fromiter(itertools.chain.from_iterable(given), np.float64, 4 * len(given)).reshape(-1, 4)


def recorded_keypoints(annotation: Annotation) -> list[float]:
    """Return the numbers of its `keypoints`."""
    return _NUMBERS.decode(annotation.keypoints) or []


def read_boxes(
    annotations: Sequence[Annotation],
    recorded: NDArray[np.float64],
    sizes: NDArray[np.int32],
    refuse: Refuse,
    is_needed: bool,
) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes. One that is not given comes from the segmentation or `obb`.

    Args:
        recorded: Their `recorded_boxes`.
        sizes: (N, 2) width and height of each annotation's image.
        is_needed: Refuse an annotation that has no shape at all. Otherwise its box is the whole image.
    """
    boxes = recorded.copy()
    boxes[:, 2:] += boxes[:, :2]

    missing = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
    texts = [annotations[row].segmentation for row in missing.tolist()]
    outlines, rles = read_segmentations(texts, sizes[missing], lambda at, cause: refuse(missing[at], cause))
    boxes[missing] = extents(all_points(outlines))
    for at, row in enumerate(missing.tolist()):
        annotation = annotations[row]
        if annotation.bbox:
            refuse(row, "`bbox` is not four finite numbers")
        elif at in rles:
            boxes[row] = rle_box(rles[at], sizes[row])
        elif annotation.obb:
            corners = read_corners([annotation], box_corners(boxes[[row]]), sizes[[row]], ignore_refusal)
            boxes[row] = enclosing_boxes(corners)[0]
        elif not is_needed:
            boxes[row, 2:] = sizes[row]
        elif len(outlines[at]) == 0:
            refuse(row, "it has neither a box nor a segmentation")
    return boxes


def read_keypoints(
    annotations: Sequence[Annotation], count: int, count_of_category: Mapping[int, int], refuse: Refuse
) -> NDArray[np.float32]:
    """Return (N, count, 3) x, y and visibility. An object with none keeps all of them unlabelled.

    Args:
        count_of_category: How many keypoints each category id lists, which may be fewer than `count`.
    """
    values = np.zeros((len(annotations), count * 3), np.float32)
    for row, annotation in enumerate(annotations):
        try:
            numbers = recorded_keypoints(annotation)
        except msgspec.ValidationError as error:
            refuse(row, f"its keypoints are unusable: {error}")
            continue
        own_count = min(count_of_category.get(annotation.category_id, 0), count)
        if len(numbers) in (0, 3 * count, 3 * own_count):
            values[row, : len(numbers)] = numbers
        else:
            refuse(row, f"it has {len(numbers)} keypoint values, not {3 * count}")

    keypoints = values.reshape(-1, count, 3)
    visibility = keypoints[..., 2]
    for row in np.flatnonzero(~np.isin(visibility, (0, 1, 2)).all(axis=1)).tolist():
        refuse(row, "a keypoint's visibility is not 0, 1 or 2")
    keypoints[visibility == 0] = 0
    for row in np.flatnonzero(~np.isfinite(keypoints).all(axis=(1, 2))).tolist():
        refuse(row, "a labelled keypoint is not at a finite position")
    return keypoints


def read_corners(
    annotations: Sequence[Annotation],
    corners_of_boxes: NDArray[np.float64],
    sizes: NDArray[np.int32],
    refuse: Refuse,
) -> NDArray[np.float32]:
    """Return (N, 4, 2) corners from `obb`, else from around the segmentation, else from `corners_of_boxes`."""
    corners = corners_of_boxes.astype(np.float32)
    outlines, rles = read_segmentations([each.segmentation for each in annotations], sizes, refuse)
    polygon_points = all_points(outlines)
    for row, annotation in enumerate(annotations):
        if not annotation.obb:
            points = polygon_points[row]
            if row in rles:
                height = int(sizes[row, 1])
                points = decode_rle(rles[row], height).traced().points.values
            if len(points):
                corners[row] = smallest_rectangle(points)
        elif len(annotation.obb) == 8:
            corners[row] = np.reshape(annotation.obb, (4, 2))
        elif len(annotation.obb) == 5:
            corners[row] = rectangle_corners(np.array([annotation.obb]))[0]
        else:
            refuse(row, f"`obb` has {len(annotation.obb)} values, not 8 corners or cx, cy, w, h, radians")
    return corners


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
