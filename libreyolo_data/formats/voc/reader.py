"""Pascal VOC: XML boxes, `ImageSets` lists, and class and object masks."""

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...structures.index import Files, Index, Schema
from ..accounting import unread
from ..finding.label_files import pair_labels
from ..labels.annotations import ImageAnnotation, to_index
from ..labels.views import known_view
from ..masks.class_masks import read_legend, semantic_index
from .classes import CLASSES, check_sorted_order, is_background, mask_codec, read_names
from .layouts import (
    MASK_FOLDERS,
    XML_LAYOUTS,
    MaskedImages,
    SplitImages,
    has_folder,
    images_of,
    masked_images,
    masks_of,
    recognise,
    xml_files_of,
)
from .masks import from_masks, with_instances
from .xml_file import XmlFiles
from .xml_objects import Origin

__all__ = ["TASKS", "read", "recognise", "tasks"]

TASKS = ("detect", "segment", "obb", "semantic")
_FILES_TO_INFER_FROM = 200
_ORIGINS: dict[str, Origin] = {"0": 0, "1": 1, "edges": "edges"}


def tasks(config: Config, split: str) -> list[str]:
    """Return detect, and the tasks whose masks, polygons or turned boxes are there."""
    with_masks = [task for task in MASK_FOLDERS if _has_mask_folder(config, task)]
    if with_masks and not has_folder(config.root, "Annotations", config.listing):
        return with_masks
    try:
        images = images_of(config, split, "detect").paths
    except DataError:
        images = []  # This is reported when the split is read.
    sample = images[:: len(images) // _FILES_TO_INFER_FROM + 1]
    annotations = XmlFiles(config.store).read(xml_files_of(config, sample))
    objects = [each for annotation in annotations for each in annotation.objects]

    fitting = ["detect"]
    if "segment" in with_masks or any(each.polygons for each in objects):
        fitting.append("segment")
    if any(each.is_turned for each in objects):
        fitting.append("obb")
    if "semantic" in with_masks:
        fitting.append("semantic")
    return fitting


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    listed = images_of(config, split, task)
    problems = listed.problems
    xml_files = XmlFiles(config.store, _origin(config), unread.ignored_keys(config))
    if task == "semantic":
        return _read_class_masks(config, split, listed, xml_files)

    schema = Schema(task, read_names(config, split, task, xml_files, problems))
    has_masks = task != "obb" and any(masks_of(config, listed.paths, "segment").matches)
    if has_masks and not _has_labels_in_xml(config, listed.paths, xml_files):
        masked = masked_images(config, split, listed, "segment")
        return _read_masks_only(config, split, masked, schema, problems)

    if task == "segment" and (has_masks or _has_mask_folder(config, task)):
        masked = masked_images(config, split, listed, "segment")
        label_files = pair_labels(config, split, masked.images, XML_LAYOUTS, problems)
        annotations = xml_files.read(label_files)
        index = to_index(
            masked.images, label_files, annotations, schema, problems, config.store, known_view(config)
        )
        return with_instances(index, Files.at(masked.masks, config.store)) if masked.masks else index

    label_files = pair_labels(config, split, listed.paths, XML_LAYOUTS, problems)
    annotations = xml_files.read(label_files)
    if task == "segment":
        problems += _boxes_as_masks(config, annotations)
    return to_index(
        listed.paths, label_files, annotations, schema, problems, config.store, known_view(config)
    )


def _has_mask_folder(config: Config, task: str) -> bool:
    return has_folder(config.root, MASK_FOLDERS[task], config.listing)


def _origin(config: Config) -> Origin | None:
    if "voc_origin" not in config.keys:
        return None
    written = str(config.keys["voc_origin"])
    if written not in _ORIGINS:
        raise ConfigError(
            f"{config.source}: `voc_origin` is {written[:40]!r}. Choose from {', '.join(_ORIGINS)}."
        )
    return _ORIGINS[written]


def _has_labels_in_xml(config: Config, images: list[str], xml_files: XmlFiles) -> bool:
    """Whether an XML file of these images has an object, or a fault that may hide one."""
    for path in xml_files_of(config, images):
        (annotation,) = xml_files.read([path])
        if annotation.objects or any(problem.fatal for problem in annotation.problems):
            return True
    return False


def _boxes_as_masks(config: Config, annotations: list[ImageAnnotation]) -> list[Problem]:
    objects = [each for annotation in annotations for each in annotation.objects]
    without_polygons = sum(not each.polygons for each in objects)
    return unread.boxes_as_masks(str(config.source), without_polygons, len(objects))


def _read_class_masks(config: Config, split: str, listed: SplitImages, xml_files: XmlFiles) -> Index:
    problems = listed.problems
    masked = masked_images(config, split, listed, "semantic")
    names = read_names(config, split, "semantic", xml_files, problems)
    masks = Files.at(masked.masks, config.store)
    codec = mask_codec(config, split, names, masks)
    if not config.listed_names and not read_legend(config).names and names[1:] != CLASSES:
        check_sorted_order(config, names, codec, masked, xml_files)
    return semantic_index(Files.at(masked.images, config.store), masks, names, codec, problems)


def _read_masks_only(
    config: Config, split: str, masked: MaskedImages, schema: Schema, problems: list[Problem]
) -> Index:
    """Read objects that no XML lists, as labelme and CVAT's mask export write them."""
    object_mask_of = dict(zip(masked.images, masked.masks))
    listed = SplitImages(masked.images, problems, all_need_masks=True)
    images, class_paths = masked_images(config, split, listed, "semantic")
    class_masks = Files.at(class_paths, config.store)
    object_masks = [object_mask_of[image] for image in images]

    own_names = schema.names if is_background(schema.names[0]) else ("background", *schema.names)
    mask_names = read_legend(config).names or own_names
    index = from_masks(
        Files.at(images, config.store),
        Files.at(object_masks, config.store),
        class_masks,
        mask_codec(config, split, mask_names, class_masks),
        mask_names,
        schema,
    )
    return index.replace(problems=(*problems, *index.problems))
