"""Checking the guess that some folders are classes. Photos and their masks also come as two folders of images."""

import itertools
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...io.file_names import is_image, stem_of
from ...io.images.pillow import open_file
from ...io.listing import Listing
from ...io.locations import folder_of, join
from ...io.stores import ByteStore
from .label_signs import TEXT_EXTENSIONS, holds_labels

_FOLDERS_CHECKED = 20
_TEXTS_READ = 20  # of each folder
_PAIRS_COMPARED = 4
_MOST_PARTS = 8  # a dataset's inputs and targets take no more folders than this
_NEVER_CLASSES = {"images", "labels", "masks", "annotations", "inputs", "targets"}
_PART_NAME = re.compile(r"(image|img|label|annotation|gt|gtfine|gtcoarse|ground.?truth|jpegimage)s?_?\d*")
_PART_WORD = re.compile(
    r"annot|label|mask|depth|ground.?truth|(?<![a-z])(gt|hr|lr|hq|lq|seg|input|target)(?![a-z])"
)
_MOST_MASK_VALUES = 16
_PHOTO_VALUES = 64  # a photo has more distinct values than this
_SAME_SHAPE = 0.05  # the most by which the aspect ratios of one scene differ
_SAME_SCENE = 0.97  # the correlation of two thumbnails


class _Candidate(NamedTuple):
    """A folder that may be a class."""

    name: str
    images: dict[str, str]  # by stem


def why_not_classes(folder: str, listing: Listing) -> str | None:
    """Say what shows that the folders in `folder` are not classes, or return None."""
    names = listing.folders(folder)
    is_few = len(names) <= _MOST_PARTS
    for name in names:
        if name in _NEVER_CLASSES or (is_few and _PART_NAME.fullmatch(name.lower())):
            return f"{name} is named as a part of a dataset is"
    files = {name: sorted(listing.walk(join(folder, name))) for name in names[:_FOLDERS_CHECKED]}
    for name, paths in files.items():
        if label_file := _label_file_among(paths, name, listing.store):
            return f"{label_file} holds labels"
    if not is_few:
        return None
    candidates = [_Candidate(name, _images_by_stem(paths)) for name, paths in files.items()]
    for first, second in itertools.combinations(candidates, 2):
        if _are_counterparts(first, second, listing.store):
            pair = f"{first.name} and {second.name}"
            return f"the files in {pair} pair up by name, as images and their targets do"
    return None


def _label_file_among(paths: list[str], class_name: str, store: ByteStore) -> str | None:
    texts = [path for path in paths if path.lower().endswith(TEXT_EXTENSIONS)]
    if len(texts) == 1 and class_name in stem_of(texts[0]) and texts[0].endswith((".txt", ".csv")):
        return None  # some classification sets add a table of boxes to each class, named after it
    return next((path for path in texts[:_TEXTS_READ] if holds_labels(path, store)), None)


def _images_by_stem(paths: list[str]) -> dict[str, str]:
    """Return the images among the sorted `paths` by their stem, less any ending that their folder shares."""
    found: dict[str, str] = {}
    for _, neighbours in itertools.groupby(filter(is_image, paths), folder_of):
        by_stem = {stem_of(image).lower(): image for image in neighbours}
        ending = _shared_ending(list(by_stem))
        found |= {stem.removesuffix(ending): image for stem, image in by_stem.items()}
    return found


def _shared_ending(stems: list[str]) -> str:
    """Return the longest ending, such as `_mask` or `x4`, that all `stems` have."""
    if len(stems) == 1:
        return "_mask"  # one stem shares every ending with itself, so only the usual one counts
    for start in re.finditer(r"[_.-]|x\d$", stems[0]):
        ending = stems[0][start.start() :]
        if all(stem.endswith(ending) for stem in stems):
            return ending
    return ""


def _are_counterparts(first: _Candidate, second: _Candidate, store: ByteStore) -> bool:
    shared = sorted(first.images.keys() & second.images.keys())
    if 2 * len(shared) <= min(len(first.images), len(second.images)):
        return False
    # Classes often number their files alike, so equal stems need one more sign.
    words = {stem.rstrip("0123456789") for stem in shared if re.search("[a-z]{3}", stem)}
    if len(words) > 2:
        return True
    if any(stem in ("mask", "label", "gt", "depth") for stem in shared):  # a folder per sample
        return True
    if _part_words(first.name) != _part_words(second.name):  # `with_mask` and `without_mask` are classes
        return True
    some = shared[:: len(shared) // _PAIRS_COMPARED + 1]
    return all(_show_one_scene(first.images[stem], second.images[stem], store) for stem in some)


def _part_words(name: str) -> set[str]:
    return {found[0] for found in _PART_WORD.finditer(name.lower())}


def _show_one_scene(one: str, other: str, store: ByteStore) -> bool:
    """Whether an image is a changed copy of another, or could be the mask of a photo."""
    try:
        with store.open(one) as first_file, store.open(other) as second_file:
            first = open_file(first_file)
            second = open_file(second_file)
            if abs(first.width / first.height - second.width / second.height) > _SAME_SHAPE:
                return False
            is_same_size = first.size == second.size
            fewer, more = sorted([_count_values(first), _count_values(second)])
            first_thumbnail = _thumbnail(first)
            second_thumbnail = _thumbnail(second)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False  # reported when the image is read
    if is_same_size and 1 < fewer <= _MOST_MASK_VALUES and more > _PHOTO_VALUES:
        return True
    if is_same_size and np.array_equal(first_thumbnail, second_thumbnail):
        return False  # one image in two classes
    if min(first_thumbnail.std(), second_thumbnail.std()) < 1:
        return False  # a flat image correlates with nothing
    return bool(np.corrcoef(first_thumbnail, second_thumbnail)[0, 1] > _SAME_SCENE)


def _count_values(image: Image.Image) -> int:
    small = image.resize((64, 64), Image.Resampling.NEAREST).convert("F")
    return len(np.unique(np.asarray(small)))


def _thumbnail(image: Image.Image) -> NDArray[np.float32]:
    """Return the (256,) grey values of the image at 16 by 16 pixels."""
    small = image.convert("F").resize((16, 16), Image.Resampling.BOX)
    return np.asarray(small).ravel()
