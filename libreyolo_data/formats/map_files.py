"""Per-pixel targets in files of their own: class masks, clean images, depth, normals and edges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from PIL import Image

from ..config import Config, split_images
from ..errors import ConfigError, Problem
from ..io.paths import IMAGE_EXTENSIONS, Layout, Listing, stem_of
from ..samples import map_codecs as codecs
from ..structures import maps
from ..structures.columns import Strings
from ..structures.index import Files, Index, Schema, no_objects
from .common.class_masks import class_codec, read_legend
from .common.label_files import has_target_folder, image_folders, other_splits
from .common.pairing import Folder, pair, search
from .yolo import reader as yolo

TASKS = ("semantic", "restore", "depth", "normals", "edges")
LOSSLESS = (".png", ".tif", ".tiff", ".bmp")


@dataclass(frozen=True)
class _Reading:
    """How one task's files are read."""

    names: tuple[str, ...]
    kind: maps.MapKind
    codec: codecs.Codec
    mask: Folder | None = None


def recognise(path: Path) -> Config | None:
    """Describe a folder with `inputs` and `targets`, or with `images` and `depths`, `normals` or `edges`."""
    listing = Listing()
    for source, targets in (("inputs", ("targets",)), ("images", ("depths", "normals", "edges"))):
        config = Config(path, path, image_folders(path, listing, source), listing)
        if any(has_target_folder(config, Layout((source,), target, ())) for target in targets):
            return config
    return None


def _suffixes(config: Config, prefix: str, *default: str) -> tuple[str, ...]:
    given = config.texts(f"{prefix}_stem_suffixes") + config.texts(f"{prefix}_stem_suffix")
    return tuple(dict.fromkeys(given)) or default or ("",)


def _folders(config: Config) -> dict[str, Folder]:
    """Return where each task's targets lie."""
    edge_extension = "." + config.get("edge_extension", str, ".png").lower().lstrip(".")
    target_key = (
        "targets_dir" if "targets_dir" in config.keys and "target_dir" not in config.keys else "target_dir"
    )
    return {
        "semantic": Folder("masks_dir", "masks", LOSSLESS, _suffixes(config, "mask")),
        "restore": Folder(
            target_key,
            "targets",
            IMAGE_EXTENSIONS,
            _suffixes(config, "target"),
            config.get("input_dir", str, "inputs"),
        ),
        "depth": Folder(
            "depths_dir",
            "depths",
            (".png", ".npy", ".tif", ".tiff"),
            _suffixes(config, "depth", "", "_depth"),
        ),
        "normals": Folder("normals_dir", "normals", (".png",), _suffixes(config, "normal")),
        "edges": Folder("edges_dir", "edges", (edge_extension,), _suffixes(config, "edge")),
    }


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks whose folder the description names, or else those whose usual folder holds targets."""
    folders, images = _folders(config), split_images(config, split)[0]
    found = [task for task, folder in folders.items() if folder.key in config.keys] or [
        task
        for task, folder in folders.items()
        if any(search(config, split, images[:: len(images) // 200 + 1], folder)[1])
    ]
    masks_are_validity = bool({"normals", "edges"} & set(found))
    return [task for task in found if task != "semantic" or not masks_are_validity]


def _semantic(config: Config, split: str, masks: list[str]) -> _Reading:
    names = config.names or read_legend(config).names
    if not names:
        raise ConfigError(f"{config.source}: class masks need `names` or `nc` in a dataset YAML.")

    def other_masks() -> Iterator[Files]:
        for other in other_splits(config, split):
            found = search(config, other, split_images(config, other)[0], _folders(config)["semantic"])[1]
            yield Files.at(paths[0] for paths in found if paths)

    codec = class_codec(config, names, Files.at(filter(None, masks)), other_masks)
    return _Reading(names, maps.MapKind(fill=codec.ignore), codec)


def _restore(config: Config) -> _Reading:
    kind = maps.CleanImage(scale=config.get("scale", Annotated[int, Meta(ge=1, le=64)], 1))
    inpainting = replace(_folders(config)["restore"], key="mask_dir", suffixes=_suffixes(config, "mask"))
    return _Reading(("image",), kind, codecs.CleanCodec(), inpainting if "mask_dir" in config.keys else None)


def _depth(config: Config) -> _Reading:
    scale = config.get("depth_scale", Annotated[float, Meta(gt=0, le=1e30)])
    return _Reading(("depth",), maps.Depth(), codecs.DepthCodec(scale))


def _validity(config: Config) -> Folder:
    return _folders(config)["semantic"]


def _normals(config: Config) -> _Reading:
    frame = config.get("normals_frame", Literal["opencv", "opengl", "OpenCV", "OpenGL"], "opencv").lower()
    codec = codecs.NormalCodec(frame, config.get("normals_8bit", bool, False))
    return _Reading(("normal",), maps.Normals(), codec, _validity(config))


def _edges(config: Config) -> _Reading:
    return _Reading(
        ("edge",), maps.Edges(), codecs.EdgeCodec(config.get("edge_invert", bool, False)), _validity(config)
    )


_READINGS: dict[str, Callable[[Config], _Reading]] = {
    "restore": _restore,
    "depth": _depth,
    "normals": _normals,
    "edges": _edges,
}


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    folder = _folders(config)[task]
    images, problems = split_images(config, split)
    if (
        task == "semantic"
        and folder.key not in config.keys
        and not any(search(config, split, images, folder)[1])
        and yolo.tasks(config, split)
    ):
        return painted(yolo.read(config, split, task))

    targets = pair(config, split, images, folder, problems)
    reading = _semantic(config, split, targets) if task == "semantic" else _READINGS[task](config)
    kinds = [reading.kind]
    masks = None
    if task == "depth":
        masks = _depth_masks(config, targets, folder)
    elif reading.mask:
        masks = pair(config, split, images, reading.mask, problems, required=reading.kind.is_image)
        kinds += [maps.MapKind(dtype="bool")] if reading.kind.is_image else []
    if reading.kind.scale > 1:
        problems += _cropped_targets(images, targets, reading.kind.scale)
    return Index(
        Files.at(images),
        no_objects(len(images)),
        Strings(targets),
        Schema(task, reading.names, maps=tuple(kinds)),
        tuple(problems),
        maps=Files.at(targets),
        masks=masks and Files.at(masks),  # type: ignore[arg-type]
        codecs=np.full(len(images), reading.codec),
    )


def painted(index: Index) -> Index:
    """Turn objects with outlines into a semantic index, with `background` as an added last class."""
    count = len(index.schema.names)
    ignore = maps.IGNORE if count < maps.IGNORE else maps.WIDE_IGNORE
    schema = Schema("semantic", (*index.schema.names, "background"), maps=(maps.MapKind(fill=ignore),))
    unknown = np.flatnonzero(index.objects.values.labels == count)
    problems = index.object_problems(
        unknown, "labels.class_out_of_range", "class {label} is not in `names`", True
    )
    codec = codecs.PaintedCodec(count, ignore)
    return index.replace(
        schema=schema, codecs=np.full(len(index), codec), problems=(*index.problems, *problems)
    )


def _depth_masks(config: Config, targets: list[str], folder: Folder) -> list[str]:
    suffix = config.get("depth_mask_suffix", str, "_mask")
    masks = []
    for target in map(Path, targets):
        names = (stem_of(target.name) + suffix + extension for extension in folder.extensions)
        name = (
            next(filter(config.listing.files(str(target.parent)).__contains__, names), None)
            if target.name
            else None
        )
        masks.append(str(target.with_name(name)) if name else "")
    return masks


def _cropped_targets(images: list[str], targets: list[str], scale: int) -> list[Problem]:
    """Report the targets that are under `scale` pixels too large, and so lose their last rows or columns."""
    problems = []
    for image, target in zip(images, targets):
        try:
            with Image.open(image) as small, Image.open(target) as large:
                spare = np.sort(large.size) - scale * np.sort(small.size)
        except (OSError, ValueError, Image.DecompressionBombError):
            continue  # reported when the sample is read
        if spare.any() and ((spare >= 0) & (spare < scale)).all():
            cause = f"is up to {spare.max()} px larger than {scale} times {image}; cropped at the right and bottom"
            problems.append(Problem(target, None, cause, "targets.cropped", False, image))
    return problems
