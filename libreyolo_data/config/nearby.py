"""Paths that were written on another machine, and the folders on this one at which their ends are tried."""

import os
from pathlib import Path

from ..io.listing import Listing
from ..io.locations import Location, absolute, has_drive
from ..io.routing import is_on_disk

DATA_FOLDERS = ("data", "dataset", "datasets")
_FOLDERS_UP = 2  # as from a repository's cfg/datasets


def datasets_dir() -> Path:
    """Return the folder that a relative `path` is looked up in."""
    return Path(absolute(os.environ.get("LIBREYOLO_DATASETS_DIR") or "~/datasets", os.getcwd()))


def is_absolute(written: str) -> bool:
    """Whether a path starts at the top of some machine, whatever its system."""
    return written.startswith(("/", "\\", "~")) or has_drive(written)


def written_parts(written: str) -> list[str]:
    """Return the names in a path of any system, without the drive and the steps up that it starts with."""
    parts = written.replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..", "~") and not part.endswith(":")]


def near_folders(folder: Location, listing: Listing) -> list[Location]:
    """Return `folder`, those just above it, the working directory, and the folders such as `data` in these.

    What lies in an archive or at a URL means the files that came with it, and no namesake on this machine.
    """
    folders = [folder, *list(folder.parents)[:_FOLDERS_UP]]
    if is_on_disk(folder, listing.store):
        folders.append(Location(os.getcwd()))
    else:
        folders = [each for each in folders if not is_on_disk(each, listing.store)]
    inner = [
        each / name for each in folders for name in listing.folders(each) if name.lower() in DATA_FOLDERS
    ]
    return list(dict.fromkeys(folders + inner))


def near_tails(written: str, folder: Location, listing: Listing) -> list[Location]:
    """Return the files and folders near `folder` that the end of a `written` path names, each once."""
    parts = written_parts(written)
    found: dict[str, Location] = {}  # by real path
    for near in near_folders(folder, listing):
        names = {*listing.folders(near), *listing.files(near)}
        for start, part in enumerate(parts):
            tail = near / "/".join(parts[start:])
            if part in names and (listing.store.is_folder(tail) or listing.store.is_file(tail)):
                found.setdefault(listing.store.real_path(tail), tail)
    return list(found.values())
