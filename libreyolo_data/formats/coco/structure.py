"""The structure of a COCO JSON file, decoded straight into small typed records."""

import codecs
import io
import mmap
import re
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from ...errors import ConfigError, DatasetNotFoundError, LabelError
from ...io.images import MAX_SIDE
from ...io.stores import ByteStore

MAX_JSON_BYTES = 8 << 30
T = TypeVar("T")
Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Side = Annotated[float, Meta(ge=0, le=MAX_SIDE)]
Flag = bool | Annotated[int, Meta(ge=0, le=1)] | None  # as a number, it may be written 1.0
ABSENT = Raw(b"null")
FileBytes = mmap.mmap | bytes
# Strings are matched too, so that a NaN within one is left alone.
_STRING_OR_NAN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<colon>:\s*)?(?P<nan>NaN|-?Infinity)')


class Category(Struct):
    """An entry of `categories`."""

    id: Id
    name: str | int
    supercategory: str | None = None
    isthing: Flag = None
    keypoints: tuple[str | int, ...] | None = None
    skeleton: tuple[tuple[int, int], ...] | None = None

    def __post_init__(self) -> None:
        self.name = str(self.name).strip()


class ImageRecord(Struct, gc=False):
    """An entry of `images`."""

    id: Id | str
    file_name: str = ""
    width: Side | None = None
    height: Side | None = None
    coco_url: Raw = ABSENT

    def __post_init__(self) -> None:
        if not self.file_name:
            url = msgspec.json.decode(self.coco_url)
            if not isinstance(url, str) or not url:
                raise ValueError("Object missing required field `file_name`")
            self.file_name = name_in_url(url)


def name_in_url(url: str) -> str:
    """Return the folder and file that a `coco_url` ends in. LVIS names its images in no other way."""
    return "/".join(url.split("/")[-2:])


class Annotation(Struct, gc=False):
    """An entry of `annotations`, or one segment of a panoptic annotation."""

    image_id: Id | str = ""
    category_id: Id = -(2**63)
    id: Id | str = 0
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: Flag = False
    difficult: Flag = False
    num_keypoints: int | None = None
    # The bulk of a file. Left as text, and parsed in pieces by the tasks that need it.
    segmentation: Raw = ABSENT
    keypoints: Raw = ABSENT
    obb: tuple[float, ...] | None = None
    attributes: Raw = ABSENT
    # A panoptic annotation is one image's PNG and its segments.
    file_name: str | None = None
    segments_info: "list[Annotation] | None" = None


class Categories(Struct):
    """A file of which the images and annotations are not wanted."""

    categories: list[Category] = []
    info: Raw = ABSENT


class Coco(Categories, kw_only=True):
    """A whole file."""

    images: list[ImageRecord]
    annotations: list[Annotation] = []


class Rle(Struct, gc=False):
    """A run-length mask, compressed or as a list of runs."""

    size: tuple[int, int]  # height, width
    counts: str | list[Annotated[int, Meta(ge=0, lt=2**32)]]


def read_json(path: str, kind: type[T], store: ByteStore) -> T:
    """Read and decode a JSON file."""
    return decode_json(read_file(path, store), kind, path)


def read_file(path: str, store: ByteStore) -> FileBytes:
    """Return the bytes of a JSON file, or raise if it is missing or too large."""
    try:
        if store.size(path) > MAX_JSON_BYTES:
            raise ConfigError(f"{path}: larger than the limit of {MAX_JSON_BYTES >> 30} GiB.")
        return map_file(path, store)
    except OSError as error:
        raise DatasetNotFoundError(f"{path}: {error.strerror}.") from None


def map_file(path: str, store: ByteStore) -> FileBytes:
    """Return a file's bytes, mapped into memory so that half a gigabyte of polygons is never copied."""
    if store.size(path) == 0:
        return b""
    with store.open(path) as file:
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except io.UnsupportedOperation:  # The store's files are not on this machine.
            return file.read()


def decode_json(data: FileBytes, kind: type[T], path: str) -> T:
    """Decode the bytes of the file at `path`. Errors give the line and column, or the path within the JSON."""
    text = memoryview(data)
    if data[:3] == codecs.BOM_UTF8:
        text = text[3:]
    try:
        return _decode_allowing_nan(text, kind)
    except msgspec.ValidationError as error:
        raise LabelError(f"{path}: not laid out as COCO JSON. {error}.") from None
    except msgspec.DecodeError as error:
        raise LabelError(f"{path}:{_line_and_column(data, error)}: not valid UTF-8 JSON. {error}.") from None
    except UnicodeDecodeError as error:
        raise LabelError(f"{path}: not UTF-8 near {error.object[:60]!r}.") from None
    except RecursionError:
        raise LabelError(f"{path}: nested too deeply.") from None


def _line_and_column(data: FileBytes, error: msgspec.DecodeError) -> str:
    """Return where a syntax error is, as `line:column`. msgspec names no byte if the file is cut short."""
    found = re.search(r"byte (\d+)", str(error))
    offset = int(found[1]) if found else len(data)
    line = data[:offset].count(b"\n") + 1
    column = offset - data.rfind(b"\n", 0, offset)
    return f"{line}:{column}"


def _decode_allowing_nan(text: memoryview, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        if not re.search(rb"NaN|Infinity", text):
            raise
    return msgspec.json.decode(_STRING_OR_NAN.sub(_without_nan, text), type=kind, strict=False)


def _without_nan(found: re.Match[bytes]) -> bytes:
    """Replace the NaN and Infinity that Python writes and JSON lacks: a field is absent, and a coordinate NaN."""
    if not found["nan"]:
        return found[0]
    if found["colon"]:
        return found["colon"] + b"null"
    return b'"nan"'
