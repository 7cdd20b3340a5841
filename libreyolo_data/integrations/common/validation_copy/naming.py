"""The name of a copy's folder, which differs whenever its contents would."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ....converting.encoding import GREY_OR_RGB
from ....io.storage import digest
from ....io.stores import ByteStore, Version
from ....structures.columns import Ragged, Strings, Table
from ....structures.index import Index, Schema
from .rules import CopyRules
from .writing import class_keys

# Raise this when the same data is written differently. Older copies stay readable.
_REVISION = 4
_BAND_RANGES = 3  # the column of `Index.pixel_ranges` at which those of single bands start


def folder_name(schema: Schema, indexes: Mapping[str, Index], rules: CopyRules) -> str:
    """Return the name for a copy of these splits. It depends on values, and on no class or module name."""
    contents: dict[str, Any] = {}
    for split, index in indexes.items():
        contents[split] = _contents(index)
        if index.tiling is not None:  # the tiles' places are among the columns of `index`
            contents[f"{split} before tiling"] = _contents(index.tiling.whole)
    if schema.channels not in GREY_OR_RGB:
        contents["encodings"] = list(rules.images.extensions)
    return digest(_REVISION, schema.task, class_keys(schema) | dict(rules.keys), contents)


def _contents(index: Index) -> tuple[Any, ...]:
    ranges = index.pixel_ranges
    if ranges is not None and not ranges[:, _BAND_RANGES:].any():
        index = index.replace(
            pixel_ranges=ranges[:, :_BAND_RANGES]
        )  # columns that say nothing change no name
    # The version of a COCO file stands for what the index keeps of it as recorded.
    objects = index.objects.values.replace(recorded=None)
    columns = index.replace(objects=index.objects.holding(objects), coco=None)
    return _file_versions(index), list(_column_digests(columns))


def _file_versions(index: Index) -> list[Version]:
    """Return the version of each file that the copy is made from."""
    coco_files = [index.label_files[samples[0]] for samples in index.coco_files().values()]
    # Other JSON files add nothing to the columns. Leaving them out would rename copies that checkpoints name.
    json_files = [path for path in index.label_files if path.lower().endswith(".json")]
    stores: dict[str, ByteStore] = dict.fromkeys(coco_files + json_files, index.images.store)
    for files in (index.images, index.maps, index.masks, index.objects.values.mask_files):
        if files is not None:
            stores |= dict.fromkeys(filter(None, files.paths), files.store)
    versions = []
    for path in sorted(stores):
        # A missing file is reported when the copy is written.
        with contextlib.suppress(OSError):
            versions.append(stores[path].version(path))
    return versions


def _column_digests(column: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each column within `column`. Fields that are no columns are left out."""
    if isinstance(column, Table | Ragged):
        for field in dataclasses.fields(column):
            yield from _column_digests(getattr(column, field.name), f"{name}.{field.name}")
    elif isinstance(column, Strings):
        yield name, digest(list(column))
    elif isinstance(column, np.ndarray) and column.dtype == object:
        yield name, digest(column.tolist())  # these are codecs, whose `repr` holds all their settings
    elif isinstance(column, np.ndarray):
        values = hashlib.blake2b(column.tobytes()).hexdigest()
        yield name, digest(column.dtype.str, column.shape, values)
