"""Ultralytics' NDJSON export: a line about the dataset, and then one for each image, with YOLO's rows in it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from ...config import Config, ImageFinder, numbered_names, splits_by_name, usual_split
from ...config.description import MAX_CLASSES, SPLITS
from ...errors import ConfigError, DataError, EmptySplitError, LabelError, Problem
from ...io.listing import Listing
from ...io.locations import Location, absolute
from ...io.routing import place_of_url
from ...io.text import numbered_lines, read_text
from ...io.urls import is_url
from ...reading.dense_codecs import DepthCodec
from ...structures import maps
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema
from ..finding.label_sources import LabelSource, has_extension, starts_with
from ..labels.skeleton import read_skeleton
from ..masks import map_index, painted_from_outlines
from .reader import row_kind
from .row_kinds import guess_keypoint_shape
from .rows import LabelChunk, parse_chunks

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify", "depth")
_SOURCE = LabelSource(
    "ndjson", has_extension(".ndjson"), starts_with(re.compile(rb'"type"\s*:\s*"dataset"|"class_names"'))
)
# The keys of an image's `annotations` that each task reads, the likeliest first.
_KEYS_OF_TASK = {
    "detect": ("boxes", "bboxes", "segments", "pose", "obb"),
    "segment": ("segments", "obb", "boxes", "bboxes"),
    "pose": ("pose",),
    "obb": ("obb", "segments", "boxes", "bboxes"),
    "semantic": ("segments", "obb", "boxes", "bboxes"),
    "classify": ("classification",),
    "depth": (),
}
_DATASET_KEYS = ("task", "kpt_shape", "flip_idx", "kpt_names", "depth_scale", "channels")
_MILLIMETRES = 1000  # Ultralytics' default `depth_scale`
_AS_ROWS = bytes.maketrans(b"],[", b"\n  ")  # turns a JSON list of lists into lines of fields
_HAS_VALUE = re.compile(rb"[^\s\[\],]")
_WHOLE_IMAGE = b" 0.5 0.5 1 1"
_IMAGES_PER_CHUNK = 2000


class _Depth(Struct):
    url: str


class _Image(Struct, gc=False):
    file: str
    split: str
    url: str | None = None
    annotations: dict[str, Raw] | None = None
    depth: _Depth | None = None
    line: int = 0


@dataclass(eq=False)
class _Export:
    """One file."""

    path: Location
    keys: dict[str, Any]  # those of its first line, as a YAML would have them
    folder: Location  # where its images may lie
    images: list[_Image] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # the lines that are of no split


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe an export, or a folder with one."""

    def splits_in(file: str) -> list[str]:
        try:
            splits = {image.split for image in _export(Location(file), listing).images}
        except DataError:
            return []  # raised when it is read
        return [split for split in SPLITS if split in splits]

    config = _SOURCE.recognise(path, listing, splits_in)
    return config and replace(config, any_split=False)  # each line names its own split


def tasks(config: Config, split: str) -> list[str]:
    """Return the task that the export declares."""
    return [_described(config, _export_of(config, split)).get("task", str, "detect").lower()]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    export = _export_of(config, split)
    config = _described(config, export)
    problems = list(export.problems)
    listed = [image for image in export.images if image.split == config.own_split(split)]
    if not listed:
        raise EmptySplitError(f"{export.path} has no image of the split `{split}`.")
    if task == "classify":
        listed = _with_a_class(export, listed, problems)
    images, files = _find_images(config, export, listed, problems)
    if task == "depth":
        return _depth_index(config, export, images, files, problems)

    texts = _rows_of(export, images, task, problems)
    if task == "classify":
        texts = [text.strip() + _WHOLE_IMAGE for text in texts]
    index = _objects_index(config, export, images, files, texts, task)
    index = index.replace(problems=(*problems, *index.problems))
    return painted_from_outlines(index) if task == "semantic" else index


def _export_of(config: Config, split: str) -> _Export:
    files = _SOURCE.of_split(config, split)
    if len(files) > 1:
        raise ConfigError(f"{config.source} holds {', '.join(files)}. Pass the one you mean.")
    return _export(Location(files[0]), config.listing)


def _export(path: Location, listing: Listing) -> _Export:
    return listing.parsed((_Export, path), lambda: _parse(path, listing))


def _parse(path: Location, listing: Listing) -> _Export:
    (number, first), *lines = numbered_lines(read_text(path, store=listing.store)) or [(1, "")]
    try:
        header = msgspec.json.decode(first, type=dict[str, Any])
        names = msgspec.convert(
            header.get("class_names") or {},
            dict[Annotated[int, Meta(ge=0, lt=MAX_CLASSES)], str | int] | list[str | int],
            strict=False,
            str_keys=True,
        )
    except (msgspec.MsgspecError, RecursionError) as error:
        raise LabelError(
            f"{path}:{number}: expected the dataset's line, with its `class_names`. {error}."
        ) from None
    if "file" in header:
        raise LabelError(
            f"{path}:{number}: expected the dataset's line, with its `class_names`, before the images'."
        )

    keys = {key: header[key] for key in _DATASET_KEYS if header.get(key) is not None}
    by_id = names if isinstance(names, dict) else dict(enumerate(names))
    if by_id:
        keys["names"] = [
            str(by_id.get(label, name)) for label, name in enumerate(numbered_names(max(by_id) + 1))
        ]
    folder = path.parent
    if isinstance(header.get("path"), str) and not is_url(header["path"]):
        folder = absolute(header["path"], folder)
    export = _Export(path, keys, folder)
    decoder = msgspec.json.Decoder(_Image)
    for number, text in lines:
        try:
            image = decoder.decode(text)
            image.split = usual_split(image.split)
            if image.split not in SPLITS:
                raise ValueError(f"its split is {image.split[:40]!r}, and not train, val or test")
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            cause = f"not the line of an image: {error}"
            export.problems.append(Problem(str(path), number, cause, "labels.syntax", fatal=True))
        else:
            image.line = number
            export.images.append(image)
    return export


def _described(config: Config, export: _Export) -> Config:
    """Return `config` with the keys of the export's first line. Its rows number the classes as that line does."""
    own_names = export.keys.get("names")
    if own_names and config.listed_names and list(config.listed_names) != own_names:
        raise ConfigError(
            f"{config.source}: `names` differs from the `class_names` of {export.path}. Remove it."
        )
    return replace(config, keys={**export.keys, **config.keys})


def _with_a_class(export: _Export, images: list[_Image], problems: list[Problem]) -> list[_Image]:
    labelled = [image for image in images if _HAS_VALUE.search(_written(image, "classification"))]
    if len(labelled) < len(images):
        cause = f"{len(images) - len(labelled):,} images have no class, so they are left out"
        problems.append(Problem(str(export.path), None, cause, "files.unused_images"))
    return labelled


def _written(image: _Image, key: str) -> bytes:
    """Return the JSON under one key of an image's `annotations`, or nothing."""
    text = bytes((image.annotations or {}).get(key, b""))
    return b"" if text == b"null" else text


def _find_images(
    config: Config, export: _Export, listed: list[_Image], problems: list[Problem]
) -> tuple[list[_Image], Files]:
    """Return those of the images that lie beside the export or have a URL, and where each is."""
    name_counts = Counter(image.file for image in listed)
    images = []
    paths = []
    titles = []
    for image, local in zip(listed, _local_images(config, export, listed)):
        is_local = isinstance(local, str) and name_counts[image.file] == 1
        if not is_local and image.url and is_url(image.url):
            path, title = place_of_url(image.url, f"image-{image.line}", config.store)
        elif isinstance(local, Problem):
            problems.append(local)
            continue
        else:
            path, title = local, ""
        images.append(image)
        paths.append(path)
        titles.append(title)
    path_counts = Counter(paths)
    for image, path, title in zip(images, paths, titles):
        if path_counts[path] > 1:  # each line would train on the other's objects as background
            cause = f"{title or path} has several lines. Keep one"
            problems.append(
                Problem(str(export.path), image.line, cause, "labels.syntax", True, title or path)
            )
    return images, Files(Strings(paths), titles=Strings(titles) if any(titles) else None, store=config.store)


def _local_images(config: Config, export: _Export, listed: list[_Image]) -> list[str | Problem]:
    """Look in the split's own folder. An export lands among strangers, so a URL wins over a namesake elsewhere."""
    split = listed[0].split if listed else ""
    names = [image.file for image in listed]
    lines = [image.line for image in listed]
    listing = config.listing.forgiving()
    starts = dict.fromkeys([export.folder, export.path.parent])
    own = []
    for parent in (start / inner for start in starts for inner in ("images", ".")):
        for name in splits_by_name(listing.folders(parent)).get(split, []):
            own += [parent / name / "images", parent / name]
    folders = [folder for folder in own if listing.image_names(folder)][:1]
    in_other_splits = {image.file: image for image in export.images if image.split != split}
    if not folders and in_other_splits.keys().isdisjoint(names):
        shared = [start / folder for start in starts for folder in ("images", ".")]
        folders = [folder for folder in shared if listing.files(folder).issuperset(names)][:1]
    if not folders and all(image.url and is_url(image.url) for image in listed):
        return [Problem(str(export.path), line, "is at its URL") for line in lines]
    found = ImageFinder(config, export.path, folders, is_confined=bool(folders)).find(names, lines)
    for row, image in enumerate([] if folders else listed):
        twin = in_other_splits.get(image.file, image)
        if twin.annotations != image.annotations:
            cause = f"line {twin.line} names {image.file!r} too, with other labels. Put its image in images/{split}"
            found[row] = Problem(str(export.path), image.line, cause, "files.missing_image", True, image.file)
    return found


def _rows_of(export: _Export, images: list[_Image], task: str, problems: list[Problem]) -> list[bytes]:
    """Return each image's rows as the text of a YOLO label file, and report the keys that are not read."""
    texts = []
    unread: Counter[str] = Counter()
    for image in images:
        filled = [key for key in image.annotations or () if _HAS_VALUE.search(_written(image, key))]
        # Ultralytics reads an image's first key, whatever it is called.
        others = [key for key in filled if key != "classification" and task != "classify"]
        chosen = next((key for key in _KEYS_OF_TASK[task] if key in filled), next(iter(others), ""))
        unread.update(key for key in filled if key != chosen)
        texts.append(_written(image, chosen).translate(_AS_ROWS))
    for key, count in unread.items():
        cause = f"{task} does not read the `{key}` of {count:,} images"
        problems.append(Problem(str(export.path), None, cause, "labels.unread"))
    return texts


def _objects_index(
    config: Config, export: _Export, images: list[_Image], files: Files, texts: list[bytes], task: str
) -> Index:
    starts = range(0, max(len(texts), 1), _IMAGES_PER_CHUNK)
    chunks = (LabelChunk(start, texts[start : start + _IMAGES_PER_CHUNK]) for start in starts)
    if "kpt_shape" not in config.keys and config.keys.get("task") == "pose":
        shape = guess_keypoint_shape(LabelChunk(0, texts[:_IMAGES_PER_CHUNK]).rows)
        if shape is None:
            raise ConfigError(
                f'{export.path}: its first line needs `kpt_shape`, as in `"kpt_shape": [17, 3]`.'
            )
        config = replace(config, keys={**config.keys, "kpt_shape": shape})
    label_files = [str(export.path)] * len(images)
    parsed = parse_chunks(chunks, label_files, files.paths, row_kind(config, task), files.store)

    # All rows of an image stand on its one line.
    lines = np.array([image.line for image in images], np.int32)
    objects = parsed.objects.holding(parsed.objects.values.replace(lines=lines[parsed.objects.owners]))
    row_of = {path: row for row, path in enumerate(files.paths)} if parsed.problems else {}
    problems = []
    for problem in parsed.problems:
        row = row_of[str(problem.image)]
        cause = problem.cause if task != "classify" else "classify needs one class id under `classification`"
        problems.append(replace(problem, line=images[row].line, cause=cause, image=files.name(row)))
    skeleton = read_skeleton(config) if task == "pose" else None
    schema = Schema(task, config.names or _numbered_classes(export), skeleton)
    return Index(files, objects, Strings(label_files), schema, tuple(problems))


def _numbered_classes(export: _Export) -> tuple[str, ...]:
    """Return names for the ids up to the highest in any split."""
    lists = (_written(image, key) for image in export.images for key in image.annotations or ())
    ids = (int(label) for text in lists for label in re.findall(rb"\[\s*(\d{1,9})\s*[,\]]", text))
    return numbered_names(min(max(ids, default=0) + 1, MAX_CLASSES))


def _depth_index(
    config: Config, export: _Export, images: list[_Image], files: Files, problems: list[Problem]
) -> Index:
    places = []
    for row, image in enumerate(images):
        if image.depth and is_url(image.depth.url):
            places.append(place_of_url(image.depth.url, f"depth-{image.line}", config.store))
        else:
            places.append(("", ""))
            cause = "has no URL under `depth`"
            problems.append(
                Problem(str(export.path), image.line, cause, "targets.missing", True, files.name(row))
            )
    paths = Strings(path for path, _ in places)
    targets = Files(paths, titles=Strings(title for _, title in places), store=config.store)
    scale = config.get("depth_scale", Annotated[float, Meta(gt=0, le=1e30)], _MILLIMETRES)
    index = map_index(
        files, targets, Schema("depth", ("depth",), maps=(maps.Depth(),)), DepthCodec(scale), problems
    )
    return index.replace(label_files=targets.names)
