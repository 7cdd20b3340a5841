"""Formats with one label file per image: finding those files, and what they are not paired with."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..config import Config, splits_by_name
from ..errors import ConfigError, DatasetNotFoundError, Problem
from ..paths import Layout, Listing, find_orphans, find_targets, is_image, stem_of
from ..text import read_text

NAME_FILES = ("classes.txt", "labels.txt", "obj.names", "_darknet.labels")


def image_folders(path: Path, listing: Listing, name: str = "images") -> dict[str, list[str]]:
    """Return the splits of a folder that holds `images/<split>`, `<split>/images` or just `images`."""
    if name in listing.folders(str(path)):
        splits = splits_by_name(listing.folders(str(path / name)))
        return {split: [f"{name}/{each}" for each in names] for split, names in splits.items()} or {
            "train": [name]
        }
    folders = [each for each in listing.folders(str(path)) if (path / each / name).is_dir()]
    return {split: [f"{each}/{name}" for each in names] for split, names in splits_by_name(folders).items()}


def folders_with_labels_beside(path: Path, listing: Listing, extension: str) -> dict[str, list[str]]:
    """Return the splits of a folder in which, or in whose split folders, label files lie beside images."""

    def has_pair(folder: str) -> bool:
        names = listing.files(os.path.normpath(path / folder))
        return any(stem_of(name) + extension in names for name in names if is_image(name))

    for splits in (
        image_folders(path, listing),
        splits_by_name(listing.folders(str(path))),
        {"train": ["."]},
    ):
        if any(has_pair(folder) for folders in splits.values() for folder in folders):
            return splits
    return {}


def has_target_folder(config: Config, layout: Layout) -> bool:
    """Whether the folder that `layout` expects for some split exists, apart from the images' own."""
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    return any(
        folder not in (None, entry) and os.path.isdir(str(folder))
        for entry in entries
        for folder in [layout.folder(entry)]
    )


def read_names(path: Path) -> list[str]:
    """Read one class name per line. A blank line between names would shift the ids, so it is refused."""
    names = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if "" in names:
        raise ConfigError(
            f"{path}:{names.index('') + 1}: a blank line leaves a class with no name. Remove it."
        )
    return names


def with_names_file(config: Config, layout: Layout) -> Config:
    """Return `config` with the names from a file such as `classes.txt` in its root or label folders."""
    folders = [layout.folder(str(entry)) for split in config.splits for entry in config.entries(split)]
    places = (
        Path(folder, name)
        for folder in (config.root, config.root / "labels", *folders)
        if folder
        for name in NAME_FILES
    )
    found = next(filter(Path.is_file, places), None)
    return config if found is None else replace(config, keys={**config.keys, "names": read_names(found)})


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
        if paths
    }
    for path, image in strays.items():
        cause = f"is not where this dataset's labels lie. Move it to {layout.expected(image)}"
        cause += "" if any(label_files) else ", or set `format: darknet` for labels beside their images"
        problems.append(Problem(path, None, cause, "files.stray_label", True, image))
    if images and len(bare) == len(images) and not strays and split != "test":
        expected = " or ".join(dict.fromkeys(filter(None, (each.expected(images[0]) for each in layouts))))
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a label file. For {images[0]}, looked for {expected}."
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

    lists = {str(entry) for name in config.splits for entry in config.entries(name)}
    used = set(itertools.chain.from_iterable(found))
    for path in find_orphans(images, used, layout, listing):
        if os.path.basename(path) not in NAME_FILES and path not in lists:
            problems.append(Problem(path, None, "no image has this name", "files.orphan_label"))
    if len(used) < sum(map(len, found)):
        users = Counter(path for path, _ in set(zip(label_files, images)) if path)
        cause = "is the label file of several images, which differ only in their extension"
        problems += [
            Problem(path, None, cause, "files.case_collision") for path in sorted(users) if users[path] > 1
        ]
    return label_files


def other_splits(config: Config, split: str) -> list[str]:
    """Return the other splits that are on disk. Where no names are given, all of them decide the classes."""
    own = config.entries(split)
    return [
        name
        for name in config.splits
        if config.entries(name) != own and all(map(Path.exists, config.entries(name)))
    ]
