"""The true objects of a dataset: as its COCO file records them, or else as `Dataset.to_coco` gives them."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..formats.coco.structure import Annotation
from ..structures.columns import Ragged
from ..structures.geometry import polygon_areas, quads_as_polygons
from ..structures.index import Index
from .records import Truth, to_xywh, to_xyxy
from .source_json import LEFT_OUT, Link
from .true_masks import true_masks

_SAME_BOX = 0.01  # pixels
_NO_BOX = (np.nan,) * 4
_NO_ANNOTATION = Annotation()
_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)


def read_truth(
    index: Index, sizes: NDArray[np.int64], links: Sequence[Link], ignore_difficult: bool
) -> Ragged[Truth]:
    """Return the true objects of each sample, whose images have these (n, 2) widths and heights."""
    objects = index.objects.values
    if objects.corners is not None:  # pycocotools has no oriented boxes, so none of its habits apply.
        links = [link._replace(has_id_zero=False) for link in links if link.row != LEFT_OUT]
    samples = np.array([link.sample for link in links], np.int64)
    rows = np.array([link.row for link in links], np.int64)
    annotations = [link.annotation or _NO_ANNOTATION for link in links]
    is_left_out = rows == LEFT_OUT

    def column(values: NDArray[Any]) -> NDArray[Any]:
        """Return the index's value for each link, and zeros for an object that is not in it."""
        taken = np.zeros((len(rows), *values.shape[1:]), values.dtype)
        taken[~is_left_out] = values[rows[~is_left_out]]
        return taken

    def flags(values: NDArray[np.bool_] | None, field: str) -> NDArray[np.bool_]:
        marks = np.zeros(len(rows), bool) if values is None else column(values)
        marks[is_left_out] = [bool(getattr(annotations[at], field)) for at in np.flatnonzero(is_left_out)]
        return marks

    def pixels(points: NDArray[np.float32]) -> NDArray[np.float64]:
        return (column(points).astype(np.float64) * sizes[samples, None]).round(3)  # less float32's error

    own_boxes = pixels(objects.boxes.reshape(-1, 2, 2)).reshape(-1, 4)
    recorded_boxes = np.array([each.bbox or _NO_BOX for each in annotations], np.float64).reshape(-1, 4)
    is_as_recorded = is_left_out | _is_only_clipped(recorded_boxes, own_boxes, sizes[samples])
    boxes = np.where(is_as_recorded[:, None], recorded_boxes, to_xywh(own_boxes).round(3))

    areas = boxes[:, 2] * boxes[:, 3]
    corners = None
    if objects.corners is not None:
        corners = pixels(objects.corners)
        areas = polygon_areas(quads_as_polygons(corners))
    masks = None
    if index.schema.kind.has_masks:
        masks, areas = true_masks(index, sizes, links, is_as_recorded)
    keypoints = None
    lacks_keypoints = None
    if objects.keypoints is not None:
        keypoints = np.dstack([pixels(objects.keypoints[..., :2]), column(objects.keypoints[..., 2])])
        lacks_keypoints = _restore_keypoints(keypoints, annotations)

    truth = Truth(
        labels=np.array([link.label for link in links], np.int64),
        boxes=boxes,
        areas=_stated_areas(areas, None if objects.areas is None else column(objects.areas), annotations),
        crowds=flags(objects.crowds, "iscrowd"),
        ignored=flags(objects.difficult, "difficult") & ignore_difficult,
        has_id_zero=np.array([link.has_id_zero for link in links], bool),
        corners=corners,
        keypoints=keypoints,
        lacks_keypoints=lacks_keypoints,
        masks=masks,
    )
    return Ragged.grouped(truth, samples, len(index))


def _is_only_clipped(
    recorded: NDArray[np.float64], own: NDArray[np.float64], sizes: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return where the xyxy box `own` is the xywh box `recorded`. Opening also turns CVAT's rotated boxes."""
    corners = to_xyxy(recorded)
    return (np.abs(corners.clip(0, np.tile(sizes, 2)) - own) <= _SAME_BOX).all(axis=1)


def _stated_areas(
    measured: NDArray[np.float64], indexed: NDArray[np.float64] | None, annotations: Sequence[Annotation]
) -> NDArray[np.float64]:
    """Return each object's area as its file states it, and otherwise as `measured`."""
    areas = measured.round(3)
    if indexed is not None:
        areas = np.where(indexed != 0, indexed, areas)
    recorded = np.array([annotation.area for annotation in annotations], np.float64)  # None becomes NaN
    return np.where(np.isnan(recorded), areas, recorded)


def _restore_keypoints(
    keypoints: NDArray[np.float64], annotations: Sequence[Annotation]
) -> NDArray[np.bool_]:
    """Put the recorded numbers into (N, K, 3) `keypoints`, and return which objects count as having none."""
    for row, annotation in enumerate(annotations):
        numbers = _NUMBERS.decode(annotation.keypoints) or []
        keypoints[row, : len(numbers) // 3] = np.reshape(numbers, (-1, 3))
    keypoints[keypoints[..., 2] == 0] = 0  # an unlabelled point may be written as NaN
    labelled = np.count_nonzero(keypoints[..., 2], axis=1)
    stated = np.array([annotation.num_keypoints for annotation in annotations], np.float64)
    return np.where(np.isnan(stated), labelled, stated) == 0
