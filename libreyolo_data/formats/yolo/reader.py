"""YOLO text labels: one file per image, one object per line."""

from collections.abc import Sequence

import numpy as np

from ...config import Config, numbered_names, split_images
from ...config.description import MAX_CLASSES
from ...errors import ConfigError, DatasetNotFoundError, LabelError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of
from ...io.paths import YOLO, TargetLayout, find_targets
from ...structures.columns import Ragged, Strings
from ...structures.index import Files, Index, Objects, Schema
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


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `images` and `labels`."""
    config = Config(path, path, image_folders(path, listing), listing)
    return with_names_file(config, YOLO) if has_target_folder(config, YOLO) else None


def tasks(config: Config, split: str, layouts: Sequence[TargetLayout] = (YOLO,)) -> list[str]:
    """Return the tasks that the split's labels fit, judged from a spread of its files."""
    images, _ = split_images(config, split)
    label_files = []
    for layout in layouts:
        label_files += [paths[0] for paths in find_targets(images, layout, config.listing) if paths]
    if not label_files:
        return []
    if "kpt_shape" in config.keys:
        return ["pose"]
    rows = sample_rows(label_files, _FILES_TO_INFER_FROM, config.store)
    if guess_keypoint_shape(rows):
        return ["pose"]

    counts = rows.fields.counts
    is_polygon = (counts > 5) & (counts % 2 == 1)
    if not is_polygon.any():
        return ["detect"]
    if (counts == 9).all():
        return ["obb", "segment"]
    if (counts == 5).any():
        return ["detect", "segment"]
    return ["segment"]


def read(config: Config, split: str, task: str, layouts: Sequence[TargetLayout] = (YOLO,)) -> Index:
    """Read one split. Classes that have no names are numbered up to the highest id in any split."""
    index = _read_split(config, split, task, layouts)
    if index.schema.names:
        return index
    highest = index.objects.values.labels.max(initial=0)
    for other in other_splits(config, split):
        try:
            other_index = _read_split(config, other, task, layouts)
        except DatasetNotFoundError:
            continue  # that split reports the error when it is opened
        highest = other_index.objects.values.labels.max(initial=highest)
    names = numbered_names(min(highest + 1, MAX_CLASSES))
    return index.replace(schema=Schema(task, names, index.schema.skeleton))


def _read_split(config: Config, split: str, task: str, layouts: Sequence[TargetLayout]) -> Index:
    images, problems = split_images(config, split)
    label_files = pair_labels(config, split, images, layouts, problems)
    kind = _row_kind(config, task)
    objects, row_problems = read_objects(label_files, images, kind, config.store)
    _check_long_rows(config, kind, label_files, objects, row_problems)

    skeleton = read_skeleton(config) if task == "pose" else None
    schema = Schema(task, config.names or (), skeleton)
    all_problems = (*problems, *row_problems)
    index = Index(Files.at(images, config.store), objects, Strings(label_files), schema, all_problems)
    label_folders = {folder_of(path) for path in label_files} - {""}
    return match_classes_by_name(config, index, layouts, label_folders)


def _row_kind(config: Config, task: str) -> RowKind:
    object_kind = KIND_OF_TASK[task]
    if not object_kind.has_labels:
        object_kind = INSTANCES  # class masks are painted from the objects' outlines
    kpt_shape = keypoint_shape(config)
    if kpt_shape and object_kind.has_corners:
        raise ConfigError(
            f'{config.source} has `kpt_shape`, so its rows hold no oriented boxes. Pass task="pose" or task="detect".'
        )
    return RowKind(object_kind, kpt_shape, keeps_keypoints=task == "pose")


def _check_long_rows(
    config: Config, kind: RowKind, label_files: list[str], objects: Ragged[Objects], problems: list[Problem]
) -> None:
    """Raise if the rows of more than five fields seem to hold something else than they were read as."""
    if kind.kpt_shape is not None:
        if len(problems) <= len(objects.values):
            return  # most rows fit `kpt_shape`
    elif config.get("task", str, "").lower() in ("segment", "obb"):
        return  # the description says that they are polygons

    is_long = objects.values.from_polygon
    if is_long is None:
        is_long = np.full(len(objects.values), kind.objects != BOXES)
    files_with_long_rows = [label_files[image] for image in np.unique(objects.owners[is_long]).tolist()]
    files_with_problems = [problem.file for problem in problems]
    _check_keypoint_shape(config, files_with_long_rows + files_with_problems)
    if kind.kpt_shape is None and not kind.objects.has_corners:
        _check_line_breaks(config, files_with_long_rows)


def _check_line_breaks(config: Config, label_files: list[str]) -> None:
    """Raise if the rows that would be read as polygons are several boxes each."""
    rows = sample_rows(label_files, _FILES_TO_CHECK, config.store)
    if are_joined_boxes(rows):
        raise LabelError(
            f"{config.source}: files such as {label_files[0]} seem to have several boxes on one line. Write each "
            "on a line of its own. If they are polygons, add `task: segment` to the dataset's YAML; if a box "
            "and its keypoints, add `kpt_shape`.",
            "labels.syntax",
        )


def _check_keypoint_shape(config: Config, label_files: list[str]) -> None:
    """Raise if the rows hold other keypoints than `kpt_shape` says. Read as polygons, they would move every box."""
    rows = sample_rows(label_files, _FILES_TO_CHECK, config.store)
    shape = guess_keypoint_shape(rows)
    given = keypoint_shape(config)
    if shape is None or shape == given:
        return
    found = f"{config.source}: the rows of files such as {label_files[0]} are a box and {shape[0]} keypoints"
    if given:
        raise ConfigError(f"{found}, but `kpt_shape` is {list(given)}. Make it `kpt_shape: {list(shape)}`.")
    raise ConfigError(f"{found}, but there is no `kpt_shape`. {config.how_to_add('kpt_shape', list(shape))}")
