"""Saying what a folder holds, for a message about a layout that cannot be read."""

import itertools
import os
from collections import Counter

from ...io.file_names import is_image
from ...io.listing import Listing
from ...io.locations import Location, join, relative
from ...io.stores import ByteStore
from .label_signs import holds_labels, is_empty_coco, is_prediction

_FOLDERS_SEARCHED = 200
_FOLDERS_SHOWN = 8
_KINDS_SHOWN = 3
_FILES_READ = 5  # of each folder


def survey(root: Location, listing: Listing) -> str:
    """Return a sentence on the files below `root`, folder by folder. Those with labels come first."""
    listing = listing.forgiving()
    with_labels = []
    others = []
    for folder in itertools.islice(listing.tree(root), _FOLDERS_SEARCHED):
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
