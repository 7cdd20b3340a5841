"""Datasets from records that a program hands over."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..config import usual_split
from ..formats.records.indexing import index_records
from ..formats.records.options import Options
from ..io.option_names import checks_options
from ..io.storage import digest
from . import DATASETS
from .base import Dataset, Transform
from .tasks import DENSE_TASKS, DenseDataset


@checks_options(passes_to=Options)
def from_records(
    records: Iterable[Any],
    task: str = "detect",
    names: Sequence[str] | Mapping[int, str] | None = None,
    split: str = "train",
    read: Callable[[Any], Any] | None = None,
    *,
    transforms: Transform | None = None,
    **options: Any,
) -> Dataset:
    """Return a dataset with one sample for each record, a dict such as `{"image", "boxes", "labels"}`.

    Args:
        records: Any iterable. It is walked once, and only a few targets are opened. Coordinates are pixels.
        names: The classes in id order. By default the records' class names, sorted.
        read: Turns a record's `image` into the bytes of an image file, or into pixels. It runs in the workers.
        transforms: A torchvision v2 transform, given the image and the target.
        options: `on_error`, `box_format`, `channels`, `flip_idx`, `depth_scale` and the others in docs/sources.md.
    """
    if isinstance(records, Mapping | str | os.PathLike):
        raise TypeError("from_records takes a list or a generator of dicts. To open files, use lyd.load.")
    settings = Options(task, names, read, **options)
    split = usual_split(split)
    index = index_records(records, split, settings)
    # Caches are kept by source, so the same records get the same one in every run and on every rank.
    source = f"records-{digest(len(index), index.images.name(0), index.images.name(-1))[:8]}"
    cls: Any = DenseDataset if task in DENSE_TASKS else DATASETS[task]
    dataset = cls.of_index(index, source, split, settings.on_error)
    dataset.transforms = transforms
    return dataset
