"""Finding the parquet files of each split, by the dataset's card or the names of their folders and shards."""

import os
from dataclasses import replace

from ....config import Config, splits_by_name
from ....errors import ConfigError
from ....io.listing import Listing
from ....io.locations import Location, relative
from ....io.stores import ByteStore
from ...finding.label_sources import LabelSource, has_extension, set_name
from .card import SPLIT_NAMES, splits_in_card

_SCHEMA_BYTES = 1 << 16


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a parquet file with the other shards of its set, or a folder of them."""
    # A file that is passed by itself is read whatever its columns, and then says what it lacks.
    is_passed = SOURCE.is_named(path.name) and path.name.lower() != "metadata.parquet"
    source = replace(SOURCE, fits=lambda file, store: True) if is_passed else SOURCE
    config = source.recognise(path, listing)
    if config is None:
        return None
    splits = splits_in_card(path, listing) if config.root == path else {}
    if splits:
        return replace(config, keys={"format": "parquet", **splits})
    files = SOURCE.below(path, listing) if config.root == path else []
    subsets = sorted({_subset(relative(file, path)) for file in files})
    if len(subsets) > 1:
        listed = ", ".join(path / subset for subset in subsets)
        raise ConfigError(f"{path} holds several sets of parquet files. Pass the one you mean: {listed}.")
    splits = {split: list(dict.fromkeys(map(set_name, entries))) for split, entries in config.splits.items()}
    return replace(config, keys={"format": "parquet", **splits})


def _subset(entry: str) -> str:
    return "/".join(folder for folder in entry.split("/")[:-1] if not splits_by_name([folder], SPLIT_NAMES))


def _schema(path: str, store: ByteStore) -> bytes | None:
    """Return the start of a file's footer, or None if it has none. Reading this much needs no pyarrow."""
    with store.open(path) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(end - 8, 0))
        tail = file.read(8)
        if not tail.endswith(b"PAR1"):
            return None
        length = int.from_bytes(tail[:4], "little")
        file.seek(max(end - 8 - length, 0))
        return file.read(min(length, _SCHEMA_BYTES))


def has_column(path: str, store: ByteStore, name: str) -> bool:
    """Whether a file has a column or a field of this name, which its footer writes after the name's length."""
    return bytes([len(name)]) + name.encode() in (_schema(path, store) or b"")


def _has_images(path: str, store: ByteStore) -> bool:
    """Whether a file holds images, and is no table that lies in another dataset. A damaged shard says so when read."""
    return has_column(path, store, "bytes") or (set_name(path) != path and _schema(path, store) is None)


SOURCE = LabelSource(
    "parquet", has_extension(".parquet"), _has_images, is_sharded=True, split_names=SPLIT_NAMES
)


def split_files(config: Config, split: str) -> list[str]:
    """Return the files of a split. A YAML may list just some shards of a set."""
    return list(filter(SOURCE.is_named, SOURCE.of_split(config, split, takes_part=True)))
