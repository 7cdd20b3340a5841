"""Signs that a file or a folder holds labels, in whatever format, read by this package or not."""

import os
import re
from collections.abc import Iterator, Sequence

from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import join, name_of, parts_of
from ...io.stores import ByteStore
from ..text import as_utf8

TEXT_EXTENSIONS = (".txt", ".xml", ".json", ".jsonl", ".ndjson", ".csv")
RUN_FOLDERS = ("runs", "wandb", "mlruns", "lightning_logs")  # trainers write their predictions there
_READ_BYTES = 32 << 20
_IMAGES_SAMPLED = 20
_TEXTS_READ = 20  # of each folder

_LABEL_FOLDER = re.compile(
    r"label|annot|mask|ground.?truth|^(gt|ann|xml|txt|json)s?([^a-z]|$)|^gt(fine|coarse)$"
)
_TARGET_FOLDERS = ("targets", "depths", "normals", "edges")
_IMAGE_FOLDERS = ("images", "jpegimages", "inputs")
_PREDICTIONS = re.compile(r"pred|result|submission|pseudo")
_NUMBER = rb"-?\.?\d[\d.e-]{0,30}"
_FOUR_NUMBERS = rb'(?m)(?:^|[ \t,;"])(?:%b[ \t,;"]{1,9}){3}%b(?:[\s,;"]|$)' % (_NUMBER, _NUMBER)
_JSON_SHAPE = (
    rb'"(?:bbox|box|box2d|boxes|points|polygon|segmentation|coordinates|shape_attributes|rectanglelabels)"'
)
_SHAPE_PATTERNS = {
    ".txt": _FOUR_NUMBERS,
    ".csv": _FOUR_NUMBERS,
    ".xml": rb"<(?:object|box|polygon|polyline|points|mask|ellipse)[\s>]",
    ".json": _JSON_SHAPE,
    ".jsonl": _JSON_SHAPE,
    ".ndjson": _JSON_SHAPE,
}


def _head(path: str, store: ByteStore) -> bytes:
    """Return the start of a text file as UTF-8, or nothing if it cannot be read."""
    if not store.is_file(path):
        return b""
    try:
        with store.open(path) as file:
            return as_utf8(file.read(min(store.size(path), _READ_BYTES)))
    except OSError:
        return b""


def holds_labels(path: str, store: ByteStore) -> bool:
    """Whether a text file has the coordinates of some object. Lists, notes and empty label files have none."""
    pattern = _SHAPE_PATTERNS.get(os.path.splitext(path)[1].lower())
    return pattern is not None and re.search(pattern, _head(path, store)) is not None


def holds_rows(path: str, store: ByteStore) -> bool:
    """Whether a file has a line of coordinates, whatever its extension."""
    return re.search(_FOUR_NUMBERS, _head(path, store)) is not None


def is_note(path: str, store: ByteStore) -> bool:
    """Whether a file is a `.txt` with words, and no line with four numbers, as a caption or a README is."""
    if not path.lower().endswith(".txt"):
        return False
    text = _head(path, store)
    if re.search(rb"[A-Za-z]{3}", text) is None:
        return False
    return all(len(re.findall(rb"\d[\d.]*", line)) < 4 for line in text.splitlines())


def is_empty_coco(path: str, store: ByteStore) -> bool:
    """Whether a file is a COCO JSON whose list of images is empty, as a failed export leaves."""
    if not path.lower().endswith(".json"):
        return False
    return re.search(rb'"images"\s*:\s*\[\s*\]', _head(path, store)) is not None


def zipped_label_stems(path: str, listing: Listing) -> set[str]:
    """Return the stems of the label files in a zip file that are not empty."""
    try:
        files = [file for file in listing.walk(path) if file.lower().endswith(TEXT_EXTENSIONS)]
        return {stem_of(file) for file in files if listing.store.size(file)}
    except OSError:
        return set()


def names_an_image(path: str, images: Sequence[str], store: ByteStore) -> bool:
    """Whether a file names one of a spread of `images`: in full, or by a stem that starts a line."""
    text = _head(path, store)
    for image in images[:: len(images) // _IMAGES_SAMPLED + 1]:
        name = re.escape(os.fsencode(name_of(image)))
        # The name comes first in the pattern, since that makes the search many times as fast.
        if re.search(name + rb"(?<![\w-]" + name + rb")", text):
            return True
        if b"\n" + os.fsencode(stem_of(image)) + b"," in text:
            return True
    return False


def is_prediction(name: str) -> bool:
    """Whether a file or folder is named as a model's output is."""
    return name in RUN_FOLDERS or _PREDICTIONS.search(name.lower()) is not None


def is_label_folder(name: str) -> bool:
    """Whether a folder is named as those with labels or per-pixel targets are."""
    if is_prediction(name):
        return False
    return name.lower() in _TARGET_FOLDERS or _LABEL_FOLDER.search(name.lower()) is not None


def parallel_folders(folder: str, position: int, listing: Listing) -> Iterator[tuple[str, str]]:
    """Yield the paths that differ from `folder` in the part at `position`, each after its own name there."""
    parts = parts_of(folder)
    above = parts[:position]
    below = parts[position + 1 :]
    for name in listing.forgiving().folders(join(*above)):
        if name != parts[position]:
            yield name, join(*above, name, *below)


def has_labels(image_folder: str, listing: Listing) -> bool:
    """Whether the images directly in a folder have labels, beside them or in a tree parallel to `images`."""
    listing = listing.forgiving()
    names = listing.files(image_folder)
    stems = {stem_of(name) for name in listing.images_among(names)}
    if not stems:
        return False
    texts = [name for name in names if name.lower().endswith(TEXT_EXTENSIONS) and not is_prediction(name)]
    for name in sorted(texts)[:_TEXTS_READ]:
        if holds_labels(join(image_folder, name), listing.store):
            return True
    return _has_parallel_labels(image_folder, stems, listing)


def _has_parallel_labels(image_folder: str, stems: set[str], listing: Listing) -> bool:
    """Whether a label tree has a file for one of the `stems`, with or without an ending such as `_mask`."""
    parts = parts_of(image_folder.lower())
    positions = [position for position, part in enumerate(parts) if part in _IMAGE_FOLDERS]
    if not positions:
        return False
    for name, folder in parallel_folders(image_folder, positions[-1], listing):
        if is_label_folder(name):
            found = map(stem_of, listing.files(listing.find_folder(folder)))
            if any(stem in stems or stem.rpartition("_")[0] in stems for stem in found):
                return True
    return False
