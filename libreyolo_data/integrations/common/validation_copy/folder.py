"""A whole copy: finding it in the cache, or else putting it there."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....datasets import Dataset
from ....errors import ConfigError
from ....formats.writing import Sink
from ....io.cache import AS_AT_TRAINING, VALIDATION
from ....io.storage import cache_dir, locked, staged
from ....structures.index import Schema
from ....structures.maps import IGNORE
from .naming import folder_name
from .rules import LIBREYOLO, CopyRules
from .writing import class_keys, order_file, write_split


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
