"""DOTA text: `x1 y1 ... x4 y4 category difficult`, in pixels."""

import math

from ..config import Config, split_images
from ..errors import Problem
from ..io.listing import Listing
from ..io.locations import Location
from ..io.paths import YOLO, TargetLayout
from ..io.text import Lines
from ..structures.index import Index, Schema
from .finding.label_files import (
    has_target_folder,
    image_folders,
    of_other_splits,
    pair_labels,
    unsettled_classes,
)
from .finding.pairing import find
from .labels.annotations import ImageAnnotation, Shape, class_names, to_index
from .labels.views import known_view
from .text import number_or_nan, read_annotations

TASKS = ("obb", "detect", "segment")
_LAYOUT = TargetLayout(("images",), "labelTxt", (".txt",), beside=True)
_HEADER_KEYS = ("imagesource", "gsd", "acquisition")  # such lines hold facts about the image
_CLASSES_V1 = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
_CLASSES_V1_5 = (*_CLASSES_V1, "container-crane")
_CLASSES_V2 = (*_CLASSES_V1_5, "airport", "helipad")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `images` and `labelTxt`."""
    config = Config(path, path, {"format": "dota", **image_folders(path, listing)}, listing)
    return config if has_target_folder(config, _LAYOUT) else None


def is_implied(config: Config) -> bool:
    """Whether a YAML that names no format has `labelTxt` in place of `labels`, as Roboflow exports it."""
    return has_target_folder(config, _LAYOUT) and not has_target_folder(config, YOLO)


def tasks(config: Config, split: str) -> list[str]:
    """Its quadrilaterals are oriented boxes, unless another task is asked for."""
    return ["obb"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. Without `names`, the classes are those found in all splits."""
    images, problems = split_images(config, split)
    label_files = pair_labels(config, split, images, [_LAYOUT], problems)
    annotations = read_annotations(label_files, config.store, _parse_file)
    names = config.names if config.listed_names else None
    if not names:
        other_annotations = _annotations_of_other_splits(config, split, problems)
        names = class_names(annotations + other_annotations, (_CLASSES_V1, _CLASSES_V1_5, _CLASSES_V2))
    return to_index(
        images, label_files, annotations, Schema(task, names), problems, config.store, known_view(config)
    )


def _annotations_of_other_splits(
    config: Config, split: str, problems: list[Problem]
) -> list[ImageAnnotation]:
    def annotations_in(other: str) -> list[ImageAnnotation]:
        images, _ = split_images(config, other)
        annotations = read_annotations(find(config, images, _LAYOUT).found(), config.store, _parse_file)
        if any(annotation.problems for annotation in annotations):
            problems.append(unsettled_classes(config, other))
        return annotations

    return [
        each
        for annotations in of_other_splits(config, split, annotations_in, problems)
        for each in annotations
    ]


def _parse_file(path: str, lines: Lines) -> ImageAnnotation:
    annotation = ImageAnnotation(objects=[], problems=[])
    for number, line in lines:
        if line.lower().startswith(_HEADER_KEYS):
            continue
        found = _parse_object(line.split(), number)
        if found is None:
            cause = "expected eight pixel coordinates, a class name, and perhaps 0 or 1 for difficult"
            annotation.problems.append(Problem(path, number, cause, "labels.syntax", fatal=True))
        else:
            annotation.objects.append(found)
    return annotation


def _parse_object(fields: list[str], line: int) -> Shape | None:
    """Return the object that a line's fields describe, or None if they are malformed."""
    corners = [number_or_nan(field) for field in fields[:8]]
    words = fields[8:]  # a class name may have spaces
    if not words or not all(map(math.isfinite, corners)):
        return None
    difficulty = "0"
    if len(words) > 1 and words[-1].isdigit():
        difficulty = words.pop()
    # Any other number after the name, such as a confidence, would be taken for a part of it.
    if len(words) > 1 and math.isfinite(number_or_nan(words[-1])):
        return None
    return Shape(" ".join(words), corners, int(difficulty) > 0, line)
