"""Formats with one label file per image: finding their split folders, and pairing each image with its file."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ...config import Config, splits_by_name
from ...errors import DataError, EmptySplitError, Problem, RemoteError
from ...io.file_names import fold, stem_of
from ...io.listing import Listing
from ...io.locations import Location, folder_of
from ...io.paths import TargetLayout, find_targets
from ...io.text import peek_text
from ...io.urls import UNLISTED_FOLDER, is_url
from ..accounting.label_signs import TEXT_EXTENSIONS, has_labels, holds_labels, is_note, is_prediction
from ..accounting.orphans import orphan_labels, orphan_problems, unpaired_images
from .label_sources import is_record_file
from .names_files import gather_names
from .pairing import Pairing, find, find_most, nothing_paired_error

_FOLDERS_SEARCHED = 20
Read = TypeVar("Read")


def image_folders(path: Location, listing: Listing, name: str = "images") -> dict[str, list[str]]:
    """Return the splits of a folder that holds `images/<split>`, `<split>/images` or just `images`."""
    spelled = _subfolder(path, name, listing)
    if spelled is None:
        return _splits_above(path, name, listing)
    splits = _split_folders(path / spelled, listing)
    if not splits:
        return {"train": [spelled]}
    return {split: [f"{spelled}/{folder}" for folder in folders] for split, folders in splits.items()}


def _splits_above(path: Location, name: str, listing: Listing) -> dict[str, list[str]]:
    """Return the splits of a folder that holds `<split>/images`."""
    entry_of = {}
    for folder in listing.folders(path):
        if spelled := _subfolder(path / folder, name, listing):
            entry_of[folder] = f"{folder}/{spelled}"
    splits = splits_by_name(list(entry_of))
    if len(splits) == 1:
        # One such name among other labelled folders is no split, so all of them are for training.
        (named,) = splits.values()
        unnamed = [folder for folder in entry_of if folder not in named]
        labelled = [folder for folder in unnamed if _is_labelled(path / entry_of[folder], listing)]
        if labelled:
            splits = {"train": sorted(named + labelled)}
    return {split: [entry_of[folder] for folder in folders] for split, folders in splits.items()}


def _subfolder(path: Location, name: str, listing: Listing) -> str | None:
    """Return how the folder `name` in `path` is spelled, if there is one."""
    for spelling in (name, name.capitalize(), name.upper()):
        if listing.store.is_folder(path / spelling):
            return spelling
    return None


def _is_labelled(folder: Location, listing: Listing) -> bool:
    return any(has_labels(below, listing) for below in listing.forgiving().tree(folder))


def _split_folders(path: Location, listing: Listing) -> dict[str, list[str]]:
    """Sort the folders in `path` into splits. One such name among other labelled images is no split."""
    names = listing.folders(path)
    splits = splits_by_name(names)
    if len(splits) != 1:
        return splits
    (named,) = splits.values()
    others = [name for name in names if name not in named and not is_prediction(name)]
    if has_labels(str(path), listing) or any(_is_labelled(path / name, listing) for name in others):
        return {}
    return splits


def folders_with_labels_beside(path: Location, listing: Listing, extension: str) -> dict[str, list[str]]:
    """Return the splits of a folder in which, or in whose split folders, label files lie beside images."""
    nested = image_folders(path, listing)
    if any(has_pair_below(path / name, listing, extension) for names in nested.values() for name in names):
        return nested
    named = splits_by_name(listing.folders(path))
    if any(_has_pair(path / name, listing, extension) for names in named.values() for name in names):
        return _split_folders(path, listing) or {"train": ["."]}
    return {"train": ["."]} if _has_pair(path, listing, extension) else {}


def _has_pair(folder: str, listing: Listing, extension: str) -> bool:
    names = listing.files(folder)
    return any(stem_of(name) + extension in names for name in listing.images_among(names))


def has_pair_below(folder: str, listing: Listing, extension: str) -> bool:
    """Whether a label file lies beside its image, in `folder` or one of the first folders below it."""
    below = itertools.islice(listing.tree(folder), _FOLDERS_SEARCHED)
    return any(_has_pair(each, listing, extension) for each in below)


def has_other_labels(path: Location, listing: Listing, own_extensions: tuple[str, ...] = ()) -> bool:
    """Whether another format may claim a file below `path`. A layout that is only a guess gives way to that."""
    for file in listing.forgiving().walk(path):
        name = file.lower()
        if name.endswith(own_extensions):
            continue
        if name.endswith(".txt"):
            if holds_labels(file, listing.store):
                return True
        elif name.endswith((*TEXT_EXTENSIONS, ".parquet")) or is_record_file(name):
            return True
    return False


def has_target_folder(config: Config, layout: TargetLayout) -> bool:
    """Whether the folder that `layout` expects for some split exists, apart from the images' own."""
    for split in config.splits:
        for entry in map(str, config.entries(split)):
            folder = layout.find_folder(entry, config.listing.forgiving())
            if folder is not None and folder != entry and config.store.is_folder(folder):
                return True
    return False


def with_names_file(config: Config, layout: TargetLayout) -> Config:
    """Return `config` with the names from files such as `classes.txt` in its root and label folders."""
    names = gather_names(config, layout)
    return replace(config, keys={**config.keys, "names": names}) if names else config


def of_other_splits(
    config: Config, split: str, read: Callable[[str], Read], problems: list[Problem] | None = None
) -> Iterator[Read]:
    """Yield what `read` gives for each other split, since all splits decide the classes and the conventions.

    One that cannot be read is passed over. Its fault is raised when it is opened itself, and stops no other.

    Args:
        problems: Given where the classes that occur decide the ids. A split that is passed over is then reported.
    """
    own_entries = config.entries(split)
    for other in config.splits:
        try:
            if config.entries(other) != own_entries:
                yield read(other)
        except EmptySplitError:
            continue
        except (DataError, PermissionError):
            if problems is not None and other in config.present_splits:
                problems.append(unsettled_classes(config, other))


def unsettled_classes(config: Config, other: str) -> Problem:
    """Return the report that a fault in the split `other` may hide a class, which would take another's id."""
    cause = (
        f"not all labels of `{other}` can be read, so the class ids may change once they can. "
        "To fix the ids, list `names` in a YAML"
    )
    return Problem(str(config.source), None, cause, "config.missing_names")


def pair_labels(
    config: Config, split: str, images: list[str], layouts: Sequence[TargetLayout], problems: list[Problem]
) -> list[str]:
    """Return each image's label file, or "". Adds to `problems` whatever may hide a label.

    One layout serves the whole split: the one that finds the most files.
    """
    listing = config.listing
    best = find_most(config, images, layouts)
    label_files = best.targets()
    problems += _case_collisions(best)

    bare = [image for image, path in zip(images, label_files) if not path]
    _check_label_folders(bare, best.layout, listing)
    has_label_files = len(bare) < len(images)
    beside = replace(best.layout, sources=(), beside=True)
    misplaced = _misplaced_labels(bare, [*layouts, beside], listing)
    for path, image in misplaced.items():
        cause = f"is not where this dataset's labels lie. Move it to {best.layout.expected(image)}"
        if not has_label_files:
            cause += ", or set `format: darknet` for labels beside their images"
        problems.append(Problem(path, None, cause, "files.stray_label", True, image))
    if images and not has_label_files and not misplaced and split != "test":
        raise nothing_paired_error(config, split, images[0], layouts, "label file")
    if rival := _rival_label_file(config, best, layouts):
        cause = "a second set of label files, which is not read"
        problems.append(Problem(rival, None, cause, "files.second_layout"))

    used = best.used()
    orphans = orphan_labels(config, split, images, used, best.layout)
    problems += orphan_problems(orphans)
    if orphans and bare:
        unexplained = set(bare) - set(misplaced.values())
        problems += unpaired_images(images, unexplained, orphans, best.layout, listing)
    if len(used) < sum(map(len, best.matches)):
        problems += _shared_label_files(images, label_files)
    return label_files


def _check_label_folders(bare: list[str], layout: TargetLayout, listing: Listing) -> None:
    """Raise if a server has a label folder for the `bare` images, but does not say what is in it."""
    image_folders = {folder_of(image) for image in bare}
    for image_folder in sorted(filter(is_url, image_folders)):
        folder = layout.find_folder(image_folder, listing)
        if folder and listing.store.is_folder(folder) and not listing.store.may_list(folder):
            raise RemoteError(f"{folder} {UNLISTED_FOLDER}")


def _case_collisions(pairing: Pairing) -> Iterator[Problem]:
    for image, paths in zip(pairing.images, pairing.matches):
        if len(paths) > 1:
            cause = f"{paths[1]} differs only in letter case, and both fit {image}"
            yield Problem(paths[0], None, cause, "files.case_collision", True, image)


def _misplaced_labels(bare: list[str], layouts: list[TargetLayout], listing: Listing) -> dict[str, str]:
    """Return the label files that some layout finds for the `bare` images, each with its image."""
    image_of = {}
    for layout in dict.fromkeys(layouts):
        for image, paths in zip(bare, find_targets(bare, layout, listing)):
            if paths and not is_note(paths[0], listing.store):
                image_of[paths[0]] = image
    return image_of


def _rival_label_file(config: Config, best: Pairing, layouts: Sequence[TargetLayout]) -> str | None:
    """Return a file that another layout finds for an image that has a label file already."""
    for layout in layouts:
        if layout == best.layout:
            continue
        other = find(config, best.images, layout)
        for own_paths, other_paths in zip(best.matches, other.matches):
            if own_paths and other_paths and own_paths != other_paths:
                if _are_one_file(own_paths[0], other_paths[0], config):
                    break
                return other_paths[0]
    return None


def _are_one_file(path: str, other: str, config: Config) -> bool:
    """Whether two paths are spellings of one. A server on Windows answers to any letter case."""
    if not is_url(path) or fold(path) != fold(other):
        return False
    return peek_text(path, config.store) == peek_text(other, config.store)


def _shared_label_files(images: list[str], label_files: list[str]) -> list[Problem]:
    # A list may name one image twice, which shares nothing.
    pairs = set(zip(label_files, images))
    image_counts = Counter(path for path, _ in pairs if path)
    shared = sorted(path for path, count in image_counts.items() if count > 1)
    cause = "is the label file of several images, which differ only in their extension"
    return [Problem(path, None, cause, "files.case_collision") for path in shared]
