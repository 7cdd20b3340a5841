"""Create ML's JSON: a list of images, each with boxes in pixels that are given by their centre."""

import math
import re
from typing import Any

import msgspec

from ...config import Config
from ...errors import ConfigError
from ...io.stores import ByteStore
from ...io.text import peek_text, read_text
from ..finding.label_sources import LabelSource, has_extension
from ..labels.annotations import ImageAnnotation, Shape
from .listed import LabelFile, ListingFormat
from .reader import SplitAnnotations
from .tables import OtherFields

TASKS = ("detect", "segment", "obb")
MAX_JSON_BYTES = 1 << 30
_IMAGE_KEYS = ("image", "imagefilename", "filename", "path")
_BOX_KEYS = ("x", "y", "width", "height")
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_IMAGE = re.compile(r'"(image|imagefilename|filename|path)"\s*:\s*"')
_ANNOTATIONS = re.compile(r'"annotations?"\s*:\s*\[')
_COORDINATES = re.compile(r'"coordinates"\s*:\s*\{')
_SOME_ANNOTATION = re.compile(r'"annotations?"\s*:\s*\[\s*\{')


def _fits(path: str, store: ByteStore) -> bool:
    head = peek_text(path, store).lower()
    if not (_LIST_OF_OBJECTS.match(head) and _IMAGE.search(head) and _ANNOTATIONS.search(head)):
        return False
    is_label_studio = '"data"' in head
    return bool(_COORDINATES.search(head)) or not (_SOME_ANNOTATION.search(head) or is_label_studio)


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    entries = _decode(path, read_text(path, MAX_JSON_BYTES, config.store))
    if not isinstance(entries, list):
        file.pass_over("is not a list of images, as Create ML's labels are, so it is not read")
        return file
    others = OtherFields(config, file)
    for position, entry in enumerate(entries, 1):
        _read_entry(file, position, _in_lower_case(entry), others)
    return file


def _decode(path: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Export the file again.") from None


def _in_lower_case(fields: Any) -> dict[str, Any]:
    return {key.lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _read_entry(file: LabelFile, position: int, entry: dict[str, Any], others: OtherFields) -> None:
    written = next(filter(None, map(entry.get, _IMAGE_KEYS)), None)
    if not isinstance(written, str):
        file.refuse(f"entry {position} has no `image` or `imagefilename`")
        return
    annotation = file.annotation(written, None)
    written_objects = entry.get("annotations", entry.get("annotation"))
    if not isinstance(written_objects, list):
        annotation.refuse(f"entry {position} has no list of `annotations`")
        return
    for written_object in written_objects:
        shape = _plain_object(written_object) or _other_object(written_object, others, annotation)
        if shape is None:
            expected = "a `label`, and `coordinates` with x, y, width and height"
            annotation.refuse(f"entry {position}: expected {expected}, but found {written_object!r:.200}")
        else:
            annotation.objects.append(shape)


def _plain_object(written_object: Any) -> Shape | None:
    """Return an object that has just the usual keys and types, as nearly all have."""
    try:
        label = written_object["label"].strip()
        box = written_object["coordinates"]
        x, y, width, height = box["x"], box["y"], box["width"], box["height"]
        is_plain = len(written_object) == 2 and len(box) == 4 and math.isfinite(x + y + width + height)
    except (AttributeError, KeyError, TypeError, OverflowError):
        return None
    return Shape(label, (x, y, width, height)) if is_plain and label else None


def _other_object(written_object: Any, others: OtherFields, annotation: ImageAnnotation) -> Shape | None:
    """Return an object with further keys, keys in another letter case, or numbers in quotes."""
    fields = _in_lower_case(written_object)
    box = _in_lower_case(fields.pop("coordinates", None))
    label = fields.pop("label", None)
    try:
        numbers = {key: float(str(box.pop(key))) for key in _BOX_KEYS}
    except (KeyError, ValueError):
        return None
    for key, value in (fields | box).items():
        others.account(key, value, annotation, None)
    if not isinstance(label, str | int):
        return None
    return _plain_object({"label": str(label), "coordinates": numbers})


_FORMAT = ListingFormat(LabelSource("createml", has_extension(".json"), _fits), _parse_file)
recognise = _FORMAT.source.recognise


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    return _FORMAT.parse(config, split).with_form(config, "cxcywh")
