"""Listing what the result lacks: what no reader takes, and objects that reading or writing removes or reshapes."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Raw

from ..config import Config, is_yaml
from ..errors import Problem
from ..formats import format_name, read_index
from ..formats.accounting.leftovers import folders_in_no_split
from ..formats.coco.structure import Annotation, read_json
from ..formats.records.measuring import with_sizes
from ..formats.yolo.writer import is_too_far_out
from ..structures.geometry import extents
from ..structures.index import Index
from ..structures.validity import ROUNDING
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

_KEEP_BOXES = '`task="detect"` writes boxes for all objects'


def record_unlisted_images(config: Config, indexes: dict[str, Index], ledger: Cleaning) -> None:
    """Record the images that lie among the dataset's own, and that none of its lists or JSON files names."""
    own_format = format_name(config)
    if own_format not in ("coco", "voc", "yolo", "darknet"):
        return  # the other readers report theirs
    if is_yaml(config.source):  # without one, opening reports these
        ledger.add("note", folders_in_no_split(config, indexes))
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


def with_outsiders_refused(config: Config, split: str, index: Index) -> Index:
    """Return `index` with a fatal problem for each object that lay wholly outside its image.

    Its coordinates are wrong, so the image may well show it, and would teach that it is background.
    """
    if not any(problem.kind == "labels.degenerate_box" for problem in index.problems):
        return index
    as_written = read_index(config, split, index.schema.task)  # `index` has lost these objects
    if as_written.unmeasured is not None:
        as_written = with_sizes(as_written)
    x1, y1, x2, y2 = as_written.objects.values.boxes.T
    has_area = (x2 > x1) & (y2 > y1)
    is_outside = (np.maximum(x1, y1) >= 1) | (np.minimum(x2, y2) <= 0)
    rows = np.flatnonzero(has_area & is_outside)
    cause = "the object lies wholly outside the image; correct or delete it"
    refusals = as_written.object_problems(rows, "labels.degenerate_box", cause, fatal=True)
    return index.replace(problems=(*index.problems, *refusals))


def record_rectangles(index: Index, ledger: Cleaning) -> None:
    """Record the files whose boxes are written as polygons, since the dataset has masks."""
    objects = index.objects.values
    if objects.outlines is None or objects.from_polygon is None:
        # Only the reader knows which objects had no mask.
        notes = [problem for problem in index.problems if problem.kind == "labels.box_as_mask"]
        ledger.add("rectangle", [replace(note, cause=f"{note.cause}; {_KEEP_BOXES}") for note in notes])
        return
    rows, counts = np.unique(index.objects.owners[~objects.from_polygon], return_counts=True)
    for row, count in zip(rows.tolist(), counts.tolist()):
        cause = f"boxes that are now polygons: {count:,}; {_KEEP_BOXES}"
        ledger.add("rectangle", [Problem(index.label_files[row], None, cause, image=index.images.name(row))])


def record_cut_polygons(index: Index, ledger: Cleaning) -> None:
    """Record what the YOLO writer cuts: all polygons of an image in which one reaches too far out."""
    objects = index.objects.values
    if objects.outlines is None or objects.corners is not None:
        return
    boxes = extents(objects.outlines.values.points)
    image_rows = index.objects.owners[objects.outlines.owners]
    is_in_cut_image = np.isin(image_rows, image_rows[is_too_far_out(boxes)])
    reaches_out = ((boxes < -ROUNDING) | (boxes > 1 + ROUNDING)).any(axis=1)
    rows = np.unique(objects.outlines.owners[is_in_cut_image & reaches_out])
    entries = index.object_problems(rows, "", "the polygon reaches past the edge of the image")
    ledger.add("cut_polygon", entries)
    cut_images = {entry.image for entry in entries}
    ledger.left = [
        entry for entry in ledger.left if entry.kind != "overhang" or entry.image not in cut_images
    ]
