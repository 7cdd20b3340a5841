"""A whole copy: the name of its folder, and finding it in the cache or else putting it there."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ....converting.encoding import GREY_OR_RGB
from ....datasets import Dataset
from ....errors import ConfigError
from ....formats.writing import Sink
from ....io.cache import AS_AT_TRAINING, VALIDATION
from ....io.storage import cache_dir, digest, locked, staged
from ....io.stores import ByteStore, Version
from ....structures.columns import Ragged, Strings, Table
from ....structures.index import Index, Schema
from ....structures.maps import IGNORE
from .rules import LIBREYOLO, CopyRules
from .writing import class_keys, order_file, write_split

# Raise this when the same data is written differently. Older copies stay readable.
_REVISION = 4
_BAND_RANGES = 3  # the column of `Index.pixel_ranges` at which those of single bands start


def export_validation(
    val: Dataset | None, schema: Schema, test: Dataset | None = None, rules: CopyRules = LIBREYOLO
) -> Path:
    """Return the YAML, or for classification the folder, of a copy. One that is up to date is reused."""
    _check_maps(schema, rules)
    datasets = {}
    # The test split comes first, so that little is written in vain if it is unusable.
    if test is not None:
        datasets["test"] = test
    if val is not None:
        datasets["val"] = val

    indexes = {split: dataset.index for split, dataset in datasets.items()}
    root = cache_dir(VALIDATION, AS_AT_TRAINING + folder_name(schema, indexes, rules))
    with locked(cache_dir("locks", f"export-{root.name}")):
        if not (root / "data.yaml").exists():
            with staged(root, overwrite=True) as stage:
                _write_copy(Sink(stage, schema), root, datasets, rules)
    return _data_path(root, schema)


def write_empty_copy(root: Path, schema: Schema) -> Path:
    """Write a dataset of no images in `root`, and return its YAML, or for classification its folder."""
    sink = Sink(root, schema)
    sink.save_yaml(_begin_copy(sink, root))
    return _data_path(root, schema)


def rows_by_name(copy: Path, split: str) -> dict[str, int]:
    """Return the row in `copied_index` of each image of a split, given what `export_validation` returned."""
    root = copy if copy.is_dir() else copy.parent
    names = (root / order_file(split)).read_text("utf-8").split("\n")
    return {name: row for row, name in enumerate(names)}


def _data_path(root: Path, schema: Schema) -> Path:
    """Return what a trainer takes as `data` for the copy at `root`."""
    return root if schema.kind.is_whole_image else root / "data.yaml"


def _check_maps(schema: Schema, rules: CopyRules) -> None:
    """Raise for per-pixel targets that a copy cannot hold."""
    if not schema.maps:
        return
    if schema.task not in rules.map_folders:
        raise ConfigError(f"lyd.feed does not serve the task {schema.task}. Pass a plain path.")
    target = schema.maps[0]
    if target.scale > 1 or target.fill > IGNORE or len(schema.maps) > 1:
        raise ConfigError(
            "A trainer cannot be given a `scale` above 1, `mask_dir`, or more than 255 classes per pixel."
        )


def _begin_copy(sink: Sink, root: Path) -> dict[str, Any]:
    """Write what a trainer needs to open a dataset of no images at `root`, and return its YAML's keys."""
    schema = sink.schema
    keys = {"path": str(root)} | class_keys(schema)
    if schema.kind.is_whole_image:
        for name in schema.names:
            sink.path(f"train/{name}/image")  # this creates the class's folder, and no file
        return keys
    # Unless `train` or `val` names something that exists, LibreYOLO logs that the dataset was not found.
    sink.save("no-images.txt", "")
    keys["val"] = "no-images.txt"
    return keys


def _write_copy(sink: Sink, root: Path, datasets: Mapping[str, Dataset], rules: CopyRules) -> None:
    """Write the copy that will lie at `root`."""
    keys = _begin_copy(sink, root)
    source = datasets["val"].source if "val" in datasets else ""
    sink.save("source", os.fsencode(source))
    annotations: dict[str, str] = {}
    for split, dataset in datasets.items():
        keys |= write_split(sink, split, dataset.index, keys, rules)
        annotations |= keys.pop("annotations", {})
    keys["train"] = rules.no_training_images
    if rules.needs_training_files and sink.schema.kind.is_whole_image:
        for name in sink.schema.names:
            sink.save(f"train/{name}/{rules.no_training_images}.jpg", b"")
    if annotations:
        keys["annotations"] = annotations
    sink.save_yaml(keys | dict(rules.keys))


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
