"""What a feed holds: its sources and options, and the splits that are opened from them."""

import logging
import os
from collections.abc import Iterable, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...config import Config, find_source
from ...datasets import Dataset, load
from ...errors import ConfigError, DataError
from ...formats import Source, choose_task, describe, format_name, prepare
from ...formats.coco.structure import Categories, read_json
from ...index_ops.classes import classes_outside
from ...index_ops.merging import with_classes
from ...index_ops.tiling import TileSize
from ...io.file_names import can_name_a_file
from ...io.urls import is_url
from ...loader.inputs import output_size, unwrap
from ...structures.index import Schema
from .validation_copy import CopyRules, export_validation

Data = Source | torch.utils.data.Dataset


class TileOptions(NamedTuple):
    """The arguments of `Dataset.tiled`."""

    size: TileSize
    overlap: float


@dataclass(frozen=True)
class Training:
    """The arguments of `feed` that say how to train. Its docstring describes them."""

    cpu_transforms: Any = None
    imgsz: tuple[int, int] | None = None
    sampler: Iterable[int] | None = None
    val_every: int | None = None  # as often as the trainer does by itself

    def __post_init__(self) -> None:
        if self.val_every is not None and not (isinstance(self.val_every, Integral) and self.val_every > 0):
            raise ValueError(f"val_every must be a whole number, 1 or more, not {self.val_every!r}.")
        if self.imgsz is not None:
            width, height = output_size(self.imgsz)
            object.__setattr__(self, "imgsz", (height, width))
        if self.sampler is not None and not isinstance(self.sampler, Sized):
            raise TypeError("A trainer must know the length of an epoch, so the sampler needs a `len`.")
        if self.sampler is not None and not len(self.sampler):
            raise ValueError("The sampler is empty, so there would be nothing to train on.")

    def validates_after(self, epoch: int, epochs: int) -> bool:
        """Whether an epoch, counted from 0, ends in a validation. The last one always does."""
        return (epoch + 1) % (self.val_every or 1) == 0 or epoch + 1 >= epochs


class _SplitKey(NamedTuple):
    """What a split was opened for."""

    task: str | None
    split: str
    is_val_argument: bool  # a source that is given as `train` has a `val` split too
    prefers_json: bool  # see `_with_coco_ground_truth`


class Splits:
    """The arguments of `feed`. A split is opened when it is first asked for."""

    def __init__(
        self,
        train: Data,
        val: Data | None,
        task: str | None,
        options: dict[str, Any],
        how: Training | None = None,
        grid: TileOptions | None = None,
        test: Data | None = None,
    ) -> None:
        self.storage_options = options.get("storage_options")
        self.train = _absolute(train)
        self.val = _absolute(val)
        self.test = test
        self.task = task
        self.options = options
        self.how = how or Training()
        self.grid = grid
        if grid is not None and _grid_of(self.train) is not None:
            raise ConfigError("The training data is tiled already. Leave `tile` out.")
        self._opened: dict[_SplitKey, Dataset] = {}

    def schema(self, task: str | None = None) -> Schema:
        """Return the training data's classes and keypoints, also before the model says which task it has."""
        if isinstance(self.train, torch.utils.data.Dataset):
            return self.training(self.task).index.schema
        split = _split_for_schema(describe(self.train, self.options.get("format"), self.storage_options))
        config = self._prepare(self.train, split)
        task = task or self.task or choose_task(config, [split], rule="first")
        if split == "train" or config.any_split:
            return self.training(task).index.schema
        return self._open(self.train, task, split, prefers_json=True).index.schema

    def training(self, task: str | None) -> Dataset:
        """Return the data to train on."""
        return self._open(self.train, task, "train", prefers_json=False)

    def held_out(self, task: str, split: str, prefers_json: bool = True) -> Dataset | None:
        """Return the `val` or `test` split that goes with the training data, or None if there is none."""
        if (given := self._given(split)) is not None:
            dataset = self._open(given, task, split, prefers_json)
        elif self._source_has(split):
            # Training does not need the test split, so nothing is downloaded for that.
            source = self._prepare(self.train, "train") if split == "test" else self.train
            dataset = self._open(source, task, split, prefers_json)
        else:
            return None
        schema = self.training(task).index.schema
        if dataset.index.schema.channels != schema.channels:
            raise ConfigError(
                f"The training images have {schema.channels} channels, and the {split} images have "
                f"{dataset.index.schema.channels}. Give both datasets the same `channels`."
            )
        return _numbered_as_in_training(dataset, schema, split)

    def scored(self, task: str, split: str) -> Dataset:
        """Return what `model.val(split=split)` scores."""
        data = self._data_of(split)
        dataset = self._open(data, task, split, prefers_json=True)
        if data is self.train:
            return dataset
        return _numbered_as_in_training(dataset, self.schema(task), split)

    def _given(self, split: str) -> Data | None:
        """Return what `feed` was given for the `val` or `test` split alone."""
        return {"val": self.val, "test": self.test}.get(split)

    def _data_of(self, split: str) -> Data:
        """Return the argument of `feed` that has this split."""
        if (given := self._given(split)) is not None:
            return given
        if not isinstance(self.train, torch.utils.data.Dataset):
            return self.train
        for data in (self.train, self.val):
            if isinstance(data, torch.utils.data.Dataset) and _our_dataset(data).split == split:
                return data
        raise ConfigError(
            f"This feed was given datasets, and none is a `{split}` split. "
            "To score any dataset, call model.val(data=lyd.feed(dataset, val=dataset))."
        )

    def _source_has(self, split: str) -> bool:
        """Whether the training data is a source that has this split too."""
        if isinstance(self.train, torch.utils.data.Dataset):
            return False
        config = self._prepare(self.train, "train")
        return split in config.present_splits and not config.any_split

    def _prepare(self, source: Any, split: str) -> Config:
        """Return the description of `source`, after downloading the split if need be."""
        allow_scripts = self.options.get("allow_download_scripts", False)
        return prepare(source, split, allow_scripts, self.options.get("format"), self.storage_options)

    def _open(self, data: Data, task: str | None, split: str, prefers_json: bool) -> Dataset:
        key = _SplitKey(task, split, data is self.val, prefers_json)
        if key in self._opened:
            return self._opened[key]
        if not isinstance(data, torch.utils.data.Dataset):
            data = self._load(data, self.task or task, split, prefers_json)
        dataset = _our_dataset(data)
        if task not in (None, dataset.task):
            raise ConfigError(f"The task {task} is needed, but the data was opened for {dataset.task}.")
        self._opened[key] = self._tiled_alike(_with_folder_order(dataset))
        return self._opened[key]

    def _tiled_alike(self, dataset: Dataset) -> Dataset:
        """Cut whole images as the training images are cut. Shrunk, they would show objects at another scale."""
        grid = self.grid or _grid_of(self.train)
        if grid is None or dataset.index.tiling is not None:
            return dataset
        return dataset.tiled(grid.size, grid.overlap)

    def _load(self, source: Source, task: str | None, split: str, prefers_json: bool) -> Dataset:
        config = self._prepare(source, split)
        if prefers_json and task in ("detect", "segment") and not self.options.get("format"):
            config = _with_coco_ground_truth(config, split)
        return load(config, task, split, **self.options)


def _numbered_as_in_training(dataset: Dataset, training: Schema, split: str) -> Dataset:
    """Return `dataset` with the class ids that a model learns from the training data, matched by name."""
    if dataset.index.schema.names == training.names:
        return dataset
    unknown = classes_outside(dataset.index.schema.names, training.names)
    if unknown:
        raise ConfigError(
            f"The {split} data has classes that the training data lacks: {unknown}. Classes are matched by "
            "name, so give both the same `names`, or rename or drop these with `remap`."
        )
    return dataset.with_index(with_classes(dataset.index, training.names))


def _our_dataset(data: torch.utils.data.Dataset) -> Dataset:
    """Return `data` as one of our datasets, without what torch may have wrapped it in."""
    _, dataset = unwrap(data)
    return dataset


def _grid_of(data: Data) -> TileOptions | None:
    """Return how `data` is tiled, or None if it has whole images."""
    if not isinstance(data, torch.utils.data.Dataset):
        return None
    tiling = _our_dataset(data).index.tiling
    if tiling is None:
        return None
    return TileOptions(tiling.size[::-1], tiling.overlap)


def _absolute(data: Any) -> Any:
    """Return `data` in a form that does not depend on the working directory."""
    if isinstance(data, str | os.PathLike) and not is_url(os.fspath(data)):
        return str(find_source(data))
    return data


def _split_for_schema(config: Config) -> str:
    """Return `train` if it is on disk. A feed that only validates must not need it, or download it."""
    split = config.own_split(None)
    if config.any_split or "val" not in config.splits:
        return split
    entries = config.entries(split) if split in config.splits else []
    for entry in map(str, entries):
        if "*" in entry or config.store.is_file(entry) or config.store.is_folder(entry):
            return split
    return "val"


def _with_coco_ground_truth(config: Config, split: str) -> Config:
    """Return `config` with the COCO JSON that LibreYOLO's box and mask validators prefer to text labels.

    Only the JSON has crowds, recorded areas and whole masks. Where LibreYOLO could not use it, since its
    images or classes are not the dataset's, the text labels stay.
    """
    if format_name(config) != "yolo" or split not in config.splits:
        return config
    name = _coco_split_name(config, split)
    if name is None:
        return config
    annotations = _coco_annotations(name)
    categories = read_json(config.root / annotations, Categories, config.store).categories
    category_names = {category.name for category in categories}
    if not category_names.issubset(config.names or ()):
        return config
    for images in (f"images/{name}", name):
        if config.store.is_folder(str(config.root / images)):
            coco_keys = {split: images, "annotations": {split: annotations}, "format": "coco"}
            return replace(config, keys=dict(config.keys) | coco_keys)
    return config


def _coco_annotations(name: str) -> str:
    return f"annotations/instances_{name}.json"


def _coco_split_name(config: Config, split: str) -> str | None:
    """Return what the dataset's COCO file calls `split`, such as `val2017`, or None if it has no such file."""
    for name in (f"{split}2017", split):
        if config.store.is_file(str(config.root / _coco_annotations(name))):
            return name
    return None


def _with_folder_order(dataset: Dataset) -> Dataset:
    """Number the classes of a classifier's data as trainers do, by their sorted folder names."""
    if not dataset.index.schema.kind.is_whole_image:
        return dataset
    for name in dataset.names:
        if not can_name_a_file(name):
            raise ConfigError(
                f"The trainer keeps each class in a folder, and {name!r} cannot name one. Rename it."
            )
    return dataset.remap(order=sorted(set(dataset.names)))


def export_held_out(splits: Splits, schema: Schema, rules: CopyRules, logger: logging.Logger) -> Path:
    """Return a copy of the val split. It has the test split too, if that can be scored."""
    val = splits.held_out(schema.task, "val", rules.reads_json)
    try:
        test = splits.held_out(schema.task, "test", rules.reads_json)
        if test is not None:
            is_unlabelled = schema.kind.has_labels and len(test.index.objects.values) == 0
            if not is_unlabelled:
                return export_validation(val, schema, test, rules)
    except DataError as error:
        # Training does not need it, and test splits often come without labels or images.
        logger.info("libreyolo-data keeps no copy of the test split: %s", error)
    return export_validation(val, schema, rules=rules)
