"""Opening a dataset for writing: every split, under the task that leaves no kind of label behind."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..config import Config, usual_split
from ..errors import ConfigError, DataError
from ..formats import Source, choose_task, format_name, format_of, open_index, read_index
from ..formats.describing import describe_in
from ..formats.labels.validation import OnError
from ..formats.records.measuring import measured
from ..formats.selection import parts_of
from ..formats.tasks import several_tasks_error
from ..io.stores import ByteStore
from ..structures.geometry import box_areas, polygon_areas, quads_as_polygons
from ..structures.index import Index, Objects
from .read_back import quietly
from .wrappers import AnyDataset, Samples, samples_of

_MOST_NAMED = 10  # classes in one message
_SAME_AREA = 1e-3  # two areas that differ by a smaller share count as one


Datasets = AnyDataset | Iterable[AnyDataset] | Mapping[str, AnyDataset]
Exif = Literal["upright", "ignore"]


@dataclass(frozen=True)
class ReadOptions:
    """The options of `load` that say how the labels of each split are read."""

    on_error: OnError = "raise"
    crowds: bool = False
    exif: Exif = "upright"

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "skip") or self.exif not in ("upright", "ignore"):
            raise ValueError('on_error must be "raise" or "skip", and exif "upright" or "ignore".')

    def open(self, config: Config, task: str, split: str) -> Index:
        """Return one split, ready for use."""
        return open_index(config, task, split, on_error=self.on_error, crowds=self.crowds, exif=self.exif)


@dataclass(frozen=True)
class OpenSource:
    """The splits that are to be written, and where they came from."""

    indexes: dict[str, Index]  # by split
    configs: list[Config]  # of every dataset that holds its samples; none if it was passed already open
    origins: list[str]  # the files or folders that it was opened from


def is_described(source: Source | Datasets) -> bool:
    """Whether `source` is something to open, and not datasets that are open already."""
    if isinstance(source, Mapping):
        return not any(isinstance(value, AnyDataset) for value in source.values())
    return isinstance(source, str | os.PathLike | Config)


def open_described(
    config: Config, task: str | None, options: ReadOptions, splits: Sequence[str] = ()
) -> OpenSource:
    """Open these splits of a description, or else all."""
    indexes = open_splits(config, task, options, splits)
    configs = with_its_sources(config)
    return OpenSource(indexes, configs, origins=[str(each.source) for each in configs])


def opens_by_path_alone(config: Config) -> bool:
    """Whether its path leads to this description again. It does not if keys or a format had to be given."""
    try:
        with quietly():
            return format_name(describe_in(config.store, config.source)) == format_name(config)
    except DataError:
        return False


def with_its_sources(config: Config) -> list[Config]:
    """Return `config` and, if it is the result of a split, the datasets that hold its samples."""
    with quietly():
        sources = [describe_in(config.store, part.source) for part in parts_of(config)]
    return [config, *sources]


def open_datasets(source: Any) -> OpenSource:
    """Take the splits from what `datasets_by_split` takes."""
    datasets = datasets_by_split(source)
    indexes = {split: measured(dataset.selected) for split, dataset in datasets.items()}
    origins = [member.source for dataset in datasets.values() for member in dataset.members]
    return OpenSource(indexes, configs=[], origins=origins)


def datasets_by_split(source: Any) -> dict[str, Samples]:
    """Return the samples of one dataset, several, or a mapping such as `split` returns."""
    datasets = _as_list(source)
    if isinstance(source, Mapping):
        splits = [usual_split(key) for key in source]
        if not set(splits) <= {"train", "val", "test"}:
            raise ConfigError(f"The datasets' keys must be train, val or test, and are {list(source)}.")
    else:
        splits = [dataset.split for dataset in datasets]
    _check_same_classes(splits, datasets)
    schemas = {dataset.selected.schema for dataset in datasets}
    if len(set(splits)) < len(splits) or len(schemas) != 1:
        raise ConfigError(
            "Pass one dataset per split, all with the same task and classes, and as many channels. "
            'To say which is which, pass {"train": ..., "val": ...}.'
        )
    return dict(zip(splits, datasets))


def _check_same_classes(splits: list[str], datasets: list[Samples]) -> None:
    """Raise if datasets of one task differ in their classes."""
    schemas = [dataset.selected.schema for dataset in datasets]
    for split, schema in zip(splits, schemas):
        first = schemas[0]
        if schema.task == first.task and schema.names != first.names:
            differing = sorted(set(first.names) ^ set(schema.names))[:_MOST_NAMED]
            difference = f"only one of them has {differing}" if differing else "their order differs"
            raise ConfigError(
                f"All splits need the same task and classes, but `{splits[0]}` has "
                f"{list(first.names[:_MOST_NAMED])} and `{split}` has {list(schema.names[:_MOST_NAMED])}; "
                f"{difference}. Make each with the same names=[...]."
            )


def _as_list(source: Any) -> list[Samples]:
    if isinstance(source, Mapping):
        datasets = list(source.values())
    elif isinstance(source, Iterable) and not isinstance(source, AnyDataset):
        datasets = list(source)
    else:
        datasets = [source]
    return [samples_of(dataset) for dataset in datasets]


def filled_splits(config: Config) -> list[str]:
    """Return the splits to write: all but a `test` that was never exported, or is an empty folder."""
    splits = config.present_splits
    if "test" in splits:
        entries = config.entries("test")
        if all(_is_empty_folder(str(entry), config.store) for entry in entries):
            splits.remove("test")
    return splits or ["train"]


def _is_empty_folder(path: str, store: ByteStore) -> bool:
    """Whether `path` is a folder with nothing in it but hidden files."""
    if not store.is_folder(path):
        return False
    contents = store.list(path)
    return all(name.startswith(".") for name in [*contents.files, *contents.folders])


def open_splits(
    config: Config, task: str | None, options: ReadOptions, splits: Sequence[str] = ()
) -> dict[str, Index]:
    """Return the index of each of these splits, or of all. Unless a task is stated, all labels decide it."""
    splits = list(splits or filled_splits(config))

    def open_as(task: str) -> dict[str, Index]:
        return {split: options.open(config, task, split) for split in splits}

    is_stated = task is not None or "task" in config.keys
    task = task or choose_task(config, splits, "richest")
    indexes = open_as(task)
    if is_stated:
        return indexes

    # A format's guess comes from a sample of the labels, so every label is now checked against it.
    if task in ("detect", "segment") and has_keypoints(config, splits):
        task = "pose"
        indexes = open_as(task)
    if task == "detect" and has_masks(config, indexes):
        return open_as("segment")
    if task in ("pose", "obb") and has_masks(config, indexes):
        with quietly():
            masked = open_as("segment")
        return {split: _with_masks(indexes[split], masked[split], config) for split in splits}
    return indexes


def _objects_as(config: Config, split: str, task: str) -> Objects | None:
    """Return a split's objects under another task, in the formats whose objects can have several shapes."""
    if not format_of(config).has_several_shapes:
        return None
    try:
        with quietly():
            return read_index(config, split, task).objects.values
    except DataError:  # it has no labels for that task
        return None


def has_keypoints(config: Config, splits: list[str]) -> bool:
    """Whether any object has a labelled keypoint, in a format whose objects can have several shapes."""
    for split in splits:
        objects = _objects_as(config, split, "pose")
        if objects is None or objects.keypoints is None:
            continue
        visibilities = objects.keypoints[..., 2]
        if visibilities.any():
            return True
    return False


def has_masks(config: Config, indexes: dict[str, Index]) -> bool:
    """Whether any object has a mask in the source, even if `indexes` were read without them."""
    for split, index in indexes.items():
        own = index.objects.values
        if own.from_polygon is not None and own.from_polygon.any():
            return True
        objects = _objects_as(config, split, "segment")
        if objects is None:
            continue
        if own.corners is not None and len(own) == len(objects):
            objects = objects.replace(corners=own.corners)  # so that an oriented box is not taken for a mask
        if has_own_mask(objects).any():
            return True
    return False


def has_own_mask(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have a mask that says more than their upright or oriented box does."""
    if objects.outlines is None:
        return np.zeros(len(objects), bool)
    rings = objects.outlines.values.points
    owners = objects.outlines.owners
    point_counts = np.bincount(owners, weights=rings.counts, minlength=len(objects))
    areas = np.bincount(owners, weights=polygon_areas(rings), minlength=len(objects))
    fills_box = np.isclose(areas, box_areas(objects.boxes), rtol=_SAME_AREA, atol=0)
    if objects.corners is not None:
        oriented_areas = polygon_areas(quads_as_polygons(objects.corners))
        fills_box |= np.isclose(areas, oriented_areas, rtol=_SAME_AREA, atol=0)
    is_only_box = (point_counts == 4) & fills_box
    return ~is_only_box


def _with_masks(index: Index, masked: Index, config: Config) -> Index:
    """Return `index` with the masks that the same objects have in `masked`."""
    has_same_images = index.images.names == masked.images.names
    if not has_same_images or not np.array_equal(index.objects.offsets, masked.objects.offsets):
        raise several_tasks_error(config, [index.schema.task, "segment"])
    masks = masked.objects.values
    objects = index.objects.values.replace(
        outlines=masks.outlines, rles=masks.rles, mask_files=masks.mask_files, mask_values=masks.mask_values
    )
    return index.replace(objects=index.objects.holding(objects))


def without_masks(objects: Objects) -> Objects:
    """Return `objects` with no mask in any form."""
    return objects.replace(outlines=None, rles=None, mask_files=None, mask_values=None)
