"""Writing a dataset in another format."""

import os
import pkgutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from ..errors import ConfigError, DataWarning, ImageError
from ..formats import Source, prepare
from ..formats.describing import StorageOptions
from ..formats.labels.skeleton import skeleton_keys
from ..formats.labels.validation import OnError
from ..formats.tasks import OBJECT_TASKS
from ..formats.unlabelled import write_regions
from ..formats.writing import BOX_BESIDE_MASK, ImageRules, Item, Sink, channel_keys
from ..index_ops.tiling import TileSize, tiled
from ..io.option_names import checks_options
from ..io.storage import staged
from ..structures.index import Index, Schema
from .destination import may_be_read_with, refuse_inside_dataset, refuse_unless_free, refuse_url, source_check
from .encoding import GREY_OR_RGB, rules_for_bands
from .items import WrittenImage, export_items, in_image_order, without_unreadable
from .losses import count_losses, loss_error, without
from .map_folders import rules_for_task
from .read_back import check_copy, compare_regions, config_in, reopen
from .sources import Datasets, Exif, ReadOptions, is_described, open_datasets, open_described

# Where each writer lies within `formats`: `module:` for a module, or `module:name` for an object in one.
_LOCATIONS = {
    "yolo": "yolo.writer:",
    "coco": "coco.writer:",
    "voc": "voc.writer:",
    "darknet": "darknet:",
    "tfrecord": "tfrecord.writer:OBJECT_DETECTION_API",
    "tfds": "tfrecord.writer:TFDS",
}
SHARDED_FORMATS = ("tfrecord", "tfds")  # these can spread a split over several files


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


class _LazyWriters(Mapping[str, Writer]):
    """The writers by format. Each is imported when it is first looked up."""

    def __getitem__(self, format: str) -> Writer:
        return pkgutil.resolve_name(f"libreyolo_data.formats.{_LOCATIONS[format]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_LOCATIONS)

    def __len__(self) -> int:
        return len(_LOCATIONS)


WRITERS: Mapping[str, Writer] = _LazyWriters()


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
    tile: TileSize | None = None,
    overlap: float = 0.2,
    shards: int = 1,
    accept_loss: bool = False,
    overwrite: bool = False,
    on_error: OnError = "raise",
    format: str | None = None,
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> Conversion:
    """Write every split of `source` into the new or empty folder `destination`.

    The result appears only after it has been read back and found to match the source.

    Args:
        source: What `load` takes, or datasets, one per split, such as those that `split` returns.
            A dataset may be a `Subset` or a `ConcatDataset`.
        to: `yolo`, `coco`, `voc`, `darknet`, `tfrecord` or `tfds`.
        task: By default the one that carries the most of the source's labels.
        tile: Write tiles of this size in place of the images, as `dataset.tiled` cuts them.
        overlap: Of neighbouring tiles, as a share of their size.
        shards: Files per split, for TFRecords.
        accept_loss: Go on although the target cannot hold all that the labels say.
        overwrite: Replace all that `destination` holds.
        on_error: `skip` leaves out images that have malformed labels or fail to decode.
        format, crowds, exif, allow_download_scripts, storage_options: As for `load`. They concern the source.
    """
    if to not in WRITERS:
        raise ValueError(f"There is no format {to!r}. Choose from {', '.join(WRITERS)}.")
    if shards < 1 or (shards > 1 and to not in SHARDED_FORMATS):
        raise ValueError("shards must be 1 or more, and applies only to tfrecord and tfds.")
    refuse_url(destination)
    if is_described(source):
        config = prepare(cast(Source, source), None, allow_download_scripts, format, storage_options)
        opened = open_described(config, task, ReadOptions(on_error, crowds, exif))
    elif format is not None or crowds or exif != "upright":
        raise ConfigError("These datasets are open already. Pass `format`, `crowds` and `exif` to `load`.")
    else:
        opened = open_datasets(source)
    _check_task(first_schema(opened.indexes).task)
    _check_bands(to, first_schema(opened.indexes))
    root = Path(destination).expanduser().resolve()
    refuse_unless_free(root, overwrite, opened)
    refuse_inside_dataset(root, opened)

    indexes = opened.indexes
    if on_error == "skip":
        indexes = {split: without_unreadable(index) for split, index in indexes.items()}
    if tile is not None:
        indexes = {
            split: tiled(index, tile, overlap, training=split == "train") for split, index in indexes.items()
        }
    indexes = {split: in_image_order(index) for split, index in indexes.items()}
    cannot_hold = WRITERS[to].CANNOT_HOLD
    lost = count_losses(indexes.values(), cannot_hold)
    if lost and not accept_loss:
        raise loss_error(to, lost)
    indexes = {split: without(index, cannot_hold) for split, index in indexes.items()}

    image_counts = {split: len(index) for split, index in indexes.items()}
    at_risk = [config for config in opened.configs if may_be_read_with(root, config)]
    with staged(root, overwrite, source_check(root, at_risk)) as stage:
        sink = Sink(stage, first_schema(indexes), image_counts, shards)
        try:
            images = write_and_read_back(WRITERS[to], sink, indexes)
        except ImageError as error:
            raise ImageError(f'{error}\nPass on_error="skip" to leave such images out.') from error
    if to == "yolo":
        warn_of_images_in_path(root)
    return Conversion(
        yaml=root / "data.yaml",
        images=image_counts,
        objects=sum(len(index.objects.values) for index in indexes.values()),
        reencoded=sum(image.is_reencoded for of_split in images.values() for image in of_split),
        lost=lost,
    )


def _check_task(task: str) -> None:
    if task not in OBJECT_TASKS:
        raise ConfigError(f"Only detect, segment, pose and obb data can be converted, and this is {task}.")


def _check_bands(to: str, schema: Schema) -> None:
    if schema.channels in GREY_OR_RGB or WRITERS[to].IMAGES.holds_bands:
        return
    able = " or ".join(name for name, writer in WRITERS.items() if writer.IMAGES.holds_bands)
    raise ConfigError(
        f"The format {to} holds grey and RGB images, and these have {schema.channels} bands. Convert to {able}."
    )


def first_schema(indexes: dict[str, Index]) -> Schema:
    """Return the schema of the first split, which stands for all."""
    first = next(iter(indexes.values()))
    return first.schema


def write_and_read_back(
    writer: Writer, sink: Sink, indexes: dict[str, Index]
) -> dict[str, list[WrittenImage]]:
    """Write the dataset, raise unless it reads back as `indexes`, and return each split's images."""
    images_by_split = _write(writer, sink, indexes)
    config = config_in(sink.root)
    has_boxes = BOX_BESIDE_MASK not in writer.CANNOT_HOLD
    for split, index in indexes.items():
        found = reopen(config, split, index)
        found = check_copy(index, images_by_split[split], found, has_boxes)
        compare_regions(index, found)
    return images_by_split


def _write(writer: Writer, sink: Sink, indexes: dict[str, Index]) -> dict[str, list[WrittenImage]]:
    """Write all splits and the YAML, and return each split's images."""
    schema = sink.schema
    rules = rules_for_bands(writer.IMAGES, next(iter(indexes.values())))
    rules = rules_for_task(rules, schema.task)
    keys: dict[str, Any] = {"task": schema.task} | channel_keys(schema)
    images: dict[str, list[WrittenImage]] = {}
    taken_stems: set[str] = set()
    for split, index in indexes.items():
        if not len(index):
            raise ConfigError(f"`{split}` has no images. Leave it out of the datasets that you pass.")
        if not rules.has_one_folder:
            taken_stems.clear()
        images[split] = []
        items = export_items(
            with_annotation_ids(index), rules, taken_stems, images[split], by_class=schema.kind.is_whole_image
        )
        for key, value in writer.write(sink, split, items).items():
            if isinstance(value, dict):  # such as `annotations`, to which each split adds an entry
                keys[key] = keys.get(key, {}) | value
            else:
                keys[key] = value
    keys["nc"] = len(schema.names)
    keys["names"] = list(schema.names)
    if schema.skeleton:
        keys |= skeleton_keys(schema.skeleton)
    names = {split: [image.name for image in written] for split, written in images.items()}
    sink.save_yaml(keys | write_regions(sink, indexes, names))
    return images


def warn_of_images_in_path(root: Path) -> None:
    """Warn if YOLO labels were written below a folder called `images`."""
    if "images" not in root.parts:
        return
    message = (
        f"LibreYOLO's own loader puts `labels` for every `images` in a path, so it finds no labels in {root}. "
        "Move the folder to a path without that name before you train with that loader."
    )
    warnings.warn(message, DataWarning, stacklevel=3)


def with_annotation_ids(index: Index) -> Index:
    """Return `index` with an id for every object: its own, unless that is missing or an earlier one has it."""
    objects = index.objects.values
    ids = np.zeros(len(objects), np.int64) if objects.ids is None else objects.ids.copy()
    _, first_uses = np.unique(ids, return_index=True)
    needs_id = np.ones(len(ids), bool)
    needs_id[first_uses] = False
    needs_id |= ids == 0  # COCOeval takes id 0 for "no match"
    first_free_id = ids.max(initial=0) + 1
    ids[needs_id] = first_free_id + np.arange(np.count_nonzero(needs_id))
    return index.replace(objects=index.objects.holding(objects.replace(ids=ids)))
