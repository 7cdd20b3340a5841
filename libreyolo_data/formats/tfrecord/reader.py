"""TFRecords, read without TensorFlow. The index holds where each image lies, and never its bytes."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from google.protobuf.message import DecodeError

from ...config import Config, numbered_names, splits_by_name
from ...errors import ConfigError, DataError, DatasetNotFoundError, Problem
from ...io.images import decode_values
from ...io.paths import Listing
from ...structures.columns import Ragged, Strings, concat, to_offsets
from ...structures.index import Files, Index, Objects, Schema, Skeleton, no_objects
from ...structures.maps import IGNORE, MapKind
from ...structures.outlines import no_outlines, or_rectangles
from ..accounting import unread
from ..common.class_masks import class_codec
from ..common.label_files import other_splits
from ..common.skeleton import mirror_by_name, read_skeleton
from .classes import read_classes
from .examples import Record, Span, read_example
from .framing import read_records, seekable

TASKS = ("detect", "segment", "pose", "semantic")
_NAME = re.compile(r"\.(tfrecords?|tfrec|record)(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)
_SHARD = re.compile(r"-(\d+)-of-(\d+)")
_SEARCH_DEPTH = 4  # TFDS keeps its shards in <name>/<config>/<version>
_RECORDS_TO_INFER_FROM = 200


def is_record_file(name: str) -> bool:
    """Whether a file is named like a TFRecord."""
    return bool(_NAME.search(name))


def _find(folder: str, listing: Listing, depth: int = _SEARCH_DEPTH) -> list[str]:
    here = sorted(os.path.join(folder, name) for name in listing.files(folder) if is_record_file(name))
    below = listing.folders(folder) if depth and not here and len(listing.files(folder)) < 100 else []
    return here + [
        path for name in below[:20] for path in _find(os.path.join(folder, name), listing, depth - 1)
    ]


def recognise(path: Path) -> Config | None:
    """Describe a TFRecord file, which stands for all shards of its set, or a folder that holds some."""
    files = (
        [str(path)] * is_record_file(path.name) if path.is_file() else _find(str(path), Listing().forgiving())
    )
    if not files:
        return None
    root = path.parent if path.is_file() else path
    names = [os.path.relpath(file, root) for file in files]
    splits = splits_by_name(names)
    unsorted = sorted(set(names) - {name for found in splits.values() for name in found})
    if unsorted and len({_SHARD.sub("", name) for name in names}) > 1:
        raise ConfigError(
            f"{path}: cannot tell which split {unsorted[0]} is. Pass one file, or list them in a YAML."
        )
    return Config(
        path, root, {"format": "tfrecord", **(splits or {"train": names})}, any_split=path.is_file()
    )


def _shards(config: Config, split: str) -> list[Path]:
    """Return the split's files. A shard brings its whole set, and a missing one is an error."""
    files: dict[Path, None] = {}
    for entry in config.entries(split):
        pattern = "*".join(map(glob.escape, str(entry).split("*")))
        found = _find(str(entry), config.listing) if entry.is_dir() else sorted(glob.glob(pattern))
        if not found:
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, where there is no TFRecord."
            )
        for path in (path for path in map(Path, found) if path not in files):
            shard = _SHARD.search(path.name)
            if shard is None:
                files[path] = None
                continue
            width, count = len(shard[1]), int(shard[2])

            def sibling(number: int, path: Path = path, width: int = width) -> Path:
                return path.with_name(_SHARD.sub(rf"-{number:0{width}}-of-\2", path.name))

            first = int(sibling(count).exists() and not sibling(0).exists())
            for each in map(sibling, range(first, first + count)):
                if not each.is_file():
                    raise DatasetNotFoundError(f"{config.source}: the shard {each} is missing.")
                files[each] = None
    return list(files)


def _scan(config: Config, split: str) -> Iterator[tuple[Path, Path, int, Record | str]]:
    """Yield each record, or what is wrong with it, with its file, that file's readable copy and its number."""
    for path in _shards(config, split):
        with (readable := seekable(path)).open("rb") as file:
            for number, (offset, payload) in enumerate(read_records(file, path), 1):
                try:
                    yield path, readable, number, read_example(payload, offset, "its image")
                except (DecodeError, ValueError, DataError) as error:
                    yield path, readable, number, f"record {number}, at byte {offset - 12}: {error}"


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the first records fit."""
    found = [
        record
        for *_, record in itertools.islice(_scan(config, split), _RECORDS_TO_INFER_FROM)
        if isinstance(record, Record)
    ]
    fits = {
        "detect": any(len(record.boxes) for record in found),
        "segment": any(record.masks or record.rles for record in found),
        "pose": any(record.keypoints for record in found),
        "semantic": any(record.semantic[1] for record in found),
    }
    return [task for task in fits if fits[task]]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split, checking every checksum."""
    records, places, problems = list[Record](), list[tuple[str, str, str, str]](), list[Problem]()
    ignored = unread.ignored_keys(config)
    unread_in: dict[str, str] = {}  # each key that is not read, and the first file that has it
    for path, readable, number, record in _scan(config, split):
        name = "" if isinstance(record, str) else os.path.basename(record.name.replace("\\", "/"))
        title, image = f"{path}#{number}/{name}".removesuffix("/"), str(readable)
        if isinstance(record, Record) and not record.image[1]:
            image, record.image = str(config.locate(config.get("image_dir", str, "images")) / name), (0, 0)
            if not os.path.isfile(image):
                record = f"record {number} has an empty `image/encoded`, and {image} does not exist; see `image_dir`"
        if isinstance(record, Record) and task == "semantic" and not record.semantic[1]:
            record = f"record {number} has no class mask"
        if isinstance(record, Record) and task != "semantic":
            keys = [key for key in record.unread_keys if key.lower() not in ignored]
            if cause := _refusal(record, keys):
                record = f"record {number}: {cause}"
            else:
                unread_in |= dict.fromkeys(set(keys) - set(unread_in), str(path))
        if isinstance(record, str):
            problems.append(Problem(str(path), None, record, "records.invalid", True, title))
            continue
        records.append(record)
        places.append((str(path), str(readable), title, image))
    problems += [
        Problem(file, None, unread.shape_cause(key), "labels.unread")
        for key, file in sorted(unread_in.items())
    ]
    paths, readables, titles, images = ([place[at] for place in places] for at in range(4))
    if not records and not problems:
        raise DatasetNotFoundError(f"{config.source}: `{split}` has no records.")

    def located(files: list[str], spans: list[Span], names: list[str]) -> Files:
        return Files(Strings(files), np.array(spans, np.int64).reshape(-1, 2), Strings(names))

    index = Index(
        located(images, [record.image for record in records], titles),
        no_objects(len(records)),
        Strings(paths),
        Schema(task, ()),
        as_stored=np.array([record.as_stored for record in records], bool),
        swapped=np.ones(len(records), bool) if config.get("swap_rb", bool) else None,
    )
    if "swap_rb" not in config.keys and any(record.first_label == 1 for record in records):
        cause = (
            "a known writer of these keys exchanges red and blue; look at `show`, and set `swap_rb` to true "
            "or false"
        )
        problems.append(Problem(str(config.source), None, cause, "records.channel_order"))
    if task == "semantic":
        index = _with_class_masks(
            index,
            located(readables, [r.semantic for r in records], [f"{t} (mask)" for t in titles]),
            config,
            split,
        )
    elif records:
        spans = [
            (file, span, f"{title} (mask)")
            for r, file, title in zip(records, readables, titles)
            for span in r.masks or [(0, 0)] * len(r.boxes)
        ]
        masks = (
            located(
                [file * bool(span[1]) for file, span, _ in spans],
                [span for _, span, _ in spans],
                [name for *_, name in spans],
            )
            if any(r.masks for r in records)
            else None
        )
        index = _with_objects(index, records, masks, config, split, problems)
    return index.replace(problems=tuple(problems))


def _refusal(record: Record, unread_keys: list[str]) -> str | None:
    """Return why a record with these keys would train on wrong labels, if it would."""
    if turn := next(filter(unread.names_a_turn, unread_keys), None):
        return unread.turn_cause(turn)
    if unread_keys and not len(record.boxes):
        listed = ", ".join(unread_keys)
        return (
            f"its objects are under {listed}, but only `image/object/bbox/...` and `objects/bbox` are read. "
            f"Write the records with those keys. If it has no objects, add `ignore_keys: [{listed}]` to the "
            "dataset's YAML"
        )
    return None


def _with_class_masks(index: Index, masks: Files, config: Config, split: str) -> Index:
    names = config.names
    if not names:
        if other_splits(config, split):
            raise ConfigError(
                f"{config.source}: class masks in several splits need `names` or `nc` in a YAML."
            )
        decoded = (decode_values(masks.read(row), masks.name(row)) for row in range(len(masks)))
        names = numbered_names(
            1 + max((int(values.max(initial=0, where=values < IGNORE)) for values in decoded), default=0)
        )

    def other_masks() -> Iterator[Files]:
        for other in other_splits(config, split):
            found = [
                (str(readable), record.semantic)
                for _, readable, _, record in _scan(config, other)
                if isinstance(record, Record) and record.semantic[1]
            ]
            yield Files(Strings(path for path, _ in found), np.array([span for _, span in found], np.int64))

    codec = class_codec(config, names, masks, other_masks)
    return index.replace(
        schema=Schema("semantic", names, maps=(MapKind(fill=codec.ignore),)),
        maps=masks,
        codecs=np.full(len(index), codec),
    )


def _with_objects(
    index: Index,
    records: list[Record],
    masks: Files | None,
    config: Config,
    split: str,
    problems: list[Problem],
) -> Index:
    def others() -> Iterator[Record]:
        return (
            found
            for other in other_splits(config, split)
            for *_, found in _scan(config, other)
            if isinstance(found, Record)
        )

    def column(name: str, dtype: type) -> np.ndarray:
        return np.array(
            [value for record in records for value in getattr(record, name) or [0] * len(record.boxes)], dtype
        )

    classes, task = (
        read_classes(config, Path(index.label_files[0]).parent, records, others, problems),
        index.schema.task,
    )
    labels = np.array([label for record in records for label in classes.of(record)], np.int32)
    objects = Objects(
        np.maximum(labels, 0),
        concat([record.boxes for record in records]),
        areas=column("areas", float),
        crowds=column("crowds", bool),
        difficult=column("difficult", bool),
    )
    offsets = to_offsets([len(record.boxes) for record in records])
    index = index.replace(objects=Ragged(objects, offsets), schema=Schema(task, classes.names))
    for row in np.flatnonzero(labels < 0).tolist():
        sample = int(np.searchsorted(offsets, row, "right")) - 1
        written = (records[sample].texts or records[sample].labels)[row - offsets[sample]]
        cause = f"the class {written!r} is not in the names or the label map".replace("{", "{{").replace(
            "}", "}}"
        )
        problems += index.object_problems(np.array([row]), "labels.class_out_of_range", cause, True)
    if masks is not None:
        objects = objects.replace(boxes=_mend_inclusive_boxes(index, masks, problems))
    if task == "segment":
        rles = Strings(rle for record in records for rle in record.rles or [""] * len(record.boxes))
        is_bare = ~rles.filled & (True if masks is None else ~masks.paths.filled)
        problems += unread.boxes_as_masks(str(config.source), int(is_bare.sum()), len(objects))
        objects = objects.replace(
            outlines=or_rectangles(no_outlines(len(objects)), objects.boxes, is_bare),
            rles=rles,
            mask_files=masks,
        )
    if task == "pose":
        found = [
            points
            for record in records
            for points in record.keypoints or [np.zeros((0, 3))] * len(record.boxes)
        ]
        count = max(map(len, found), default=0)
        named = classes.keypoints if len(classes.keypoints) == count else None
        skeleton = read_skeleton(
            config, Skeleton(count, mirror_by_name(named or ()), named) if count else None
        )
        if count > skeleton.count:
            raise ConfigError(
                f"{config.source}: an object has {count} keypoints, more than `kpt_shape` allows."
            )
        keypoints = np.zeros((len(found), skeleton.count, 3), np.float32)
        for out, points in zip(keypoints, found):
            out[: len(points)] = points
        objects, index = (
            objects.replace(keypoints=keypoints),
            index.replace(schema=Schema(task, classes.names, skeleton)),
        )
    return index.replace(objects=index.objects.holding(objects))


def _mend_inclusive_boxes(index: Index, masks: Files, problems: list[Problem]) -> np.ndarray:
    """Return the boxes. Some writers store a mask's last pixel as the maximum, which is one pixel short."""
    boxes, rows, mended = index.objects.values.boxes.copy(), np.flatnonzero(masks.paths.filled), list[int]()
    for number, row in enumerate(rows.tolist()):
        if number == 5 and len(mended) < 5:
            break  # such a writer does it every time, so other files are spared decoding every mask
        try:
            values = decode_values(masks.read(row), masks.name(row))
        except DataError:
            continue  # reported when the sample is read
        x, y, w, h = cv2.boundingRect((np.atleast_3d(values)[..., 0] > 0).view(np.uint8))
        scale = np.array(values.shape[1::-1] * 2)
        if np.allclose(boxes[row] * scale, (x, y, x + w - 1, y + h - 1), rtol=0, atol=0.01):
            boxes[row] = (x, y, x + w, y + h) / scale
            mended.append(row)
    cause = "the box ends on its mask's last pixel, and is extended to cover it"
    problems += index.object_problems(np.array(mended, np.int64), "labels.inclusive_box", cause)
    return boxes
