"""Dataset formats. Each is one module whose `read` gives an `Index`."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from ..config import Config, find_source, from_keys, is_yaml, load_yaml, usual_split
from ..config.yaml_file import read_yaml
from ..errors import ConfigError, DataError, LabelError
from ..io.paths import Listing
from ..structures.index import Index
from . import class_folders, dota, map_files, selection
from . import instance_masks as instance_pngs
from .accounting.copies import without_copies
from .accounting.leftovers import account, is_rectangle, lack_of_objects
from .accounting.survey import survey
from .accounting.unread import boxes_as_masks
from .coco import reader as coco_reader
from .common.label_files import image_folders
from .common.pixel_ranges import with_pixel_ranges
from .common.validation import OnError, validate_labels
from .darknet import reader as darknet_reader
from .tfrecord import reader as tfrecord_reader
from .voc import reader as voc_reader
from .yolo import reader as yolo_reader
from .yolo.rows import sample_rows

Source = str | os.PathLike[str] | Mapping[str, Any] | Config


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


FORMATS: dict[str, Format] = {
    "yolo": yolo_reader,
    "maps": map_files,
    "coco": coco_reader,
    "voc": voc_reader,
    "darknet": darknet_reader,
    "dota": dota,
    "tfrecord": tfrecord_reader,
    "instance_masks": instance_pngs,
    "folders": class_folders,
}
_DATASET_KEYS = (
    *("train", "val", "test", "path", "names", "nc", "sources", "annotations", "format"),
    *("kpt_shape", "pixel_range", "masks_dir", "ignore_keys"),
)
_NESTING = 4  # how far down an error message looks for the dataset that was meant
_TEXT_ROWS = ("yolo", "darknet")  # the formats in which only its length says what a row is
_NATIVE = ("yolo", "maps", "folders")  # what a YAML without `format` may mean, depending on the task


def describe(source: Source, format: str | None = None) -> Config:
    """Return the description of a YAML, its keys, a bundled name, or a file or folder in any known format."""
    if format is not None and format not in FORMATS:
        raise ConfigError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        keys = json.loads(
            json.dumps({key: value for key, value in source.items() if value is not None}, default=os.fspath)
        )
        config = from_keys(keys, Path.cwd() / "<keys>")
    elif (path := _own_yaml(find_source(source), format)).is_file() and is_yaml(path):
        config = load_yaml(path)
    elif recognised := _recognise(path, format):
        return recognised
    else:
        raise ConfigError(_explain_unknown_layout(path, format))
    return config if format is None else replace(config, keys={**config.keys, "format": format})


def _own_yaml(path: Path, format: str | None) -> Path:
    """Return the dataset YAML in a folder, or else `path`."""
    if not path.is_dir() or format not in (None, "yolo"):
        return path
    yamls = sorted(file for file in path.iterdir() if is_yaml(file) and not file.name.startswith("."))
    yamls = [file for file in yamls if _may_describe_a_dataset(file)]
    if len(yamls) > 1:
        raise ConfigError(f"{path} holds {', '.join(file.name for file in yamls)}. Pass the one you mean.")
    return yamls[0] if yamls else path


def _may_describe_a_dataset(path: Path) -> bool:
    """Whether a YAML is neither a model nor a trainer's settings, such as `args.yaml` with its `val: true`."""
    try:
        keys = read_yaml(path)
    except DataError:
        return True  # so that its fault is reported
    given = {usual_split(key) for key, value in keys.items() if str(value).lower() not in ("true", "false")}
    return "backbone" not in keys and not given.isdisjoint(_DATASET_KEYS)


def _recognise(path: Path, format: str | None) -> Config | None:
    found = {
        name: FORMATS[name].recognise(path) for name in ([format] if format else FORMATS) if name != "folders"
    }
    configs = {
        name: config for name, config in found.items() if config and (name != "maps" or not found.get("yolo"))
    }
    if len(configs) > 1:
        raise ConfigError(
            f"{path} holds labels in the formats {', '.join(configs)}. Pass format= to choose one."
        )
    if configs:
        return configs.popitem()[1]
    # Last come the layouts that any folder of images could be.
    if format in (None, "folders") and (config := class_folders.recognise(path, format == "folders")):
        return config
    if format is None and (splits := image_folders(path, Listing())):
        return Config(path, path, splits)
    return None


def _explain_unknown_layout(path: Path, format: str | None) -> str:
    layout = f"a layout of the format {format!r}" if format else "a known layout"
    if not path.is_dir():
        return (
            f"{path} is not in {layout}. A file must be a YAML, a COCO JSON, a Darknet `.data` or a TFRecord."
        )
    listing = Listing()
    sentences = [f"{path} is not in {layout}.", survey(path, listing)]
    if datasets := [str(folder) for folder in _datasets_below(path, format, listing, _NESTING)]:
        sentences.append(f"These folders in it are datasets; pass the one you mean: {', '.join(datasets)}.")
    if format is None and (doubt := class_folders.doubt(path, listing)):
        sentences.append(
            f'Its folders are not taken for classes, since {doubt}. If they are, pass format="folders".'
        )
    sentences.append(f"The formats that can be read are {', '.join(FORMATS)}.")
    return " ".join(sentences)


def _datasets_below(path: Path, format: str | None, listing: Listing, depth: int) -> list[Path]:
    """Return the datasets among the folders in `path`, or below its only folder, as archives nest them."""
    inner = [path / name for name in listing.folders(str(path))[:20]]
    datasets = [folder for folder in inner if _is_dataset(folder, format)]
    if not datasets and len(inner) == 1 and depth > 1:
        return _datasets_below(inner[0], format, listing, depth - 1)
    return datasets


def _is_dataset(folder: Path, format: str | None) -> bool:
    """Whether a folder has a description or a known layout, and the files of its first split."""
    try:
        path = _own_yaml(folder, format)
        config = load_yaml(path) if path.is_file() else _recognise(path, format)
        return config is not None and bool(_tasks_of_labels(config, next(iter(config.splits), "train")))
    except DataError:
        return False


def prepare(
    source: Source, split: str | None, allow_scripts: bool = False, format: str | None = None
) -> Config:
    """Return the description of `source`, after downloading what `split` lacks; all splits, if that is None."""
    config = describe(source, format)
    if "download" not in config.keys:
        return config
    from ..config.download import ensure  # imports requests

    ensure(config, split and usual_split(split), allow_scripts)
    return replace(
        config,
        keys={key: value for key, value in config.keys.items() if key != "download"},
        may_download=True,
    )


def format_name(config: Config) -> str:
    """Return the format that the description names or implies."""
    name = (config.get("format", str) or _implied_format(config)).lower().replace("tfds", "tfrecord")
    if name not in FORMATS:
        raise ConfigError(f"{config.source}: `format` is {name!r}. Choose from {', '.join(FORMATS)}.")
    return name


def _implied_format(config: Config) -> str:
    if "annotations" in config.keys:
        return "coco"
    entries = [entry for entries in config.splits.values() for entry in entries]
    if any(tfrecord_reader.is_record_file(entry.rstrip("*-")) for entry in entries):
        return "tfrecord"
    return "dota" if dota.is_implied(config) else "yolo"


def _candidates(config: Config) -> list[Format]:
    return [FORMATS[name] for name in (_NATIVE if format_name(config) == "yolo" else [format_name(config)])]


def read_index(config: Config, split: str, task: str) -> Index:
    """Read one split as it is written, and account for what is not read. Nothing is clipped or refused yet."""
    if "sources" in config.keys:  # these were accounted for when they were split
        return selection.read(config, split, describe, lambda source, name: _read(source, name, task))
    index = _read(config, split, task)
    if format_name(config) not in ("coco", "tfrecord"):  # which list their images themselves
        index = without_copies(index, config.listing)
    index = account(config, split, _check_task(config, split, index))
    return with_pixel_ranges(index, config)


def _check_task(config: Config, split: str, index: Index) -> Index:
    """Raise if the labels are those of another task. Report boxes that stand in for masks."""
    task = index.schema.task
    refused = [problem for problem in index.problems if problem.kind == "labels.syntax"]
    if task == "obb" and len(refused) > len(index.objects.values):
        fitting = _tasks_of_labels(config, split)
        if fitting and task not in fitting and _mostly_parses(config, split, fitting[0]):
            choices = " or ".join(f'task="{each}"' for each in fitting)
            raise LabelError(f"The labels of `{split}` are not oriented boxes. {refused[0]}. Pass {choices}.")
    outlines = index.objects.values.outlines
    if task != "segment" or outlines is None or format_name(config) not in _TEXT_ROWS:
        return index  # the other formats' readers know which of their objects have no mask
    if is_rectangle(outlines).all() and _tasks_of_labels(config, split) == ["detect"]:
        found = boxes_as_masks(str(config.source), len(outlines), len(outlines))
        return index.replace(problems=(*index.problems, *found))
    return index


def _mostly_parses(config: Config, split: str, task: str) -> bool:
    index = _read(config, split, task)
    return sum(problem.kind == "labels.syntax" for problem in index.problems) < len(index.objects.values)


def _read(config: Config, split: str, task: str) -> Index:
    for module in _candidates(config):
        if task in module.TASKS:
            return module.read(config, split, task)
    carried = ", ".join(task for module in _candidates(config) for task in module.TASKS)
    needs = {"panoptic": "`annotations` and `panoptic_dir`", "semantic": "`names` and `masks_dir`"}
    hint = f" That task needs a YAML with {needs[task]}." if task in needs else ""
    raise ConfigError(f"{config.source} cannot be read for the task {task!r}, only for {carried}.{hint}")


def fitting_tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the dataset's labels fit."""
    if "task" in config.keys:
        return [config.get("task", str).lower()]
    found = _tasks_of_labels(config, split)
    return found or list(_candidates(config)[0].TASKS[:1])  # whose reader then says what is missing


def _tasks_of_labels(config: Config, split: str) -> list[str]:
    return [task for module in _candidates(config) for task in module.tasks(config, usual_split(split))]


def infer_task(config: Config, split: str) -> str:
    """Return the one task that the dataset's labels fit."""
    fitting = fitting_tasks(config, split)
    if len(fitting) > 1:
        raise ConfigError(f"{config.source} fits the tasks {', '.join(fitting)}. Pass task= to choose one.")
    return fitting[0]


def confirm_task(config: Config, index: Index) -> None:
    """Raise if some text labels contradict the task that `infer_task` judged from a spread of them."""
    objects = index.objects.values
    if "task" in config.keys or format_name(config) not in _TEXT_ROWS:
        return
    odd = objects.from_polygon
    if index.schema.task == "segment" and objects.outlines is not None:
        odd = is_rectangle(objects.outlines)
    if odd is None or not odd.any():
        return
    label_files = list(index.label_files.take(np.unique(index.objects.owners[odd])))
    if (
        index.schema.task == "detect"
        or (sample_rows(label_files, len(label_files) + 1).fields.counts == 5).any()
    ):
        raise ConfigError(
            f"{config.source} has both boxes and polygons, so it fits the tasks detect, segment. "
            "Pass task= to choose one."
        )


def richest_task(config: Config) -> str:
    """Return the one task that carries the most of the dataset's labels."""
    fitting = fitting_tasks(config, next(iter(config.present_splits), "train"))
    richest = [task for task in fitting if task != "detect"] or fitting
    if len(richest) > 1:
        raise ConfigError(f"{config.source} fits the tasks {', '.join(fitting)}. Pass task= to choose one.")
    return richest[0]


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
    where = f"`{split}` of {config.source}"
    index = validate_labels(read_index(config, split, task), on_error, where)
    if lack := lack_of_objects(index, config.own_split(split), crowds):
        raise LabelError(f"{where} cannot be used: {lack}.", "labels.no_objects")
    objects = index.objects.values
    if objects.crowds is not None and not crowds:
        index = index.replace(objects=index.objects.holding(objects.replace(ignored=objects.crowds)))
    return index.replace(as_stored=np.ones(len(index), bool)) if exif == "ignore" else index
