"""Finding COCO JSON files in a folder, and the images that each describes."""

import itertools
import mmap
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from ...config import Config, splits_by_name
from ...errors import ConfigError
from ...io.paths import Listing, fold, is_image
from .structure import name_in_url

_VALUE = rb'\s*:\s*("(?:[^"\\]|\\.){0,4096}")'
_FILE_NAME = re.compile(b'"file_name"' + _VALUE)
_URL = re.compile(b'"coco_url"' + _VALUE)
_ANNOTATIONS = re.compile(r"^instances_|_annotations\.coco\.json$|^(train|val|valid)\.json$")
_KINDS = {"person_keypoints": "pose_annotations", "panoptic": "panoptic_annotations"}  # by how a name starts
_NOT_OBJECTS = ("captions", "image_info", "images_info", "stuff")


def _first_names(path: Path) -> list[str]:
    """Return a few of the images that a JSON names, without parsing it."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = _first_values(_FILE_NAME, data) or list(map(name_in_url, _first_values(_URL, data)))
    return [name.replace("\\", "/") for name in names if is_image(name)]


def _first_values(pattern: re.Pattern[bytes], data: mmap.mmap) -> list[str]:
    texts = [found[1] for found in itertools.islice(pattern.finditer(data), 20)]
    try:
        return list(map(msgspec.json.decode, texts))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []


def find_moved(name: str, folder: Path, listing: Listing) -> str | None:
    """Return the image in `folder` that a `file_name` ends in. Tools write the folders of their own machine."""
    parts = name.split("/")
    tails = (parts[start:] for start in range(1, len(parts)))
    paths = [os.path.join(folder, *tail) for tail in tails if ".." not in tail]
    if len(parts) == 2:  # LVIS draws one split from both of COCO's folders, which lie side by side
        paths.append(os.path.normpath(os.path.join(folder.parent, name)))
    return next(filter(listing.exists, paths), None)


def _image_folder(path: Path, root: Path, listing: Listing) -> Path | None:
    """Return the folder that the JSON's file names start from: its own, or the best named of those near it."""
    names = _first_names(path)
    near = [
        root,
        *(root / name for name in listing.folders(str(root))),
        *(root / "images" / name for name in listing.folders(str(root / "images"))),
    ]
    near.sort(key=lambda folder: not path.stem.endswith(folder.name))
    folders = [path.parent, *near]
    as_written = (folder for folder in folders if any((folder / name).is_file() for name in names))
    moved = (folder for folder in folders if any(find_moved(name, folder, listing) for name in names))
    folded = {fold(name) for name in names}
    recased = (folder for folder in folders if not folded.isdisjoint(map(fold, listing.files(str(folder)))))
    return next(itertools.chain(as_written, moved, recased), None)


def recognise(path: Path) -> Config | None:
    """Describe a JSON file, or a folder with some in itself, in `annotations` or in its split folders."""
    listing = Listing()
    if path.is_file():
        root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        files = [path] * (path.suffix.lower() == ".json")
    else:
        root, subfolders = path, listing.folders(str(path))
        folders = [
            ".",
            *(name for name in subfolders if name.lower() == "annotations" or splits_by_name([name])),
        ]
        files = [
            path / folder / name
            for folder in folders
            for name in sorted(listing.files(str(path / folder)))
            if name.lower().endswith(".json")
        ]
        files = [file for file in files if not file.name.startswith(_NOT_OBJECTS)]
        named = list(filter(_first_names, files))
        # Beside others, a file called as a split's annotations are must not vanish for being empty.
        files = [file for file in files if file in named or (named and _ANNOTATIONS.search(file.name))]
    if not files:
        return None
    keys: dict[str, Any] = {}
    without_images = []
    for file in files:
        name = str(file.relative_to(root))
        split = next(iter(splits_by_name([name]) or splits_by_name([file.parent.name])), "train")
        key = next(
            (key for start, key in _KINDS.items() if file.name.startswith(start) and len(files) > 1),
            "annotations",
        )
        if keys.setdefault(key, {}).setdefault(split, name) != name:
            raise ConfigError(
                f"{path} holds both {keys[key][split]} and {name} for `{split}`. Pass the one you mean."
            )
        if folder := _image_folder(file, root, listing):
            keys.setdefault(split, str(folder))
        else:
            without_images.append(split)
        if file.with_suffix("").is_dir():
            keys.setdefault("panoptic_dir", {})[split] = str(file.with_suffix(""))
    for split in without_images:
        keys.setdefault(split, ".")  # so that reading the split names the file's own fault
    keys.setdefault("annotations", keys[key])
    return Config(path, root, keys, listing, any_split=path.is_file())
