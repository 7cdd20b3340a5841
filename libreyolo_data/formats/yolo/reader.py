"""YOLO text labels: one file per image, one object per line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...config import Config, numbered_names, split_images
from ...config.description import MAX_CLASSES
from ...errors import ConfigError, LabelError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of
from ...io.paths import YOLO, TargetLayout
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema
from ...structures.object_kinds import INSTANCES, KIND_OF_TASK
from ..finding.label_files import (
    has_target_folder,
    image_folders,
    of_other_splits,
    pair_labels,
    with_names_file,
)
from ..finding.names_files import match_classes_by_name
from ..finding.pairing import find_most
from ..labels.skeleton import keypoint_shape, read_skeleton
from ..text import Rows
from .row_kinds import JOINED, are_joined_boxes, guess_keypoint_shape, surely_joined
from .rows import LabelFiles, ParsedRows, RowKind, parse_chunks

TASKS = ("detect", "segment", "pose", "obb")
_FILES_TO_INFER_FROM = 2000
_FILES_TO_CHECK = 200
_SEEMS_JOINED = (
    "seems to have several boxes on one line. Write each on a line of its own. If such rows are polygons, add "
    "`task: segment` to the dataset's YAML; if a box and its keypoints, add `kpt_shape`"
)


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `images` and `labels`."""
    config = Config(path, path, image_folders(path, listing), listing)
    if not has_target_folder(config, YOLO) or _has_masks_for_labels(config):
        return None
    return with_names_file(config, YOLO)


def _has_masks_for_labels(config: Config) -> bool:
    """Whether the folders of labels hold images, and no text."""
    listing = config.listing.forgiving()
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    tops = filter(None, (YOLO.find_folder(entry, listing) for entry in entries))
    has_images = False
    for folder in (below for top in tops if top not in entries for below in listing.tree(top)):
        if any(map(YOLO.has_extension, listing.files(folder))):
            return False
        has_images = has_images or bool(listing.image_names(folder))
    return has_images


def has_label_files(config: Config, split: str) -> bool:
    """Whether any image of the split has a label file."""
    images, _ = split_images(config, split)
    return any(find_most(config, images, [YOLO]).matches)


def tasks(config: Config, split: str, layouts: Sequence[TargetLayout] = (YOLO,)) -> list[str]:
    """Return the tasks that the split's labels fit, judged from a spread of its files."""
    images, _ = split_images(config, split)
    paths = find_most(config, images, layouts).targets()
    labelled = [image for image, path in enumerate(paths) if path]
    if not labelled:
        return []
    if "kpt_shape" in config.keys:
        return ["pose"]
    rows = _label_files(config, paths).sample(labelled, _FILES_TO_INFER_FROM)
    if guess_keypoint_shape(rows):
        return ["pose"]
    if _are_joined(rows):
        return ["detect"]

    counts = rows.fields.counts[~surely_joined(rows, for_corners=False)]
    is_polygon = (counts > 5) & (counts % 2 == 1)
    if not is_polygon.any():
        return ["detect"]
    if (counts == 9).all():
        return ["obb", "segment"]
    if (counts == 5).any():
        return ["detect", "segment"]
    return ["segment"]


def _are_joined(rows: Rows) -> bool:
    """Whether the long rows of a spread of files are several boxes each."""
    files = np.unique(rows.files[rows.fields.counts > 5])
    some_files = files[:: len(files) // _FILES_TO_CHECK + 1]
    return are_joined_boxes(rows.take(np.isin(rows.files, some_files)))


def _label_files(config: Config, paths: list[str]) -> LabelFiles:
    """Return a split's label files. Choosing the task and reading them share what was parsed."""
    key = (LabelFiles, *paths)
    return config.listing.parsed(key, lambda: LabelFiles(paths, config.store, _FILES_TO_INFER_FROM))


def read(config: Config, split: str, task: str, layouts: Sequence[TargetLayout] = (YOLO,)) -> Index:
    """Read one split. Classes that have no names are numbered up to the highest id in any split."""
    index = _read_split(config, split, task, layouts)
    if index.schema.names:
        return index
    highest = index.objects.values.labels.max(initial=0)
    for other_index in of_other_splits(
        config, split, lambda other: _read_split(config, other, task, layouts)
    ):
        highest = other_index.objects.values.labels.max(initial=highest)
    names = numbered_names(min(highest + 1, MAX_CLASSES))
    return index.replace(schema=Schema(task, names, index.schema.skeleton))


def _read_split(config: Config, split: str, task: str, layouts: Sequence[TargetLayout]) -> Index:
    images, problems = split_images(config, split)
    paths = pair_labels(config, split, images, layouts, problems)
    kind = row_kind(config, task)
    label_files = _label_files(config, paths)
    config.listing.forget((LabelFiles, *paths))
    parsed = parse_chunks(label_files.chunks(), paths, images, kind, config.store)
    is_joined = _check_long_rows(config, kind, label_files, parsed)
    if kind.objects.has_corners:
        _check_for_corners(config, split, layouts, paths, parsed)

    skeleton = read_skeleton(config) if task == "pose" else None
    schema = Schema(task, config.names or (), skeleton)
    index = Index(Files.at(images, config.store), parsed.objects, Strings(paths), schema)
    problems += parsed.problems
    if is_joined.any():
        problems += index.object_problems(np.flatnonzero(is_joined), "labels.syntax", _SEEMS_JOINED, True)
        index = index.replace(objects=index.objects.filter(~is_joined))
    label_folders = {folder_of(path) for path in paths} - {""}
    return match_classes_by_name(config, index.replace(problems=tuple(problems)), layouts, label_folders)


def row_kind(config: Config, task: str) -> RowKind:
    """Return what rows hold under a description, and what `task` wants from them."""
    object_kind = KIND_OF_TASK[task]
    if not object_kind.has_labels:
        object_kind = INSTANCES  # class masks are painted from the objects' outlines
    kpt_shape = keypoint_shape(config)
    if kpt_shape and object_kind.has_corners:
        raise ConfigError(
            f'{config.source} has `kpt_shape`, so its rows hold no oriented boxes. Pass task="pose" or task="detect".'
        )
    return RowKind(object_kind, kpt_shape, task == "pose", config.channels)


def _check_for_corners(
    config: Config, split: str, layouts: Sequence[TargetLayout], paths: list[str], parsed: ParsedRows
) -> None:
    """Raise if all splits have only plain boxes. Among oriented boxes or polygons, those are upright ones."""
    if not len(parsed.field_counts) or (parsed.field_counts > 5).any():
        return
    of_others = of_other_splits(config, split, lambda other: tasks(config, other, layouts))
    if not any("segment" in fitting for fitting in of_others):
        lines = parsed.objects.values.lines
        assert lines is not None  # text labels record them
        raise LabelError(
            f"The labels of `{split}` are not oriented boxes. {paths[parsed.objects.owners[0]]}:{lines[0]}: 5 fields, "
            'as in every row, but an oriented box has 9: the class and four corners. Pass task="detect".'
        )


def _check_long_rows(
    config: Config, kind: RowKind, label_files: LabelFiles, parsed: ParsedRows
) -> NDArray[np.bool_]:
    """Return which of the (N,) objects were read as polygons, but are several boxes. Raise if they are keypoints."""
    counts = parsed.field_counts
    is_long = counts > 5
    is_polygon = is_long & (counts != 9) if kind.objects.has_corners else is_long
    none = np.zeros(len(counts), bool)
    declared = config.get("task", str, "").lower()
    if kind.kpt_shape is not None:
        if len(parsed.problems) <= len(counts):
            return none  # most rows fit `kpt_shape`
    elif declared == "segment" or (declared == "obb" and not (kind.objects.has_corners and is_polygon.any())):
        return none  # the description says what they are

    def images_with(is_marked: NDArray[np.bool_], problems: list[Problem]) -> list[int]:
        files = {problem.file for problem in problems}
        refused = [image for image, path in enumerate(label_files.paths) if path in files] if files else []
        return sorted({*np.unique(parsed.objects.owners[is_marked]).tolist(), *refused})

    if suspects := images_with(is_long, parsed.problems):
        _check_keypoint_shape(
            config, label_files.sample(suspects, _FILES_TO_CHECK), label_files.paths[suspects[0]]
        )
    if kind.kpt_shape is not None or not is_polygon.any():
        return none
    suspects = images_with(is_long, [problem for problem in parsed.problems if problem.cause == JOINED])
    return is_long if are_joined_boxes(label_files.sample(suspects, _FILES_TO_CHECK)) else none


def _check_keypoint_shape(config: Config, rows: Rows, example: str) -> None:
    """Raise if the rows hold other keypoints than `kpt_shape` says. Read as polygons, they would move every box."""
    shape = guess_keypoint_shape(rows)
    given = keypoint_shape(config)
    if shape is None or shape == given:
        return
    found = f"{config.source}: the rows of files such as {example} are a box and {shape[0]} keypoints"
    if given:
        raise ConfigError(f"{found}, but `kpt_shape` is {list(given)}. Make it `kpt_shape: {list(shape)}`.")
    raise ConfigError(f"{found}, but there is no `kpt_shape`. {config.how_to_add('kpt_shape', list(shape))}")
