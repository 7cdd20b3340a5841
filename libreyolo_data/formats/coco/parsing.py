"""Parsing each COCO file once, however many steps of opening a dataset ask about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from ...config import Config
from ...errors import LabelError
from ...io.locations import Location
from ...io.stores import ByteStore
from ..accounting import unread
from .structure import (
    Annotation,
    Categories,
    Category,
    Coco,
    FileBytes,
    ImageRecord,
    decode_json,
    read_file,
    read_json,
)

# For each key that `Annotation` lacks and that may describe geometry, its JSON by the annotation's position.
OtherKeys = dict[str, dict[int, Raw]]
_HELD = "the COCO file that is being read"
_ANNOTATION = msgspec.json.Decoder(Annotation, strict=False)
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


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
