"""Listing what a source holds that no reader takes, and that the result therefore lacks."""

import os
import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw

from ..config import Config
from ..errors import Problem
from ..formats import format_name
from ..formats.coco.structure import Annotation, read_json
from ..structures.index import Index
from .change_log import Cleaning, about

# The keys of each list of a COCO file that are written again.
_COCO_KEYS = {
    "images": {"id", "file_name", "width", "height"},
    "annotations": set(Annotation.__struct_fields__),
    "categories": {"id", "name", "keypoints", "skeleton"},
}
_BLANK_JSON = (b"null", b'""', b"[]", b"{}")
# Each finds a VOC tag only where it says more than the writer's default does.
_VOC_TAGS = {
    "truncated": rb"<truncated>\s*(1|true)",
    "occluded": rb"<occluded>\s*(1|true)",
    "pose": rb"<pose>\s*(?!unspecified)\w",
    "part": rb"<part>",
    "point": rb"<point>",
    "actions": rb"<actions>",
    "attributes": rb"<attribute>",
}


def record_unlisted_images(config: Config, indexes: dict[str, Index], ledger: Cleaning) -> None:
    """Record the images that lie among the dataset's own, and that none of its lists or JSON files names."""
    own_format = format_name(config)
    if own_format not in ("coco", "voc", "yolo", "darknet"):
        return  # the other readers report theirs
    entries = [str(entry) for split in indexes for entry in config.entries(split)]
    if own_format != "coco" and all(map(config.store.is_folder, entries)):
        return
    paths = {path for index in indexes.values() for path in index.images.paths}
    reported = {problem.image for index in indexes.values() for problem in index.problems}
    listing = config.listing.forgiving()
    folders = {os.path.dirname(path) for path in paths}
    present = {image for folder in folders for image in listing.images(folder)}
    cause = "no JSON lists it" if own_format == "coco" else "no split lists it"
    ledger.add("unlisted", [about(image, cause) for image in sorted(present - paths - reported)])


def record_unread_fields(config: Config, indexes: dict[str, Index], ledger: Cleaning) -> None:
    """Record, in one entry, the fields of a COCO or VOC source that are not carried over."""
    find_fields = {"coco": _coco_fields, "voc": _voc_fields}.get(format_name(config))
    if find_fields is None:
        return
    files = {path for index in indexes.values() for path in _annotation_files(index)}
    fields = {field for path in files for field in find_fields(path, config)}
    if fields:
        cause = f"these fields are not carried over: {', '.join(sorted(fields))}"
        ledger.add("fields", [Problem(str(config.source), None, cause)])


def _annotation_files(index: Index) -> set[str]:
    """Return the label files of a split, less those that are masks."""
    files = set(index.label_files) - {""}
    for masks in (index.maps, index.objects.values.mask_files):
        if masks is not None:
            files -= set(masks.paths)
    return files


def _voc_fields(path: str, config: Config) -> list[str]:
    with config.store.open(path) as file:
        text = file.read()
    return [f"`{tag}`" for tag, pattern in _VOC_TAGS.items() if re.search(pattern, text, re.IGNORECASE)]


def _coco_fields(path: str, config: Config) -> list[str]:
    document = read_json(path, dict[str, Raw], config.store)
    fields = [f"`{key}`" for key in _other_keys([document], set(_COCO_KEYS))]
    for name, known in _COCO_KEYS.items():
        texts = msgspec.json.decode(document.get(name, b"[]"), type=list[Raw])
        records = (msgspec.json.decode(text, type=dict[str, Raw]) for text in texts)
        fields += [f"`{key}` of {name}" for key in _other_keys(records, known)]
    return fields


def _other_keys(records: Iterable[dict[str, Raw]], known: set[str]) -> set[str]:
    """Return the keys that are not `known`, and that have a value in some record."""
    return {
        key for record in records for key in record.keys() - known if bytes(record[key]) not in _BLANK_JSON
    }
