"""The true objects of a dataset: as its COCO file records them, or else as `Dataset.to_coco` gives them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..formats.coco.shapes import recorded_keypoints
from ..formats.coco.structure import Annotation, Coco, read_json
from ..io.images import Size
from ..reading.masks import has_stored_masks, instance_patches, pixel_polygons
from ..structures.columns import Ragged, concat
from ..structures.geometry import polygon_areas, quads_as_polygons
from ..structures.index import Index, Objects
from .detections import Rle, Truth, mask_column, to_xywh
from .mask_runs import from_runs, runs_of_patches

_POLYGONS = msgspec.json.Decoder(list[list[float]])


def read_truth(index: Index, sizes: NDArray[np.int64], ignore_difficult: bool) -> Ragged[Truth]:
    """Return the true objects of each sample, whose images have these (n, 2) widths and heights."""
    by_sample = _with_left_out(index)
    objects = by_sample.values
    recorded = objects.recorded
    image_sizes = sizes[by_sample.owners]
    is_as_recorded = objects.is_as_recorded(image_sizes)

    def pixels(points: NDArray[np.float32]) -> NDArray[np.float64]:
        return (points.astype(np.float64) * image_sizes[:, None]).round(3)  # less float32's error

    xyxy = pixels(objects.boxes.reshape(-1, 2, 2)).reshape(-1, 4)
    boxes = to_xywh(xyxy).round(3)
    if recorded is not None:
        boxes[is_as_recorded] = recorded.boxes[is_as_recorded]

    areas = boxes[:, 2] * boxes[:, 3]
    corners = None
    if objects.corners is not None:
        corners = pixels(objects.corners)
        areas = polygon_areas(quads_as_polygons(corners))
    masks = None
    if index.schema.kind.has_masks:
        masks, areas = true_masks(by_sample, sizes, _read_annotations(index, by_sample, is_as_recorded))
    keypoints = None
    lacks_keypoints = None
    if objects.keypoints is not None:
        keypoints = np.dstack([pixels(objects.keypoints[..., :2]), objects.keypoints[..., 2]])
        lacks_keypoints = _restore_keypoints(keypoints, _read_annotations(index, by_sample, is_as_recorded))

    truth = Truth(
        labels=objects.labels.astype(np.int64),
        boxes=boxes,
        areas=_stated_areas(objects, areas.round(3)),
        crowds=objects.flags("crowds"),
        ignored=objects.flags("difficult") & ignore_difficult,
        corners=corners,
        keypoints=keypoints,
        lacks_keypoints=lacks_keypoints,
        masks=masks,
    )
    return by_sample.holding(truth)


def _with_left_out(index: Index) -> Ragged[Objects]:
    """Return the objects of each sample with those of no area, in their file's order, which settles ties."""
    if index.coco is None or len(index.coco.left_out.values) == 0:
        return index.objects
    objects = concat([index.objects.values, index.coco.left_out.values])
    samples = concat([index.objects.owners, index.coco.left_out.owners])
    assert objects.recorded is not None
    order = np.lexsort((objects.recorded.places, samples))
    return Ragged.grouped(objects.take(order), samples[order], len(index))


def _stated_areas(objects: Objects, measured: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each object's area as its file states it, and otherwise as `measured`."""
    if objects.areas is None:
        return measured
    is_stated = objects.areas != 0
    if objects.recorded is not None:
        is_stated |= objects.recorded.states_area
    return np.where(is_stated, objects.areas, measured)


def _read_annotations(
    index: Index, objects: Ragged[Objects], is_as_recorded: NDArray[np.bool_]
) -> list[Annotation | None]:
    """Return the annotation of each object that `is_as_recorded` in a COCO file, and None for the others.

    Polygons and keypoints are most of an index, which holds them as float32. Keeping the recorded numbers too
    would triple that for every training run, so they are read again here.
    """
    found: list[Annotation | None] = [None] * len(objects.values)
    recorded = objects.values.recorded
    if recorded is None:
        return found
    image_ids = index.coco_ids()
    owners = objects.owners
    for samples in index.coco_files().values():
        annotation_at = _annotations_by_place(index, index.label_files[samples[0]])
        for row in np.flatnonzero(is_as_recorded & np.isin(owners, samples)).tolist():
            annotation = annotation_at.get((str(image_ids[owners[row]]), recorded.places[row]))
            # The file may have changed since it was opened.
            if annotation is not None and annotation.bbox == tuple(recorded.boxes[row].tolist()):
                found[row] = annotation
    return found


def _annotations_by_place(index: Index, path: str) -> dict[tuple[str, int], Annotation]:
    """Return a COCO file's annotations by image id and place. An id may be quoted on one side only."""
    annotation_at = {}
    counts: defaultdict[str, int] = defaultdict(int)
    for annotation in read_json(path, Coco, index.images.store).annotations:
        image_id = str(annotation.image_id)
        annotation_at[image_id, counts[image_id]] = annotation
        counts[image_id] += 1
    return annotation_at


def _restore_keypoints(
    keypoints: NDArray[np.float64], annotations: Sequence[Annotation | None]
) -> NDArray[np.bool_]:
    """Put the recorded numbers into (N, K, 3) `keypoints`, and return which objects count as having none."""
    counts = np.count_nonzero(keypoints[..., 2], axis=1)
    for row, annotation in enumerate(annotations):
        if annotation is None:
            continue
        numbers = recorded_keypoints(annotation)
        keypoints[row, : len(numbers) // 3] = np.reshape(numbers, (-1, 3))
        if annotation.num_keypoints is not None:
            counts[row] = annotation.num_keypoints
    keypoints[keypoints[..., 2] == 0] = 0  # an unlabelled point may be written as NaN
    return counts == 0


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
