"""KITTI's object labels: a text file for each image, with a class, a box in pixels and a box in space on each line."""

import math
import posixpath
import re
from collections import Counter
from functools import partial

from ...config import Config, split_images, splits_by_name
from ...errors import Problem
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import Location, join, name_of, relative
from ...io.paths import TargetLayout
from ...io.text import Lines, numbered_lines, peek_text
from ..finding.label_files import image_folders, pair_labels
from ..labels.annotations import ImageAnnotation, Shape
from ..text import number_or_nan, read_annotations
from .reader import SplitAnnotations

TASKS = ("detect", "segment", "obb")
_LAYOUTS = (
    TargetLayout(("image_2",), "label_2", (".txt",)),
    # The two downloads, each unzipped into a folder of its name.
    TargetLayout(
        ("data_object_image_2/training/image_2",), "data_object_label_2/training/label_2", (".txt",)
    ),
    TargetLayout(("images",), "labels", (".txt",)),  # NVIDIA's TAO
)
_PLAIN_LENGTH = 15
_LENGTHS = (_PLAIN_LENGTH, 16)  # the last field is a score
_FILES_SAMPLED = 5
_LINES_SAMPLED = 3
_CUBOIDS = "objects also have a box in 3D, which is not read"
_NUMBER_OR_SCORE = (
    "may end in a score, or have a class that ends in a number. Write such a class with `_` for spaces"
)


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `image_2` and `label_2` or the like, its label folder, or one label file."""
    if not listing.store.is_folder(path):
        return _describe_labels(path, path.parent, listing) if path.suffix.lower() == ".txt" else None
    if path.name.lower() in ("label_2", "labels"):
        return _describe_labels(path, path, listing)
    for splits in (_camera_folders(path, listing), image_folders(path, listing)):
        config = Config(path, path, {"format": "kitti", **splits}, listing)
        entries = [str(entry) for split in config.splits for entry in config.entries(split)]
        folders = [layout.find_folder(entry, listing) for layout in _LAYOUTS for entry in entries]
        if any(_holds_labels(folder, listing) for folder in folders if folder):
            return config
    return None


def _camera_folders(root: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the splits of the `image_2` folders. CVAT names the one above them `default`."""
    listing = listing.forgiving()
    above = [".", "data_object_image_2/training", "data_object_image_2/testing"]
    above += [name for name in listing.folders(root) if name == "default" or splits_by_name([name])]
    found = []
    for parent in above:
        names = listing.folders(root / parent)
        found += [posixpath.normpath(f"{parent}/{name}") for name in names if name.lower() == "image_2"]
    return splits_by_name(found) or {"train": found}


def _describe_labels(path: Location, folder: Location, listing: Listing) -> Config | None:
    root = folder.parent
    wanted = {"label_2": "image_2", "labels": "images"}.get(folder.name.lower())
    if wanted is None or not _holds_labels(str(folder), listing):
        return None
    entries = [listing.find_folder(root / wanted)]
    if path != folder:
        names = listing.image_names(entries[0])
        entries = [join(entries[0], name) for name in names if stem_of(name) == path.stem]
    keys = {"format": "kitti", "train": [relative(entry, root) for entry in entries]}
    return Config(path, root, keys, listing, any_split=True) if entries else None


def _holds_labels(folder: str, listing: Listing) -> bool:
    """Whether the first lines found are KITTI's. Outside `label_2`, a number first would be YOLO's class."""
    names = sorted(name for name in listing.forgiving().files(folder) if name.lower().endswith(".txt"))
    is_label_2 = name_of(folder).lower() == "label_2"
    rows = []
    for name in names[:: len(names) // _FILES_SAMPLED + 1]:
        text = peek_text(join(folder, name), listing.store)
        lines = numbered_lines(text.replace("\r", "\n"))
        rows += [_split(line) for _, line in lines[:_LINES_SAMPLED]]
    if not rows:
        return is_label_2 and bool(names)
    return any(len(fields) in _LENGTHS and (is_label_2 or fields[0][:1].isalpha()) for fields in rows)


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    images, problems = split_images(config, split)
    label_files = pair_labels(config, config.own_split(split), images, _LAYOUTS, problems)
    if config.source.suffix.lower() == ".txt":  # the other label files were not asked for
        problems = [problem for problem in problems if problem.kind != "files.orphan_label"]
    unread: Counter[str] = Counter()
    parse_file = partial(_parse_file, unread)
    annotated = SplitAnnotations(
        images, label_files, read_annotations(label_files, config.store, parse_file), problems
    )
    for what, count in unread.items():
        problems.append(Problem(str(config.source), None, f"{count:,} {what}", "labels.unread"))
    for entry in config.entries(split):
        masks = str(entry.parent / "instance")  # as CVAT exports polygons
        if config.listing.files(masks):
            problems.append(Problem(masks, None, "KITTI's masks are not read", "labels.unread"))
    return annotated.with_form(config)


def _parse_file(unread: Counter[str], path: str, lines: Lines) -> ImageAnnotation:
    annotation = ImageAnnotation(box_form="xyxy")
    cuboids = 0
    for number, line in lines:
        fields = line.split()
        if len(fields) != _PLAIN_LENGTH or "," in line or '"' in line or fields[1].isalpha():
            fields = _split(line)
            if len(fields) > _PLAIN_LENGTH and _starts_object(fields[2:]):
                if _starts_object(fields[1:]):
                    annotation.refuse(f"{line!r:.200} {_NUMBER_OR_SCORE}", number)
                    continue
                fields = [" ".join(fields[:2]), *fields[2:]]
        name = fields[0]
        try:
            left, top, right, bottom = float(fields[4]), float(fields[5]), float(fields[6]), float(fields[7])
            has_cuboid = float(fields[8]) > 0  # its height in metres
            is_sound = len(fields) in _LENGTHS and math.isfinite(left + top + right + bottom)
        except (IndexError, ValueError):
            is_sound = False
        if not is_sound:
            annotation.refuse(f"expected a class and 14 or 15 numbers, but found {line!r:.200}", number)
        elif name.lower() == "dontcare":
            region = Shape(name, (left, top, right, bottom), False, number)
            annotation.voids = (*annotation.voids, (len(annotation.objects), region))
        else:
            cuboids += has_cuboid
            annotation.objects.append(Shape(name, (left, top, right, bottom), False, number))
    if cuboids:
        unread[_CUBOIDS] += cuboids
    return annotation


def _starts_object(fields: list[str]) -> bool:
    """Whether these can be the fields after a class. This tells a class such as `speed 30` from a line with a score."""
    truncated, occluded, _, left, top, right, bottom = map(number_or_nan, fields[:7])
    return -1 <= truncated <= 2 and occluded in (-1, 0, 1, 2, 3) and left < right and top < bottom


def _split(line: str) -> list[str]:
    """Return the fields of a line whose class has spaces, or that has other marks between or in its numbers."""
    fields = line.split()
    if "," in line or ";" in line or '"' in line:
        has_commas_between = ", " in line or (";" not in line and len(fields) < _PLAIN_LENGTH)
        spaced = line.replace(",", " " if has_commas_between else ".")
        fields = re.findall(r'[^\s;"]+', spaced) or [""]
    start = 1
    while start < len(fields) and math.isnan(number_or_nan(fields[start])):
        start += 1
    return [" ".join(fields[:start]), *fields[start:]]
