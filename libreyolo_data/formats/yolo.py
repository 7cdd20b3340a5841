"""YOLO text labels: one file per image, one object per line."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import Strings
from ..config import Config, numbered_names, split_images
from ..config.description import MAX_CLASSES
from ..errors import DatasetNotFoundError
from ..index import SHAPES, Files, Index, Objects, Schema
from ..outlines import Rings
from ..paths import YOLO, Layout, Listing, find_targets
from .export import Item, Sink
from .label_files import has_target_folder, image_folders, other_splits, pair_labels, with_names_file
from .skeleton import keypoint_shape, read_skeleton
from .yolo_rows import RowKind, field_counts, read_objects

TASKS = ("detect", "segment", "pose", "obb")
CANNOT_HOLD = ("crowds", "holes", "parts", "difficult")
_FILES_TO_INFER_FROM = 2000


def recognise(path: Path) -> Config | None:
    """Describe a folder with `images` and `labels`."""
    listing = Listing()
    config = Config(path, path, image_folders(path, listing), listing)
    return with_names_file(config, YOLO) if has_target_folder(config, YOLO) else None


def tasks(config: Config, split: str, layouts: Sequence[Layout] = (YOLO,)) -> list[str]:
    """Return the tasks that the split's labels fit, judged from a spread of its files."""
    images = split_images(config, split)[0]
    found = [
        paths[0] for layout in layouts for paths in find_targets(images, layout, config.listing) if paths
    ]
    if not found:
        return []
    if "kpt_shape" in config.keys:
        return ["pose"]
    counts = field_counts(found[:: len(found) // _FILES_TO_INFER_FROM + 1])
    if not ((counts > 5) & (counts % 2 == 1)).any():
        return ["detect"]
    if (counts == 9).all():
        return ["obb", "segment"]
    return ["detect", "segment"] if (counts == 5).any() else ["segment"]


def read(config: Config, split: str, task: str, layouts: Sequence[Layout] = (YOLO,)) -> Index:
    """Read one split."""
    index = _read(config, split, task, layouts)
    if index.schema.names:
        return index
    highest = index.objects.values.labels.max(initial=0)
    for other in other_splits(config, split):
        try:
            highest = _read(config, other, task, layouts).objects.values.labels.max(initial=highest)
        except DatasetNotFoundError:
            continue  # that split's own error, when it is opened
    return index.replace(
        schema=Schema(task, numbered_names(min(highest + 1, MAX_CLASSES)), index.schema.skeleton)
    )


def _read(config: Config, split: str, task: str, layouts: Sequence[Layout]) -> Index:
    images, problems = split_images(config, split)
    label_files = pair_labels(config, split, images, layouts, problems)
    skeleton = read_skeleton(config) if task == "pose" else None
    kind = RowKind(SHAPES[task] or "outline", keypoint_shape(config), skeleton is not None)
    objects, unparsed = read_objects(label_files, images, kind)
    schema = Schema(task, config.names or (), skeleton)
    return Index(Files.at(images), objects, Strings(label_files), schema, (*problems, *unparsed))


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, and return its keys for the dataset's YAML."""
    for item in items:
        sink.save(f"images/{split}/{item.name}", item.data)
        sink.save(f"labels/{split}/{item.stem}.txt", format_rows(item.traced()))
    return {split: f"images/{split}"}


def format_rows(objects: Objects) -> str:
    """Return the text of a label file."""
    low, high = objects.boxes[:, :2].astype(np.float64), objects.boxes[:, 2:]
    rows: Any = np.concatenate([(low + high) / 2, high - low], axis=1)
    if objects.keypoints is not None:
        rows = [np.append(box, points) for box, points in zip(rows, objects.keypoints)]
    elif objects.corners is not None:
        rows = objects.corners
    elif objects.outlines is not None:
        rows = [_one_ring(objects.outlines[row]) for row in range(len(objects))]
    return "".join(
        " ".join([str(label), *(f"{value:.7f}".rstrip("0").rstrip(".") for value in row.ravel().tolist())])
        + "\n"
        for label, row in zip(objects.labels.tolist(), rows)
    )


def _one_ring(rings: Rings) -> np.ndarray:
    """Fill holes, and join parts by seams of no width."""
    ring, *others = (rings.points[row] for row in np.flatnonzero(~rings.holes).tolist())
    for part in others:
        here = np.abs(ring - part.mean(axis=0)).sum(axis=1).argmin()
        there = np.abs(part - ring[here]).sum(axis=1).argmin()
        ring = np.concatenate([ring[: here + 1], part[there:], part[: there + 1], ring[here:]])
    return ring
