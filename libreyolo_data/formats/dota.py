"""DOTA text: `x1 y1 ... x4 y4 category difficult`, in pixels."""

import math
from functools import cache
from pathlib import Path

from ..config import Config, split_images
from ..errors import DataError, Problem
from ..io.paths import YOLO, Layout, Listing, find_targets
from ..io.readahead import ahead
from ..io.text import read_lines
from ..structures.index import Index, Schema
from .common.label_files import has_target_folder, image_folders, other_splits, pair_labels
from .common.named import EMPTY, Document, Named, class_names, to_index
from .common.number_rows import MAX_LABEL_BYTES, number_or_nan

TASKS = ("obb", "detect", "segment")
_LAYOUT = Layout(("images",), "labelTxt", (".txt",), beside=True)
_V1 = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter"),
)
_VERSIONS = (_V1, (*_V1, "container-crane"), (*_V1, "container-crane", "airport", "helipad"))


def recognise(path: Path) -> Config | None:
    """Describe a folder with `images` and `labelTxt`."""
    listing = Listing()
    config = Config(path, path, {"format": "dota", **image_folders(path, listing)}, listing)
    return config if has_target_folder(config, _LAYOUT) else None


def is_implied(config: Config) -> bool:
    """Whether a YAML that names no format has `labelTxt` in place of `labels`, as Roboflow exports it."""
    return has_target_folder(config, _LAYOUT) and not has_target_folder(config, YOLO)


def tasks(config: Config, split: str) -> list[str]:
    """Its quadrilaterals are oriented boxes, unless another task is asked for."""
    return ["obb"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    images, problems = split_images(config, split)
    label_files, parse = pair_labels(config, split, images, [_LAYOUT], problems), cache(_parse)
    names = config.listed_names and config.names
    if not names:
        others = [image for other in other_splits(config, split) for image in split_images(config, other)[0]]
        paths = [
            *label_files,
            *(found[0] for found in find_targets(others, _LAYOUT, config.listing) if found),
        ]
        names = class_names(map(parse, paths), _VERSIONS)
    return to_index(images, label_files, list(map(parse, ahead(label_files))), Schema(task, names), problems)


def _parse(path: str) -> Document:
    if not path:
        return EMPTY
    document = Document([], [])
    try:
        lines = read_lines(path, MAX_LABEL_BYTES)
    except DataError as error:
        return Document(
            [], [Problem(path, None, str(error).removeprefix(path).lstrip(": "), "labels.syntax", True)]
        )
    for number, line in lines:
        if line.lower().startswith(("imagesource", "gsd", "acquisition")):
            continue
        fields = line.split()
        points, words = [number_or_nan(field) for field in fields[:8]], fields[8:]
        difficult = words.pop() if len(words) > 1 and words[-1].isdigit() else "0"
        if (
            words
            and all(map(math.isfinite, points))
            and not math.isfinite(number_or_nan(words[-1]) if len(words) > 1 else math.nan)
        ):
            document.objects.append(Named(" ".join(words), points, int(difficult) > 0, number))
        else:
            cause = "expected eight pixel coordinates, a class name, and perhaps 0 or 1 for difficult"
            document.problems.append(Problem(path, number, cause, "labels.syntax", True))
    return document
