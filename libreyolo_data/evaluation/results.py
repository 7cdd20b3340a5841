"""COCO results files: what they call a dataset's images and classes, and reading and writing them."""

import itertools
import os
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..errors import ConfigError, first_few
from ..formats.coco.structure import read_json
from ..io.file_names import stem_of
from ..io.stores import LOCAL
from ..structures.columns import Ragged
from ..structures.geometry import enclosing_boxes
from ..structures.index import CocoFile, Index
from .detections import Detections, Rle, mask_column, no_detections, to_xywh
from .mask_runs import from_runs
from .truth import from_polygons

_STARTS = (b'[{"image_id"', b"[]")  # of a results file, less white space
_ID_GAP = 1_000_000  # past the ids of any categories that the dataset has dropped
_REMEDY = 'Pass ids="positions" to write the ids that `dataset.to_coco()` uses.'


@dataclass(frozen=True)
class SourceIds:
    """The ids of a dataset's images and classes in the files that it was read from."""

    images: list[int | str | None]  # of each sample; None if it is from no COCO file
    categories: list[set[int]]  # of each class; one that was added has none, and one that was fused several


def source_ids(index: Index) -> SourceIds:
    """Return the ids. Where several categories of a file are one class, only those with objects count."""
    names = index.schema.names
    categories: list[set[int]] = [set() for _ in names]
    for file, samples in index.coco_files().items():
        used = _ids_of_objects(index, samples)
        listed = _ids_of_classes(file, names)
        for label, ids in enumerate(categories):
            ids.update(used[label] or listed[label])
    return SourceIds(index.coco_ids(), categories)


def _ids_of_objects(index: Index, samples: list[int]) -> defaultdict[int, set[int]]:
    """Return the category ids that the objects of some samples have, by class id."""
    objects = index.objects.values
    assert objects.recorded is not None
    is_own = np.isin(index.objects.owners, samples)
    is_own &= objects.recorded.boxes.any(axis=1)  # `split` may give an image objects from another format too
    labels = objects.labels[is_own].tolist()
    category_ids = objects.recorded.category_ids[is_own].tolist()
    ids = defaultdict(set)
    for label, category_id in zip(labels, category_ids):
        ids[label].add(category_id)
    return ids


def _ids_of_classes(file: CocoFile, names: tuple[str, ...]) -> list[set[int]]:
    """Return the ids of the categories that each class came from."""
    by_label = defaultdict(set)
    dropped = defaultdict(set)  # by name, for a class that `order=` or a merge adds again
    for category in file.categories:
        if category.label < 0:
            dropped[category.name].add(category.id)
        else:
            by_label[category.label].add(category.id)
    return [by_label[label] or dropped[name] for label, name in enumerate(names)]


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


def position_ids(source: SourceIds) -> SourceIds:
    """Return the ids of `Dataset.to_coco`: each image's position, and each class's id."""
    return SourceIds(list(range(len(source.images))), [{label} for label in range(len(source.categories))])


def with_ids_for_added_classes(ids: SourceIds) -> SourceIds:
    """Give each class that the source lacks an id that no category has, which pycocotools passes over."""
    unused = itertools.count(max(set().union(*ids.categories), default=0) + 1 + _ID_GAP)
    return SourceIds(ids.images, [own or {next(unused)} for own in ids.categories])


def check_ids(ids: SourceIds, found: Mapping[int, Detections], names: Sequence[str]) -> None:
    """Raise unless each image, and each class that was predicted, has one id of its own."""
    if None in ids.images or len(set(ids.images)) < len(ids.images):
        raise ValueError(f"Some images of this dataset share an id, or come from no COCO file. {_REMEDY}")
    is_predicted = np.zeros(len(names), bool)
    for detections in found.values():
        is_predicted[detections.labels] = True
    label_of_id: dict[int, int] = {}
    for label in np.flatnonzero(is_predicted).tolist():
        own = sorted(ids.categories[label])
        if len(own) != 1:
            raise ValueError(
                f"The class {names[label]!r} has the category ids {own} in the source, not one. {_REMEDY}"
            )
        other = label_of_id.setdefault(own[0], label)
        if other != label:
            raise ValueError(
                f"{names[other]!r} and {names[label]!r} both have the category id {own[0]}. {_REMEDY}"
            )


def write_results(path: Path, found: Mapping[int, Detections], ids: SourceIds) -> None:
    """Write the predictions of each sample, whole or not at all. Only another results file is replaced."""
    _check_destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    categories = [min(own, default=None) for own in ids.categories]
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(b"[")
            separator = b""
            for sample in sorted(found):
                entries = list(_entries(found[sample], ids.images[sample], categories))
                if entries:
                    file.write(separator + msgspec.json.encode(entries)[1:-1])
                    separator = b",\n"
            file.write(b"]\n")
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _check_destination(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = b"".join(file.read(256).split())
        if not start or start.startswith(_STARTS):
            return
    raise FileExistsError(f"{path} exists, and is not a results file. Choose another name.")


def _entries(
    found: Detections, image_id: int | str | None, categories: Sequence[int | None]
) -> Iterator[dict[str, Any]]:
    """Yield one image's entries. No number is rounded, so that the file scores exactly the same."""
    columns = zip(found.labels.tolist(), found.boxes.tolist(), found.scores.tolist())
    for row, (label, box, score) in enumerate(columns):
        entry = {"image_id": image_id, "category_id": categories[label], "bbox": box, "score": score}
        if found.masks is not None:
            mask = found.masks[row]
            entry["segmentation"] = {"size": mask["size"], "counts": mask["counts"].decode()}
        if found.keypoints is not None:
            entry["keypoints"] = found.keypoints[row].ravel().tolist()
        if found.corners is not None:
            entry["obb"] = found.corners[row].ravel().tolist()
        yield entry
