"""Finding COCO JSON files in a folder, and the images that each describes."""

import mmap
import re
from pathlib import Path
from typing import Any

import msgspec

from ..config import Config, splits_by_name
from ..errors import ConfigError
from ..paths import Listing, is_image

_FILE_NAME = re.compile(rb'"file_name"\s*:\s*("(?:[^"\\]|\\.){0,4096}")')
_ANNOTATIONS = re.compile(r"^instances_|_annotations\.coco\.json$|^(train|val|valid)\.json$")
_KINDS = {"person_keypoints": "pose_annotations", "panoptic": "panoptic_annotations"}  # by how a name starts
_NOT_OBJECTS = ("captions", "image_info", "images_info", "stuff")


def _first_names(path: Path) -> list[str]:
    """Return a few of the images that a JSON names, without parsing it."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        texts, at = list[bytes](), 0
        while len(texts) < 20 and (found := _FILE_NAME.search(data, at)):
            texts, at = [*texts, found[1]], found.end()
        del found
    try:
        return [name.replace("\\", "/") for name in map(msgspec.json.decode, texts) if is_image(name)]
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []


def _image_folder(path: Path, root: Path, listing: Listing) -> Path | None:
    """Return the folder that the JSON's file names start from: its own, or the best named of those near it."""
    names = _first_names(path)
    near = [
        root,
        *(root / name for name in listing.folders(str(root))),
        *(root / "images" / name for name in listing.folders(str(root / "images"))),
    ]
    near.sort(key=lambda folder: not path.stem.endswith(folder.name))
    return next(
        (folder for folder in (path.parent, *near) if any((folder / name).is_file() for name in names)), None
    )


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
        elif path.is_dir() and not _first_names(file):
            keys.setdefault(split, ".")  # so that reading the split names the file's own fault
        if file.with_suffix("").is_dir():
            keys.setdefault("panoptic_dir", {})[split] = str(file.with_suffix(""))
    if path.is_file():  # so that its own faults are found first
        keys.setdefault(split, ".")
    keys.setdefault("annotations", keys[key])
    return Config(path, root, keys, listing, any_split=path.is_file())
