"""Pascal VOC: XML boxes, `ImageSets` lists, and class and object masks."""

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...io.images.colours import VOC_PALETTE, distinct
from ...reading.map_codecs import ClassCodec
from ...structures.index import Files, Index, Schema
from ..accounting import unread
from ..finding.label_files import of_other_splits, pair_labels, unsettled_classes
from ..labels.annotations import ImageAnnotation, class_names, to_index
from ..labels.views import known_view
from ..masks import class_codec, read_legend, semantic_index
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
from .masks import from_masks, read_classes, with_instances
from .xml_file import Origin, XmlFiles

__all__ = ["TASKS", "read", "recognise", "tasks"]

TASKS = ("detect", "segment", "obb", "semantic")
_FILES_TO_INFER_FROM = 200
_ORIGINS: dict[str, Origin] = {"0": 0, "1": 1, "edges": "edges"}

CLASSES = (
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
)
_MASKS_TO_CHECK = 20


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


def is_background(name: str) -> bool:
    """Whether a class is the background, which labelme calls `_background_`."""
    return name.strip("_").lower() == "background"


def read_names(
    config: Config, split: str, task: str, xml_files: XmlFiles, problems: list[Problem]
) -> tuple[str, ...]:
    """Return the classes: those given, those that a labelling tool lists, or those in the XML of all splits."""
    if config.listed_names and config.names:
        return config.names
    if listed := read_legend(config).names:
        return tuple(name for name in listed if task == "semantic" or not is_background(name))

    def annotations_in(each_split: str) -> list[ImageAnnotation]:
        annotations = xml_files.read(xml_files_of(config, images_of(config, each_split, "detect").paths))
        has_fault = any(problem.fatal for annotation in annotations for problem in annotation.problems)
        if has_fault and each_split != split:
            problems.append(unsettled_classes(config, each_split))
        return annotations

    def has_class_masks(each_split: str) -> bool:
        return any(masks_of(config, images_of(config, each_split, "detect").paths, "semantic").matches)

    annotations = annotations_in(split)
    for other_annotations in of_other_splits(config, split, annotations_in, problems):
        annotations += other_annotations
    has_objects = any(annotation.objects for annotation in annotations)
    if not has_objects and (has_class_masks(split) or any(of_other_splits(config, split, has_class_masks))):
        cause = "nothing names the classes of its masks, so they are taken to be VOC's; list them in class_names.txt"
        problems.append(Problem(str(config.source), None, cause, "masks.unnamed_classes"))
    names = class_names(annotations, [CLASSES])
    return ("background", *names) if task == "semantic" else names


def mask_codec(config: Config, split: str, names: tuple[str, ...], masks: Files) -> ClassCodec:
    """Return what turns the split's class masks into ids of `names`."""

    def masks_in(other: str) -> Files:
        images = images_of(config, other, "semantic").paths
        return Files.at(masks_of(config, images, "semantic").found(), config.store)

    return class_codec(config, split, names, masks, masks_in, VOC_PALETTE)


def check_sorted_order(
    config: Config, names: tuple[str, ...], codec: ClassCodec, masked: MaskedImages, xml_files: XmlFiles
) -> None:
    """Refuse masks that do not number the XML's classes in sorted order, as is assumed where none are listed."""
    step = len(masked.images) // _MASKS_TO_CHECK + 1
    for image, mask in zip(masked.images[::step], masked.masks[::step]):
        annotations = xml_files.read(xml_files_of(config, [image]))
        listed = {each.name for annotation in annotations for each in annotation.objects}
        try:
            classes = read_classes(Files.at([mask], config.store), 0, codec)
        except DataError:
            continue  # This is reported when the sample is read.
        painted = {names[value] for value in distinct(classes).tolist() if 0 < value < len(names)}
        if painted - listed and listed - painted:
            raise ConfigError(
                f"{mask}: with the classes in sorted order it shows {', '.join(sorted(painted))}, but "
                f"its XML has {', '.join(sorted(listed))}. List the classes in the order of the masks' values, "
                f"background first, in {config.root / 'class_names.txt'}."
            )
