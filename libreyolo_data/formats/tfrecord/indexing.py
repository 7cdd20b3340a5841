"""From the records of a split to its index: which are usable, where their images and masks lie, and their objects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...config.image_finder import ImageFinder
from ...errors import ConfigError, DataError, DatasetNotFoundError, LabelError, Problem
from ...io.embedded import with_held_files
from ...io.images import decode_values, read_header
from ...io.locations import Location
from ...io.stores import ByteStore
from ...reading.masks import place_of
from ...structures.columns import Ragged, Strings, concat, to_offsets
from ...structures.index import Files, Index, Objects, Schema, Skeleton, no_objects
from ...structures.outlines import no_outlines, with_rectangles
from ..accounting import unread
from ..finding.label_files import of_other_splits, unsettled_classes
from ..labels.skeleton import mirror_by_name, read_skeleton
from ..masks import class_codec, numbered_classes, semantic_index
from .classes import UNKNOWN_CLASS, read_classes
from .examples import NO_BYTES, ByteRange, Record, ScannedRecord, parts_of_files, scan_split
from .framing import RecordFile

_MASKS_TO_PROBE = 5
_PIXEL_TOLERANCE = 0.01
_NO_KEYPOINTS = np.zeros((0, 3), np.float32)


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


def with_objects(
    index: Index,
    records: list[Record],
    masks: Files | None,
    config: Config,
    split: str,
    problems: list[Problem],
) -> Index:
    """Return `index` with the objects of its `records`, and add to `problems`. `masks` has a row per object."""

    def records_in(other: str) -> list[Record]:
        other_records: list[Record | None] = []
        try:
            other_records.extend(scanned.record for scanned in scan_split(config, other))
        except LabelError:  # a file is cut off, and the records before that still show their classes
            other_records.append(None)
        if any(record is None for record in other_records):
            problems.append(unsettled_classes(config, other))
        return [record for record in other_records if record is not None]

    task = index.schema.task
    folder = Location(index.label_files[0]).parent
    other_records = itertools.chain.from_iterable(of_other_splits(config, split, records_in, problems))
    classes = read_classes(config, folder, records, other_records, problems)
    labels = np.array([label for record in records for label in classes.ids_of(record)], np.int32)
    index = index.replace(objects=_plain_objects(records, labels), schema=Schema(task, classes.names))
    problems += _unknown_class_problems(index, records, labels)

    objects = index.objects.values
    if masks is not None:
        objects = objects.replace(boxes=_mend_inclusive_boxes(index, masks, problems))
    if task == "segment":
        objects = _with_masks(objects, records, masks, config, problems)
    if task == "pose":
        keypoints, skeleton = _keypoints(records, classes.keypoint_names, config)
        objects = objects.replace(keypoints=keypoints)
        index = index.replace(schema=Schema(task, classes.names, skeleton))
    return index.replace(objects=index.objects.holding(objects))


def _plain_objects(records: list[Record], labels: NDArray[np.int32]) -> Ragged[Objects]:
    """Return the objects without masks or keypoints. One whose class is unknown gets class 0."""
    counts = [len(record.boxes) for record in records]
    areas = _per_object([record.areas for record in records], counts, 0)
    crowds = _per_object([record.crowds for record in records], counts, 0)
    difficult = _per_object([record.difficult for record in records], counts, 0)
    objects = Objects(
        np.maximum(labels, 0),
        concat([record.boxes for record in records]),
        areas=np.array(areas, float),
        crowds=np.array(crowds, bool),
        difficult=np.array(difficult, bool),
    )
    return Ragged(objects, to_offsets(counts))


def _per_object(lists: list[Sequence[Any]], counts: list[int], default: Any) -> list[Any]:
    """Join the records' `lists`. Where one is empty, each of that record's objects gets `default`."""
    joined: list[Any] = []
    for values, count in zip(lists, counts):
        joined += values or [default] * count
    return joined


def _unknown_class_problems(index: Index, records: list[Record], labels: NDArray[np.int32]) -> list[Problem]:
    problems: list[Problem] = []
    offsets = index.objects.offsets
    for row in np.flatnonzero(labels == UNKNOWN_CLASS).tolist():
        image = int(np.searchsorted(offsets, row, "right")) - 1
        written_classes = records[image].texts or records[image].labels
        written = written_classes[row - offsets[image]]
        cause = f"the class {written!r} is not in the names or the label map"
        # The cause is used as a format string, so braces in a class's name must be doubled.
        cause = cause.replace("{", "{{").replace("}", "}}")
        problems += index.object_problems(np.array([row]), "labels.class_out_of_range", cause, True)
    return problems


def _with_masks(
    objects: Objects, records: list[Record], masks: Files | None, config: Config, problems: list[Problem]
) -> Objects:
    """Give the objects their masks. One that has none gets its box as an outline, which is reported."""
    counts = [len(record.boxes) for record in records]
    rles = Strings(_per_object([record.rles for record in records], counts, ""))
    has_no_mask = ~rles.filled
    if masks is not None:
        has_no_mask &= ~masks.paths.filled
    problems += unread.boxes_as_masks(str(config.source), int(has_no_mask.sum()), len(objects))
    outlines = with_rectangles(no_outlines(len(objects)), objects.boxes, has_no_mask)
    return objects.replace(outlines=outlines, rles=rles, mask_files=masks)


def _keypoints(
    records: list[Record], label_map_names: tuple[str, ...], config: Config
) -> tuple[NDArray[np.float32], Skeleton]:
    """Return the (N, K, 3) keypoints and their skeleton. An object with fewer is filled with unlabelled ones."""
    counts = [len(record.boxes) for record in records]
    per_object = _per_object([record.keypoints for record in records], counts, _NO_KEYPOINTS)
    most = max(map(len, per_object), default=0)

    found_skeleton = None
    if most:
        names = label_map_names if len(label_map_names) == most else None
        found_skeleton = Skeleton(most, mirror_by_name(names or ()), names)
    skeleton = read_skeleton(config, found_skeleton)
    if most > skeleton.count:
        raise ConfigError(f"{config.source}: an object has {most} keypoints, more than `kpt_shape` allows.")

    keypoints = np.zeros((len(per_object), skeleton.count, 3), np.float32)
    for row, points in enumerate(per_object):
        keypoints[row, : len(points)] = points
    return keypoints, skeleton


def _mend_inclusive_boxes(index: Index, masks: Files, problems: list[Problem]) -> NDArray[np.float32]:
    """Return the (N, 4) boxes. Some writers store a mask's last pixel as the maximum, which is one pixel short."""
    boxes = index.objects.values.boxes.copy()
    mended_rows: list[int] = []
    for tried, row in enumerate(np.flatnonzero(masks.paths.filled).tolist()):
        if tried == _MASKS_TO_PROBE and len(mended_rows) < _MASKS_TO_PROBE:
            break  # such a writer does it every time, so other files are spared decoding every mask
        try:
            extended = _extended_box(boxes[row], masks.read(row), masks.name(row))
        except DataError:
            continue  # reported when the sample is read
        if extended is not None:
            boxes[row] = extended
            mended_rows.append(row)
    cause = "the box ends on its mask's last pixel, and is extended to cover it"
    problems += index.object_problems(np.array(mended_rows, np.int64), "labels.inclusive_box", cause)
    return boxes


def _extended_box(box: NDArray[np.float32], encoded_mask: bytes, name: str) -> NDArray[np.float64] | None:
    """Return the box around a mask, if `box` ends on its last pixel. Both are xyxy, as fractions of the mask."""
    width, height = read_header(encoded_mask, name).upright
    scale = np.array([width, height, width, height])
    pixels = box * scale
    if not np.allclose(pixels, pixels.round(), rtol=0, atol=_PIXEL_TOLERANCE):
        return None  # these are not the numbers of pixels, so the mask need not be decoded
    mask = np.atleast_3d(decode_values(encoded_mask, name))[..., 0] > 0
    rows, columns = place_of(mask.view(np.uint8))
    inclusive = (columns.start, rows.start, columns.stop - 1, rows.stop - 1)
    if not np.allclose(pixels, inclusive, rtol=0, atol=_PIXEL_TOLERANCE):
        return None
    return (columns.start, rows.start, columns.stop, rows.stop) / scale
