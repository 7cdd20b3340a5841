"""Dataset formats. Each is one module whose `read` gives an `Index`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from ..config import Config, find_source, is_yaml, load_yaml, usual_split
from ..errors import ConfigError
from ..index import Index
from . import yolo
from .settle import OnError, class_ids, settle

Source = str | os.PathLike[str] | Config


class Format(Protocol):
    """What a format's module provides."""

    def recognise(self, path: Path) -> Config | None:
        """Describe a file or folder that is in this format."""

    def tasks(self, config: Config, split: str) -> list[str]:
        """Return the tasks that the split's labels fit."""

    def read(self, config: Config, split: str, task: str) -> Index:
        """Read the labels as written. What cannot be read is a fatal problem of the index."""


FORMATS: dict[str, Format] = {"yolo": yolo}


def describe(source: Source) -> Config:
    """Return the description of a YAML, a bundled name, or a file or folder in any known format."""
    if isinstance(source, Config):
        return source
    path = find_source(source)
    if path.is_dir():
        yamls = sorted(file for file in path.iterdir() if is_yaml(file) and not file.name.startswith("."))
        if len(yamls) > 1:
            raise ConfigError(
                f"{path} holds {', '.join(file.name for file in yamls)}. Pass the one you mean."
            )
        path = yamls[0] if yamls else path
    if path.is_file() and is_yaml(path):
        return load_yaml(path)
    for module in FORMATS.values():
        if config := module.recognise(path):
            return config
    raise ConfigError(f"{path} is not in a known layout. Pass a dataset YAML that names its splits.")


def format_of(config: Config) -> Format:
    """Return the module that reads this dataset."""
    return FORMATS["yolo"]


def infer_task(config: Config, split: str) -> str:
    """Return the one task that the dataset's labels fit."""
    fitting = format_of(config).tasks(config, usual_split(split))
    if len(fitting) != 1:
        raise ConfigError(f"{config.source} fits the tasks {', '.join(fitting)}. Pass task= to choose one.")
    return fitting[0]


def open_index(
    source: Source,
    task: str,
    split: str,
    *,
    on_error: OnError = "raise",
    classes: Sequence[int | str] | None = None,
    single_cls: bool = False,
    exif: Literal["upright", "ignore"] = "upright",
) -> Index:
    """Read one split and make it ready for use."""
    if on_error not in ("raise", "skip") or exif not in ("upright", "ignore"):
        raise ValueError('on_error must be "raise" or "skip", and exif "upright" or "ignore".')
    config, split = describe(source), usual_split(split)
    index = settle(format_of(config).read(config, split, task), on_error, f"`{split}` of {config.source}")
    objects = index.objects
    if classes is not None:
        objects = objects.filter(np.isin(objects.values.labels, class_ids(classes, index.schema.names)))
    if single_cls:
        objects = objects.holding(objects.values.replace(labels=np.zeros_like(objects.values.labels)))
        index = index.replace(schema=replace(index.schema, names=("object",)))
    if exif == "ignore":
        index = index.replace(as_stored=np.ones(len(index), bool))
    return index.replace(objects=objects)
