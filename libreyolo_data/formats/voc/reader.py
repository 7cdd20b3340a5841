"""Pascal VOC: XML boxes, `ImageSets` lists, and class and object masks."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from ...config import Config, split_images, splits_by_name
from ...config.description import SPLIT_ALIASES, SPLITS
from ...errors import ConfigError, DataError, DatasetNotFoundError, EmptySplitError, Problem
from ...io.images.colours import VOC_PALETTE, distinct
from ...io.paths import Layout, Listing, find_targets, is_image, stem_of
from ...io.readahead import ahead
from ...io.text import read_lines
from ...samples.map_codecs import ClassCodec
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema, no_objects
from ...structures.maps import MapKind
from ..accounting import unread
from ..common.class_masks import class_codec, read_legend
from ..common.label_files import (
    folders_with_labels_beside,
    image_folders,
    other_splits,
    pair_labels,
    with_names_file,
)
from ..common.named import Document, class_names, to_index
from .masks import from_masks, read_classes, with_instances
from .xml_file import Origin, parse

TASKS = ("detect", "segment", "obb", "semantic")
CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_XML = [
    Layout(("JPEGImages", "images"), name, (".xml",), beside=True) for name in ("Annotations", "annotations")
]
_XML += [Layout((), "", (".xml",), beside=True)]
_MASKS = {"segment": "SegmentationObject", "semantic": "SegmentationClass"}
_FILES_TO_INFER_FROM = 200
_MASKS_TO_CHECK = 20
ReadXml = Callable[[str], Document]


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
    elif _has_xml_folder(root, listing):
        splits = image_folders(root, listing)
    else:
        splits = folders_with_labels_beside(root, listing, ".xml")
    return (
        with_names_file(Config(path, root, {"format": "voc", **splits}, listing), _XML[0]) if splits else None
    )


def _has_xml_folder(root: Path, listing: Listing) -> bool:
    """Whether `annotations` holds XML files, in `root` or in split folders that have no YOLO `labels`."""
    splits = [root / name for names in splits_by_name(listing.folders(str(root))).values() for name in names]
    if any((folder / "labels").is_dir() for folder in splits):
        splits = []
    folders = [str(parent / layout.target) for parent in [root, *splits] for layout in _XML[:2]]
    return any(file.lower().endswith(".xml") for folder in folders for file in listing.walk(folder))


def tasks(config: Config, split: str) -> list[str]:
    """Return detect, and the tasks whose masks, polygons or turned boxes are there."""
    masked = [task for task, folder in _MASKS.items() if (config.root / folder).is_dir()]
    if masked and not (config.root / "Annotations").is_dir():
        return masked
    try:
        images = _images(config, split, "detect")[0]
    except DataError:
        images = []  # reported when the split is read
    some = _xml_files(config, images[:: len(images) // _FILES_TO_INFER_FROM + 1])
    objects = [each for path in some for each in parse(path).objects]
    fits = {
        "detect": True,
        "segment": "segment" in masked or any(each.polygons for each in objects),
        "obb": any(each.is_turned for each in objects),
        "semantic": "semantic" in masked,
    }
    return [task for task in fits if fits[task]]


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
    read_xml = cache(partial(parse, origin=_origin(config), ignored=unread.ignored_keys(config)))
    if task == "semantic":
        images, masks = _with_masks(config, images, _mask_layout(task), is_chosen, problems)
        names = _names(config, split, task, read_xml, problems)
        codec = _codec(config, split, names, masks)
        if not config.listed_names and not read_legend(config).names and names[1:] != CLASSES:
            _check_order(config, names, codec, dict(zip(images, masks)), read_xml)
        return Index(
            Files.at(images),
            no_objects(len(images)),
            Strings(masks),
            Schema(task, names, maps=(MapKind(fill=codec.ignore),)),
            tuple(problems),
            maps=Files.at(masks),
            codecs=np.full(len(images), codec),
        )
    schema = Schema(task, _names(config, split, task, read_xml, problems))
    has_masks = task != "obb" and bool(_masks_of(config, images, "segment"))
    is_masks_only = has_masks and not any(_has_content(read_xml(path)) for path in _xml_files(config, images))
    is_masked = task == "segment" and (has_masks or (config.root / _MASKS[task]).is_dir())
    masks = []
    if is_masks_only or is_masked:
        images, masks = _with_masks(config, images, _mask_layout("segment"), is_chosen, problems)
    if is_masks_only:
        index = _read_masks_only(config, split, images, masks, schema, problems)
        return index.replace(problems=(*problems, *index.problems))
    label_files = pair_labels(config, split, images, _XML, problems)
    documents = list(map(read_xml, ahead(label_files)))
    if task == "segment" and not is_masked:
        objects = [each for document in documents for each in document.objects]
        problems += unread.boxes_as_masks(
            str(config.source), sum(not each.polygons for each in objects), len(objects)
        )
    index = to_index(images, label_files, documents, schema, problems)
    return with_instances(index, masks) if masks else index


def _origin(config: Config) -> Origin | None:
    origins: dict[str, Origin] = {"0": 0, "1": 1, "edges": "edges"}
    if "voc_origin" not in config.keys:
        return None
    written = str(config.keys["voc_origin"])
    if written not in origins:
        raise ConfigError(
            f"{config.source}: `voc_origin` is {written[:40]!r}. Choose from {', '.join(origins)}."
        )
    return origins[written]


def _has_content(document: Document) -> bool:
    return bool(document.objects) or any(problem.fatal for problem in document.problems)


def _xml_files(config: Config, images: list[str]) -> Iterator[str]:
    return (found[0] for layout in _XML for found in find_targets(images, layout, config.listing) if found)


def _mask_layout(task: str) -> Layout:
    return Layout(("JPEGImages", "images"), _MASKS[task], (".png",))


def _masks_of(config: Config, images: list[str], task: str) -> list[str]:
    return [found[0] for found in find_targets(images, _mask_layout(task), config.listing) if found]


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def _names(
    config: Config, split: str, task: str, read_xml: ReadXml, problems: list[Problem]
) -> tuple[str, ...]:
    """Return the classes: those given, those that a labelling tool lists, or those in the XML of all splits."""
    if config.listed_names and config.names:
        return config.names
    if listed := read_legend(config).names:
        return tuple(name for name in listed if task == "semantic" or not _is_background(name))
    splits = (split, *other_splits(config, split))
    images = [image for name in splits for image in _images(config, name, "detect")[0]]
    documents = list(map(read_xml, _xml_files(config, images)))
    if not any(document.objects for document in documents) and _masks_of(config, images, "semantic"):
        cause = "nothing names the classes of its masks, so they are taken to be VOC's; list them in class_names.txt"
        problems.append(Problem(str(config.source), None, cause, "masks.unnamed_classes"))
    return ("background",) * (task == "semantic") + class_names(documents, [CLASSES])


def _codec(config: Config, split: str, names: tuple[str, ...], masks: list[str]) -> ClassCodec:
    def other_masks() -> Iterator[Files]:
        for other in other_splits(config, split):
            yield Files.at(_masks_of(config, _images(config, other, "semantic")[0], "semantic"))

    return class_codec(config, names, Files.at(masks), other_masks, VOC_PALETTE)


def _check_order(
    config: Config, names: tuple[str, ...], codec: ClassCodec, mask_of: dict[str, str], read_xml: ReadXml
) -> None:
    """Refuse masks that do not number the XML's classes in sorted order, as is assumed where none are listed."""
    for image in list(mask_of)[:: len(mask_of) // _MASKS_TO_CHECK + 1]:
        listed = {each.name for path in _xml_files(config, [image]) for each in read_xml(path).objects}
        try:
            classes = read_classes(Files.at([mask_of[image]]), 0, codec)
        except DataError:
            continue  # reported when the sample is read
        painted = {names[value] for value in distinct(classes).tolist() if 0 < value < len(names)}
        if listed and painted - listed and listed - painted:
            raise ConfigError(
                f"{mask_of[image]}: with the classes in sorted order it shows {', '.join(sorted(painted))}, but "
                f"its XML has {', '.join(sorted(listed))}. List the classes in the order of the masks' values, "
                f"background first, in {config.root / 'class_names.txt'}."
            )


def _read_masks_only(
    config: Config, split: str, images: list[str], masks: list[str], schema: Schema, problems: list[Problem]
) -> Index:
    """Read objects that no XML lists, as labelme and CVAT's mask export write them."""
    mask_of = dict(zip(images, masks))
    images, class_masks = _with_masks(config, images, _mask_layout("semantic"), True, problems)
    own = schema.names if _is_background(schema.names[0]) else ("background", *schema.names)
    mask_names = read_legend(config).names or own
    codec = _codec(config, split, mask_names, class_masks)
    object_masks = Files.at(mask_of[image] for image in images)
    return from_masks(images, object_masks, Files.at(class_masks), codec, mask_names, schema)


def _with_masks(
    config: Config, images: list[str], layout: Layout, is_chosen: bool, problems: list[Problem]
) -> tuple[list[str], list[str]]:
    """Return the images that have a mask, and their masks. VOC segments only some of its images."""
    found = find_targets(images, layout, config.listing)
    if images and not any(found):
        expected = layout.expected(images[0]) or f"a {layout.target} folder beside a JPEGImages folder"
        raise DatasetNotFoundError(
            f"{config.source}: no image has a mask. For {images[0]}, looked for {expected}."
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
