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
from . import class_folders, coco, map_files, yolo
from .settle import OnError, settle

Source = str | os.PathLike[str] | Config


class Format(Protocol):
    """What a format's module provides."""

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""

    def recognise(self, path: Path) -> Config | None:
        """Describe a file or folder that is in this format."""

    def tasks(self, config: Config, split: str) -> list[str]:
        """Return the tasks that the split's labels fit."""

    def read(self, config: Config, split: str, task: str) -> Index:
        """Read the labels as written. What cannot be read is a fatal problem of the index."""


# In the order in which they are offered a file or folder.
FORMATS: dict[str, Format] = {"coco": coco, "yolo": yolo, "maps": map_files, "folders": class_folders}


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


def _candidates(config: Config) -> list[Format]:
    name = config.get("format", str, "coco" if "annotations" in config.keys else "yolo").lower()
    if name not in FORMATS:
        raise ConfigError(f"{config.source}: `format` is {name!r}. Choose from {', '.join(FORMATS)}.")
    return [yolo, map_files, class_folders] if name == "yolo" else [FORMATS[name]]


def read_index(config: Config, split: str, task: str) -> Index:
    """Read one split as it is written, with nothing clipped, left out or refused yet."""
    for module in _candidates(config):
        if task in module.TASKS:
            return module.read(config, split, task)
    carried = ", ".join(task for module in _candidates(config) for task in module.TASKS)
    hint = " Panoptic data needs `annotations` and `panoptic_dir`." if task == "panoptic" else ""
    raise ConfigError(f"{config.source} cannot be read for the task {task!r}, only for {carried}.{hint}")


def fitting_tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the dataset's labels fit."""
    if "task" in config.keys:
        return [config.get("task", str).lower()]
    found = [task for module in _candidates(config) for task in module.tasks(config, usual_split(split))]
    return found or list(_candidates(config)[0].TASKS[:1])  # whose reader then says what is missing


def infer_task(config: Config, split: str) -> str:
    """Return the one task that the dataset's labels fit."""
    fitting = fitting_tasks(config, split)
    if len(fitting) > 1:
        raise ConfigError(f"{config.source} fits the tasks {', '.join(fitting)}. Pass task= to choose one.")
    return fitting[0]


def open_index(
    source: Source,
    task: str,
    split: str,
    *,
    on_error: OnError = "raise",
    crowds: bool = False,
    exif: Literal["upright", "ignore"] = "upright",
) -> Index:
    """Read one split and make it ready for use."""
    if on_error not in ("raise", "skip") or exif not in ("upright", "ignore"):
        raise ValueError('on_error must be "raise" or "skip", and exif "upright" or "ignore".')
    config, split = describe(source), usual_split(split)
    index = settle(read_index(config, split, task), on_error, f"`{split}` of {config.source}")
    objects = index.objects.values
    if objects.crowds is not None and not crowds:
        index = index.replace(objects=index.objects.holding(objects.replace(ignored=objects.crowds)))
    return index.replace(as_stored=np.ones(len(index), bool)) if exif == "ignore" else index
