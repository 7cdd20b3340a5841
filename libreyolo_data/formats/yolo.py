"""YOLO text labels: one file per image, one object per line."""

import os
from collections import Counter
from pathlib import Path

from ..columns import Strings
from ..config import Config, numbered_names, split_images, splits_by_name
from ..config.description import MAX_CLASSES
from ..errors import ConfigError, DatasetNotFoundError, Problem
from ..index import SHAPES, Files, Index, Schema
from ..paths import BESIDE, YOLO, Layout, Listing, find_orphans, find_targets
from ..text import read_text
from .skeleton import keypoint_shape, read_skeleton
from .yolo_rows import RowKind, field_counts, read_objects

TASKS = ("detect", "segment", "pose", "obb")
_FILES_TO_INFER_FROM = 2000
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


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit, judged from a spread of its files."""
    images = split_images(config, split)[0]
    found = [paths[0] for paths in find_targets(images, YOLO, config.listing) if paths]
    if not found:
        return []
    if "kpt_shape" in config.keys:
        return ["pose"]
    counts = field_counts(found[:: len(found) // _FILES_TO_INFER_FROM + 1])
    is_polygon = (counts > 5) & (counts % 2 == 1)
    if not is_polygon.any():
        return ["detect"]
    if (counts == 9).all():
        return ["obb", "segment"]
    return ["detect", "segment"] if (counts == 5).any() else ["segment"]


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
    skeleton = read_skeleton(config) if task == "pose" else None
    kind = RowKind(SHAPES[task] or "outline", keypoint_shape(config), skeleton is not None)
    objects, unparsed = read_objects(label_files, images, kind)
    schema = Schema(task, config.names or (), skeleton)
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
