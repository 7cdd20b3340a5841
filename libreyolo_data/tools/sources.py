"""Opening a dataset for writing: every split, under the task that leaves no kind of label behind."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..config import Config, usual_split
from ..errors import ConfigError, DataError
from ..formats import Source, fitting_tasks, format_name, open_index, read_index, richest_task
from ..formats.common.validation import OnError
from ..structures.geometry import box_areas, polygon_areas, quads_as_polygons
from ..structures.index import Index, Objects
from .read_back import quietly

OBJECT_TASKS = ("detect", "segment", "pose", "obb")


@runtime_checkable
class Opened(Protocol):
    """A dataset of this package."""

    index: Index
    split: str
    source: str


Datasets = Opened | Iterable[Opened] | Mapping[str, Opened]


def is_described(source: Source | Datasets) -> bool:
    """Whether `source` is something to open, and not datasets that are open already."""
    if isinstance(source, Mapping):
        return not any(isinstance(value, Opened) for value in source.values())
    return isinstance(source, str | os.PathLike | Config)


def by_split(source: Any) -> dict[str, Opened]:
    """Return the dataset of each split, from one dataset, several, or a mapping such as `split` returns."""
    if isinstance(source, Mapping):
        datasets = list(source.values())
    elif isinstance(source, Iterable) and not isinstance(source, Opened):
        datasets = list(source)
    else:
        datasets = [source]
    if odd := [dataset for dataset in datasets if not isinstance(dataset, Opened)]:
        raise TypeError(
            f"Expected datasets from lyd.load, lyd.merge or lyd.split, and got a {type(odd[0]).__name__}."
        )
    splits = [dataset.split for dataset in datasets]
    if isinstance(source, Mapping):
        splits = [usual_split(key) for key in source]
        if not set(splits) <= {"train", "val", "test"}:
            raise ConfigError(f"The datasets' keys must be train, val or test, and are {list(source)}.")
    if len(set(splits)) < len(splits) or len({dataset.index.schema for dataset in datasets}) != 1:
        raise ConfigError("Pass one dataset per split, all with the same task and classes.")
    return dict(zip(splits, datasets))


def filled_splits(config: Config) -> list[str]:
    """Return the splits to write: all but a `test` that was never exported, or is an empty folder."""
    splits = config.present_splits
    if "test" in splits and all(map(_holds_nothing, config.entries("test"))):
        splits.remove("test")
    return splits or ["train"]


def _holds_nothing(path: Path) -> bool:
    return path.is_dir() and all(name.startswith(".") for name in os.listdir(path))


def open_splits(config: Config, task: str | None, on_error: OnError) -> dict[str, Index]:
    """Return the index of each split. Unless a task is given or declared, all labels decide it."""
    splits = filled_splits(config)

    def open_as(task: str) -> dict[str, Index]:
        return {split: open_index(config, task, split, on_error=on_error) for split in splits}

    if task is not None or "task" in config.keys:
        return open_as(task or richest_task(config))
    task = _task_of_all_splits(config, splits)
    indexes = open_as(task)
    # A format's guess comes from a sample of the labels, so every label is now checked against it.
    if task in ("detect", "segment") and _has_keypoints(config, splits):
        task = "pose"
        indexes = open_as(task)
    if task == "detect" and _has_masks(config, indexes):
        return open_as("segment")
    if task in ("pose", "obb") and _has_masks(config, indexes):
        with quietly():
            masked = open_as("segment")
        return {split: _with_masks(indexes[split], masked[split], config) for split in splits}
    return indexes


def _task_of_all_splits(config: Config, splits: list[str]) -> str:
    first = fitting_tasks(config, splits[0])
    if not set(first) <= set(OBJECT_TASKS):
        return richest_task(config)
    fitting = [first, *(fitting_tasks(config, split) for split in splits[1:])]
    richer = [found for tasks in fitting if (found := set(tasks) & set(OBJECT_TASKS) - {"detect"})]
    if not richer:
        return "detect"
    common = set.intersection(*richer)
    if len(common) != 1:
        listed = ", ".join(sorted(set.union(*richer)))
        raise ConfigError(f"{config.source} fits the tasks {listed}. Pass task= to choose one.")
    return common.pop()


def _objects_as(config: Config, split: str, task: str) -> Objects | None:
    """Return a split's objects under another task, in the formats whose objects can have several shapes."""
    if format_name(config) not in ("coco", "tfrecord"):
        return None
    try:
        with quietly():
            return read_index(config, split, task).objects.values
    except DataError:  # it has no labels for that task
        return None


def _has_keypoints(config: Config, splits: list[str]) -> bool:
    for split in splits:
        objects = _objects_as(config, split, "pose")
        if objects is not None and objects.keypoints is not None and objects.keypoints[..., 2].any():
            return True
    return False


def _has_masks(config: Config, indexes: dict[str, Index]) -> bool:
    for split, index in indexes.items():
        own = index.objects.values
        if own.from_polygon is not None and own.from_polygon.any():
            return True
        objects = _objects_as(config, split, "segment")
        if objects is None:
            continue
        if own.corners is not None and len(own) == len(objects):
            objects = objects.replace(corners=own.corners)
        if has_own_mask(objects).any():
            return True
    return False


def has_own_mask(objects: Objects) -> NDArray[np.bool_]:
    """Return which objects have a mask that says more than their upright or oriented box does."""
    if objects.outlines is None:
        return np.zeros(len(objects), bool)
    rings = objects.outlines.values.points
    owners = objects.outlines.owners
    points = np.bincount(owners, rings.counts, len(objects))
    areas = np.bincount(owners, polygon_areas(rings), len(objects))
    is_frame = np.isclose(areas, box_areas(objects.boxes), rtol=1e-3, atol=0)
    if objects.corners is not None:
        is_frame |= np.isclose(areas, polygon_areas(quads_as_polygons(objects.corners)), rtol=1e-3, atol=0)
    return (points != 4) | ~is_frame


def _with_masks(index: Index, masked: Index, config: Config) -> Index:
    """Return `index` with the masks that the same objects have in `masked`."""
    if index.images.names != masked.images.names or not np.array_equal(
        index.objects.offsets, masked.objects.offsets
    ):
        raise ConfigError(
            f"{config.source} fits the tasks {index.schema.task}, segment. Pass task= to choose one."
        )
    masks = masked.objects.values
    objects = index.objects.values.replace(
        outlines=masks.outlines, rles=masks.rles, mask_files=masks.mask_files, mask_values=masks.mask_values
    )
    return index.replace(objects=index.objects.holding(objects))
