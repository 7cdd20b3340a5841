"""Pooling the splits of datasets, and sharing their images out anew."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..config import Config
from ..errors import ConfigError, DataWarning
from ..formats import Source, prepare
from ..formats.accounting.leftovers import lack_of_objects
from ..formats.describing import StorageOptions
from ..formats.labels.validation import OnError
from ..formats.tasks import OBJECT_TASKS
from ..index_ops.groups import twins
from ..index_ops.merging import merge_indexes, merging_notes, unlabelled_in
from ..index_ops.repeats import join_repeats, refuse_rival_labels
from ..index_ops.split import assign
from ..structures.index import Index
from .convert import first_schema
from .destination.placing import refuse_url
from .read_back import quietly
from .sources import Exif, ReadOptions, open_splits, without_masks
from .split_lists import write_lists


@dataclass(frozen=True)
class Splits:
    """What `write_splits` did."""

    sizes: dict[str, int]  # images, by split
    asked: dict[str, float]  # the share of the pool that each split was to get; a kept test split has none
    twins: int  # images that joined the kept test split, since their group is in it
    notes: list[str]  # what merging the sources took for granted


def write_splits(
    sources: Sequence[Source],
    destination: str | os.PathLike[str],
    *,
    val: float = 0.2,
    test: float = 0.0,
    seed: int = 0,
    group: str = "frames",
    stratify: bool = False,
    complete: bool = False,
    task: str | None = None,
    on_error: OnError = "raise",
    format: str | None = None,
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> Splits:
    """Pool the splits of `sources`, and share them out anew into a new or empty folder.

    An existing test split stays the test split, unless `test` asks for a new one.
    """
    refuse_url(destination)
    configs = [prepare(source, None, allow_download_scripts, format, storage_options) for source in sources]
    opened = _open_alike(configs, task, ReadOptions(on_error, crowds, exif))
    whole = _pooled(opened, complete)
    schemas = [(str(config.source), first_schema(indexes)) for config, indexes in zip(configs, opened)]
    kept_names = set() if test else _test_images(opened)
    is_kept = np.array([name in kept_names for name in whole.images.names], bool)
    is_twin = twins(whole, is_kept, group)
    is_in_kept_test = is_kept | is_twin

    pool = np.flatnonzero(~is_in_kept_test)
    if not len(pool):
        raise ConfigError(
            "Every image is in the test split, or has a twin there. Pass --test with a share to make a new one."
        )
    shares = {"train": 1 - val - test, "val": val, "test": test}
    assigned = assign(whole.take(pool), shares, seed, group, stratify)
    rows = {split: pool[chosen] for split, chosen in assigned.items()}
    lack = lack_of_objects(whole.take(rows["train"]), "train", crowds)
    if lack:
        raise ConfigError(
            f"`train` could not be trained on: {lack}. Pass --stratify to share the objects out."
        )
    if kept_names:
        rows["test"] = np.flatnonzero(is_in_kept_test)

    root = Path(os.path.abspath(Path(destination).expanduser()))
    names = whole.schema.names
    lacking = [[] if complete else unlabelled_in(schema, whole.schema) for _, schema in schemas]
    write_lists(root, configs, whole, rows, [[names[label] for label in ids] for ids in lacking])
    return Splits(
        sizes={split: len(chosen) for split, chosen in rows.items()},
        asked={split: shares[split] for split in assigned},
        twins=int(is_twin.sum()),
        notes=merging_notes(schemas, whole.schema, complete),
    )


def _open_alike(configs: list[Config], task: str | None, options: ReadOptions) -> list[dict[str, Index]]:
    """Return the splits of each source, all under one task."""
    opened = [open_splits(config, task, options) for config in configs]
    tasks = {index.schema.task for indexes in opened for index in indexes.values()}
    if len(tasks) == 1:
        return opened
    listed = ", ".join(sorted(tasks))
    if not tasks <= set(OBJECT_TASKS):
        raise ConfigError(f"The sources are for different tasks ({listed}). Split each by itself.")
    message = f"The sources are for different tasks ({listed}), so the result opens with their boxes alone."
    warnings.warn(message, DataWarning, stacklevel=3)
    with quietly():
        return [open_splits(config, "detect", options) for config in configs]


def _pooled(opened: list[dict[str, Index]], complete: bool) -> Index:
    """Return all splits of all sources as one index, in which each image appears once."""
    parts = [_for_its_task(index) for indexes in opened for index in indexes.values()]
    if len(opened) > 1:
        sizes = [sum(map(len, indexes.values())) for indexes in opened]
        refuse_rival_labels(merge_indexes(parts), np.repeat(np.arange(len(opened)), sizes))
    return join_repeats(merge_indexes(parts, complete))


def _for_its_task(index: Index) -> Index:
    """Return `index` without the masks that came with keypoints or corners. They stay in the source."""
    if index.schema.task not in ("pose", "obb"):
        return index
    objects = without_masks(index.objects.values)
    return index.replace(objects=index.objects.holding(objects))


def _test_images(opened: list[dict[str, Index]]) -> set[str]:
    """Return the images of the sources' test splits. A source that has no other split is there to be split."""
    names: set[str] = set()
    for indexes in opened:
        if "test" in indexes and len(indexes) > 1:
            names.update(indexes["test"].images.names)
    return names
