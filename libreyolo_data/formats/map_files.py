"""Per-pixel targets in files of their own: class masks, clean images, depth, normals and edges."""

import io
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from ..config import Config, split_images
from ..errors import ConfigError, Problem
from ..io.file_names import IMAGE_EXTENSIONS, stem_of
from ..io.images.pillow import open_file
from ..io.listing import Listing
from ..io.locations import Location, folder_of
from ..io.paths import TargetLayout
from ..io.stores import ByteStore
from ..reading import dense_codecs, map_codecs
from ..structures import maps
from ..structures.index import Files, Index, Schema
from .finding.label_files import has_target_folder, image_folders
from .finding.pairing import Pairing, TargetFolder, ambiguous_targets, pair_targets, search
from .masks import class_codec, map_index, painted_from_outlines, read_legend, semantic_index
from .yolo import reader as yolo_reader

TASKS = ("semantic", "restore", "depth", "normals", "edges")
LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
JPEG = (".jpg", ".jpeg")
_DEPTH_EXTENSIONS = (".png", ".npy", ".tif", ".tiff")
_TARGET_FOLDERS = {"inputs": ("targets",), "images": ("depths", "normals", "edges")}  # by the images' folder
_IMAGES_TO_INFER_FROM = 200


@dataclass(frozen=True)
class _TargetFormat:
    """How one task's files are read."""

    names: tuple[str, ...]
    kind: maps.MapKind
    codec: map_codecs.Codec
    mask_folder: TargetFolder | None = None  # where masks lie that go with the targets


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `inputs` and `targets`, or with `images` and `depths`, `normals` or `edges`."""
    for source, targets in _TARGET_FOLDERS.items():
        config = Config(path, path, image_folders(path, listing, source), listing)
        for target in targets:
            if has_target_folder(config, TargetLayout((source,), target, ())):
                return config
    return None


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks whose folder the description names, or else those whose usual folder holds targets."""
    folders = _folders(config)
    images, _ = split_images(config, split)
    found = [task for task, folder in folders.items() if folder.key in config.keys]
    spread = images[:: len(images) // _IMAGES_TO_INFER_FROM + 1]
    if not found:
        found = [
            task for task, folder in folders.items() if any(search(config, split, spread, folder).matches)
        ]
    if not found and not yolo_reader.has_label_files(config, split):
        found = ["semantic"] if any(search_masks(config, split, spread, folders["semantic"]).matches) else []
    if "semantic" in found and ("normals" in found or "edges" in found):
        found.remove("semantic")  # the masks then say which pixels are valid, and hold no classes
    return found


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    if task == "semantic":
        return _read_class_masks(config, split)

    images, problems = split_images(config, split)
    targets = pair_targets(config, split, search(config, split, images, _folders(config)[task]), problems)
    target_format = _target_format(config, task, targets)
    kind = target_format.kind
    kinds = [kind]
    masks = _depth_masks(config, targets) if task == "depth" else None
    if target_format.mask_folder:
        pairing = search(config, split, images, target_format.mask_folder)
        if kind.is_image:
            masks = pair_targets(config, split, pairing, problems)
            kinds.append(maps.MapKind(dtype="bool"))  # an inpainting mask is a map of its own
        else:
            masks = pairing.targets()  # without one, all pixels are valid
            problems += ambiguous_targets(pairing)
    if kind.scale > 1:
        problems += _cropped_targets(images, targets, kind.scale, config.store)

    files = partial(Files.at, store=config.store)
    schema = Schema(task, target_format.names, maps=tuple(kinds))
    index = map_index(files(images), files(targets), schema, target_format.codec, problems)
    return index.replace(masks=files(masks)) if masks else index


def _read_class_masks(config: Config, split: str) -> Index:
    if _has_only_text_labels(config, split):
        return painted_from_outlines(yolo_reader.read(config, split, "semantic"))

    def masks_of(other: str) -> Files:
        return Files.at(_class_masks(config, other).found(), config.store)

    images, problems = split_images(config, split)
    masks = Files.at(pair_targets(config, split, _class_masks(config, split), problems), config.store)
    names = config.names or read_legend(config).names
    if not names:
        raise ConfigError(f"{config.source}: class masks need `names` or `nc` in a dataset YAML.")
    codec = class_codec(config, split, names, masks, masks_of)
    return semantic_index(Files.at(images, config.store), masks, names, codec, problems)


def _class_masks(config: Config, split: str) -> Pairing:
    images, _ = split_images(config, split)
    return search_masks(config, split, images, _folders(config)["semantic"])


def search_masks(config: Config, split: str, images: list[str], folder: TargetFolder) -> Pairing:
    """Return the masks of `images`. If some are missing, JPEG files and an ending that all share are tried too."""
    usual = search(config, split, images, folder)
    if all(usual.matches):
        return usual
    endings = folder.suffixes + _suffixes(config, "mask", default=(_shared_ending(config, usual),))
    wider_folder = replace(
        folder, extensions=(*LOSSLESS, *JPEG, ".gif"), suffixes=tuple(dict.fromkeys(endings))
    )
    wider = search(config, split, images, wider_folder)
    is_among_images = not wider.used().isdisjoint(images)
    return usual if is_among_images else max(usual, wider, key=Pairing.count_paired)


def _shared_ending(config: Config, pairing: Pairing) -> str:
    """Return what all masks of the first folder of images add to their stems, such as `_gt`, or else ""."""
    layout = pairing.layout
    image_folder = folder_of(pairing.images[0])
    mask_folder = layout.find_folder(image_folder, config.listing)
    if mask_folder is None:
        return ""
    stems = {
        stem_of(name).removesuffix(layout.image_suffix) for name in config.listing.image_names(image_folder)
    }
    endings = set()
    for stem in map(stem_of, config.listing.image_names(mask_folder)):
        cuts = [cut.start() for cut in re.finditer("[_.-]|$", stem) if stem[: cut.start()] in stems]
        if cuts:
            endings.add(stem[max(cuts) :])
    # Several endings are those of a file for each class or object, of which none may stand for all.
    return endings.pop() if len(endings) == 1 else ""


def _folders(config: Config) -> dict[str, TargetFolder]:
    """Return where each task's targets lie."""
    edge_extension = "." + config.get("edge_extension", str, ".png").lower().lstrip(".")
    target_key = "target_dir"
    if "targets_dir" in config.keys and "target_dir" not in config.keys:
        target_key = "targets_dir"
    mask_suffixes = _suffixes(config, "mask")
    target_suffixes = _suffixes(config, "target")
    input_folder = config.get("input_dir", str, "inputs")
    depth_suffixes = _suffixes(config, "depth", default=("", "_depth"))
    return {
        "semantic": TargetFolder("masks_dir", "masks", LOSSLESS, mask_suffixes),
        "restore": TargetFolder(target_key, "targets", IMAGE_EXTENSIONS, target_suffixes, input_folder),
        "depth": TargetFolder("depths_dir", "depths", _DEPTH_EXTENSIONS, depth_suffixes),
        "normals": TargetFolder("normals_dir", "normals", (".png",), _suffixes(config, "normal")),
        "edges": TargetFolder("edges_dir", "edges", (edge_extension,), _suffixes(config, "edge")),
    }


def _suffixes(config: Config, prefix: str, default: tuple[str, ...] = ("",)) -> tuple[str, ...]:
    """Return what the description adds to an image's stem to name its target."""
    given = config.texts(f"{prefix}_stem_suffixes") + config.texts(f"{prefix}_stem_suffix")
    if not given:
        return default
    return tuple(dict.fromkeys(given))


def _has_only_text_labels(config: Config, split: str) -> bool:
    """Whether the split has YOLO labels, and class masks are neither declared nor found under their usual names."""
    folder = _folders(config)["semantic"]
    images, _ = split_images(config, split)
    if folder.key in config.keys or not yolo_reader.has_label_files(config, split):
        return False
    return not any(search(config, split, images, folder).matches)


def _target_format(config: Config, task: str, targets: list[str]) -> _TargetFormat:
    if task == "restore":
        return _restore_format(config)
    if task == "depth":
        return _TargetFormat(("depth",), maps.Depth(), dense_codecs.DepthCodec(_depth_scale(config, targets)))

    # For the remaining tasks, the folder of class masks holds masks of the valid pixels.
    validity_folder = _folders(config)["semantic"]
    if task == "normals":
        frame = config.get("normals_frame", Literal["opencv", "opengl", "OpenCV", "OpenGL"], "opencv")
        normal_codec = dense_codecs.NormalCodec(frame.lower(), config.get("normals_8bit", bool, False))
        return _TargetFormat(("normal",), maps.Normals(), normal_codec, validity_folder)
    edge_codec = dense_codecs.EdgeCodec(config.get("edge_invert", bool, False))
    return _TargetFormat(("edge",), maps.Edges(), edge_codec, validity_folder)


def _depth_scale(config: Config, targets: list[str]) -> float | None:
    """Return what whole-number depths are divided by. None stands for LibreYOLO's 256."""
    scale: float | None = config.get("depth_scale", Annotated[float, Meta(gt=0, le=1e30)])
    has_ultralytics_layout = config.get("depths_dir", str, "").strip("./").lower() == "depth"
    has_whole_numbers = any(path.lower().endswith(".png") for path in targets)
    if scale is None and has_ultralytics_layout and has_whole_numbers:
        raise ConfigError(
            f"{config.source}: the unit of the maps in `depth` is unknown, since Ultralytics divides them by 1000 "
            f"and LibreYOLO by 256. Are they millimetres? {config.how_to_add('depth_scale', 1000)}"
        )
    return scale


def _restore_format(config: Config) -> _TargetFormat:
    scale = config.get("scale", Annotated[int, Meta(ge=1, le=64)], 1)
    inpainting_folder = None
    if "mask_dir" in config.keys:
        target_folder = _folders(config)["restore"]
        inpainting_folder = replace(target_folder, key="mask_dir", suffixes=_suffixes(config, "mask"))
    return _TargetFormat(("image",), maps.CleanImage(scale=scale), map_codecs.CleanCodec(), inpainting_folder)


def _depth_masks(config: Config, targets: list[str]) -> list[str]:
    """Return the mask of valid pixels that lies beside each depth map, or "" where there is none."""
    suffix = config.get("depth_mask_suffix", str, "_mask")
    return [_depth_mask(Location(target), suffix, config.listing) if target else "" for target in targets]


def _depth_mask(target: Location, suffix: str, listing: Listing) -> str:
    neighbours = listing.files(target.parent)
    for extension in _DEPTH_EXTENSIONS:
        name = stem_of(target.name) + suffix + extension
        if name in neighbours:
            return str(target.parent / name)
    return ""


def _cropped_targets(images: list[str], targets: list[str], scale: int, store: ByteStore) -> list[Problem]:
    """Report the targets that are under `scale` pixels too large, and so lose their last rows or columns."""
    problems = []
    for image, target in zip(images, targets):
        try:
            image_sides = _sorted_sides(image, store)
            target_sides = _sorted_sides(target, store)
        except (OSError, ValueError, Image.DecompressionBombError):
            continue  # reported when the sample is read
        spare = target_sides - scale * image_sides
        if spare.any() and spare.min() >= 0 and spare.max() < scale:
            cause = f"is up to {spare.max()} px larger than {scale} times {image}; cropped at the right and bottom"
            problems.append(Problem(target, None, cause, "targets.cropped", False, image))
    return problems


def _sorted_sides(path: str, store: ByteStore) -> NDArray[np.int64]:
    """Return an image's (2,) shorter and longer side in pixels, which EXIF orientation does not change."""
    with io.BufferedReader(store.open(path)) as file, open_file(file) as image:  # type: ignore[type-var]
        return np.sort(image.size)
