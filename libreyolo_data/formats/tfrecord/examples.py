"""What the `Example`s of a split say, in the Object Detection API's schema or in that of TFDS's COCO."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ...config import Config
from ...errors import DataError
from ...io.images import Size, read_header
from ...io.stores import ByteStore
from ...reading.masks import encode_rle
from ...structures.columns import Strings
from ...structures.index import Files
from ..accounting import unread
from ..finding.label_sources import RECORD_FILES
from .framing import HEADER_BYTES, RecordFile, read_records, seekable_file
from .protos import parse_example

OBJECT = "image/object/"
BOX_SIDES = ("xmin", "ymin", "xmax", "ymax")
SWAP_X_AND_Y = [1, 0, 3, 2]  # TFDS gives a box as ymin, xmin, ymax, xmax
_CLASS_MASK = "image/segmentation/class/encoded"
_API_SHAPES = re.compile(OBJECT + r"(bbox/([xy]min|[xy]max)|mask|keypoint/.*)|image/segmentation/class/.*")
_TFDS_SHAPES = ("objects/bbox", _CLASS_MASK)
_SEARCHED_BYTES = 64


class ByteRange(NamedTuple):
    """Where a value lies in its file. A length of 0 means that the record has no such value."""

    offset: int
    length: int


NO_BYTES = ByteRange(0, 0)


@dataclass(slots=True)
class Record:
    """One image, without its bytes. Lists have an entry per object, or none."""

    name: str
    image: ByteRange
    class_mask: ByteRange
    size: Size  # of the frame that the labels are in
    is_tfds: bool
    as_stored: bool = False  # the labels fit the image before its EXIF orientation is applied
    first_label: int | None = None  # TFDS style: 0 or 1, if its other keys tell
    # (N, 4) xyxy, as fractions of the image
    boxes: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    labels: Sequence[int] = ()
    texts: Sequence[str] = ()
    crowds: Sequence[int] = ()
    difficult: Sequence[int] = ()
    areas: Sequence[float] = ()
    masks: Sequence[ByteRange] = ()
    rles: Sequence[str] = ()
    keypoints: Sequence[NDArray[np.float32]] = ()  # each (K, 3) x, y, visibility
    unread_keys: Sequence[str] = ()  # those that seem to hold shapes or angles


class _Features:
    """The features of one payload, with their types checked as they are taken."""

    def __init__(self, payload: bytes, offset: int) -> None:
        self.example = parse_example(payload)
        self._payload = payload
        self._offset = offset

    def values(self, key: str, kind: type | tuple[type, ...]) -> list[Any]:
        """Return the values of a feature, which are none if it is absent."""
        values = self.example.get(key, [])
        if values and not isinstance(values[0], kind):
            raise ValueError(f"`{key}` holds values of the wrong type")
        return values

    def first(self, key: str, default: bytes | int) -> Any:
        """Return the first value of a feature, which must have the type of `default`."""
        values = self.values(key, type(default))
        return values[0] if values else default

    def locate(self, data: bytes) -> ByteRange:
        """Return where one of the values lies in the file."""
        prefix = data[:_SEARCHED_BYTES]  # searching for all of it would take longer than the checksum
        position = self._payload.find(prefix)
        while not self._payload.startswith(data, position):
            position = self._payload.find(prefix, position + 1)
        return ByteRange(self._offset + position, len(data))


def read_example(payload: bytes, offset: int) -> Record:
    """Read the payload that starts at `offset` in its file. Raises `ValueError` for one that makes no sense."""
    features = _Features(payload, offset)
    record = _read_image(features)
    if record.is_tfds:
        _read_tfds_objects(record, features)
    else:
        _read_api_objects(record, features)

    if len(record.boxes) and not (record.labels or record.texts):
        raise ValueError("its objects have no classes")
    if not (np.abs(record.boxes - 0.5) <= 1).all():
        raise ValueError("a box is outside -0.5..1.5; coordinates are fractions of the image, not pixels")
    unread_keys = _unread_geometry_keys(frozenset(features.example), record.is_tfds)
    record.unread_keys = [key for key in unread_keys if any(features.example[key])]
    return record


def _read_image(features: _Features) -> Record:
    """Return a record with no objects yet."""
    is_tfds = "image/encoded" not in features.example
    if is_tfds and "image" not in features.example:
        some_keys = ", ".join(sorted(features.example)[:10])
        raise ValueError(f"it has neither `image/encoded` nor `image`, only {some_keys}")

    image = features.first("image" if is_tfds else "image/encoded", b"")
    name = features.first("image/filename", b"").decode(errors="replace")
    width = features.first("image/width", 0)
    height = features.first("image/height", 0)
    class_mask = features.first(_CLASS_MASK, b"")
    record = Record(name, features.locate(image), features.locate(class_mask), (width, height), is_tfds)
    if image:
        header = read_header(image, "its image")
        is_turned = header.stored != header.upright
        record.as_stored = is_turned and record.size == header.stored
        record.size = header.stored if record.as_stored else header.upright
    return record


@lru_cache(maxsize=64)  # the records of a file have the same keys
def _unread_geometry_keys(keys: frozenset[str], is_tfds: bool) -> list[str]:
    """Return the keys that are named like shapes or angles, and are not read."""
    geometry_keys = [key for key in sorted(keys) if unread.names_a_shape(key) or unread.names_a_turn(key)]
    if is_tfds:
        return [key for key in geometry_keys if key not in _TFDS_SHAPES]
    return [key for key in geometry_keys if not _API_SHAPES.fullmatch(key)]


def _read_tfds_objects(record: Record, features: _Features) -> None:
    coordinates = features.values("objects/bbox", float)
    if len(coordinates) % 4:
        raise ValueError(f"`objects/bbox` has {len(coordinates)} values, which is no multiple of 4")
    record.boxes = np.array(coordinates, np.float32).reshape(-1, 4)[:, SWAP_X_AND_Y]
    if "objects/id" in features.example:
        record.first_label = 0
    elif "image/height" in features.example:
        record.first_label = 1
    record.labels = features.values("objects/label", int)
    record.crowds = features.values("objects/is_crowd", int)
    record.areas = features.values("objects/area", (int, float))
    record.difficult = features.values("objects/is_difficult", int)
    lists: dict[str, Sequence[Any]] = {
        "label": record.labels,
        "is_crowd": record.crowds,
        "area": record.areas,
        "is_difficult": record.difficult,
    }
    _check_lengths(len(record.boxes), "objects/", lists)


def _read_api_objects(record: Record, features: _Features) -> None:
    sides = [features.values(f"{OBJECT}bbox/{side}", float) for side in BOX_SIDES]
    lengths = [len(side) for side in sides]
    if len(set(lengths)) > 1:
        raise ValueError(f"its xmin, ymin, xmax and ymax have {', '.join(map(str, lengths))} values")
    record.boxes = np.array(sides, np.float32).T
    record.labels = features.values(f"{OBJECT}class/label", int)
    record.texts = [text.decode(errors="replace") for text in features.values(f"{OBJECT}class/text", bytes)]
    # Open Images' records call a crowd a group.
    record.crowds = features.values(f"{OBJECT}is_crowd", int) or features.values(f"{OBJECT}group_of", int)
    record.difficult = features.values(f"{OBJECT}difficult", int)
    record.areas = features.values(f"{OBJECT}area", (int, float))
    _read_api_masks(record, features)
    record.keypoints = _api_keypoints(features, len(record.boxes))
    lists: dict[str, Sequence[Any]] = {
        "class/label": record.labels,
        "class/text": record.texts,
        "is_crowd": record.crowds,
        "difficult": record.difficult,
        "area": record.areas,
        "mask": record.masks or record.rles,
        "keypoint/num": record.keypoints,
    }
    _check_lengths(len(record.boxes), OBJECT, lists)


def _read_api_masks(record: Record, features: _Features) -> None:
    """Read the masks, which are an encoded image for each object, or else one list of all their pixels."""
    values = features.example.get(f"{OBJECT}mask", [])
    if not values:
        return
    if isinstance(values[0], bytes):
        record.masks = [features.locate(encoded) for encoded in values]
    else:
        width, height = record.size
        masks = np.array(values, np.float32).reshape(-1, height, width)
        record.rles = [encode_rle(mask > 0) for mask in masks]


def _api_keypoints(features: _Features, object_count: int) -> Sequence[NDArray[np.float32]]:
    """Return each object's (K, 3) x, y and visibility, or nothing if the record has no keypoints."""
    xs = features.values(f"{OBJECT}keypoint/x", float)
    if not xs:
        return ()
    visibilities = features.values(f"{OBJECT}keypoint/visibility", int) or [2] * len(xs)
    ys = features.values(f"{OBJECT}keypoint/y", float)
    points = np.column_stack([xs, ys, visibilities]).astype(np.float32)
    is_unlabelled = (points[:, 2] == 0) | ~np.isfinite(points).all(axis=1)
    points[is_unlabelled] = 0

    # `num` counts an object's stored points, or in some writers only its labelled ones.
    counts = features.values(f"{OBJECT}keypoint/num", int)
    if sum(counts) == len(points):
        per_object = np.split(points, np.cumsum(counts)[:-1])
    else:
        per_object = np.split(points, max(object_count, 1))
    if not np.isin(points[:, 2], (0, 1, 2)).all():
        raise ValueError("a keypoint's visibility is not 0, 1 or 2")
    return per_object


def _check_lengths(box_count: int, key_prefix: str, lists: dict[str, Sequence[Any]]) -> None:
    """Raise unless each list is empty or has a value for every box."""
    for key, values in lists.items():
        if len(values) not in (0, box_count):
            raise ValueError(f"it has {box_count} boxes, but {len(values)} values for `{key_prefix}{key}`")


@dataclass(frozen=True, slots=True)
class ScannedRecord:
    """A record and its place, or what is wrong with the record at that place."""

    file: RecordFile
    number: int  # from 1, within the file
    record: Record | None
    error: str = ""

    @property
    def image_name(self) -> str:
        """The file name that the record gives its image, without folders. It may be empty."""
        if self.record is None:
            return ""
        return self.record.name.replace("\\", "/").rpartition("/")[2]

    @property
    def title(self) -> str:
        """What the record's image is called in messages and in `dataset.files`."""
        return f"{self.file.path}#{self.number}/{self.image_name}".removesuffix("/")


def scan_split(config: Config, split: str) -> Iterator[ScannedRecord]:
    """Yield every record of a split, in order."""
    for path in RECORD_FILES.of_split(config, split):
        file = seekable_file(str(path), config.store)
        with file.open(config.store) as stream:
            for number, (offset, payload) in enumerate(read_records(stream, file.path), 1):
                try:
                    record = read_example(payload, offset)
                except (DecodeError, ValueError, DataError) as error:
                    cause = f"record {number}, at byte {offset - HEADER_BYTES}: {error}"
                    yield ScannedRecord(file, number, None, cause)
                else:
                    yield ScannedRecord(file, number, record)


def parts_of_files(
    paths: Sequence[str], byte_ranges: Sequence[ByteRange], titles: Sequence[str] | None, store: ByteStore
) -> Files:
    """Return the encoded images that lie at `byte_ranges` in the files at `paths`."""
    spans = np.array(byte_ranges, np.int64).reshape(-1, 2)
    return Files(Strings(paths), spans, None if titles is None else Strings(titles), store)
