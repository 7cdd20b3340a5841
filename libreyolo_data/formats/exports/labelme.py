"""labelme: one JSON file for each image, beside it or in a folder that mirrors `images`."""

import base64
import errno
import itertools
import math
import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from ...config import Config, splits_by_name
from ...config.image_finder import ImageFinder
from ...errors import DatasetNotFoundError, ImageError, Problem
from ...io.embedded import embedded_path, with_extractor
from ...io.file_names import is_image, stem_of
from ...io.images import Size, decode_image, read_header
from ...io.listing import Listing
from ...io.locations import Location, absolute, folder_of, is_within, join, parts_of, relative
from ...io.paths import TargetLayout
from ...io.stores import ByteStore, Version
from ...io.text import decode_text, explain_too_large
from ..accounting.label_signs import holds_labels, is_label_folder, is_prediction, parallel_folders
from ..accounting.orphans import orphan_problems, unpaired_images
from ..finding.label_files import image_folders
from ..finding.label_sources import starts_with
from ..finding.names_files import gather_names
from ..labels.annotations import EMPTY, ImageAnnotation, Point, Shape
from . import drawings
from .drawings import SHAPE_ERRORS, add_shape, new_drawing, unreadable, with_groups_joined
from .reader import SplitAnnotations

MAX_FILE_BYTES = 256 << 20  # it may hold a whole image
_NO_IMAGE = msgspec.Raw(b"null")
_TURNED_BOXES = ("oriented_rectangle", "rotation")  # the second is X-AnyLabeling's

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

# The embedded image may come before all else.
_KEYS = re.compile(rb'"imageData"\s*:|"shapes"\s*:\s*\[\s*(?:\]|\{.{0,999}?"points")', re.DOTALL)
_fits = starts_with(_KEYS)
_BESIDE = TargetLayout((), "", (".json",), beside=True)
_NO_CLASSES = ("__ignore__", "_background_")  # labelme's `labels.txt` starts with these
_FOLDERS_SEARCHED = 8
_FILES_SEARCHED = 3  # of each folder


class _WrittenShape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first releases had only polygons
    group_id: int | str | None = None
    mask: str | None = None
    difficult: bool | None = None


class _File(msgspec.Struct, rename="camel", gc=False):
    shapes: list[_WrittenShape] | None = None
    flags: dict[str, Any] | None = None
    image_path: str | None = None
    image_data: msgspec.Raw = _NO_IMAGE
    image_width: float | None = None
    image_height: float | None = None


_DECODER = msgspec.json.Decoder(_File, strict=False)


class LabelmeFile(NamedTuple):
    """What one file says."""

    path: str
    image_path: str
    has_image: bool  # it embeds one
    drawing: ImageAnnotation


@dataclass(frozen=True)
class EmbeddedImages:
    """The `Extractor` of a file's `imageData`."""

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        """Return the encoded image."""
        try:
            content = _decode(store.read(file, MAX_FILE_BYTES))
            return base64.b64decode(msgspec.json.decode(content.image_data, type=str))
        except (ValueError, msgspec.DecodeError) as error:
            raise OSError(errno.EINVAL, f"its `imageData` cannot be read ({error})") from None

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        """Return what changes whenever the image does."""
        return store.version(file)


def read_files(paths: list[str], store: ByteStore) -> tuple[list[LabelmeFile], list[Problem]]:
    """Return the labelme files among `paths`, broken ones too, and a report of other files with labels."""
    files = []
    problems = []
    for path, data in zip(paths, store.read_many(paths, MAX_FILE_BYTES)):
        if isinstance(data, OSError):
            reason = explain_too_large(MAX_FILE_BYTES) if data.errno == errno.EFBIG else data.strerror
            files.append(_broken(path, ValueError(reason)))
            continue
        try:
            content = _decode(data)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if not data.lstrip().startswith(b"["):  # a list is some other program's file
                files.append(_broken(path, error))
                continue
            content = _File()
        if content.shapes is not None:
            has_image = len(content.image_data) > len(_NO_IMAGE)
            files.append(LabelmeFile(path, content.image_path or "", has_image, _drawing(content)))
        elif holds_labels(path, store):
            problems.append(
                Problem(path, None, "is no labelme file, so it is not read", "files.second_layout")
            )
    return files, problems


def _decode(data: bytes) -> _File:
    # Only a file that starts with a byte-order mark needs converting.
    return _DECODER.decode(data if data[:1].isascii() else decode_text(data))


def _broken(path: str, error: Exception) -> LabelmeFile:
    drawing = ImageAnnotation()
    drawing.refuse(unreadable("this labelme file", error))
    return LabelmeFile(path, "", False, drawing)


def _drawing(content: _File) -> ImageAnnotation:
    drawing = new_drawing(drawings.image_size(content.image_width, content.image_height))
    if content.flags:
        drawing.tags += [name for name, is_set in content.flags.items() if is_set and name != "__ignore__"]
    points = []
    voids = []
    for number, shape in enumerate(content.shapes or (), 1):
        name = str(shape.label).strip()
        kind = (shape.shape_type or "polygon").strip().lower()
        try:
            if kind == "point":
                ((x, y),) = shape.points
                drawings.require_finite([x, y])
                points.append(Point(name, x, y, shape.group_id))
            elif (named := _object(shape, name, kind, drawing.size)) is None:
                drawing.pass_over(f"shape {number}, the {kind} {name!r}")
            elif name == "__ignore__":
                voids.append((len(drawing.objects), named))
            else:
                add_shape(
                    drawing, named._replace(difficult=True) if shape.difficult else named, shape.group_id
                )
        except (*SHAPE_ERRORS, ImageError) as error:
            cause = unreadable(f"shape {number}, the {kind} {name!r},", error)
            drawing.refuse(cause, part="keypoints" if kind == "point" else "objects")
    drawing.points = points
    drawing.voids = tuple(voids)
    return drawing


def _object(shape: _WrittenShape, name: str, kind: str, size: Size | None) -> Shape | None:
    """Return the object of a shape, or None if it is of a kind that no task holds."""
    points = shape.points
    if kind == "rectangle" and len(points) == 2:
        return drawings.box(name, points[0] + points[1])
    flat = [number for point in points for number in point]
    if kind == "polygon":
        return drawings.polygon(name, flat)
    if kind == "rectangle" or kind in _TURNED_BOXES:
        _require_points(shape, 4)
        drawings.require_finite(flat)
        is_upright = len(set(flat[0::2])) <= 2 and len(set(flat[1::2])) <= 2
        return Shape(name, flat, is_turned=kind in _TURNED_BOXES or not is_upright)
    if kind == "circle":
        _require_points(shape, 2)
        radius = math.dist(*points)
        return drawings.ellipse(name, points[0], (radius, radius))
    if kind == "mask":
        _require_points(shape, 2)
        png = base64.b64decode(shape.mask or "")
        patch = decode_image(png, read_header(png, "its mask"), "its mask", channels=1)[..., 0] > 0
        return drawings.painted(name, patch, (round(min(flat[0::2])), round(min(flat[1::2]))), size)
    return None


def _require_points(shape: _WrittenShape, count: int) -> None:
    if len(shape.points) != count:
        raise ValueError(f"it has {len(shape.points)} points. Draw it again")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe one labelme file, or a folder with some."""
    if listing.store.is_file(path):
        if path.suffix.lower() != ".json" or not _fits(path, listing.store):
            return None
        return Config(path, path.parent, {"format": "labelme", "train": path.name}, listing, any_split=True)

    def is_labelled(entry: str) -> bool:
        return any(_has_files(top, listing) for top in _label_trees(path / entry, listing))

    in_images = image_folders(path, listing)
    named = splits_by_name(listing.folders(path))
    if len(named) == 1 and _has_files(str(path), listing, depth=1):
        named = {}
    for splits in (in_images, named, {"train": ["."]}):
        if any(is_labelled(entry) for entries in splits.values() for entry in entries):
            return Config(path, path, {"format": "labelme", **splits}, listing)
    return None


def _has_files(top: str, listing: Listing, depth: int = 2) -> bool:
    """Whether the first JSON files in a folder, or in the first folders in it, are labelme's."""
    listing = listing.forgiving()
    names = sorted(name for name in listing.files(top) if name.lower().endswith(".json"))
    for name in names[:: len(names) // _FILES_SEARCHED + 1]:
        if _fits(join(top, name), listing.store):
            return True
    below = [name for name in listing.folders(top) if not is_prediction(name)][:_FOLDERS_SEARCHED]
    return depth > 1 and any(_has_files(join(top, name), listing, depth - 1) for name in below)


def _label_trees(entry: str, listing: Listing) -> list[str]:
    """Return a split's folder, and those that have a name such as `labels` in place of its `images`."""
    parts = parts_of(entry.lower())
    trees = [entry]
    for position in (len(parts) - 1, len(parts) - 2):
        if parts[position] == "images":
            trees += [
                path for name, path in parallel_folders(entry, position, listing) if is_label_folder(name)
            ]
    return trees


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    images, paths = _split_files(config, split)
    files, problems = read_files(paths, config.store)
    if images and not files and config.own_split(split) != "test":
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a labelme file, such as {images[0]}."
        )

    annotated = SplitAnnotations(problems=problems)
    orphans = []
    first_file_of: dict[str, str] = {}
    for file, image in zip(files, _images_of(config, split, files)):
        if image is None and file.has_image:
            image = _embedded_image(file)
            annotated.store = annotated.store or with_extractor(config.store, "labelme", EmbeddedImages())
        if image is None:
            orphans.append(file.path)
        elif isinstance(image, Problem):
            annotated.problems.append(image)
        elif first_file_of.setdefault(image, file.path) == file.path:
            annotated.add(image, file.path, file.drawing)
        else:
            cause = f"labels {image}, which is labelled in {first_file_of[image]} too. Keep one of the two"
            annotated.problems.append(Problem(file.path, None, cause, "labels.syntax", True, image))
    annotated = with_groups_joined(config, annotated)
    annotated.problems += orphan_problems(orphans)

    bare = set(images).difference(annotated.images)
    for image in sorted(bare):
        annotated.add(image, "", EMPTY)
    if orphans and bare:
        annotated.problems += unpaired_images(images, bare, orphans, _BESIDE, config.listing)
    annotated.names = tuple(name for name in gather_names(config, _BESIDE) if name not in _NO_CLASSES)
    return annotated


def _split_files(config: Config, split: str) -> tuple[list[str], list[str]]:
    """Return the images and the JSON files of a split."""
    images = []
    paths = []
    for entry in map(str, config.entries(split)):
        if config.store.is_file(entry):
            paths.append(entry)
        elif config.store.is_folder(entry):
            images += config.listing.images(entry)
            walks = (config.listing.walk(top) for top in _label_trees(entry, config.listing))
            paths += sorted(path for path in itertools.chain(*walks) if path.lower().endswith(".json"))
        else:
            raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, which does not exist.")
    return images, list(dict.fromkeys(paths))


def _images_of(config: Config, split: str, files: list[LabelmeFile]) -> list[str | Problem | None]:
    """Return each file's image, why that is in doubt, or None if it has none.

    Files are often moved or renamed, which leaves their `imagePath` behind, so their own names are tried too.
    """
    files_in = defaultdict(list)
    for file in files:
        files_in[folder_of(file.path)].append(file)
    with_own_file = {file.path.rpartition(".")[0] for file in files}
    image_of: dict[str, str | Problem | None] = {}
    for folder, own in files_in.items():
        finder = ImageFinder(config, own[0].path, _image_folders(config, split, folder))
        by_path = finder.find([file.image_path or stem_of(file.path) for file in own])
        stems = [stem_of(file.path) for file in own]
        by_name = by_path
        if any(isinstance(image, Problem) or stem_of(image) != stem for image, stem in zip(by_path, stems)):
            by_name = finder.find(stems)
        for file, named, namesake in zip(own, by_path, by_name):
            image = _choose(file, named, namesake, with_own_file)
            is_ambiguous = image is None and stem_of(file.path) in finder.ambiguous and not file.has_image
            if is_ambiguous and isinstance(namesake, Problem):
                image = replace(namesake, file=file.path)
            image_of[file.path] = image
    return [image_of[file.path] for file in files]


def _image_folders(config: Config, split: str, label_folder: str) -> list[str]:
    """Return the folder of images that a folder of labelme files mirrors, or else that folder itself."""
    for entry in config.entries(split):
        for tree in _label_trees(entry, config.listing)[1:]:
            if is_within(label_folder, tree):
                return [entry / relative(label_folder, tree)]
    return [label_folder]


def _choose(
    file: LabelmeFile, named: str | Problem, namesake: str | Problem, with_own_file: set[str]
) -> str | Problem | None:
    """Choose between the image that a file names and the one that it is named after."""
    folder = folder_of(file.path)
    if named == namesake and isinstance(named, str) and folder_of(named) == folder:
        return named
    is_as_written = named == absolute(file.image_path, folder)
    is_beside = isinstance(namesake, str) and folder_of(namesake) == folder
    if is_as_written and is_beside and stem_of(str(named)) != stem_of(str(namesake)):
        cause = f"could label {named} or {namesake}. Make its name and its `imagePath` both fit one image"
        return Problem(file.path, None, cause, "files.stray_label", True, str(namesake))
    if is_as_written or is_beside:
        return named if is_as_written else namesake
    for image in (namesake, named):
        if isinstance(image, str) and image.rpartition(".")[0] not in with_own_file:
            return image
    return None


def _embedded_image(file: LabelmeFile) -> str:
    extension = os.path.splitext(file.image_path)[1] if is_image(file.image_path) else ".jpg"
    return embedded_path(file.path, "labelme", stem_of(file.path) + extension)
