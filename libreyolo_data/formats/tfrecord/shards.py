"""Finding TFRecord files, and the other shards of their sets."""

import glob
import re

from ...config import Config
from ...errors import DatasetNotFoundError
from ...io.listing import Listing
from ...io.locations import Location, join
from ..common.record_names import is_record_file

_SHARD_NUMBER = re.compile(r"-(?P<number>\d+)-of-(?P<count>\d+)")
_SEARCH_DEPTH = 4  # TFDS keeps its shards in <name>/<config>/<version>
_MANY_FILES = 100  # a folder with this many other files is not searched further
_FOLDERS_TO_SEARCH = 20


def without_shard_number(name: str) -> str:
    """Return what the names of all shards of a set have in common."""
    return _SHARD_NUMBER.sub("", name)


def find_record_files(folder: str, listing: Listing, depth: int = _SEARCH_DEPTH) -> list[str]:
    """Return the TFRecords in a folder or, if it has none, those in the folders below it."""
    names = listing.files(folder)
    found = sorted(join(folder, name) for name in names if is_record_file(name))
    if found or depth == 0 or len(names) >= _MANY_FILES:
        return found
    for name in listing.folders(folder)[:_FOLDERS_TO_SEARCH]:
        found += find_record_files(join(folder, name), listing, depth - 1)
    return found


def split_shards(config: Config, split: str) -> list[Location]:
    """Return the split's files, each once. A shard brings its whole set, and a missing one is an error."""
    shards: dict[Location, None] = {}  # a set that keeps its order
    for entry in config.entries(split):
        found = _files_of_entry(config, str(entry))
        if not found:
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, where there is no TFRecord."
            )
        for path in map(Location, found):
            if path not in shards:
                shards.update(dict.fromkeys(_whole_set(config, path)))
    return list(shards)


def _files_of_entry(config: Config, entry: str) -> list[str]:
    """Return the files that a folder, a file name or a pattern stands for."""
    if config.store.is_folder(entry):
        return find_record_files(entry, config.listing)
    # Only stars are wildcards, and several in a row mean no more than one.
    literal_parts = re.split(r"\*+", entry)
    pattern = "*".join(glob.escape(part) for part in literal_parts)
    return sorted(config.store.match(pattern))


def _whole_set(config: Config, path: Location) -> list[Location]:
    """Return all shards of the set that `path` belongs to, or only `path` if it is no shard."""
    match = _SHARD_NUMBER.search(path.name)
    if match is None:
        return [path]
    digits = len(match["number"])
    count = int(match["count"])

    def shard(number: int) -> Location:
        return path.parent / _SHARD_NUMBER.sub(rf"-{number:0{digits}}-of-\g<count>", path.name)

    def exists(number: int) -> bool:
        return config.store.is_file(str(shard(number)))

    counts_from_one = exists(count) and not exists(0)
    first = 1 if counts_from_one else 0
    numbers = range(first, first + count)
    for number in numbers:
        if not exists(number):
            raise DatasetNotFoundError(f"{config.source}: the shard {shard(number)} is missing.")
    return [shard(number) for number in numbers]
