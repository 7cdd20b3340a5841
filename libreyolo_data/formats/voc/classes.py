"""The class names of a VOC dataset, and how its class masks number them."""

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...io.images.colours import VOC_PALETTE, distinct
from ...reading.map_codecs import ClassCodec
from ...structures.index import Files
from ..finding.label_files import of_other_splits, unsettled_classes
from ..labels.annotations import ImageAnnotation, class_names
from ..masks.class_masks import class_codec, read_legend
from .layouts import MaskedImages, images_of, masks_of, xml_files_of
from .masks import read_classes
from .xml_file import XmlFiles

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
