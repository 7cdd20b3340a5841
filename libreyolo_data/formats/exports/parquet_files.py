"""Finding the parquet files of each split, by the names of their folders and shards."""

import fnmatch
import glob
import os
import re

from ...config import Config, splits_by_name
from ...errors import ConfigError, DatasetNotFoundError
from ...io.listing import Listing
from ...io.locations import Location, join, name_of, relative

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)")
_DEPTH = 2  # as in <subset>/<split>/0000.parquet
_FOLDERS_SEARCHED = 8
_SCHEMA_BYTES = 1 << 16
_BYTES_COLUMN = b"\x05bytes"  # the name of an image's field, after its length


def is_parquet(name: str) -> bool:
    """Whether a file is named like a parquet file."""
    return name.lower().endswith(".parquet")


def describe_folder(path: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the splits of the parquet files with images in or below a folder."""
    entries = []
    for folder in _folders_with_images(str(path), listing.forgiving(), _DEPTH):
        names = filter(is_parquet, listing.files(folder))
        entries += [relative(join(folder, whole_set(name)), path) for name in names]
    entries = sorted(set(entries))
    subsets = sorted({_subset(entry) for entry in entries})
    if len(subsets) > 1:
        listed = ", ".join(str(path / subset) for subset in subsets)
        raise ConfigError(f"{path} holds several sets of parquet files. Pass the one you mean: {listed}.")
    splits = splits_by_name(entries)
    return splits or ({"train": entries} if entries else {})


def whole_set(name: str) -> str:
    """Return the pattern of all the shards that one belongs with, or else its own name."""
    shard = _SHARD.fullmatch(name)
    return f"{shard[1]}-*-of-{shard[3]}*{Location(name).suffix}" if shard else name


def _subset(entry: str) -> str:
    return "/".join(folder for folder in Location(entry).parts[:-1] if not splits_by_name([folder]))


def _folders_with_images(folder: str, listing: Listing, depth: int) -> list[str]:
    names = [name for name in listing.files(folder) if is_parquet(name)]
    found = [folder] if names and _has_images(join(folder, min(names)), listing) else []
    inner = listing.folders(folder)
    if len(inner) > _FOLDERS_SEARCHED:
        inner = [name for name in inner if name == "data" or splits_by_name([name])]
    for name in inner if depth else ():
        if name.lower() not in ("images", "labels"):
            found += _folders_with_images(join(folder, name), listing, depth - 1)
    return found


def _has_images(path: str, listing: Listing) -> bool:
    """Whether a file's footer lists an image column. A table that lies in another dataset needs no pyarrow."""
    with listing.store.open(path) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(end - 8, 0))
        tail = file.read(8)
        if not tail.endswith(b"PAR1"):
            return bool(_SHARD.fullmatch(name_of(path)))  # reading it says what is wrong
        length = int.from_bytes(tail[:4], "little")
        file.seek(max(end - 8 - length, 0))
        return _BYTES_COLUMN in file.read(min(length, _SCHEMA_BYTES))


def split_files(config: Config, split: str) -> list[str]:
    """Return the files of a split, whose entries are files, folders or patterns."""
    files = []
    for entry in config.entries(split):
        found = _entry_files(config, entry, config.own_split(split))
        if not found:
            raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, where no parquet file is.")
        if not config.store.is_file(entry):
            _check_shards(found)
        files += found
    return files


def _entry_files(config: Config, entry: Location, split: str) -> list[str]:
    if config.store.is_file(entry):
        return [str(entry)]
    if config.store.is_folder(entry):
        names = sorted(relative(path, entry) for path in config.listing.walk(entry) if is_parquet(path))
        splits = splits_by_name(names)
        return [str(entry / name) for name in (splits.get(split, []) if len(splits) > 1 else names)]
    pattern = "*".join(map(glob.escape, entry.name.split("*")))
    names = fnmatch.filter(config.listing.files(entry.parent), pattern)
    return [str(entry.parent / name) for name in sorted(names) if is_parquet(name)]


def _check_shards(files: list[str]) -> None:
    sets: dict[tuple[str, int], set[int]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        sets.setdefault((shard[1], int(shard[3])), set()).add(int(shard[2]))
    for (start, count), present in sets.items():
        if len(present) < count:
            raise DatasetNotFoundError(
                f"{start}: only {len(present)} of its {count} shards are there. Fetch the others, or list the "
                "files to use in a YAML with `format: parquet`."
            )
