"""Formats with one label file per image: finding those files, and what they are not paired with."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...config import Config, splits_by_name
from ...errors import DatasetNotFoundError, Problem
from ...io.paths import Layout, Listing, find_orphans, find_targets, is_image, stem_of
from ..accounting.label_signs import has_labels, holds_labels, is_note, is_prediction
from ..accounting.survey import survey
from .names_files import NAME_FILES, gather_names

_FOLDERS_SEARCHED = 20


def image_folders(path: Path, listing: Listing, name: str = "images") -> dict[str, list[str]]:
    """Return the splits of a folder that holds `images/<split>`, `<split>/images` or just `images`."""
    if own := _subfolder(path, name):
        splits = _split_folders(path / own, listing)
        if not splits:
            return {"train": [own]}
        return {split: [f"{own}/{each}" for each in names] for split, names in splits.items()}
    parts = {each: _subfolder(path / each, name) for each in listing.folders(str(path))}
    folders = {each: f"{each}/{own}" for each, own in parts.items() if own}
    splits = splits_by_name(list(folders))
    if len(splits) == 1:
        (named,) = splits.values()
        others = [
            each for each in folders if each not in named and _is_labelled(path / folders[each], listing)
        ]
        if others:
            splits = {"train": sorted(named + others)}
    return {split: [folders[each] for each in names] for split, names in splits.items()}


def _subfolder(path: Path, name: str) -> str | None:
    """Return how the folder `name` in `path` is spelled, if there is one."""
    spellings = (name, name.capitalize(), name.upper())
    return next((each for each in spellings if os.path.isdir(path / each)), None)


def _is_labelled(folder: Path, listing: Listing) -> bool:
    return any(has_labels(each, listing) for each in listing.forgiving().tree(str(folder)))


def _split_folders(path: Path, listing: Listing) -> dict[str, list[str]]:
    """Sort the folders in `path` into splits. One such name among other labelled images is no split."""
    names = listing.folders(str(path))
    splits = splits_by_name(names)
    if len(splits) != 1:
        return splits
    (named,) = splits.values()
    others = [name for name in names if name not in named and not is_prediction(name)]
    if has_labels(str(path), listing) or any(_is_labelled(path / name, listing) for name in others):
        return {}
    return splits


def folders_with_labels_beside(path: Path, listing: Listing, extension: str) -> dict[str, list[str]]:
    """Return the splits of a folder in which, or in whose split folders, label files lie beside images."""

    def has_pair(folder: str) -> bool:
        names = listing.files(os.path.normpath(path / folder))
        return any(stem_of(name) + extension in names for name in names if is_image(name))

    def has_pair_below(folder: str) -> bool:
        below = itertools.islice(listing.tree(os.path.normpath(path / folder)), _FOLDERS_SEARCHED)
        return any(map(has_pair, below))

    nested = image_folders(path, listing)
    if any(has_pair_below(folder) for folders in nested.values() for folder in folders):
        return nested
    named = splits_by_name(listing.folders(str(path)))
    if any(has_pair(folder) for folders in named.values() for folder in folders):
        return _split_folders(path, listing) or {"train": ["."]}
    return {"train": ["."]} if has_pair(".") else {}


def has_target_folder(config: Config, layout: Layout) -> bool:
    """Whether the folder that `layout` expects for some split exists, apart from the images' own."""
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    return any(
        folder not in (None, entry) and os.path.isdir(str(folder))
        for entry in entries
        for folder in [layout.find_folder(entry, config.listing)]
    )


def with_names_file(config: Config, layout: Layout) -> Config:
    """Return `config` with the names from files such as `classes.txt` in its root and label folders."""
    names = gather_names(config, layout)
    return replace(config, keys={**config.keys, "names": names}) if names else config


def pair_labels(
    config: Config, split: str, images: list[str], layouts: Sequence[Layout], problems: list[Problem]
) -> list[str]:
    """Return each image's label file, or "". Adds to `problems` whatever may hide a label.

    One layout serves the whole split: the one that finds the most files.
    """
    listing = config.listing
    options = [(layout, find_targets(images, layout, listing)) for layout in layouts]
    layout, found = max(options, key=lambda option: sum(map(bool, option[1])))
    label_files = [paths[0] if paths else "" for paths in found]
    for image, paths in zip(images, found):
        if len(paths) > 1:
            cause = f"{paths[1]} differs only in letter case, and both fit {image}"
            problems.append(Problem(paths[0], None, cause, "files.case_collision", True, image))

    bare = [image for image, path in zip(images, label_files) if not path]
    strays = {
        paths[0]: image
        for other in dict.fromkeys([*layouts, replace(layout, sources=(), beside=True)])
        for image, paths in zip(bare, find_targets(bare, other, listing))
        if paths and not (paths[0].lower().endswith(".txt") and is_note(paths[0]))
    }
    for path, image in strays.items():
        cause = f"is not where this dataset's labels lie. Move it to {layout.expected(image)}"
        cause += "" if any(label_files) else ", or set `format: darknet` for labels beside their images"
        problems.append(Problem(path, None, cause, "files.stray_label", True, image))
    if images and len(bare) == len(images) and not strays and split != "test":
        expected = " or ".join(dict.fromkeys(filter(None, (each.expected(images[0]) for each in layouts))))
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a label file. For {images[0]}, looked for {expected}. "
            + survey(config.root, listing)
        )
    rivals = (
        b[0]
        for _, others in options
        if others is not found
        for a, b in zip(found, others)
        if a and b and a != b
    )
    if rival := next(rivals, None):
        problems.append(
            Problem(rival, None, "a second set of label files, which is not read", "files.second_layout")
        )

    used = set(itertools.chain.from_iterable(found))
    orphans = _orphans(config, split, images, used, layout)
    problems += [Problem(path, None, "no image has this name", "files.orphan_label") for path in orphans]
    if orphans and bare:
        problems += _unpaired(images, set(bare) - set(strays.values()), orphans, layout, listing)
    if len(used) < sum(map(len, found)):
        users = Counter(path for path, _ in set(zip(label_files, images)) if path)
        cause = "is the label file of several images, which differ only in their extension"
        problems += [
            Problem(path, None, cause, "files.case_collision") for path in sorted(users) if users[path] > 1
        ]
    return label_files


def _orphans(config: Config, split: str, images: list[str], used: set[str], layout: Layout) -> list[str]:
    """Return the label files of the split that belong to no image, also in folders that mirror none."""
    listing = config.listing.forgiving()
    orphans = find_orphans(images, used, layout, listing)
    for entry in map(str, config.entries(split)):
        top = layout.find_folder(entry, listing) if os.path.isdir(entry) else None
        if top is None or top == entry or not listing.folders(top):
            continue
        with_images = (folder for folder in listing.tree(entry) if any(map(is_image, listing.files(folder))))
        paired = {layout.find_folder(folder, listing) or folder for folder in with_images}
        unpaired = [folder for folder in listing.tree(top) if folder not in paired and listing.files(folder)]
        linked = set(map(os.path.realpath, paired)) if unpaired else set()
        for folder in unpaired:
            if os.path.realpath(folder) not in linked:
                paths = (os.path.join(folder, name) for name in sorted(listing.files(folder)))
                orphans += [path for path in paths if path.lower().endswith(layout.extensions)]
    lists = {str(entry) for name in config.splits for entry in config.entries(name)}
    orphans = [path for path in orphans if os.path.basename(path) not in NAME_FILES and path not in lists]
    return [path for path in orphans if not (path.lower().endswith(".txt") and is_note(path))]


def _unpaired(
    images: list[str], bare: set[str], orphans: list[str], layout: Layout, listing: Listing
) -> Iterator[Problem]:
    """Refuse the `bare` images of folders where orphans are too many to be leftovers of deleted images."""
    by_image_folder = defaultdict(list)
    for image in images:
        by_image_folder[image.rpartition(os.sep)[0]].append(image)
    by_label_folder = defaultdict(list)
    for path in filter(holds_labels, orphans):
        by_label_folder[os.path.dirname(path)].append(path)
    paired = {folder: layout.find_folder(folder, listing) or "" for folder in by_image_folder}
    unpaired = [
        path for folder in by_label_folder.keys() - paired.values() for path in by_label_folder[folder]
    ]
    for folder, neighbours in by_image_folder.items():
        without = [image for image in neighbours if image in bare]
        spare = by_label_folder[paired[folder]]
        if len(without) == len(neighbours):
            spare = spare or unpaired
        elif min(len(spare), len(without)) < max(3, len(neighbours) / 10):
            continue
        if spare:
            first = min(spare)
            for image in without:
                cause = f"has no label file at {layout.expected(image)}, while {first} pairs with no image"
                yield Problem(image, None, cause, "files.stray_label", True, image)


def other_splits(config: Config, split: str) -> list[str]:
    """Return the other splits that are on disk. Where no names are given, all of them decide the classes."""
    own = config.entries(split)
    return [
        name
        for name in config.splits
        if config.entries(name) != own and all(map(Path.exists, config.entries(name)))
    ]
