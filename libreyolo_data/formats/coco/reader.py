"""COCO JSON: boxes, polygons, run lengths, crowds, keypoints, oriented boxes and panoptic segments."""

import itertools
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np

from ...config import Config
from ...errors import ConfigError, DataError, DatasetNotFoundError, LabelError, Problem
from ...io.paths import Listing, fold
from ...samples.map_codecs import SegmentCodec
from ...structures.columns import Ragged, Strings
from ...structures.index import Files, Index, Schema, Skeleton
from ...structures.maps import MapKind
from ..accounting import unread
from ..common.pairing import per_split
from ..common.skeleton import mirror_by_name, read_skeleton
from . import layouts as coco_layouts
from .extras import account_for_keys, read_attributes
from .objects import to_objects
from .shapes import has_segmentation
from .structure import Annotation, Categories, Category, Coco, read_coco, read_json

TASKS = ("detect", "segment", "pose", "obb", "panoptic")
_ELSEWHERE = re.compile(r"/|\.\./|\w+:/")  # an absolute path, one that leads up, a drive or a URL


recognise = coco_layouts.recognise


def _key(config: Config, task: str) -> str:
    return f"{task}_annotations" if f"{task}_annotations" in config.keys else "annotations"


def _json_of(config: Config, split: str, task: str = "") -> Path:
    key = _key(config, task)
    if key not in config.keys or (not isinstance(config.keys[key], dict) and len(config.splits) > 1):
        raise ConfigError(f"{config.source}: `{key}` must name one JSON per split, as in `train: a.json`.")
    return config.locate(per_split(config, key, split) or "")


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's annotations fit."""
    annotations = read_json(_json_of(config, split), Coco).annotations
    some = annotations[:: len(annotations) // 5000 + 1]
    if any(annotation.segments_info is not None for annotation in some):
        return ["panoptic"]
    if any(annotation.obb for annotation in some):
        return ["obb"]
    if "kpt_shape" in config.keys or any(len(annotation.keypoints) > 4 for annotation in some):
        return ["pose"]
    has_masks = any(map(has_segmentation, some))
    is_turned = bool(read_attributes(annotations).rotations.any())
    return [
        "detect",
        *["segment"] * has_masks,
        *["obb"] * is_turned,
        *(task for task in TASKS if _key(config, task) != "annotations"),
    ]


def _first_annotated(coco: Coco, count: int) -> Coco:
    """Return the part about the first `count` images, in annotation order, that have a labelled keypoint."""
    chosen = list(dict.fromkeys(each.image_id for each in coco.annotations if each.num_keypoints))[:count]
    images = [image for image in coco.images if image.id in chosen]
    return Coco(
        coco.categories,
        images=images,
        annotations=[each for each in coco.annotations if each.image_id in chosen],
    )


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. The JSON, not the folder, decides which images it has."""
    (folder, *others), path = config.entries(split), _json_of(config, split, task)
    if others or folder.is_file():
        raise ConfigError(
            f"{config.source}: with `annotations`, `{split}` must be one folder of images, not a list."
        )
    problems: list[Problem] = []
    ignored = unread.ignored_keys(config)

    def is_geometry(key: str) -> bool:
        tests = (unread.names_a_turn, unread.names_a_shape, unread.names_a_box_form)
        return key.lower() not in ignored and any(test(key) for test in tests)

    coco, other_keys = read_coco(path, is_geometry)
    if not coco.images or (split.startswith("train") and not coco.annotations):
        raise DatasetNotFoundError(f"{path} has no {'annotations' if coco.images else 'images'}.")
    if count := config.get("first_annotated", int):
        coco = _first_annotated(coco, count)
        other_keys = {}  # their rows are those of the whole file
    if config.may_download and (url := per_split(config, "image_url", split)):
        from ...config.download import fetch_missing

        fetch_missing(config, url, folder, (image.file_name for image in coco.images))
    images, sizes = _images(coco, path, folder, config, problems)
    schema = _schema(config, split, task, coco.categories, path, problems)
    annotations, pngs = _segments(coco, path) if task == "panoptic" else (coco.annotations, {})
    if task != "panoptic" and any(annotation.segments_info is not None for annotation in annotations[:1]):
        raise ConfigError(f"{path} holds panoptic segments. Read it with the task panoptic.")

    row_of: dict[int | str, int] = {str(image.id): row for row, image in enumerate(coco.images)}
    row_of |= {
        int(key): row for key, row in row_of.items() if str(key).isdecimal()
    }  # ids may be quoted on one side
    row_of |= {image.id: row for row, image in enumerate(coco.images)}
    owners = np.array(
        list(map(row_of.get, map(attrgetter("image_id"), annotations), itertools.repeat(-1))), np.int64
    )
    for at in np.flatnonzero(owners < 0).tolist():
        cause = f"annotation {annotations[at].id} is of image {annotations[at].image_id!r}, which is not in `images`"
        problems.append(Problem(str(path), None, cause, "coco.unknown_image", True))
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]

    def refuse(row: int, cause: str, kind: str = "labels.syntax") -> None:
        if owners[row] < 0:
            return
        image = images[owners[row]]
        where = f"annotation {annotations[row].id} (of {os.path.basename(image)})"
        problems.append(Problem(str(path), None, f"{where}: {cause}", kind, True, image))

    by_id = {category.id: category for category in coco.categories}
    class_of = {name: number for number, name in reversed(list(enumerate(schema.names)))}
    label_of = {number: class_of.get(str(category.name), -1) for number, category in by_id.items()}
    labels = np.array(
        list(map(label_of.get, map(attrgetter("category_id"), annotations), itertools.repeat(-1))), np.int32
    )
    for row in np.flatnonzero(labels < 0).tolist():
        category = by_id.get(number := annotations[row].category_id)
        cause = (
            f"its category {category.name!r} is not in `names`"
            if category
            else f"category {number} is not in `categories`"
        )
        refuse(row, cause, "labels.class_out_of_range")

    def keypoints_of(number: int) -> int:
        return len(by_id[number].keypoints or ()) if number in by_id else 0

    if task != "panoptic":
        problems += account_for_keys(other_keys, annotations, str(path), refuse)
    reading = to_objects(
        annotations, np.maximum(labels, 0), np.maximum(sizes, 1)[owners], order, schema, refuse, keypoints_of
    )
    if not len(reading.off_their_masks):  # those are reported, and their masks are of use
        _check_pixels(reading.objects.boxes, sizes[owners[order]], path)
    ids = [image.id for image in coco.images]
    index = Index(
        Files.at(images),
        Ragged.grouped(reading.objects, owners[order], len(images)),
        Strings([str(path)] * len(images)),
        schema,
        sizes=sizes,
        ids=np.array(ids, np.int64) if all(isinstance(i, int) for i in ids) else None,
    )
    problems += unread.boxes_as_masks(str(path), reading.boxes_as_masks, len(order))
    cause = "its `bbox` does not fit its segmentation; a bbox is x, y, width, height in pixels"
    problems += index.object_problems(reading.off_their_masks, "labels.box_off_mask", cause)
    if task == "panoptic":
        index = _with_pngs(index, [pngs.get(str(i)) for i in ids], config, split, problems)
    return index.replace(problems=tuple(problems))


def _check_pixels(boxes: np.ndarray, sizes: np.ndarray, path: Path) -> None:
    """Raise if every box lies within its image's first pixel, as those do that were written as fractions."""
    pixels = boxes * np.tile(sizes, 2)
    has_area = (pixels[:, 2:] > pixels[:, :2]).all(axis=1)
    is_fraction = (pixels[:, 2:] - pixels[:, :2] < 1).any(axis=1)
    if (has_area & is_fraction).any() and pixels.max() < 2 < sizes.min():
        raise LabelError(
            f"{path}: every `bbox` lies in the top left pixel, so they seem to be fractions of the image. "
            "Write them as x, y, width, height in pixels."
        )


def _images(
    coco: Coco, path: Path, folder: Path, config: Config, problems: list[Problem]
) -> tuple[list[str], np.ndarray]:
    """Return each image's path and size."""
    prefix = os.path.join(folder, "")
    names = [image.file_name.replace("\\", "/") for image in coco.images]
    images = [
        os.path.normpath(os.path.join(prefix, name)) if "/" in name else prefix + name for name in names
    ]
    sizes = np.array([(image.width or 0, image.height or 0) for image in coco.images]).astype(np.int32)
    absent = [row for row, image in enumerate(images) if not config.listing.exists(image)]
    for row in absent:
        # Among paths that work, one that does not is a missing image, unless it leads out of the dataset.
        if len(absent) == len(images) or _ELSEWHERE.match(names[row]):
            images[row] = coco_layouts.find_moved(names[row], folder, config.listing) or images[row]
    _respell(images, absent, config.listing)
    missing = [images[row] for row in absent if not config.listing.exists(images[row])]
    if len(missing) == len(images):
        raise DatasetNotFoundError(
            f"None of the images in {path} is in {folder}; looked for {images[0]}. Put them there, or name "
            f"their folder in a dataset YAML, as in `train: images` with `annotations: {{train: a.json}}`."
        )
    problems += [
        Problem(str(path), None, f"{image} does not exist", "files.missing_image", True, image)
        for image in missing
    ]
    first: dict[int | str, str] = {}
    for record, image in zip(coco.images, images):
        if (other := first.setdefault(record.id, image)) is not image:
            cause = f"{other} and {image} have the same id, {record.id!r}"
            problems += [
                Problem(str(path), None, cause, "coco.duplicate_id", True, each) for each in {other, image}
            ]
    if len(set(images)) < len(first):
        seen: set[str] = set()
        for image in first.values():
            if image in seen:  # each entry would train on the other's objects as background
                problems.append(
                    Problem(
                        str(path),
                        None,
                        f"{image} is listed under several ids",
                        "coco.duplicate_id",
                        True,
                        image,
                    )
                )
            seen.add(image)
    for row in np.flatnonzero(~sizes.all(axis=1)).tolist():
        try:
            sizes[row] = Files.at([images[row]]).header(0).upright
        except DataError as error:
            problems.append(
                Problem(str(path), None, f"no size is given for {error}", "images.corrupt", True, images[row])
            )
    return images, sizes


def _respell(images: list[str], rows: list[int], listing: Listing) -> None:
    """Give the missing images among `rows` the one unlisted file whose name differs only in letter case."""
    listed = set(images) if rows else set()

    @cache
    def unlisted(folder: str) -> dict[str, list[str]]:
        found = listing.find_folder(folder)
        by_name = defaultdict(list)
        for name in listing.files(found):
            if (path := os.path.join(found, name)) not in listed:
                by_name[fold(name)].append(path)
        return by_name

    for row in rows:
        if not listing.exists(images[row]):
            folder, name = os.path.split(images[row])
            matches = unlisted(folder).get(fold(name), [])
            if len(matches) == 1:
                images[row] = matches[0]


def _schema(
    config: Config, split: str, task: str, own: list[Category], path: Path, problems: list[Problem]
) -> Schema:
    names = config.listed_names and config.names
    if not names:  # one mapping for all splits: by name, in the order of the ids
        listed = config.get(_key(config, task), dict[str, str] | str)
        paths = (
            [config.locate(entry) for entry in listed.values() if entry]
            if isinstance(listed, dict)
            else [path]
        )
        ids: dict[str, int] = {}
        for other in filter(Path.is_file, dict.fromkeys(paths)):
            for category in own if other == path else read_json(other, Categories).categories:
                ids.setdefault(str(category.name), category.id)
        names = tuple(sorted(ids, key=ids.__getitem__))
        if len({category.name for category in own}) < len({category.id for category in own}):
            problems.append(
                Problem(
                    str(path), None, "categories that share a name are one class", "config.duplicate_names"
                )
            )
        parents = {category.supercategory for category in own[1:]}
        is_a_class_too = any(category.name == own[0].name for category in own[1:])
        if own and own[0].id == 0 and parents == {own[0].name} and not is_a_class_too:
            cause = (
                f"class 0, {own[0].name!r}, looks like Roboflow's placeholder; "
                f"`dataset.remap(drop=[{own[0].name!r}])` leaves it out"
            )
            problems.append(Problem(str(path), None, cause, "coco.placeholder"))
    if len({category.id for category in own}) < len({(category.id, category.name) for category in own}):
        raise ConfigError(f"{path}: two categories have the same id.")
    schema = Schema(task, names)
    if task == "panoptic":
        things = frozenset(str(category.name) for category in own if category.isthing)
        return replace(schema, maps=(MapKind("segments"),), things=things)
    return replace(schema, skeleton=read_skeleton(config, _skeleton(own))) if task == "pose" else schema


def _skeleton(categories: list[Category]) -> Skeleton | None:
    by_class = {str(c.name): tuple(map(str, c.keypoints or ())) for c in categories}
    layouts = set(by_class.values()) - {()}
    if len(layouts) != 1:
        return Skeleton(max(map(len, layouts)), names_by_class=tuple(by_class.items())) if layouts else None
    names, limbs = layouts.pop(), next((c.skeleton for c in categories if c.keypoints and c.skeleton), ())
    return Skeleton(len(names), mirror_by_name(names), names, limbs or ())


def _segments(coco: Coco, path: Path) -> tuple[list[Annotation], dict[str, str]]:
    """Return all panoptic segments, and each image's PNG."""
    segments, pngs = [], {}
    for annotation in coco.annotations:
        if (
            annotation.segments_info is None
            or annotation.file_name is None
            or str(annotation.image_id) in pngs
        ):
            raise ConfigError(
                f"{path}: image {annotation.image_id!r} needs one annotation with `file_name` and `segments_info`."
            )
        pngs[str(annotation.image_id)] = annotation.file_name
        for segment in annotation.segments_info:
            segment.image_id, segment.bbox = annotation.image_id, None  # its pixels say where it is
        segments += annotation.segments_info
    return segments, pngs


def _with_pngs(
    index: Index, names: list[str | None], config: Config, split: str, problems: list[Problem]
) -> Index:
    folder = per_split(config, "panoptic_dir", split)
    if folder is None:
        raise ConfigError(f"{config.source}: panoptic data needs `panoptic_dir`, the folder of its PNGs.")
    root = config.locate(folder)
    pngs = [str(root / name) if name else "" for name in names]
    for image, png in zip(index.images.names, pngs):
        if not png or not config.listing.exists(png):
            cause = f"has no target; looked for {png or f'its annotation in {index.label_files[0]}'}"
            problems.append(Problem(image, None, cause, "targets.missing", True, image))
    return index.replace(maps=Files.at(pngs), codecs=np.full(len(index), SegmentCodec()))
