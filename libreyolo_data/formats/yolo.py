"""YOLO text labels: one file per image, one object per line."""

from collections.abc import Sequence
from pathlib import Path

from ..columns import Strings
from ..config import Config, numbered_names, split_images
from ..config.description import MAX_CLASSES
from ..errors import DatasetNotFoundError
from ..index import SHAPES, Files, Index, Schema
from ..paths import YOLO, Layout, Listing, find_targets
from .label_files import has_target_folder, image_folders, other_splits, pair_labels, with_names_file
from .skeleton import keypoint_shape, read_skeleton
from .yolo_rows import RowKind, field_counts, read_objects

TASKS = ("detect", "segment", "pose", "obb")
_FILES_TO_INFER_FROM = 2000


def recognise(path: Path) -> Config | None:
    """Describe a folder with `images` and `labels`."""
    listing = Listing()
    config = Config(path, path, image_folders(path, listing), listing)
    return with_names_file(config, YOLO) if has_target_folder(config, YOLO) else None


def tasks(config: Config, split: str, layouts: Sequence[Layout] = (YOLO,)) -> list[str]:
    """Return the tasks that the split's labels fit, judged from a spread of its files."""
    images = split_images(config, split)[0]
    found = [
        paths[0] for layout in layouts for paths in find_targets(images, layout, config.listing) if paths
    ]
    if not found:
        return []
    if "kpt_shape" in config.keys:
        return ["pose"]
    counts = field_counts(found[:: len(found) // _FILES_TO_INFER_FROM + 1])
    if not ((counts > 5) & (counts % 2 == 1)).any():
        return ["detect"]
    if (counts == 9).all():
        return ["obb", "segment"]
    return ["detect", "segment"] if (counts == 5).any() else ["segment"]


def read(config: Config, split: str, task: str, layouts: Sequence[Layout] = (YOLO,)) -> Index:
    """Read one split."""
    index = _read(config, split, task, layouts)
    if index.schema.names:
        return index
    highest = index.objects.values.labels.max(initial=0)
    for other in other_splits(config, split):
        try:
            highest = _read(config, other, task, layouts).objects.values.labels.max(initial=highest)
        except DatasetNotFoundError:
            continue  # that split's own error, when it is opened
    return index.replace(
        schema=Schema(task, numbered_names(min(highest + 1, MAX_CLASSES)), index.schema.skeleton)
    )


def _read(config: Config, split: str, task: str, layouts: Sequence[Layout]) -> Index:
    images, problems = split_images(config, split)
    label_files = pair_labels(config, split, images, layouts, problems)
    skeleton = read_skeleton(config) if task == "pose" else None
    kind = RowKind(SHAPES[task] or "outline", keypoint_shape(config), skeleton is not None)
    objects, unparsed = read_objects(label_files, images, kind)
    schema = Schema(task, config.names or (), skeleton)
    return Index(Files.at(images), objects, Strings(label_files), schema, (*problems, *unparsed))
