"""Finding COCO JSON files in a folder or a description, and the images that each describes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...config import Config, splits_by_name
from ...config.image_finder import ImageFinder
from ...errors import ConfigError, DataError, DatasetNotFoundError, Problem
from ...io.file_names import may_be_image
from ...io.listing import Listing
from ...io.locations import Location, relative
from ...io.stores import ByteStore
from ...io.urls import is_url
from ...structures.index import Files
from ...structures.prefetch import headers_ahead
from ..finding.pairing import per_split
from ..writing import REGIONS_FILE
from .structure import Coco, FileBytes, ImageRecord, map_file, name_in_url, read_json

_STRING_VALUE = rb'\s*:\s*("(?:[^"\\]|\\.){0,4096}")'
_FILE_NAME = re.compile(b'"file_name"' + _STRING_VALUE)
_URL = re.compile(b'"coco_url"' + _STRING_VALUE)
_NAMES_TO_LOOK_AT = 20
_USUAL_JSON_NAME = re.compile(r"^instances_|_annotations\.coco\.json$|^(train|val|valid)\.json$")
_KEY_BY_PREFIX = {"person_keypoints": "pose_annotations", "panoptic": "panoptic_annotations"}
_PREFIXES_WITHOUT_OBJECTS = ("captions", "image_info", "images_info", "stuff")


def annotations_key(config: Config, task: str) -> str:
    """Return the key that names the JSON files of `task`, which may have files of its own."""
    own_key = f"{task}_annotations"
    return own_key if own_key in config.keys else "annotations"


def json_of(config: Config, split: str, task: str = "") -> Location:
    """Return the JSON file that the description names for a split."""
    key = annotations_key(config, task)
    is_per_split = isinstance(config.keys.get(key), dict)
    if key not in config.keys or (not is_per_split and len(config.splits) > 1):
        raise ConfigError(f"{config.source}: `{key}` must name one JSON per split, as in `train: a.json`.")
    return config.locate(per_split(config, key, split) or "")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a JSON file, or a folder with some in itself, in `annotations` or in its split folders."""
    if not listing.store.is_file(path):
        files = _jsons_in(path, listing)
        if not files:
            return None
        return Config(path, path, _keys_for(files, path, listing), listing)

    if path.suffix.lower() != ".json":
        return None
    root = path.parent
    if root.name.lower() == "annotations":
        root = root.parent
    keys = _keys_for([path], root, listing)
    if path.name.startswith("instances_") and listing.store.is_file(
        root / REGIONS_FILE
    ):  # as `convert` wrote it
        keys["unlabelled_regions"] = REGIONS_FILE
    return Config(path, root, keys, listing, any_split=True)


def _jsons_in(root: Location, listing: Listing) -> list[Location]:
    """Return the COCO files of a dataset's folder."""
    folders = [root]
    for name in listing.folders(root):
        if name.lower() == "annotations" or splits_by_name([name]):
            folders.append(root / name)
    files = []
    for folder in folders:
        names = sorted(name for name in listing.files(folder) if name.lower().endswith(".json"))
        # A JSON that is named like an image beside it labels only that image.
        stems = {name.rpartition(".")[0] for name in listing.image_names(folder)} if names else ()
        names = [
            name for name in names if name.rpartition(".")[0] not in stems or _USUAL_JSON_NAME.search(name)
        ]
        files += [folder / name for name in names if not name.startswith(_PREFIXES_WITHOUT_OBJECTS)]

    with_images = {file for file in files if _first_image_names(file, listing.store)}
    if not with_images:
        return []
    # Beside others, a file that is named like a split's annotations must not vanish for being empty.
    return [file for file in files if file in with_images or _USUAL_JSON_NAME.search(file.name)]


def _keys_for(files: list[Location], root: Location, listing: Listing) -> dict[str, Any]:
    """Return the keys that a dataset YAML would have for these JSON files."""
    keys: dict[str, Any] = {}
    splits = []
    for file in files:
        entry = relative(file, root)
        split = _split_of(entry, file.parent.name)
        splits.append(split)
        key = _key_by_name(file.name) if len(files) > 1 else "annotations"
        entries = keys.setdefault(key, {})
        if split in entries:
            raise ConfigError(
                f"{root} holds both {entries[split]} and {entry} for `{split}`. Pass the one you mean."
            )
        entries[split] = entry
        image_folder = _image_folder(file, root, listing)
        if image_folder and not _is_another_splits(image_folder, file, files, root, listing):
            keys.setdefault(split, str(image_folder))
        png_folder = str(file.parent / file.stem)
        if listing.store.is_folder(png_folder):
            keys.setdefault("panoptic_dir", {})[split] = png_folder
    for split in splits:
        # A split whose images were not found stays, so that reading it names the file's own fault.
        keys.setdefault(split, ".")
    # With only keypoint or panoptic files, the last kind of them stands for the dataset.
    keys.setdefault("annotations", keys[key])
    return keys


def _split_of(entry: str, folder_name: str) -> str:
    splits = splits_by_name([entry]) or splits_by_name([folder_name])
    return next(iter(splits), "train")


def _is_another_splits(
    folder: Location, file: Location, files: list[Location], root: Location, listing: Listing
) -> bool:
    """Whether the images that `file` seems to name in `folder` are namesakes, which that split labels otherwise."""
    split_of = {each: _split_of(relative(each, root), each.parent.name) for each in files}
    named_for = set(splits_by_name([relative(folder, root)])) - {split_of[file]}
    owners = [each for each in files if split_of[each] in named_for]
    names = [msgspec.json.encode(name) for name in _first_image_names(file, listing.store)] if owners else []
    rivals = [
        owner for owner in owners if any(map_file(owner, listing.store).find(name) >= 0 for name in names)
    ]
    try:
        return any(_label_otherwise(file, rival, listing.store) for rival in rivals)
    except DataError:
        return False  # raised when that split is opened


def _label_otherwise(first: str, second: str, store: ByteStore) -> bool:
    """Whether two files give other boxes to most of the images that both name."""
    own = _boxes_by_name(first, store)
    other = _boxes_by_name(second, store)
    shared = own.keys() & other.keys()
    return 2 * sum(own[name] != other[name] for name in shared) > len(shared)


def _boxes_by_name(path: str, store: ByteStore) -> dict[str, set[tuple[float, ...] | None]]:
    coco = read_json(path, Coco, store)
    boxes_of_id = defaultdict(set)
    for annotation in coco.annotations:
        boxes_of_id[annotation.image_id].add(annotation.bbox)
    return {image.file_name: boxes_of_id[image.id] for image in coco.images}


def _key_by_name(file_name: str) -> str:
    for prefix, key in _KEY_BY_PREFIX.items():
        if file_name.startswith(prefix):
            return key
    return "annotations"


def _image_folder(path: Location, root: Location, listing: Listing) -> Location | None:
    """Return the folder that the JSON's file names start from: its own, or the best named of those near it."""
    near = [root]
    for parent in (root, root / "images"):
        near += [parent / name for name in listing.folders(parent)]
    near.sort(key=lambda folder: not path.stem.endswith(folder.name))
    folders = [path.parent, *near]

    names = _first_image_names(path, listing.store)
    for folder in folders:
        if any(listing.store.is_file(folder / name) for name in names if not is_url(name)):
            return folder
    # The names are of another machine. A split's own folder comes before those that hold every split.
    config = Config(root, root, {}, listing)
    for folder in sorted(dict.fromkeys(folders), key=lambda folder: folder in (root, root / "images")):
        if any(isinstance(image, str) for image in image_finder(config, path, folder).find(names)):
            return folder
    return None


def _first_image_names(path: Location, store: ByteStore) -> list[str]:
    """Return a few of the images that a JSON names, without parsing it."""
    data = map_file(path, store)
    names = _first_values(_FILE_NAME, data)
    if not names:
        names = [name_in_url(url) for url in _first_values(_URL, data)]
    return [name.replace("\\", "/") for name in names if may_be_image(name) or "." not in name]


def _first_values(pattern: re.Pattern[bytes], data: FileBytes) -> list[str]:
    matches = itertools.islice(pattern.finditer(data), _NAMES_TO_LOOK_AT)
    try:
        return [msgspec.json.decode(match[1]) for match in matches]
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []


class Images(NamedTuple):
    """The N images of a file, in its order."""

    paths: list[str]
    sizes: NDArray[np.int32]  # (N, 2) width and height; 0 where they cannot be found out


def image_finder(config: Config, json_path: Location, folder: Location) -> ImageFinder:
    """Return what finds a file's images in `folder`. LVIS names those of the folder beside it too."""
    return ImageFinder(config, json_path, [folder], is_confined=True, starts=[folder.parent])


def read_images(
    config: Config,
    records: Sequence[ImageRecord],
    json_path: Location,
    folder: Location,
    problems: list[Problem],
) -> Images:
    """Find the images that a JSON lists in `folder`, and add what is wrong with them to `problems`."""
    found = image_finder(config, json_path, folder).find([record.file_name for record in records])
    paths = [image if isinstance(image, str) else str(image.image) for image in found]
    missing = [image for image in found if isinstance(image, Problem)]
    if len(missing) == len(paths):
        raise DatasetNotFoundError(
            f"None of the images in {json_path} is in {folder}; looked for {paths[0]}. Put them there, or name "
            f"their folder in a dataset YAML, as in `train: images` with `annotations: {{train: a.json}}`."
        )
    file = str(json_path)
    problems += missing
    problems += _duplicates(records, paths, file)

    sizes = np.array([(record.width or 0, record.height or 0) for record in records]).astype(np.int32)
    unmeasured = np.flatnonzero(~sizes.all(axis=1)).tolist()
    files = Files.at([paths[row] for row in unmeasured], config.store)
    for row, number in zip(unmeasured, headers_ahead(files, range(len(unmeasured)))):
        try:
            sizes[row] = files.header(number).upright
        except DataError as error:
            cause = f"no size is given for {error}"
            problems.append(Problem(file, None, cause, "images.corrupt", True, paths[row]))
    return Images(paths, sizes)


def _duplicates(records: Sequence[ImageRecord], paths: list[str], file: str) -> list[Problem]:
    """Return a fatal problem for each image that shares its id, or that has several."""
    problems = []
    path_of_id: dict[int | str, str] = {}
    for record, path in zip(records, paths):
        if record.id not in path_of_id:
            path_of_id[record.id] = path
            continue
        first = path_of_id[record.id]
        cause = f"{first} and {path} have the same id, {record.id!r}"
        for image in dict.fromkeys([first, path]):
            problems.append(Problem(file, None, cause, "coco.duplicate_id", True, image))

    if len(set(paths)) < len(path_of_id):
        seen: set[str] = set()
        for path in path_of_id.values():
            if path in seen:  # Each entry would train on the other's objects as background.
                cause = f"{path} is listed under several ids"
                problems.append(Problem(file, None, cause, "coco.duplicate_id", True, path))
            seen.add(path)
    return problems
