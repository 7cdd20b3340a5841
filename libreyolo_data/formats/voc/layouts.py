"""Where a VOC dataset keeps its splits, images, XML files and masks."""

from dataclasses import replace
from typing import NamedTuple

from ...config import Config, split_images, splits_by_name
from ...config.description import SPLIT_ALIASES, SPLITS
from ...config.image_finder import ImageFinder
from ...config.splits import image_in_line
from ...errors import ConfigError, EmptySplitError, Problem
from ...io.file_names import may_be_image, stem_of
from ...io.listing import Listing
from ...io.locations import Location, relative
from ...io.paths import TargetLayout
from ...io.text import read_lines
from ..finding.label_files import folders_with_labels_beside, image_folders, with_names_file
from ..finding.pairing import Pairing, find, pair_targets

_IMAGE_FOLDERS = ("JPEGImages", "images")
_XML_FOLDERS = ("Annotations", "annotations")
XML_LAYOUTS = [TargetLayout(_IMAGE_FOLDERS, folder, (".xml",), beside=True) for folder in _XML_FOLDERS]
XML_LAYOUTS.append(TargetLayout((), "", (".xml",), beside=True))
MASK_FOLDERS = {"segment": "SegmentationObject", "semantic": "SegmentationClass"}  # by task


class SplitImages(NamedTuple):
    """The images of a split."""

    paths: list[str]
    problems: list[Problem]
    all_need_masks: bool  # lists in ImageSets/Segmentation chose them all


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a VOC folder, a devkit with one year, or images with XML files beside them."""
    root = _only_year(path, listing) or path
    has_labels = any(has_folder(root, name, listing) for name in ("Annotations", *MASK_FOLDERS.values()))
    if has_labels and has_folder(root, "JPEGImages", listing):
        splits = _image_sets(root, listing) or {"train": ["JPEGImages"]}
    elif _has_xml_folder(root, listing):
        has_flat_images = bool(listing.image_names(root / "images"))
        splits = (has_flat_images and _image_sets(root, listing)) or image_folders(root, listing)
    else:
        splits = folders_with_labels_beside(root, listing, ".xml")
    if not splits:
        return None
    return with_names_file(Config(path, root, {"format": "voc", **splits}, listing), XML_LAYOUTS[0])


def has_folder(parent: Location, name: str, listing: Listing) -> bool:
    """Whether `parent` has a folder of this name."""
    return listing.store.is_folder(parent / name)


def _only_year(devkit: Location, listing: Listing) -> Location | None:
    """Return the one folder such as `VOC2012` in `devkit`, or None if there is none."""
    names = [name for name in listing.folders(devkit) if name.startswith("VOC")]
    years = [name for name in names if has_folder(devkit / name, "JPEGImages", listing)]
    if len(years) > 1:
        raise ConfigError(f"{devkit} holds {', '.join(years)}. Pass one, or list their splits in a YAML.")
    return devkit / years[0] if years else None


def _image_sets(root: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the lists of image ids that make up each split."""
    folders = [listing.find_folder(root / name) for name in ("ImageSets/Main", "ImageSets/Segmentation")]
    folder = relative(next(filter(listing.store.is_folder, folders), root / "ImageSets"), root)
    split_names = (*SPLITS, *SPLIT_ALIASES)
    lists = [name for name in listing.files(root / folder) if stem_of(name).lower() in split_names]
    return {split: [f"{folder}/{name}" for name in names] for split, names in splits_by_name(lists).items()}


def _has_xml_folder(root: Location, listing: Listing) -> bool:
    """Whether `annotations` holds XML files, in `root` or in split folders that have no YOLO `labels`."""
    splits = splits_by_name(listing.folders(root))
    split_folders = [root / name for names in splits.values() for name in names]
    if any(has_folder(folder, "labels", listing) for folder in split_folders):
        split_folders = []
    folders = [str(parent / name) for parent in [root, *split_folders] for name in _XML_FOLDERS]
    return any(file.lower().endswith(".xml") for folder in folders for file in listing.walk(folder))


def images_of(config: Config, split: str, task: str) -> SplitImages:
    """Return the split's images. For a task with masks, a list in ImageSets/Segmentation replaces its namesake."""
    entries = config.entries(split)
    if not all("ImageSets" in entry.parts for entry in entries):
        paths, problems = split_images(config, split)
        return SplitImages(paths, problems, all_need_masks=False)

    paths = []
    problems = []
    all_need_masks = True
    for id_list in entries:
        root = next(each.parent for each in (id_list, *id_list.parents) if each.name == "ImageSets")
        segmentation_list = root / "ImageSets" / "Segmentation" / id_list.name
        if task in MASK_FOLDERS and config.store.is_file(segmentation_list):
            id_list = segmentation_list
        if id_list != segmentation_list:
            all_need_masks = False
        folder = next(
            (name for name in _IMAGE_FOLDERS if has_folder(root, name, config.listing)), "JPEGImages"
        )
        paths += _listed_images(config, split, id_list, root / folder, problems)
    return SplitImages(paths, problems, all_need_masks)


def _listed_images(
    config: Config, split: str, id_list: Location, folder: Location, problems: list[Problem]
) -> list[str]:
    """Return the images in `folder` whose ids a file lists, and add those that are missing to `problems`."""
    lines = read_lines(id_list, store=config.store)
    if not lines:
        raise EmptySplitError(f"{config.source}: `{split}` names {id_list}, which holds no images.")
    names = [image_in_line(line) for _, line in lines]
    finder = ImageFinder(config, id_list, [folder], is_confined=True)
    # An id may have kept the extension of a file that was converted since.
    ids = [
        name.rpartition(".")[0] if may_be_image(name) and not finder.has_image_named(name) else name
        for name in names
    ]
    found = finder.find(ids, [number for number, _ in lines])
    for problem in found:
        if isinstance(problem, Problem):
            problems.append(replace(problem, cause=f"{problem.cause}; a split lists one id per line"))
    return [image for image in found if isinstance(image, str)]


def xml_files_of(config: Config, images: list[str]) -> list[str]:
    """Return the XML files that exist for these images, in any of the layouts."""
    return [path for layout in XML_LAYOUTS for path in find(config, images, layout).found()]


def masks_of(config: Config, images: list[str], task: str) -> Pairing:
    """Return the masks for `task` of these images."""
    return find(config, images, TargetLayout(_IMAGE_FOLDERS, MASK_FOLDERS[task], (".png",)))


class MaskedImages(NamedTuple):
    """Images, and the mask of each."""

    images: list[str]
    masks: list[str]


def masked_images(config: Config, split: str, listed: SplitImages, task: str) -> MaskedImages:
    """Return the images that have a mask for `task`. VOC segments only some, and the rest are reported."""
    pairing = masks_of(config, listed.paths, task)
    masks = pair_targets(config, split, pairing, listed.problems, listed.all_need_masks)
    return MaskedImages([image for image, mask in zip(listed.paths, masks) if mask], pairing.found())
