"""Accounting for a split once it is read, whatever its format: what was not used, and whether what was is enough."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...config import Config, is_yaml, splits_by_name
from ...errors import Problem
from ...io.listing import Listing
from ...io.locations import folder_of, is_within, join, name_of, relative
from ...structures.index import Index
from ..registry import format_name, format_of
from .label_signs import has_labels, is_label_folder, is_prediction
from .strays import StraySearch

_SEARCH_DEPTH = 3  # below a guessed root, for images that are in no split
# One of the last three names in its path says so, as in `backgrounds/images/train`.
_BACKGROUND_FOLDER = re.compile(r"(?i)(background|negative|\bbg\b)[^/\\]*([/\\][^/\\]+){0,2}$")


def account(config: Config, split: str, index: Index) -> Index:
    """Return `index` with a problem for whatever looks like its labels or its images, and was not read."""
    unread = _unread_labels(config, split, index)
    left_out = _left_out_images(config, split)
    problems = (
        *index.problems,
        *unread,
        *left_out,
        *_unused_lists(config),
        *_borrowed_images(config, split, index),
    )
    return index.replace(problems=(*problems, *_unlabelled_folders(index, problems)))


def _unlabelled_folders(index: Index, problems: Sequence[Problem]) -> Iterator[Problem]:
    """Report each folder in which no image has a label file, while others do. Its labels may have been left behind."""
    has_file = index.label_files.filled
    if not index.schema.kind.has_boxes or has_file.all() or not has_file.any():
        return
    folders = [folder_of(path) for path in index.images.paths]
    explained = set(itertools.compress(folders, has_file.tolist()))
    explained.update(folder_of(problem.image) for problem in problems if problem.image)
    for folder, count in Counter(folders).items():
        if folder not in explained and not _BACKGROUND_FOLDER.search(folder):
            cause = (
                f"none of its {count:,} images has a label file, so all count as background. If that is meant, "
                "name the folder `backgrounds`, or give one image an empty label file"
            )
            yield Problem(folder, None, cause, "files.missing_label")


def _unread_labels(config: Config, split: str, index: Index) -> list[Problem]:
    if not index.schema.kind.has_boxes or index.images.spans is not None:
        return []
    # A file for all images, such as COCO's, that gives no object at all labels none of them.
    is_empty_table = not len(index.objects.values) and index.ids is not None
    if index.label_files.filled.all() and not is_empty_table:
        return []
    label_files = [""] * len(index) if is_empty_table else list(index.label_files)
    refused = {problem.image for problem in index.problems if problem.fatal}
    search = StraySearch(config, split, list(index.images.paths), label_files)
    return [problem for problem in search.problems() if problem.image not in refused]


def _left_out_images(config: Config, split: str) -> Iterator[Problem]:
    """Report the labelled images that splits guessed from folder names leave out."""
    is_first = config.own_split(split) == next(iter(config.splits))  # they are reported once
    if is_first and config.store.is_folder(config.source):
        yield from folders_in_no_split(config, config.splits)


def folders_in_no_split(config: Config, splits: Iterable[str]) -> Iterator[Problem]:
    """Report the folders of labelled images that lie in a dataset's root, and in none of its `splits`."""
    store = config.store
    entries = [str(entry) for name in splits for entry in config.entries(name)]
    if not all(map(store.is_folder, entries)):
        return  # a list picks its images on purpose
    taken = set(map(store.real_path, entries))
    listing = config.listing.forgiving()
    is_classify = config.keys.get("format") == "folders"
    classes = set(listing.folders(entries[0])) if is_classify else set()
    for folder in _folders_outside(str(config.root), taken, listing, _SEARCH_DEPTH):
        if name_of(folder) in classes or has_labels(folder, listing):
            cause = "holds labelled images that are in no split. To use them, name every split's folders in a YAML"
            yield Problem(folder, None, cause, "files.unused_images")


def _borrowed_images(config: Config, split: str, index: Index) -> Iterator[Problem]:
    """Report a val split whose labels were matched with the images in a `test` folder that no YAML gives it."""
    if config.own_split(split) != "val" or not format_of(config).lists_images:
        return
    given = config.entries(split) if is_yaml(config.source) else []
    for folder in sorted(set(map(folder_of, index.images.paths))):
        is_given = any(is_within(folder, entry) for entry in given)
        is_test = is_within(folder, config.root) and "test" in splits_by_name([relative(folder, config.root)])
        if is_test and not is_given:
            cause = (
                "has the images that the labels of `val` name. Check with `show` that they are no namesakes"
            )
            yield Problem(folder, None, cause, "files.moved")


def _unused_lists(config: Config) -> Iterator[Problem]:
    """Report a list of validation images in a folder whose images were all taken for training."""
    if config.source != config.root or list(config.splits) != ["train"]:
        return
    if not all(map(config.store.is_folder, config.entries("train"))):
        return
    listing = config.listing.forgiving()
    folders = [config.root, *listing.tree(config.root / "ImageSets")]
    for folder in folders:
        names = [name for name in listing.files(folder) if name.lower().endswith(".txt")]
        lists = splits_by_name(names)
        training = lists.get("train") or lists.get("trainval")
        held_out = lists.get("val") or lists.get("test")
        if training and held_out:
            own, other = (relative(join(folder, names[0]), config.root) for names in (training, held_out))
            cause = (
                "is not used, so its images are among those for training. To keep them apart, name both lists in a "
                f"YAML, with `format: {format_name(config)}`, `train: {own}` and `val: {other}`"
            )
            yield Problem(join(folder, held_out[0]), None, cause, "files.second_layout")
            return


def _folders_outside(folder: str, taken: set[str], listing: Listing, depth: int) -> Iterator[str]:
    """Yield `folder` and those below it, except the splits, label trees, runs and other datasets."""
    if listing.store.real_path(folder) in taken:
        return
    is_root = depth == _SEARCH_DEPTH
    if not is_root and any(name.endswith((".yaml", ".yml")) for name in listing.files(folder)):
        return
    yield folder
    if depth == 0:
        return
    for name in listing.folders(folder):
        if not is_label_folder(name) and not is_prediction(name):
            yield from _folders_outside(join(folder, name), taken, listing, depth - 1)


def lack_of_objects(index: Index, split: str, crowds: bool = False) -> str | None:
    """Say why a split has nothing to train or score on, or return None if it has."""
    objects = index.objects.values
    if not index.schema.kind.has_labels:
        return None
    if len(objects) and objects.crowds is not None and objects.crowds.all() and not crowds:
        return (
            f"all its {len(objects):,} objects are marked as crowds, which are left out. "
            "Set `iscrowd` to 0 in the labels, or pass crowds=True"
        )
    if len(objects) or not split.startswith("train"):
        return None
    lack = f"none of its {len(index):,} images has an object"
    example = next(filter(None, index.label_files), None)
    return f"{lack}; {example} gives none" if example else lack
