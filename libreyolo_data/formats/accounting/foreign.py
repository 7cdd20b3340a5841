"""Labels in well-known layouts that have no reader, whose images would otherwise open without them."""

import re
from collections.abc import Iterator

from ...io.listing import Listing
from ...io.locations import Location, join, name_of, parts_of

_DEPTH = 2  # as from MOT17 to its train/<sequence>
_FOLDERS_SEARCHED = 4  # in each folder
_FILES_OPENED = 4  # in each folder
_HEAD_BYTES = 1 << 16
_VIA_SIGN = re.compile(rb'shape_attributes|"_via_settings"|"_via_img_metadata"|VGG Image Annotator')
_WIDER_FILE = re.compile(r"wider_face_\w+_bbx_gt\.txt")
_CITYSCAPES_FOLDERS = ("gtfine", "gtcoarse")
# The folders of images whose labels lie beside them.
_IMAGE_FOLDERS = ("leftimg8bit", "wider_train", "wider_val")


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
