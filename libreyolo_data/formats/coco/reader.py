"""COCO JSON: boxes, polygons, run lengths, crowds, keypoints, oriented boxes and panoptic segments."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...errors import ConfigError, DataError, DatasetNotFoundError, Problem
from ...io.locations import Location, name_of
from ...reading.map_codecs import SegmentCodec
from ...structures.columns import Ragged, Strings
from ...structures.index import Files, Index, Schema, Skeleton
from ...structures.maps import MapKind
from ..accounting import unread
from ..finding.pairing import per_split
from ..labels.skeleton import mirror_by_name, read_skeleton
from ..labels.views import known_view, labelled_sizes, reaches_of
from .extras import account_for_keys, read_attributes
from .layouts import Images, annotations_key, json_of, read_images, recognise
from .objects import LinkedAnnotations, first_labels, to_coco_images, to_objects
from .segmentations import has_segmentation
from .shapes import check_boxes_are_pixels
from .structure import ABSENT, Annotation, Category, Coco, ParsedFile, categories_in, peek_file, take_file

__all__ = ["TASKS", "read", "recognise", "tasks"]

TASKS = ("detect", "segment", "pose", "obb", "panoptic")
_ANNOTATIONS_TO_INFER_FROM = 5000


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's annotations fit."""
    annotations = peek_file(config, json_of(config, split)).coco.annotations
    sample = annotations[:: len(annotations) // _ANNOTATIONS_TO_INFER_FROM + 1]
    if any(annotation.segments_info is not None for annotation in sample):
        return ["panoptic"]
    if any(annotation.obb for annotation in sample):
        return ["obb"]
    # Keypoints are still text here. Any that is longer than `null` holds a point.
    if "kpt_shape" in config.keys or any(len(annotation.keypoints) > len(ABSENT) for annotation in sample):
        return ["pose"]

    fitting = ["detect"]
    if any(map(has_segmentation, sample)):
        fitting.append("segment")
    if read_attributes(annotations).rotations.any():
        fitting.append("obb")
    with_own_file = [task for task in TASKS if annotations_key(config, task) != "annotations"]
    return fitting + with_own_file


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. The JSON, not the folder, decides which images it has."""
    folder, *other_entries = config.entries(split)
    path = json_of(config, split, task)
    if other_entries or config.store.is_file(folder):
        raise ConfigError(
            f"{config.source}: with `annotations`, `{split}` must be one folder of images, not a list."
        )
    parsed = _take_file(config, split, path)
    coco = parsed.coco
    _download_missing_images(config, split, folder, coco)

    problems: list[Problem] = []
    images = read_images(config, coco.images, path, folder, problems)
    schema = read_schema(config, task, parsed, problems)
    found = list(problems)
    index = _to_index(config, parsed, images, schema, found)
    sizes = _labelled_sizes(config, index, coco)
    if (sizes != images.sizes).any():
        found = list(problems)
        index = _to_index(config, parsed, images._replace(sizes=sizes), schema, found)
    problems = found
    if task == "panoptic":
        index = with_pngs(index, coco, config, split, problems)
    return index.replace(problems=tuple(problems))


def _labelled_sizes(config: Config, index: Index, coco: Coco) -> NDArray[np.int32]:
    """Label Studio records the size of a turned photo as it is stored, and draws on it upright."""
    assert index.sizes is not None
    view = known_view(config) or ("upright" if b"Label Studio" in bytes(coco.info) else None)
    reaches = reaches_of(index.objects.holding(index.objects.values.boxes)) * index.sizes
    return labelled_sizes(index.images, index.sizes, reaches, view)


def _take_file(config: Config, split: str, path: Location) -> ParsedFile:
    """Return the part of a split's file that the description asks for."""
    ignored = unread.ignored_keys(config)
    parsed = take_file(config, path)
    if not parsed.coco.images:
        raise DatasetNotFoundError(f"{path} has no images.")
    if split.startswith("train") and not parsed.coco.annotations:
        raise DatasetNotFoundError(f"{path} has no annotations.")
    if count := config.get("first_annotated", int):
        # The other keys are left out, since their positions are those of the whole file.
        return ParsedFile(path, _first_annotated(parsed.coco, count), {})
    other_keys = {key: texts for key, texts in parsed.other_keys.items() if key.lower() not in ignored}
    return ParsedFile(path, parsed.coco, other_keys)


def _first_annotated(coco: Coco, count: int) -> Coco:
    """Return the part about the first `count` images, in annotation order, that have a labelled keypoint."""
    image_ids = dict.fromkeys(each.image_id for each in coco.annotations if each.num_keypoints)
    chosen = set(list(image_ids)[:count])
    return Coco(
        coco.categories,
        images=[image for image in coco.images if image.id in chosen],
        annotations=[each for each in coco.annotations if each.image_id in chosen],
    )


def _download_missing_images(config: Config, split: str, folder: Location, coco: Coco) -> None:
    if not config.may_download:
        return
    if url := per_split(config, "image_url", split):
        from ...config.download import fetch_missing  # This imports requests, which is slow.

        fetch_missing(config, url, folder, (image.file_name for image in coco.images))


@dataclass(frozen=True)
class _Refusals:
    """Turns what is wrong with an annotation into a fatal problem of its image."""

    file: str
    annotations: Sequence[Annotation]
    owners: NDArray[np.int64]  # (N,) the row of each annotation's image, or -1
    image_paths: list[str]
    problems: list[Problem]

    def refuse(self, row: int, cause: str, kind: str = "labels.syntax") -> None:
        if self.owners[row] < 0:  # It has been reported for having no image.
            return
        image = self.image_paths[self.owners[row]]
        where = f"annotation {self.annotations[row].id} (of {name_of(image)})"
        self.problems.append(Problem(self.file, None, f"{where}: {cause}", kind, True, image))


def _to_index(
    config: Config, parsed: ParsedFile, images: Images, schema: Schema, problems: list[Problem]
) -> Index:
    """Return the index of a file's objects, and add what is wrong with them to `problems`."""
    coco = parsed.coco
    file = str(parsed.path)
    annotations = _annotations_for(schema.task, parsed)
    owners = _owners(annotations, coco, file, problems)
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    refusals = _Refusals(file, annotations, owners, images.paths, problems)
    category_ids = np.array([each.category_id for each in annotations], np.int64)
    linked = LinkedAnnotations(
        annotations,
        category_ids,
        labels=_labels(category_ids, coco.categories, schema.names, refusals),
        owners=owners,
        sizes=np.maximum(images.sizes, 1)[owners],
        order=order,
        keypoint_counts={category.id: len(category.keypoints or ()) for category in coco.categories},
        refuse=refusals.refuse,
    )
    if schema.task != "panoptic":
        problems += account_for_keys(parsed.other_keys, annotations, file, refusals.refuse)
    found = to_objects(linked, schema)
    if len(found.misfits) == 0:  # Misfits are reported below, and their masks are still of use.
        check_boxes_are_pixels(
            found.objects,
            images.sizes[owners[order]],
            parsed.path,
            lambda row, cause: refusals.refuse(order[row], cause),
        )

    ids = [image.id for image in coco.images]
    has_integer_ids = all(isinstance(each, int) for each in ids)
    objects = Ragged.grouped(found.objects, owners[order], len(ids))
    index = Index(
        Files.at(images.paths, config.store),
        objects,
        Strings([file] * len(ids)),
        schema,
        sizes=images.sizes,
        ids=np.array(ids, np.int64) if has_integer_ids else None,
        coco=to_coco_images(coco, objects, schema),
    )
    problems += unread.boxes_as_masks(file, found.boxes_as_masks, len(order))
    cause = "its `bbox` does not fit its segmentation; a bbox is x, y, width, height in pixels"
    problems += index.object_problems(found.misfits, "labels.box_off_mask", cause)
    return index


def _annotations_for(task: str, parsed: ParsedFile) -> list[Annotation]:
    """Return the file's annotations, one for each object."""
    if task == "panoptic":
        return read_segments(parsed.coco, parsed.path)
    annotations = parsed.coco.annotations
    if annotations and annotations[0].segments_info is not None:
        raise ConfigError(f"{parsed.path} holds panoptic segments. Read it with the task panoptic.")
    return annotations


def _owners(
    annotations: Sequence[Annotation], coco: Coco, file: str, problems: list[Problem]
) -> NDArray[np.int64]:
    """Return the (N,) row of each annotation's image. One that is not listed is -1, and a problem."""
    # An id may be quoted on one side only. An id of the same type wins, so those are entered last.
    row_of_text = {str(image.id): row for row, image in enumerate(coco.images)}
    row_of_id: dict[int | str, int] = {
        int(text): row for text, row in row_of_text.items() if text.isdecimal()
    }
    row_of_id.update(row_of_text.items())
    row_of_id.update({image.id: row for row, image in enumerate(coco.images)})

    owners = np.array([row_of_id.get(each.image_id, -1) for each in annotations], np.int64)
    for row in np.flatnonzero(owners < 0).tolist():
        annotation = annotations[row]
        cause = f"annotation {annotation.id} is of image {annotation.image_id!r}, which is not in `images`"
        problems.append(Problem(file, None, cause, "coco.unknown_image", True))
    return owners


def _labels(
    category_ids: NDArray[np.int64], categories: list[Category], names: Sequence[str], refusals: _Refusals
) -> NDArray[np.int32]:
    """Return the (N,) class id of each annotation. One that has no class is refused, and gets 0."""
    label_of_name = first_labels(names)
    name_of_id = {category.id: str(category.name) for category in categories}
    label_of_id = {category_id: label_of_name.get(name, -1) for category_id, name in name_of_id.items()}

    used_ids, uses = np.unique(category_ids, return_inverse=True)
    labels = np.array([label_of_id.get(each, -1) for each in used_ids.tolist()], np.int32)[uses]
    for row in np.flatnonzero(labels < 0).tolist():
        category_id = int(category_ids[row])
        if category_id in name_of_id:
            cause = f"its category {name_of_id[category_id]!r} is not in `names`"
        else:
            cause = f"category {category_id} is not in `categories`"
        refusals.refuse(row, cause, "labels.class_out_of_range")
    return np.maximum(labels, 0)


def read_schema(config: Config, task: str, parsed: ParsedFile, problems: list[Problem]) -> Schema:
    """Return the schema of one file, and add what is odd about its categories to `problems`."""
    categories = parsed.coco.categories
    if config.listed_names and config.names:
        names = config.names
    else:
        names = _names_of_all_splits(config, task, parsed.path)
        problems += _naming_problems(categories, str(parsed.path))

    ids = {category.id for category in categories}
    if len(ids) < len({(category.id, category.name) for category in categories}):
        raise ConfigError(f"{parsed.path}: two categories have the same id.")

    schema = Schema(task, names)
    if task == "panoptic":
        things = frozenset(str(category.name) for category in categories if category.isthing)
        return replace(schema, maps=(MapKind("segments"),), things=things)
    if task == "pose":
        return replace(schema, skeleton=read_skeleton(config, _skeleton(categories)))
    return schema


def _names_of_all_splits(config: Config, task: str, own_path: Location) -> tuple[str, ...]:
    """Return one list of classes for all splits: matched by name, and in the order of their ids."""
    entries = config.get(annotations_key(config, task), dict[str, str] | str)
    paths = [own_path]
    if isinstance(entries, dict):
        paths = [config.locate(entry) for entry in entries.values() if entry]

    id_of_name: dict[str, int] = {}
    for path in paths:
        with contextlib.suppress(DataError):  # raised when that split is opened
            for category in categories_in(config, path):
                id_of_name.setdefault(str(category.name), category.id)
    return tuple(sorted(id_of_name, key=lambda name: id_of_name[name]))


def _naming_problems(categories: list[Category], file: str) -> Iterable[Problem]:
    if len({category.name for category in categories}) < len({category.id for category in categories}):
        yield Problem(file, None, "categories that share a name are one class", "config.duplicate_names")
    if _starts_with_a_placeholder(categories):
        name = categories[0].name
        cause = (
            f"class 0, {name!r}, looks like Roboflow's placeholder; "
            f"`dataset.remap(drop=[{name!r}])` leaves it out"
        )
        yield Problem(file, None, cause, "coco.placeholder")


def _starts_with_a_placeholder(categories: list[Category]) -> bool:
    """Whether category 0 is only the supercategory of all the others, as in Roboflow's exports."""
    if not categories:
        return False
    first, *others = categories
    is_parent_of_all = {category.supercategory for category in others} == {first.name}
    is_a_class_too = any(category.name == first.name for category in others)
    return first.id == 0 and is_parent_of_all and not is_a_class_too


def _skeleton(categories: list[Category]) -> Skeleton | None:
    """Return the skeleton that the categories list, or one with room for each class's own keypoints."""
    names_by_class = {str(each.name): tuple(map(str, each.keypoints or ())) for each in categories}
    name_lists = set(names_by_class.values()) - {()}
    if not name_lists:
        return None
    if len(name_lists) > 1:
        return Skeleton(max(map(len, name_lists)), names_by_class=tuple(names_by_class.items()))
    names = name_lists.pop()
    limbs = next((each.skeleton for each in categories if each.keypoints and each.skeleton), ())
    return Skeleton(len(names), mirror_by_name(names), names, limbs)


def read_segments(coco: Coco, path: Location) -> list[Annotation]:
    """Return the segments of all images, each as an annotation of its own."""
    segments = []
    image_ids = set()
    for annotation in coco.annotations:
        image_id = str(annotation.image_id)
        if annotation.segments_info is None or annotation.file_name is None or image_id in image_ids:
            raise ConfigError(
                f"{path}: image {annotation.image_id!r} needs one annotation with `file_name` and `segments_info`."
            )
        image_ids.add(image_id)
        for segment in annotation.segments_info:
            segment.image_id = annotation.image_id
            segment.bbox = None  # A segment's pixels say where it is.
        segments += annotation.segments_info
    return segments


def with_pngs(index: Index, coco: Coco, config: Config, split: str, problems: list[Problem]) -> Index:
    """Give each image its PNG of segment ids, and add those that are missing to `problems`."""
    entry = per_split(config, "panoptic_dir", split)
    if entry is None:
        raise ConfigError(f"{config.source}: panoptic data needs `panoptic_dir`, the folder of its PNGs.")
    folder = config.locate(entry)
    png_of_id = {
        str(each.image_id): str(folder / each.file_name) for each in coco.annotations if each.file_name
    }
    pngs = [png_of_id.get(str(image.id), "") for image in coco.images]
    for image, png in zip(index.images.names, pngs):
        if not png or not config.listing.exists(png):
            expected = png or f"its annotation in {index.label_files[0]}"
            cause = f"has no target; looked for {expected}"
            problems.append(Problem(image, None, cause, "targets.missing", True, image))
    return index.replace(maps=Files.at(pngs, config.store), codecs=np.full(len(index), SegmentCodec()))
