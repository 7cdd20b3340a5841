"""From the records of a split to its index: which records are usable, and where their images and masks lie."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...config import Config
from ...config.image_finder import ImageFinder
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.embedded import with_held_files
from ...io.stores import ByteStore
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema, no_objects
from ..accounting import unread
from ..finding.label_files import of_other_splits
from ..masks.class_masks import class_codec, numbered_classes, semantic_index
from .examples import NO_BYTES, ByteRange, Record
from .objects import with_objects
from .scanning import ScannedRecord, parts_of_files, scan_split
from .unpacking import RecordFile


@dataclass(frozen=True, slots=True)
class _Sample:
    """A usable record."""

    record: Record
    file: RecordFile
    title: str
    image_path: str  # the record's own file, or the image file that it names
    image_bytes: ByteRange


class _UnusableRecordError(Exception):
    """A record cannot be used for the task. The message says why."""


def build_index(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    samples, problems = _usable_samples(config, split, task)
    if not samples and not problems:
        raise DatasetNotFoundError(f"{config.source}: `{split}` has no records.")
    records = [sample.record for sample in samples]
    store = _common_store([sample.file for sample in samples], config)

    index = Index(
        _images(samples, store),
        no_objects(len(samples)),
        Strings([sample.file.path for sample in samples]),
        Schema(task, ()),
        as_stored=np.array([record.as_stored for record in records], bool),
        swapped=np.ones(len(samples), bool) if config.get("swap_rb", bool) else None,
    )
    if "swap_rb" not in config.keys and any(record.first_label == 1 for record in records):
        cause = (
            "a known writer of these keys exchanges red and blue; look at `show`, and set `swap_rb` to true "
            "or false"
        )
        problems.append(Problem(str(config.source), None, cause, "records.channel_order"))

    if task == "semantic":
        index = _with_class_masks(index, _class_masks(samples, store), config, split)
    elif samples:
        index = with_objects(index, records, _instance_masks(samples, store), config, split, problems)
    return index.replace(problems=tuple(problems))


def _usable_samples(config: Config, split: str, task: str) -> tuple[list[_Sample], list[Problem]]:
    """Return the records that can be used, and the problems of the others and of keys that are not read."""
    samples = []
    problems = []
    ignored_keys = unread.ignored_keys(config)
    first_file_of_unread_key: dict[str, str] = {}
    for scanned in scan_split(config, split):
        try:
            sample = _to_sample(scanned, config)
            if task == "semantic":
                _check_class_mask(sample.record, scanned.number)
            else:
                unread_keys = [key for key in sample.record.unread_keys if key.lower() not in ignored_keys]
                _check_unread_keys(sample.record, scanned.number, unread_keys)
                for key in unread_keys:
                    first_file_of_unread_key.setdefault(key, sample.file.path)
        except _UnusableRecordError as error:
            problems.append(
                Problem(scanned.file.path, None, str(error), "records.invalid", True, scanned.title)
            )
        else:
            samples.append(sample)

    for key, path in sorted(first_file_of_unread_key.items()):
        problems.append(Problem(path, None, unread.shape_cause(key), "labels.unread"))
    return samples, problems


def _to_sample(scanned: ScannedRecord, config: Config) -> _Sample:
    """Find a record's image, which is in the record or else in a file that it names."""
    record = scanned.record
    if record is None:
        raise _UnusableRecordError(scanned.error)
    if record.image.length:
        return _Sample(record, scanned.file, scanned.title, scanned.file.seekable_path, record.image)

    image_folder = config.locate(config.get("image_dir", str, "images"))
    finder = ImageFinder(config, scanned.file.path, [image_folder], is_confined=True)
    (image_path,) = finder.find([record.name])
    if isinstance(image_path, Problem):
        raise _UnusableRecordError(
            f"record {scanned.number} has an empty `image/encoded`, and {image_path.cause}; see `image_dir`"
        )
    return _Sample(record, scanned.file, scanned.title, image_path, NO_BYTES)


def _check_class_mask(record: Record, number: int) -> None:
    if not record.class_mask.length:
        raise _UnusableRecordError(f"record {number} has no class mask")


def _check_unread_keys(record: Record, number: int, unread_keys: list[str]) -> None:
    """Raise if leaving these keys unread would train on wrong labels."""
    for key in unread_keys:
        if unread.names_a_turn(key):
            raise _UnusableRecordError(f"record {number}: {unread.turn_cause(key)}")
    if unread_keys and not len(record.boxes):
        listed = ", ".join(unread_keys)
        raise _UnusableRecordError(
            f"record {number}: its objects are under {listed}, but only `image/object/bbox/...` and "
            "`objects/bbox` are read. Write the records with those keys. If it has no objects, add "
            f"`ignore_keys: [{listed}]` to the dataset's YAML"
        )


def _common_store(files: list[RecordFile], config: Config) -> ByteStore:
    """Return the store that images are read from. It has the unpacked copies of compressed files too."""
    held = {file.held.path: file.held for file in files if file.held}
    return with_held_files(config.store, held) if held else config.store


def _images(samples: list[_Sample], store: ByteStore) -> Files:
    paths = [sample.image_path for sample in samples]
    byte_ranges = [sample.image_bytes for sample in samples]
    titles = [sample.title for sample in samples]
    return parts_of_files(paths, byte_ranges, titles, store)


def _class_masks(samples: list[_Sample], store: ByteStore) -> Files:
    paths = [sample.file.seekable_path for sample in samples]
    byte_ranges = [sample.record.class_mask for sample in samples]
    titles = [f"{sample.title} (mask)" for sample in samples]
    return parts_of_files(paths, byte_ranges, titles, store)


def _instance_masks(samples: list[_Sample], store: ByteStore) -> Files | None:
    """Return each object's encoded mask, whose path is empty if it has none. None if no object has one."""
    if not any(sample.record.masks for sample in samples):
        return None
    paths = []
    byte_ranges = []
    titles = []
    for sample in samples:
        title = f"{sample.title} (mask)"
        masks = sample.record.masks or [NO_BYTES] * len(sample.record.boxes)
        for mask in masks:
            paths.append(sample.file.seekable_path if mask.length else "")
            byte_ranges.append(mask)
            titles.append(title)
    return parts_of_files(paths, byte_ranges, titles, store)


def _with_class_masks(index: Index, masks: Files, config: Config, split: str) -> Index:
    masks_of = partial(_class_masks_of_split, config)
    names = config.names
    if not names and any(of_other_splits(config, split, masks_of)):
        raise ConfigError(f"{config.source}: class masks in several splits need `names` or `nc` in a YAML.")
    names = names or numbered_classes([masks])
    semantic = semantic_index(
        index.images, masks, names, class_codec(config, split, names, masks, masks_of), []
    )
    return index.replace(schema=semantic.schema, maps=masks, codecs=semantic.codecs)


def _class_masks_of_split(config: Config, split: str) -> Files:
    """Return the class masks of all records that have one, whether or not their images exist."""
    files = []
    byte_ranges = []
    for scanned in scan_split(config, split):
        if scanned.record is not None and scanned.record.class_mask.length:
            files.append(scanned.file)
            byte_ranges.append(scanned.record.class_mask)
    paths = [file.seekable_path for file in files]
    return parts_of_files(paths, byte_ranges, None, _common_store(files, config))
