"""YOLO text labels: one file per image, one object per line."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ..columns import Strings
from ..config import Config, numbered_names, split_images, splits_by_name
from ..config.description import MAX_CLASSES
from ..errors import ConfigError, DatasetNotFoundError, Problem
from ..index import Files, Index, Schema
from ..paths import BESIDE, YOLO, Layout, Listing, find_orphans, find_targets
from ..text import read_text
from .yolo_rows import read_objects

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


def recognise(path: Path) -> Config | None:
    """Describe a folder that holds `images/<split>`, `<split>/images` or just `images`."""
    listing = Listing()
    if "images" in listing.folders(str(path)):
        splits = splits_by_name(listing.folders(str(path / "images")))
        keys: dict = {split: [f"images/{name}" for name in names] for split, names in splits.items()}
        keys = keys or {"train": "images"}
    else:
        folders = [name for name in listing.folders(str(path)) if (path / name / "images").is_dir()]
        keys = {
            split: [f"{name}/images" for name in names] for split, names in splits_by_name(folders).items()
        }
    if not keys:
        return None
    config = Config(path, path, keys, listing)
    label_folders = [YOLO.folder(str(entry)) for split in config.splits for entry in config.entries(split)]
    places = (
        Path(folder, name)
        for folder in (path, path / "labels", *label_folders)
        if folder
        for name in NAME_FILES
    )
    if found := next(filter(Path.is_file, places), None):
        keys["names"] = read_names(found)
    return config


def read_names(path: Path) -> list[str]:
    """Read one class name per line. A blank line between names would shift the ids, so it is refused."""
    names = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if "" in names:
        raise ConfigError(
            f"{path}:{names.index('') + 1}: a blank line leaves a class with no name. Remove it."
        )
    return names


def keypoint_shape(config: Config) -> tuple[int, int] | None:
    """Return `kpt_shape`: the points per object and the values per point."""
    return config.get(
        "kpt_shape", tuple[Annotated[int, Meta(ge=1, le=10_000)], Annotated[int, Meta(ge=2, le=3)]]
    )


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit."""
    return ["detect"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    index = _read(config, split, task)
    has_strays = any(problem.kind == "files.stray_label" for problem in index.problems)
    if split != "test" and len(index) and not (index.label_files.filled.any() or has_strays):
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a label file. For {index.images.names[0]}, "
            f"looked for {YOLO.expected(index.images.names[0])}."
        )
    if index.schema.names:
        return index
    # With no names, the highest id in any split sets the count, so that all splits agree.
    others = [
        other for other in config.splits if other != split and all(map(Path.exists, config.entries(other)))
    ]
    indexes = [index, *(_read(config, other, task) for other in others)]
    count = 1 + max(int(each.objects.values.labels.max(initial=0)) for each in indexes)
    return index.replace(schema=Schema(task, numbered_names(min(count, MAX_CLASSES))))


def _read(config: Config, split: str, task: str) -> Index:
    images, problems = split_images(config, split)
    label_files = _pair(images, YOLO, config.listing, problems)
    objects, unparsed = read_objects(label_files, images, keypoint_shape(config))
    schema = Schema(task, config.names or ())
    return Index(Files.at(images), objects, Strings(label_files), schema, (*problems, *unparsed))


def _pair(images: list[str], layout: Layout, listing: Listing, problems: list[Problem]) -> list[str]:
    """Return each image's label file, or "". Adds to `problems` whatever may hide a label."""
    found = find_targets(images, layout, listing)
    label_files = [paths[0] if paths else "" for paths in found]
    for image, paths in zip(images, found):
        if len(paths) > 1:
            cause = f"{paths[1]} differs only in letter case, and both fit {image}"
            problems.append(Problem(paths[0], None, cause, "files.case_collision", True, image))

    bare = [image for image, path in zip(images, label_files) if not path]
    for image, strays in zip(bare, find_targets(bare, BESIDE, listing)):
        if strays:
            cause = f"lies beside its image, but this dataset's labels do not. Move it to {layout.expected(image)}"
            problems.append(Problem(strays[0], None, cause, "files.stray_label", True, image))

    for path in find_orphans(images, found, layout, listing):
        if os.path.basename(path) not in NAME_FILES:
            problems.append(Problem(path, None, "no image has this name", "files.orphan_label"))
    if len(set(label_files) - {""}) < len(images) - len(bare):
        users = Counter(path for path, _ in set(zip(label_files, images)) if path)
        cause = "is the label file of several images, which differ only in their extension"
        problems += [
            Problem(path, None, cause, "files.case_collision") for path in sorted(users) if users[path] > 1
        ]
    return label_files
