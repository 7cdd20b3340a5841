"""YOLO text labels: one file per image, one object per line."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...config import Config, numbered_names, split_images
from ...config.description import MAX_CLASSES
from ...errors import ConfigError, DatasetNotFoundError, LabelError
from ...io.paths import YOLO, Layout, Listing, find_targets
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema
from ...structures.object_kinds import BOXES, INSTANCES, KIND_OF_TASK
from ..common.label_files import has_target_folder, image_folders, other_splits, pair_labels, with_names_file
from ..common.names_files import match_classes_by_name
from ..common.skeleton import keypoint_shape, read_skeleton
from .joined_rows import are_joined_boxes
from .pose_rows import guess_keypoint_shape
from .rows import RowKind, read_objects, sample_rows

TASKS = ("detect", "segment", "pose", "obb")
_FILES_TO_INFER_FROM = 2000
_FILES_TO_CHECK = 200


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
    rows = sample_rows(found, _FILES_TO_INFER_FROM)
    if guess_keypoint_shape(rows):
        return ["pose"]
    counts = rows.fields.counts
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
    kpt_shape = keypoint_shape(config)
    kind = RowKind(
        KIND_OF_TASK[task] if KIND_OF_TASK[task].has_labels else INSTANCES, kpt_shape, task == "pose"
    )
    objects, unparsed = read_objects(label_files, images, kind)
    is_polygons = kpt_shape is None and config.get("task", str, "").lower() in ("segment", "obb")
    if not is_polygons and (kpt_shape is None or len(unparsed) > len(objects.values)):
        is_long = np.full(len(objects.values), kind.objects != BOXES)
        if objects.values.from_polygon is not None:
            is_long = objects.values.from_polygon
        with_long_rows = [label_files[row] for row in np.unique(objects.owners[is_long]).tolist()]
        _check_keypoint_shape(config, with_long_rows + [problem.file for problem in unparsed])
        if kpt_shape is None and not kind.objects.has_corners:
            _check_line_breaks(config, with_long_rows)
    skeleton = read_skeleton(config) if task == "pose" else None
    schema = Schema(task, config.names or (), skeleton)
    index = Index(Files.at(images), objects, Strings(label_files), schema, (*problems, *unparsed))
    folders = {path.rpartition(os.sep)[0] for path in label_files} - {""}
    return match_classes_by_name(config, index, layouts, folders)


def _check_line_breaks(config: Config, label_files: list[str]) -> None:
    """Raise if the rows that would be read as polygons are several boxes each."""
    if are_joined_boxes(sample_rows(label_files, _FILES_TO_CHECK)):
        raise LabelError(
            f"{config.source}: files such as {label_files[0]} seem to have several boxes on one line. Write each "
            "on a line of its own. If they are polygons, add `task: segment` to the dataset's YAML; if a box "
            "and its keypoints, add `kpt_shape`.",
            "labels.syntax",
        )


def _check_keypoint_shape(config: Config, label_files: list[str]) -> None:
    """Raise if the rows hold other keypoints than `kpt_shape` says. Read as polygons, they would move every box."""
    shape = guess_keypoint_shape(sample_rows(label_files, _FILES_TO_CHECK))
    given = keypoint_shape(config)
    if shape is None or shape == given:
        return
    found = f"{config.source}: the rows of files such as {label_files[0]} are a box and {shape[0]} keypoints"
    if given:
        raise ConfigError(f"{found}, but `kpt_shape` is {list(given)}. Make it `kpt_shape: {list(shape)}`.")
    raise ConfigError(f"{found}, but there is no `kpt_shape`. {config.how_to_add('kpt_shape', list(shape))}")
