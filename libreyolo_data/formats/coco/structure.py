"""The structure of a COCO JSON file, decoded straight into small typed records."""

import codecs
import contextlib
import json
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from ...errors import ConfigError, DatasetNotFoundError, LabelError
from ...io.images import MAX_SIDE

MAX_JSON_BYTES = 8 << 30
T = TypeVar("T")
Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Side = Annotated[float, Meta(ge=0, le=MAX_SIDE)]
Flag = bool | Annotated[int, Meta(ge=0, le=1)] | None  # as a number, it may be written 1.0
ABSENT = Raw(b"null")
_STRING_OR_NAN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(:\s*)?(NaN|-?Infinity)')


class Category(Struct):
    id: Id
    name: str | int
    supercategory: str | None = None
    isthing: Flag = None
    keypoints: tuple[str | int, ...] | None = None
    skeleton: tuple[tuple[int, int], ...] | None = None

    def __post_init__(self) -> None:
        self.name = str(self.name).strip()


class ImageRecord(Struct, gc=False):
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
    categories: list[Category] = []


class Coco(Categories, kw_only=True):
    images: list[ImageRecord]
    annotations: list[Annotation] = []


class _PlainAnnotation(Annotation, forbid_unknown_fields=True, gc=False):
    """An annotation with no key that is not read."""


class _PlainCoco(Categories, kw_only=True):
    images: list[ImageRecord]
    annotations: list[_PlainAnnotation] = []


class _RawAnnotations(Struct):
    annotations: list[Raw] = []


class Rle(Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[Annotated[int, Meta(ge=0, lt=2**32)]]


def read_coco(path: Path, is_wanted: Callable[[str], bool]) -> tuple[Coco, dict[str, dict[int, Any]]]:
    """Return a COCO file, and the values, by annotation, of the wanted keys that `Annotation` does not have."""
    with contextlib.suppress(LabelError):  # most files have no other key, and are parsed only once
        plain = read_json(path, _PlainCoco)
        return Coco(plain.categories, images=plain.images, annotations=list(plain.annotations)), {}
    coco = read_json(path, Coco)
    decoder = msgspec.json.Decoder(dict[str, Raw])
    seen = set(Annotation.__struct_fields__)
    others: dict[str, dict[int, Any]] = {}
    for row, text in enumerate(read_json(path, _RawAnnotations).annotations):
        try:
            fields = decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise LabelError(f"{path}: not UTF-8 near {bytes(text)[:60]!r}.") from None
        if not seen.issuperset(fields):
            others |= {key: {} for key in fields if key not in seen and is_wanted(key)}
            seen.update(fields)
        for key in others.keys() & fields.keys() if others else ():
            others[key][row] = json.loads(bytes(fields[key]).decode(errors="replace"))
    return coco, others


def read_json(path: Path, kind: type[T]) -> T:
    """Decode a JSON file. Errors give the line and column, or the path within the JSON."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ConfigError(f"{path}: larger than the limit of {MAX_JSON_BYTES >> 30} GiB.")
        with path.open("rb") as file:  # mapped, so that half a gigabyte of polygons is never copied
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except OSError as error:
        raise DatasetNotFoundError(f"{path}: {error.strerror}.") from None
    try:
        return _decode(memoryview(data)[3 * (data[:3] == codecs.BOM_UTF8) :], kind)
    except msgspec.ValidationError as error:
        raise LabelError(f"{path}: not laid out as COCO JSON. {error}.") from None
    except msgspec.DecodeError as error:
        found = re.search(r"byte (\d+)", str(error))
        at = int(found[1]) if found else len(data)
        line, column = data[:at].count(b"\n") + 1, at - data.rfind(b"\n", 0, at)
        raise LabelError(f"{path}:{line}:{column}: not valid UTF-8 JSON. {error}.") from None
    except (UnicodeDecodeError, RecursionError) as error:
        cause = (
            "nested too deeply"
            if isinstance(error, RecursionError)
            else f"not UTF-8 near {error.object[:60]!r}"
        )
        raise LabelError(f"{path}: {cause}.") from None


def _decode(text: memoryview, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or not re.search(rb"NaN|Infinity", text):
            raise
    return msgspec.json.decode(_STRING_OR_NAN.sub(_without_nan, text), type=kind, strict=False)


def _without_nan(found: re.Match[bytes]) -> bytes:
    """Replace the NaN and Infinity that Python writes and JSON lacks: a field is absent, and a coordinate NaN."""
    if found[2] is None:
        return found[0]
    return found[1] + b"null" if found[1] else b'"nan"'
