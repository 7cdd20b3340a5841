"""Create ML's JSON: a list of images, each with boxes in pixels that are given by their centre."""

import math
import re
from typing import Any

import msgspec

from ...config import Config
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.stores import ByteStore
from ...io.text import decode_text, explain_undecodable
from ..common.named import Document, Named
from .records import Records
from .table_boxes import Corners, OtherFields, confirm_centres, corners_for, settle_units
from .table_layouts import TableLayout
from .table_splits import Collector, read_split, refuse
from .tables import peek_text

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


_LAYOUT = TableLayout("createml", (".json",), _fits)
recognise = _LAYOUT.recognise


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    return read_split(config, split, _LAYOUT, _read)


def _read(collector: Collector, files: list[str]) -> None:
    config = collector.config
    corners = corners_for(config, "cxcywh")
    others = OtherFields(collector)
    for path, content in zip(files, config.store.read_many(files, MAX_JSON_BYTES)):
        collector.begin(path)
        entries = _decode(path, content)
        if not isinstance(entries, list):
            collector.note_unread("is not a list of images, as Create ML's labels are, so it is not read")
            continue
        for position, entry in enumerate(entries, 1):
            _read_entry(collector, position, _in_lower_case(entry), corners, others)
    confirm_centres(config, collector.records)
    settle_units(collector.records)


def _decode(path: str, content: bytes | OSError) -> Any:
    if isinstance(content, OSError):
        raise DatasetNotFoundError(f"{path}: {content.strerror or content}.")
    try:
        return msgspec.json.decode(decode_text(content))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}:{explain_undecodable(error)}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Export the file again.") from None


def _in_lower_case(fields: Any) -> dict[str, Any]:
    return {key.lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _read_entry(
    collector: Collector, position: int, entry: dict[str, Any], corners: Corners, others: OtherFields
) -> None:
    written = next(filter(None, map(entry.get, _IMAGE_KEYS)), None)
    if not isinstance(written, str):
        cause = f"entry {position} has no `image` or `imagefilename`"
        collector.records.problems.append(Problem(collector.label_file, None, cause, "labels.syntax", True))
        return
    document = collector.document(written, None)
    if document is None:
        return
    annotations = entry.get("annotations", entry.get("annotation"))
    if not isinstance(annotations, list):
        refuse(document, None, f"entry {position} has no list of `annotations`")
        return
    for annotation in annotations:
        named = _plain_object(annotation, corners) or _other_object(annotation, corners, others, document)
        if named is None:
            expected = "a `label`, and `coordinates` with x, y, width and height"
            refuse(document, None, f"entry {position}: expected {expected}, but found {annotation!r:.200}")
        else:
            document.objects.append(named)


def _plain_object(annotation: Any, corners: Corners) -> Named | None:
    """Return an object that has just the usual keys and types, as nearly all have."""
    try:
        label = annotation["label"].strip()
        box = annotation["coordinates"]
        x, y, width, height = box["x"], box["y"], box["width"], box["height"]
        is_plain = len(annotation) == 2 and len(box) == 4 and math.isfinite(x + y + width + height)
    except (AttributeError, KeyError, TypeError, OverflowError):
        return None
    return Named(label, corners(x, y, width, height)) if is_plain and label else None


def _other_object(annotation: Any, corners: Corners, others: OtherFields, document: Document) -> Named | None:
    """Return an object with further keys, keys in another letter case, or numbers in quotes."""
    fields = _in_lower_case(annotation)
    box = _in_lower_case(fields.pop("coordinates", None))
    label = fields.pop("label", None)
    try:
        numbers = {key: float(str(box.pop(key))) for key in _BOX_KEYS}
    except (KeyError, ValueError):
        return None
    for key, value in (fields | box).items():
        others.account(key, value, document, None)
    if not isinstance(label, str | int):
        return None
    return _plain_object({"label": str(label), "coordinates": numbers}, corners)
