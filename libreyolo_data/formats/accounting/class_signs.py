"""Checking the guess that some folders are classes. Photos and their masks also come as two folders of images."""

import itertools
import os
import re

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...io.paths import Listing, is_image, stem_of
from .label_signs import TEXT_EXTENSIONS, holds_labels

_FOLDERS_CHECKED = 20
_MOST_PARTS = 8  # a dataset's inputs and targets take no more folders than this
_NEVER_CLASSES = {"images", "labels", "masks", "annotations", "inputs", "targets"}
_PART_NAME = re.compile(r"(image|img|label|annotation|gt|gtfine|gtcoarse|ground.?truth|jpegimage)s?_?\d*")
_PART_WORD = re.compile(
    r"annot|label|mask|depth|ground.?truth|(?<![a-z])(gt|hr|lr|hq|lq|seg|input|target)(?![a-z])"
)


def why_not_classes(folder: str, listing: Listing) -> str | None:
    """Say what shows that the folders in `folder` are not classes, or return None."""
    names = listing.folders(folder)
    is_few = len(names) <= _MOST_PARTS
    for name in names:
        if name in _NEVER_CLASSES or (is_few and _PART_NAME.fullmatch(name.lower())):
            return f"{name} is named as a part of a dataset is"
    files = {name: sorted(listing.walk(os.path.join(folder, name))) for name in names[:_FOLDERS_CHECKED]}
    for name, paths in files.items():
        texts = [path for path in paths if path.lower().endswith(TEXT_EXTENSIONS)]
        # Some classification sets add a table of boxes to each class, named after it.
        is_class_table = len(texts) == 1 and name in stem_of(texts[0]) and texts[0].endswith((".txt", ".csv"))
        if not is_class_table and (found := next(filter(holds_labels, texts[:20]), None)):
            return f"{found} holds labels"
    if is_few:
        images = {name: _by_stem(list(filter(is_image, paths))) for name, paths in files.items()}
        for first, second in itertools.combinations(names, 2):
            if _are_counterparts(first, second, images[first], images[second]):
                return f"the files in {first} and {second} pair up by name, as images and their targets do"
    return None


def _by_stem(images: list[str]) -> dict[str, str]:
    """Return the sorted `images` by their stem, less an ending such as `_mask` or `x4` that their folder shares."""
    found: dict[str, str] = {}
    for _, group in itertools.groupby(images, os.path.dirname):
        stems = {stem_of(image).lower(): image for image in group}
        first = next(iter(stems))
        endings = (first[start.start() :] for start in re.finditer(r"[_.-]|x\d$", first))
        shared = (ending for ending in endings if all(stem.endswith(ending) for stem in stems))
        suffix = next(shared, "") if len(stems) > 1 else "_mask"
        found |= {stem.removesuffix(suffix): image for stem, image in stems.items()}
    return found


def _are_counterparts(first: str, second: str, ones: dict[str, str], others: dict[str, str]) -> bool:
    shared = sorted(ones.keys() & others.keys())
    if 2 * len(shared) <= min(len(ones), len(others)):
        return False
    # Classes often number their files alike, so equal stems need one more sign.
    if len({stem.rstrip("0123456789") for stem in shared if re.search("[a-z]{3}", stem)}) > 2:
        return True
    if any(stem in ("mask", "label", "gt", "depth") for stem in shared):  # a folder per sample
        return True
    words = [{found[0] for found in _PART_WORD.finditer(name.lower())} for name in (first, second)]
    if words[0] != words[1]:  # `with_mask` and `without_mask` are classes
        return True
    return all(_show_one_scene(ones[stem], others[stem]) for stem in shared[:: len(shared) // 4 + 1])


def _show_one_scene(one: str, other: str) -> bool:
    """Whether an image is a changed copy of another, or could be the mask of a photo."""
    try:
        with Image.open(one) as first, Image.open(other) as second:
            if abs(first.width / first.height - second.width / second.height) > 0.05:
                return False
            is_same_size = first.size == second.size
            fewer, more = sorted(map(_count_values, (first, second)))
            a = _thumbnail(first)
            b = _thumbnail(second)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False  # reported when the image is read
    if is_same_size and 1 < fewer <= 16 and more > 64:
        return True
    if (is_same_size and np.array_equal(a, b)) or min(a.std(), b.std()) < 1:
        return False
    return bool(np.corrcoef(a, b)[0, 1] > 0.97)


def _count_values(image: Image.Image) -> int:
    small = image.resize((64, 64), Image.Resampling.NEAREST).convert("F")
    return len(np.unique(np.asarray(small)))


def _thumbnail(image: Image.Image) -> NDArray[np.float32]:
    return np.asarray(image.convert("F").resize((16, 16), Image.Resampling.BOX)).ravel()
