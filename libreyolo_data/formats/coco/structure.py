"""The structure of a COCO JSON file, decoded straight into small typed records, once for each opening."""

import codecs
import io
import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from ...config import Config
from ...errors import ConfigError, DatasetNotFoundError, LabelError
from ...io.images import MAX_SIDE
from ...io.locations import Location
from ...io.stores import ByteStore
from ..accounting import unread

MAX_JSON_BYTES = 8 << 30
T = TypeVar("T")
Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Side = Annotated[float, Meta(ge=0, le=MAX_SIDE)]
Flag = bool | Annotated[int, Meta(ge=0, le=1)] | None  # as a number, it may be written 1.0
ABSENT = Raw(b"null")
FileBytes = mmap.mmap | bytes
# Strings are matched too, so that a NaN within one is left alone.
_STRING_OR_NAN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<colon>:\s*)?(?P<nan>NaN|-?Infinity)')

# For each key that `Annotation` lacks and that may describe geometry, its JSON by the annotation's position.
OtherKeys = dict[str, dict[int, Raw]]
_HELD = "the COCO file that is being read"
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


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


_ANNOTATION = msgspec.json.Decoder(Annotation, strict=False)


@dataclass(frozen=True)
class ParsedFile:
    """All that is read from one COCO file."""

    path: Location
    coco: Coco
    other_keys: OtherKeys


def peek_file(config: Config, path: Location) -> ParsedFile:
    """Return a file that the caller must not change. It is held until it is taken, or another is wanted."""
    listing = config.listing
    if listing.parsed(_HELD, lambda: _parse(path, config.store)).path != path:
        listing.forget(_HELD)  # Two files are never in memory together.
    parsed = listing.parsed(_HELD, lambda: _parse(path, config.store))
    listing.parsed((Categories, path), lambda: parsed.coco.categories)
    return parsed


def take_file(config: Config, path: Location) -> ParsedFile:
    """Return a file that the caller may change, and stop holding it."""
    parsed = peek_file(config, path)
    config.listing.forget(_HELD)
    return parsed


def categories_in(config: Config, path: Location) -> list[Category]:
    """Return a file's categories. If it has not been parsed, the rest of it is skipped over."""
    return config.listing.parsed(
        (Categories, path), lambda: read_json(path, Categories, config.store).categories
    )


class _StandardAnnotation(Annotation, forbid_unknown_fields=True, gc=False):
    """An annotation with no key that is not read."""


class _StandardCoco(Categories, kw_only=True):
    images: list[ImageRecord]
    annotations: list[_StandardAnnotation] = msgspec.field(default_factory=list)


class _CocoWithRawAnnotations(Categories, kw_only=True):
    images: list[ImageRecord]
    annotations: list[Raw] = msgspec.field(default_factory=list)


def _parse(path: Location, store: ByteStore) -> ParsedFile:
    data = read_file(path, store)
    try:
        # Most files have only standard keys. For the rest, this quicker way stops at the first other key.
        standard = decode_json(data, _StandardCoco, path)
    except LabelError:
        return _parse_with_other_keys(data, path)
    coco = Coco(
        standard.categories, standard.info, images=standard.images, annotations=list(standard.annotations)
    )
    return ParsedFile(path, coco, {})


def _parse_with_other_keys(data: FileBytes, path: Location) -> ParsedFile:
    try:
        raw = decode_json(data, _CocoWithRawAnnotations, path)
        annotations = list(map(_ANNOTATION.decode, raw.annotations))
    except (LabelError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        decode_json(data, Coco, path)  # This raises for the file's first fault, and says where it is.
        raise
    coco = Coco(raw.categories, raw.info, images=raw.images, annotations=annotations)
    return ParsedFile(path, coco, _other_keys(raw.annotations, path))


def _other_keys(annotations: Sequence[Raw], path: Location) -> OtherKeys:
    seen = set(Annotation.__struct_fields__)
    other_keys: OtherKeys = {}
    for row, text in enumerate(annotations):
        try:
            fields = _FIELDS.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise LabelError(f"{path}: not UTF-8 near {bytes(text)[:60]!r}.") from None
        if not seen.issuperset(fields):
            other_keys |= {key: {} for key in fields if key not in seen and _names_geometry(key)}
            seen.update(fields)
        if other_keys:
            for key in other_keys.keys() & fields.keys():
                other_keys[key][row] = fields[key]
    return other_keys


def _names_geometry(key: str) -> bool:
    return unread.names_a_turn(key) or unread.names_a_shape(key) or unread.names_a_box_form(key)
