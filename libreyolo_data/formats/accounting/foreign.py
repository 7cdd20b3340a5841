"""Layouts that cannot be read: well-known labels that have no reader, and saying what a folder holds."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator

from ...io.file_names import is_image
from ...io.listing import Listing
from ...io.locations import Location, join, name_of, parts_of, relative
from ...io.stores import ByteStore
from .label_signs import holds_labels, is_empty_coco, is_prediction

_DEPTH = 2  # as from MOT17 to its train/<sequence>
_FOLDERS_SEARCHED = 4  # in each folder
_FILES_OPENED = 4  # in each folder
_HEAD_BYTES = 1 << 16
_VIA_SIGN = re.compile(rb'shape_attributes|"_via_settings"|"_via_img_metadata"|VGG Image Annotator')
_WIDER_FILE = re.compile(r"wider_face_\w+_bbx_gt\.txt")
_CITYSCAPES_FOLDERS = ("gtfine", "gtcoarse")
# The folders of images whose labels lie beside them.
_IMAGE_FOLDERS = ("leftimg8bit", "wider_train", "wider_val")

_FOLDERS_SURVEYED = 200
_FOLDERS_SHOWN = 8
_KINDS_SHOWN = 3
_FILES_READ = 5  # of each folder


def explain_foreign(path: Location, listing: Listing) -> str | None:
    """Return the error for a file or folder of VIA, MOT, WIDER FACE or Cityscapes labels, or else None."""
    listing = listing.forgiving()
    for place in _places(path, listing):
        if tool := _tool_of(place, listing):
            return (
                f"{path} holds labels that no reader opens: {place} is from {tool}. Parse them yourself, and "
                "pass one record for each image to `lyd.from_records`."
            )
    return None


def _places(path: Location, listing: Listing) -> Iterator[str]:
    """Yield the files and folders that may show a layout, those near the top first."""
    yield str(path)
    if not listing.store.is_folder(path):
        return
    if path.name.lower() in _IMAGE_FOLDERS:
        yield from (str(path.parent / name) for name in listing.folders(path.parent))
    level = [str(path)]
    for _ in range(_DEPTH + 1):
        below = []
        for folder in level:
            inner = [join(folder, name) for name in listing.folders(folder)]
            yield from inner
            yield from _text_files(folder, listing)
            below += inner[:_FOLDERS_SEARCHED]
        level = below


def _text_files(folder: str, listing: Listing) -> list[str]:
    names = [name for name in listing.files(folder) if name.lower().endswith((".json", ".csv", "gt.txt"))]
    return [join(folder, name) for name in sorted(names)[:_FILES_OPENED]]


def _tool_of(place: str, listing: Listing) -> str | None:
    """Return the layout that one file or folder belongs to."""
    name = name_of(place).lower()
    if name in _CITYSCAPES_FOLDERS:
        return "Cityscapes (which also opens for semantic with a YAML that has `names` and `masks_dir`)"
    if name == "wider_face_split" or _WIDER_FILE.fullmatch(name):
        return "WIDER FACE"
    if _is_mot(place, listing):
        return "the MOT tracking format"
    if name.endswith((".json", ".csv")) and _is_via(place, listing):
        return "the VGG Image Annotator (VIA)"
    return None


def _is_mot(place: str, listing: Listing) -> bool:
    parts = parts_of(place.lower())
    return parts[-2:] == ["gt", "gt.txt"] or (parts[-1] == "gt" and "gt.txt" in listing.files(place))


def _is_via(path: str, listing: Listing) -> bool:
    try:
        with listing.store.open(path) as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False  # no layout is known of a file that cannot be read
    return bool(_VIA_SIGN.search(head.replace(b"\0", b"")))  # without its zeros, UTF-16 reads as ASCII


def survey(root: Location, listing: Listing) -> str:
    """Return a sentence on the files below `root`, folder by folder. Those with labels come first."""
    listing = listing.forgiving()
    with_labels = []
    others = []
    for folder in itertools.islice(listing.tree(root), _FOLDERS_SURVEYED):
        place = relative(folder, root)
        names = sorted(listing.files(folder))
        if not names or any(map(is_prediction, place.split("/"))):
            continue
        counts = _counts_by_kind(names)
        if remark := _remark_on_labels(folder, names, listing.store):
            with_labels.append(f"{place}/ ({counts}; {remark})")
        else:
            others.append(f"{place}/ ({counts})")
    found = with_labels + others
    if not found:
        return f"{root} holds no files."
    more = " and more" if len(found) > _FOLDERS_SHOWN else ""
    return f"Found in {root}: {', '.join(found[:_FOLDERS_SHOWN])}{more}."


def _counts_by_kind(names: list[str]) -> str:
    """Return words such as `12 image files, 1 .txt file`."""
    phrases = []
    for kind, count in Counter(map(_kind_of, names)).most_common(_KINDS_SHOWN):
        noun = "files" if count > 1 else "file"
        phrases.append(f"{count:,} {kind} {noun}")
    return ", ".join(phrases)


def _kind_of(name: str) -> str:
    if is_image(name):
        return "image"
    return os.path.splitext(name)[1] or "other"


def _remark_on_labels(folder: str, names: list[str], store: ByteStore) -> str | None:
    texts = [name for name in names if not is_image(name)][:_FILES_READ]
    for name in texts:
        if holds_labels(join(folder, name), store):
            return f"{name} looks like labels"
    for name in texts:
        if is_empty_coco(join(folder, name), store):
            return f"{name} is a COCO file that lists no images"
    return None
