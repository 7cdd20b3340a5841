"""Reading a COCO results file."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...errors import ConfigError, first_few
from ...formats.coco.structure import read_json
from ...io.file_names import stem_of
from ...io.stores import LOCAL
from ...structures.columns import Ragged
from ...structures.geometry import enclosing_boxes
from ...structures.index import Index
from ..mask_runs import from_runs
from ..records import Detections, Rle, mask_column, no_detections, to_xywh
from ..true_masks import from_polygons
from .ids import SourceIds


class _Runs(Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


class _Entry(Struct, gc=False):
    image_id: int | str
    category_id: int
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: _Runs | list[list[float]] | None = None
    keypoints: list[float] | None = None
    obb: list[float] | None = None
    poly: list[float] | None = None  # Ultralytics' name for `obb`
    file_name: str | None = None


def read_results(path: str, index: Index, sizes: NDArray[np.int64], ids: SourceIds) -> Ragged[Detections]:
    """Return the predictions of each sample, whose images have these (n, 2) sizes and `ids`."""
    entries = read_json(path, list[_Entry], LOCAL)
    if not entries:
        return Ragged(no_detections(), np.zeros(len(index) + 1, np.int64))
    stem = stem_of(entries[0].file_name or "")
    rows = _rows(path, entries, index, ids, by_name=bool(stem))
    # Ultralytics makes each id from the stem, and counts the classes from 1.
    is_of_ultralytics = entries[0].image_id == (int(stem) if stem.isdecimal() else stem)
    is_of_ultralytics = is_of_ultralytics and all(
        1 <= entry.category_id <= len(ids.categories) for entry in entries
    )
    categories = (
        [{label + 1} for label in range(len(ids.categories))] if is_of_ultralytics else ids.categories
    )
    found = _shapes(path, entries, index, sizes[rows]).replace(
        labels=_labels(path, entries, categories, index.schema.names)
    )
    order = np.argsort(rows, kind="stable")
    return Ragged.grouped(found.take(order), rows[order], len(index))


def _rows(path: str, entries: list[_Entry], index: Index, ids: SourceIds, by_name: bool) -> NDArray[np.int64]:
    """Return the sample of each entry. An id that is text may also be the stem of an image."""
    keys = [stem_of(entry.file_name or "") for entry in entries] if by_name else [e.image_id for e in entries]
    rows_of_id: defaultdict[str, list[int]] = defaultdict(list)
    rows_of_stem: defaultdict[Any, list[int]] = defaultdict(list)
    for row, (image_id, name) in enumerate(zip(ids.images, index.images.names)):
        rows_of_id[str(image_id)].append(row)
        rows_of_stem[stem_of(name)].append(row)
    has_positions = ids.images == list(range(len(index)))

    def rows_with(key: int | str) -> list[int]:
        if by_name or (has_positions and isinstance(key, str) and rows_of_stem[key]):
            return rows_of_stem[key]
        return rows_of_id[str(key)] or rows_of_stem[key]

    rows_of = {key: rows_with(key) for key in set(keys)}
    unknown = sorted(str(key) for key, rows in rows_of.items() if not rows)
    if unknown:
        raise ConfigError(
            f"{path} has predictions for images that the dataset lacks: {first_few(unknown)}. Open all of the split "
            "that they were made for. "
            "Without a COCO file, an image's id is its position in the split, or its stem as text."
        )
    for key, rows in rows_of.items():
        if len(rows) > 1:
            first, second = (index.images.name(row) for row in rows[:2])
            raise ConfigError(
                f'{path}: the image {key!r} could be {first} or {second}. Save and load with ids="positions".'
            )
    row_of = {key: rows[0] for key, rows in rows_of.items()}
    return np.fromiter(map(row_of.__getitem__, keys), np.int64, len(keys))


def _labels(
    path: str, entries: list[_Entry], categories: Sequence[set[int]], names: Sequence[str]
) -> NDArray[np.int64]:
    given = [entry.category_id for entry in entries]
    label_of = {category: label for label, own in enumerate(categories) for category in own}
    unknown = sorted(set(given) - set(label_of))
    if unknown:
        known = [f"{category} is {names[label]}" for category, label in sorted(label_of.items())]
        raise ConfigError(
            f"{path} has predictions for the category ids {first_few(unknown)}, which the dataset lacks. "
            f"In the dataset, {first_few(known)}."
        )
    if len(label_of) < sum(map(len, categories)):
        raise ConfigError(
            f'Some classes of this dataset share a category id. Save and load {path} with ids="positions".'
        )
    return np.fromiter(map(label_of.__getitem__, given), np.int64, len(given))


def _shapes(path: str, entries: list[_Entry], index: Index, sizes: NDArray[np.int64]) -> Detections:
    """Return the entries' scores and shapes, given the (N, 2) size of each one's image."""
    from pycocotools import mask as coco_mask

    def numbers(key: str, values: list[Any], length: int) -> NDArray[np.float64]:
        for number, value in enumerate(values, 1):
            if value is None or len(value) != length:
                task = index.schema.task
                raise ConfigError(
                    f"{path}: prediction {number} needs `{key}` with {length} numbers for the task {task}."
                )
        return np.array(values, np.float64)

    schema = index.schema
    found = Detections(
        np.zeros(len(entries), np.int64), np.array([entry.score for entry in entries]), np.zeros(0)
    )
    if schema.kind.has_corners:
        corners = numbers("obb", [entry.obb or entry.poly for entry in entries], 8).reshape(-1, 4, 2)
        return found.replace(corners=corners, boxes=to_xywh(enclosing_boxes(corners)))
    boxes = [entry.bbox for entry in entries]
    if schema.kind.has_masks:
        masks = [_mask(path, number, *each) for number, each in enumerate(zip(entries, sizes.tolist()), 1)]
        found = found.replace(masks=mask_column(masks))
        boxes = [box or coco_mask.toBbox(mask) for box, mask in zip(boxes, masks)]
    if schema.skeleton:
        keypoints = numbers("keypoints", [entry.keypoints for entry in entries], 3 * schema.skeleton.count)
        keypoints = keypoints.reshape(len(entries), -1, 3)
        found = found.replace(keypoints=keypoints.astype(np.float32))
        boxes = [box or extent for box, extent in zip(boxes, to_xywh(enclosing_boxes(keypoints[..., :2])))]
    found = found.replace(boxes=numbers("bbox", boxes, 4))
    found.boxes[:, :2] += found.boxes[:, 2:].clip(max=0)  # a young model gives a few with exchanged corners
    found.boxes[:, 2:] = np.abs(found.boxes[:, 2:])
    return found


def _mask(path: str, number: int, entry: _Entry, size: list[int]) -> Rle:
    width, height = size
    given = entry.segmentation
    if isinstance(given, list) and given and all(len(polygon) >= 6 for polygon in given):
        return from_polygons(given, (width, height))
    if not isinstance(given, _Runs) or given.size != (height, width):
        raise ConfigError(
            f"{path}: prediction {number} has no `segmentation` for an image of {width}x{height}. "
            'To score its box, open the dataset with task="detect".'
        )
    if isinstance(given.counts, str):
        return {"size": [height, width], "counts": given.counts.encode()}
    return from_runs(given.counts, (width, height))
