"""Pascal VOC: XML boxes, `ImageSets` lists, and class and object masks."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..columns import Strings
from ..config import Config, split_images, splits_by_name
from ..config.description import SPLIT_ALIASES, SPLITS
from ..errors import ConfigError, DataError, DatasetNotFoundError, EmptySplitError, Problem
from ..images import decode_values
from ..index import Files, Index, Schema, no_objects
from ..maps import IGNORE, MapKind
from ..outlines import no_outlines
from ..paths import Layout, Listing, find_targets, is_image, stem_of
from ..readahead import ahead
from ..text import read_lines
from .label_files import folders_with_labels_beside, image_folders, other_splits, pair_labels, with_names_file
from .map_files import class_codec
from .named import class_names, to_index
from .voc_xml import parse

TASKS = ("detect", "segment", "semantic")
CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_XML = [
    Layout(("JPEGImages", "images"), name, (".xml",), beside=True) for name in ("Annotations", "annotations")
]
_XML += [Layout((), "", (".xml",), beside=True)]
_MASKS = {"segment": "SegmentationObject", "semantic": "SegmentationClass"}


def recognise(path: Path) -> Config | None:
    """Describe a VOC folder, a devkit with one year, or images with XML files beside them."""
    listing = Listing()
    years = [
        path / name
        for name in listing.folders(str(path))
        if name.startswith("VOC") and (path / name / "JPEGImages").is_dir()
    ]
    if len(years) > 1:
        raise ConfigError(
            f"{path} holds {', '.join(year.name for year in years)}. Pass one, or list their splits in a YAML."
        )
    root = years[0] if years else path
    if (root / "JPEGImages").is_dir() and any(
        (root / name).is_dir() for name in ("Annotations", *_MASKS.values())
    ):
        sets = next(
            (
                f"ImageSets/{name}"
                for name in ("Main", "Segmentation")
                if (root / "ImageSets" / name).is_dir()
            ),
            "ImageSets",
        )
        lists = [
            name
            for name in listing.files(str(root / sets))
            if stem_of(name).lower() in (*SPLITS, *SPLIT_ALIASES)
        ]
        splits = {
            split: [f"{sets}/{name}" for name in names] for split, names in splits_by_name(lists).items()
        }
        splits = splits or {"train": ["JPEGImages"]}
    elif any(
        file.lower().endswith(".xml")
        for layout in _XML[:2]
        for file in listing.walk(str(root / layout.target))
    ):
        splits = image_folders(root, listing)
    else:
        splits = folders_with_labels_beside(root, listing, ".xml")
    return (
        with_names_file(Config(path, root, {"format": "voc", **splits}, listing), _XML[0]) if splits else None
    )


def tasks(config: Config, split: str) -> list[str]:
    """Return detect, and the tasks whose masks are there."""
    masked = [task for task, folder in _MASKS.items() if (config.root / folder).is_dir()]
    return masked if masked and not (config.root / "Annotations").is_dir() else ["detect", *masked]


def _images(config: Config, split: str, task: str) -> tuple[list[str], list[Problem], bool]:
    """Return the split's images, and whether a list of segmented images chose them."""
    entries = config.entries(split)
    if not all("ImageSets" in entry.parts for entry in entries):
        return *split_images(config, split), False
    images, problems, is_chosen = [], [], True
    for entry in entries:
        root = Path(*entry.parts[: len(entry.parts) - 1 - entry.parts[::-1].index("ImageSets")])
        segmented = root / "ImageSets" / "Segmentation" / entry.name
        entry = segmented if task in _MASKS and segmented.is_file() else entry
        is_chosen &= entry == segmented
        folder = os.path.join(root, "JPEGImages", "")
        by_id = {path[len(folder) :].rpartition(".")[0]: path for path in config.listing.images(folder[:-1])}
        if not (lines := read_lines(entry)):
            raise EmptySplitError(f"{config.source}: `{split}` names {entry}, which holds no images.")
        for number, line in lines:
            name = line.replace("\\", "/")
            if image := by_id.get(name) or (is_image(name) and by_id.get(name.rpartition(".")[0])):
                images.append(image)
            else:
                cause = f"{folder} has no image called {name[:200]!r}; a split lists one id per line"
                problems.append(
                    Problem(str(entry), number, cause, "files.missing_image", True, folder + name)
                )
    return images, problems, is_chosen


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    images, problems, is_chosen = _images(config, split, task)
    read_xml = cache(partial(parse, origin=config.get("voc_origin", Annotated[int, Meta(ge=0, le=1)], 1)))
    masks: list[str] = []
    if task in _MASKS:
        images, masks = _with_masks(
            config, images, Layout(("JPEGImages",), _MASKS[task], (".png",)), is_chosen, problems
        )
    names = (config.listed_names and config.names) or _label_map(config, task)
    if not names:
        everything = [
            image
            for name in (split, *other_splits(config, split))
            for image in _images(config, name, "detect")[0]
        ]
        paths = (
            found[0] for layout in _XML for found in find_targets(everything, layout, config.listing) if found
        )
        names = ("background",) * (task == "semantic") + class_names(map(read_xml, paths), [CLASSES])
    if task == "semantic":
        codec = class_codec(config, len(names))
        schema, codecs = Schema(task, names, maps=(MapKind(fill=codec.ignore),)), np.full(len(images), codec)
        return Index(
            Files.at(images),
            no_objects(len(images)),
            Strings(masks),
            schema,
            tuple(problems),
            maps=Files.at(masks),
            codecs=codecs,
        )
    label_files = pair_labels(config, split, images, _XML, problems)
    index = to_index(
        images, label_files, list(map(read_xml, ahead(label_files))), Schema(task, names), problems
    )
    return _with_instances(index, masks) if task == "segment" else index


def _label_map(config: Config, task: str) -> tuple[str, ...]:
    """Return the names in CVAT's `labelmap.txt`, whose first is the background."""
    path = config.root / "labelmap.txt"
    names = [line.partition(":")[0] for _, line in read_lines(path)] if path.is_file() else []
    return tuple(name for name in names if task == "semantic" or name != "background")


def _with_masks(
    config: Config, images: list[str], layout: Layout, is_chosen: bool, problems: list[Problem]
) -> tuple[list[str], list[str]]:
    """Return the images that have a mask, and their masks. VOC segments only some of its images."""
    found = find_targets(images, layout, config.listing)
    if images and not any(found):
        raise DatasetNotFoundError(
            f"{config.source}: no image has a mask. For {images[0]}, looked for {layout.expected(images[0])}."
        )
    for image in (image for image, paths in zip(images, found) if not paths):
        problems.append(
            Problem(
                image,
                None,
                f"is left out; it has no {layout.expected(image)}",
                "targets.missing",
                is_chosen,
                image,
            )
        )
    return [image for image, paths in zip(images, found) if paths], [paths[0] for paths in found if paths]


def _with_instances(index: Index, masks: list[str]) -> Index:
    """Give the k-th object of each file the pixels of value k."""
    objects, files, problems = index.objects, Files.at(masks), list(index.problems)
    for row, count in enumerate(objects.counts.tolist()):
        try:
            values = sorted(set(np.unique(decode_values(files.read(row), masks[row])).tolist()) - {0, IGNORE})
            cause = (
                f"has the values {values[:20]}, but {index.label_files[row]} has {count} objects"
                if values != list(range(1, count + 1))
                else ""
            )
        except DataError as error:
            cause = str(error).removeprefix(f"{masks[row]}: ")
        if cause:
            problems.append(Problem(masks[row], None, cause, "targets.invalid", True, index.images.name(row)))
    owners = objects.owners
    changed = objects.values.replace(
        outlines=no_outlines(len(owners)),
        mask_files=files.take(owners),
        mask_values=np.arange(len(owners)) - objects.offsets[owners] + 1,
    )
    return index.replace(objects=objects.holding(changed), problems=tuple(problems))
