"""The `Reader` of parquet files. It reads class masks itself, and the other tasks go by way of annotations."""

import json

from ....config import Config
from ....config.yaml_file import MAX_BYTES
from ....errors import ConfigError, Problem
from ....io.text import read_text
from ....structures.index import Files, Index
from ...masks import class_codec, semantic_index
from ..reader import ExportReader
from . import parquet
from .card import in_id_order
from .parquet_files import IMAGES, MASKS, find_images, image_columns, opened, split_files, store_with_images
from .rows import BOX_COLUMNS, OBJECT_COLUMNS

TASKS = (*parquet.TASKS, "semantic")
_EXPORT = ExportReader(parquet)
_MASK_COLUMNS = ("label", "annotation", "mask", "segmentation", "semantic_mask", "segmentation_mask")


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's columns fit."""
    path = split_files(config, split)[0]
    with opened(path, config) as file:
        has_masks = _mask_column(image_columns(file, path)) is not None
        has_objects = any(name.lower() in OBJECT_COLUMNS + BOX_COLUMNS for name in file.schema_arrow.names)
    if not has_masks:
        return _EXPORT.tasks(config, split)
    return ["detect", "semantic"] if has_objects else ["semantic"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    if task != "semantic":
        return _EXPORT.read(config, split, task)

    names = config.names or _names_in_json(config)
    images, masks, problems = _pair(config, split)
    codec = class_codec(config, split, names, masks, lambda other: _pair(config, other)[1])
    return semantic_index(images, masks, names, codec, problems)


def _mask_column(columns: list[str]) -> str | None:
    return next((name for name in columns[1:] if name.lower() in _MASK_COLUMNS), None)


def _pair(config: Config, split: str) -> tuple[Files, Files, list[Problem]]:
    """Return the images, their masks, and the rows that lack either."""
    images: list[str] = []
    masks: list[str] = []
    problems: list[Problem] = []
    for path in split_files(config, split):
        with opened(path, config) as file:
            columns = image_columns(file, path)
            column = _mask_column(columns)
            if column is None:
                raise ConfigError(
                    f"{path}: semantic needs a column of masks, called {' or '.join(_MASK_COLUMNS)}."
                )
            pictures = find_images(config, path, file, columns[0], IMAGES)
            for (image, _), (mask, _) in zip(pictures, find_images(config, path, file, column, MASKS)):
                if isinstance(image, str) and isinstance(mask, str):
                    images.append(image)
                    masks.append(mask)
                problems += [each for each in (image, mask) if isinstance(each, Problem)]
    store = store_with_images(config)
    return Files.at(images, store), Files.at(masks, store), problems


def _names_in_json(config: Config) -> tuple[str, ...]:
    """Read `id2label.json`, in the root or above its `data`."""
    for folder in (config.root, config.root.parent) if config.root.name == "data" else (config.root,):
        path = folder / "id2label.json"
        if not config.store.is_file(path):
            continue
        text = read_text(path, MAX_BYTES, config.store)
        try:
            names = in_id_order(json.loads(text))
        except (ValueError, RecursionError):
            names = ()
        if not names:
            raise ConfigError(f'{path}: expected names numbered from 0, as in {{"0": "sky", "1": "road"}}.')
        return names
    advice = config.how_to_add("names", ["background", "..."])
    raise ConfigError(f"{config.source}: class masks need `names`, or an id2label.json. {advice}")
