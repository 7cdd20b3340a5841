"""Writing a dataset in another format."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from ..errors import ConfigError, DataWarning, ImageError, LossError
from ..formats import Source, prepare
from ..formats.coco import writer as coco_export
from ..formats.common.skeleton import skeleton_keys
from ..formats.common.validation import OnError
from ..formats.common.writing import ImageRules, Item, Sink
from ..formats.darknet import writer as darknet_export
from ..formats.tfrecord import writer as tfrecord_export
from ..formats.voc import writer as voc_export
from ..formats.yolo import writer as yolo_export
from ..io.option_names import checks_options
from ..io.storage import staged
from ..structures.index import Index
from .destinations import (
    may_be_read_with,
    refuse_inside_dataset,
    refuse_unless_free,
    source_check,
    with_its_sources,
)
from .items import WrittenImage, export_items, without_unreadable
from .losses import DESCRIPTIONS, count_losses, without
from .read_back import check_copy, config_in, reopen
from .sources import OBJECT_TASKS, Datasets, by_split, is_described, open_splits


class Writer(Protocol):
    """What a format's writer provides."""

    @property
    def CANNOT_HOLD(self) -> tuple[str, ...]:
        """The kinds of label that it loses, as `losses.DESCRIPTIONS` names them."""

    @property
    def IMAGES(self) -> ImageRules:
        """What its readers need of an image file."""

    def write(self, sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
        """Write one split, and return its keys for the dataset's YAML."""


WRITERS: dict[str, Writer] = {
    "yolo": yolo_export,
    "coco": coco_export,
    "voc": voc_export,
    "darknet": darknet_export,
    "tfrecord": tfrecord_export.OBJECT_DETECTION_API,
    "tfds": tfrecord_export.TFDS,
}


@dataclass
class Conversion:
    """What `convert` did."""

    yaml: Path  # opens the result
    images: dict[str, int] = field(default_factory=dict)  # by split
    objects: int = 0
    reencoded: int = 0  # images that the target's readers would have misread
    lost: dict[str, int] = field(default_factory=dict)


@checks_options()
def convert(
    source: Source | Datasets,
    destination: str | os.PathLike[str],
    to: str,
    *,
    task: str | None = None,
    shards: int = 1,
    accept_loss: bool = False,
    overwrite: bool = False,
    on_error: OnError = "raise",
) -> Conversion:
    """Write every split of `source` into the new or empty folder `destination`.

    The result appears only after it has been read back and found to match the source.

    Args:
        source: What `load` takes, or datasets, one per split, such as those that `split` returns.
        to: `yolo`, `coco`, `voc`, `darknet`, `tfrecord` or `tfds`.
        task: By default the one that carries the most of the source's labels.
        shards: Files per split, for TFRecords.
        accept_loss: Go on although the target cannot hold all that the labels say.
        overwrite: Replace all that `destination` holds.
        on_error: `skip` leaves out images that have malformed labels or fail to decode.
    """
    if to not in WRITERS:
        raise ValueError(f"There is no format {to!r}. Choose from {', '.join(WRITERS)}.")
    writer = WRITERS[to]
    if shards < 1 or (shards > 1 and not isinstance(writer, tfrecord_export.RecordWriter)):
        raise ValueError("shards must be 1 or more, and applies only to tfrecord and tfds.")
    if is_described(source):
        config = prepare(cast(Source, source), None)
        indexes = open_splits(config, task, on_error)
        configs = with_its_sources(config)
        origins = [str(each.source) for each in configs]
    else:
        datasets = by_split(source)
        indexes = {split: dataset.index for split, dataset in datasets.items()}
        configs = []
        origins = [dataset.source for dataset in datasets.values()]
    task = next(iter(indexes.values())).schema.task
    if task not in OBJECT_TASKS:
        raise ConfigError(f"Only detect, segment, pose and obb data can be converted, and this is {task}.")

    root = Path(destination).expanduser().resolve()
    refuse_unless_free(root, overwrite, origins, configs, indexes.values())
    refuse_inside_dataset(root, configs, indexes.values())
    if on_error == "skip":
        indexes = {split: without_unreadable(index) for split, index in indexes.items()}
    lost = count_losses(indexes.values(), writer.CANNOT_HOLD)
    if lost and not accept_loss:
        listed = "".join(f"\n  {count:,} {DESCRIPTIONS[kind]}" for kind, count in lost.items())
        raise LossError(
            f"The format {to} cannot hold:{listed}\nPass accept_loss=True to convert anyway.", lost
        )

    indexes = {split: without(index, writer.CANNOT_HOLD) for split, index in indexes.items()}
    counts = {split: len(index) for split, index in indexes.items()}
    at_risk = [each for each in configs if may_be_read_with(root, each)]
    with staged(root, overwrite, source_check(root, at_risk)) as stage:
        sink = Sink(stage, next(iter(indexes.values())).schema, counts, shards)
        try:
            images = _write(writer, sink, indexes)
        except ImageError as error:
            raise ImageError(f'{error}\nPass on_error="skip" to leave such images out.') from error
        for split, index in indexes.items():
            found = reopen(config_in(stage), split, index)
            check_copy(index, images[split], found, has_boxes=writer is not yolo_export)
    if writer is yolo_export and "images" in root.parts:
        message = (
            f"LibreYOLO's own loader puts `labels` for every `images` in a path, so it finds no labels in {root}. "
            "Move the folder to a path without that name before you train with that loader."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return Conversion(
        yaml=root / "data.yaml",
        images=counts,
        objects=sum(len(index.objects.values) for index in indexes.values()),
        reencoded=sum(image.is_reencoded for split in images.values() for image in split),
        lost=lost,
    )


def _write(writer: Writer, sink: Sink, indexes: dict[str, Index]) -> dict[str, list[WrittenImage]]:
    """Write all splits and the YAML, and return each split's images."""
    schema = sink.schema
    keys: dict[str, Any] = {"task": schema.task}
    images: dict[str, list[WrittenImage]] = {split: [] for split in indexes}
    stems = set[str]()
    for split, index in indexes.items():
        if not len(index):
            raise ConfigError(f"`{split}` has no images. Leave it out of the datasets that you pass.")
        if writer is not voc_export:  # only VOC keeps all splits' images in one folder
            stems.clear()
        items = export_items(with_annotation_ids(index), writer.IMAGES, stems, images[split])
        for key, value in writer.write(sink, split, items).items():
            keys[key] = keys.get(key, {}) | value if isinstance(value, dict) else value
    keys |= {"nc": len(schema.names), "names": list(schema.names)}
    if schema.skeleton:
        keys |= skeleton_keys(schema.skeleton)
    sink.save_yaml(keys)
    return images


def with_annotation_ids(index: Index) -> Index:
    """Return `index` with an id for every object: its own, unless that is missing or an earlier one has it."""
    objects = index.objects.values
    ids = np.zeros(len(objects), np.int64) if objects.ids is None else objects.ids.copy()
    is_kept = np.zeros(len(ids), bool)
    is_kept[np.unique(ids, return_index=True)[1]] = True
    is_kept &= ids != 0  # COCOeval takes id 0 for "no match"
    ids[~is_kept] = ids.max(initial=0) + 1 + np.arange(np.count_nonzero(~is_kept))
    return index.replace(objects=index.objects.holding(objects.replace(ids=ids)))
