"""Formats with one label file per image: finding their split folders, and pairing each image with its file."""

import contextlib
import glob
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ...config import Config, splits_by_name
from ...errors import DataError, DatasetNotFoundError, Problem, RemoteError
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import Location, folder_of
from ...io.paths import TargetLayout, find_targets
from ...io.urls import UNLISTED_FOLDER, is_url
from ..accounting.label_signs import has_labels, is_note, is_prediction
from ..accounting.orphans import orphan_labels, orphan_problems, unpaired_images
from ..accounting.survey import survey
from .names_files import gather_names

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

    def has_pair(folder: str) -> bool:
        names = listing.files(path / folder)
        return any(stem_of(name) + extension in names for name in listing.images_among(names))

    def has_pair_below(folder: str) -> bool:
        below = itertools.islice(listing.tree(path / folder), _FOLDERS_SEARCHED)
        return any(map(has_pair, below))

    nested = image_folders(path, listing)
    if any(has_pair_below(folder) for folders in nested.values() for folder in folders):
        return nested
    named = splits_by_name(listing.folders(path))
    if any(has_pair(folder) for folders in named.values() for folder in folders):
        return _split_folders(path, listing) or {"train": ["."]}
    return {"train": ["."]} if has_pair(".") else {}


def has_target_folder(config: Config, layout: TargetLayout) -> bool:
    """Whether the folder that `layout` expects for some split exists, apart from the images' own."""
    for split in config.splits:
        for entry in map(str, config.entries(split)):
            folder = layout.find_folder(entry, config.listing)
            if folder is not None and folder != entry and config.store.is_folder(folder):
                return True
    return False


def with_names_file(config: Config, layout: TargetLayout) -> Config:
    """Return `config` with the names from files such as `classes.txt` in its root and label folders."""
    names = gather_names(config, layout)
    return replace(config, keys={**config.keys, "names": names}) if names else config


def of_other_splits(config: Config, split: str, read: Callable[[str], Read]) -> Iterator[Read]:
    """Yield what `read` gives for each other split, since all splits decide the classes and the conventions.

    One that cannot be read is passed over. Its fault is raised when it is opened itself, and stops no other.
    """
    own_entries = config.entries(split)
    for other in config.splits:
        if config.entries(other) != own_entries:
            with contextlib.suppress(DataError):
                yield read(other)


def other_splits(config: Config, split: str) -> list[str]:
    """Return the other splits that are on disk. Where no names are given, all of them decide the classes."""
    own_entries = config.entries(split)
    others = []
    for name in config.splits:
        entries = config.entries(name)
        if entries != own_entries and all(_is_on_disk(config, entry) for entry in entries):
            others.append(name)
    return others


def _is_on_disk(config: Config, entry: Location) -> bool:
    """Whether a split's entry exists, or is a pattern that some file fits."""
    if config.exists(entry):
        return True
    # Only `*` is special, since names may hold `[` or `?`.
    parts = str(entry).split("*")
    return len(parts) > 1 and any(config.store.match("*".join(map(glob.escape, parts))))


class _Pairing(NamedTuple):
    """What one layout finds."""

    layout: TargetLayout
    matches: list[tuple[str, ...]]  # the files that fit each image, best first

    def count_paired(self) -> int:
        return sum(map(bool, self.matches))


def pair_labels(
    config: Config, split: str, images: list[str], layouts: Sequence[TargetLayout], problems: list[Problem]
) -> list[str]:
    """Return each image's label file, or "". Adds to `problems` whatever may hide a label.

    One layout serves the whole split: the one that finds the most files.
    """
    listing = config.listing
    pairings = [_Pairing(layout, find_targets(images, layout, listing)) for layout in layouts]
    best = max(pairings, key=_Pairing.count_paired)
    label_files = [paths[0] if paths else "" for paths in best.matches]
    problems += _case_collisions(images, best)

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
        raise _no_labels_error(config, split, images[0], layouts)
    if rival := _rival_label_file(best, pairings):
        cause = "a second set of label files, which is not read"
        problems.append(Problem(rival, None, cause, "files.second_layout"))

    used = set(itertools.chain.from_iterable(best.matches))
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


def _case_collisions(images: list[str], pairing: _Pairing) -> Iterator[Problem]:
    for image, paths in zip(images, pairing.matches):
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


def _no_labels_error(
    config: Config, split: str, image: str, layouts: Sequence[TargetLayout]
) -> DatasetNotFoundError:
    paths = filter(None, (layout.expected(image) for layout in layouts))
    expected = " or ".join(dict.fromkeys(paths))
    return DatasetNotFoundError(
        f"{config.source}: no image of `{split}` has a label file. For {image}, looked for {expected}. "
        + survey(config.root, config.listing)
    )


def _rival_label_file(best: _Pairing, pairings: list[_Pairing]) -> str | None:
    """Return a file that another layout finds for an image that has a label file already."""
    for other in pairings:
        if other is best:
            continue
        for own_paths, other_paths in zip(best.matches, other.matches):
            if own_paths and other_paths and own_paths != other_paths:
                return other_paths[0]
    return None


def _shared_label_files(images: list[str], label_files: list[str]) -> list[Problem]:
    # A list may name one image twice, which shares nothing.
    pairs = set(zip(label_files, images))
    image_counts = Counter(path for path, _ in pairs if path)
    shared = sorted(path for path, count in image_counts.items() if count > 1)
    cause = "is the label file of several images, which differ only in their extension"
    return [Problem(path, None, cause, "files.case_collision") for path in shared]
