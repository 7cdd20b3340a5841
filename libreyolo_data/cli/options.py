"""Arguments that several commands take, and how typer is given them.

A typer before 0.19, which LibreYOLO accepts, cannot read `Literal`, nor always `X | None`.
"""

import copy
import importlib
import json
import os
from collections.abc import Callable
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer
from typer import Argument, Option

from ..errors import ConfigError

if TYPE_CHECKING:
    from ..config import Config
    from ..datasets import Dataset

_USUAL_SIZE = 640
_USUAL_SIZE_OF_TASK = {"classify": 224, "restore": 96}

Data = Annotated[
    str,
    Argument(help="A dataset YAML or its keys as JSON, a bundled name, or a file, folder, archive or URL."),
]
Task = Annotated[str | None, Option(help="Inferred if only one fits.")]
Split = Annotated[str | None, Option(help="train, the default, is augmented; val and test are not.")]
BatchSize = Annotated[int, Option(min=1, help="Samples per batch.")]
Imgsz = Annotated[
    int | None, Option(min=1, help="The side of the images, in pixels. The default suits the task.")
]
Tile = Annotated[int | None, Option(min=1, help="Cut the images into tiles with this side, in pixels.")]
Seed = Annotated[int, Option(help="Another seed gives other draws.")]
OnError = Annotated[Literal["raise", "skip"], Option(help="skip leaves out images with malformed labels.")]
Format = Annotated[str | None, Option(help="The format of the source's labels. Inferred if only one fits.")]
Crowds = Annotated[bool, Option(help="Count COCO's crowd regions as objects to train on.")]
Complete = Annotated[
    bool,
    Option(
        "--complete", help="The classes that a source lacks are absent from its images, and not unlabelled."
    ),
]
Group = Annotated[
    str, Option(help="What stays together: frames, variants, folder, near, none, or a pattern.")
]
Rename = Annotated[
    list[str] | None,
    Option(metavar="OLD=NEW", help="Rename a class, by name or id. Those that get one name are fused."),
]
Copy = Annotated[bool, Option("--copy", help="Copy the images, and make no hard links.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace all that the folder holds.")]
Exif = Annotated[
    Literal["upright", "ignore"], Option(help="ignore if the labels were drawn on the pixels as stored.")
]
AllowScripts = Annotated[bool, Option(help="Run the YAML's Python block if the dataset is missing.")]
StorageOptions = Annotated[
    str | None, Option(metavar="JSON", help='What fsspec needs to reach the URLs, as in {"anon": true}.')
]
Device = Annotated[str, Option(help="cpu, cuda, mps, or auto for a GPU if there is one.")]

_FIRST_WITH_LITERAL = (0, 19)


def pick_device(device: str) -> str:
    """Resolve `auto`."""
    import torch

    if device != "auto":
        return device
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def source_of(data: str) -> str | dict[str, Any]:
    """Return DATA as the library takes it: the keys of a YAML if it is JSON, and else the name itself."""
    if data.startswith("{") and not os.path.exists(data):
        return _json_object(data, "DATA")
    return data


def storage_of(text: str | None) -> dict[str, Any] | None:
    """Return the value of --storage-options as the library takes it."""
    return None if text is None else _json_object(text, "--storage-options")


def _json_object(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):  # the text is not repeated, since it may hold a secret
        raise ConfigError(f"""{what} is not a JSON object. Write it as in '{{"key": "value"}}'.""")
    return value


def find_dataset(
    data: str, split: str | None, format: str | None, allow_scripts: bool, storage_options: str | None
) -> "Config":
    """Return the description of DATA, after downloading what `split` lacks; all splits, if that is None."""
    from ..formats import prepare

    return prepare(source_of(data), split, allow_scripts, format, storage_of(storage_options))


def open_dataset(
    config: "Config", task: str | None, split: str | None, tile: int | None, **options: Any
) -> "Dataset":
    """Return one split, tiled if `tile` is given. `options` are those of `load`."""
    from ..datasets import load

    dataset = load(config, task, split, **options)
    return dataset if tile is None else dataset.tiled(tile)


def usual_size(dataset: "Dataset", largest: int = _USUAL_SIZE) -> int:
    """Return the side that the dataset's task is usually trained at, or `largest` if that is less."""
    return min(_USUAL_SIZE_OF_TASK.get(dataset.task, _USUAL_SIZE), largest)


def readable(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command`, after spelling its annotations in a way that the installed typer reads."""
    major, minor, *_ = typer.__version__.split(".")
    if (int(major), int(minor)) < _FIRST_WITH_LITERAL:
        for name, annotation in command.__annotations__.items():
            if get_origin(annotation) is Annotated:
                command.__annotations__[name] = _respelled(*get_args(annotation))
    return command


def _respelled(value_type: Any, parameter: Any) -> Any:
    if get_origin(value_type) in (Union, UnionType):  # typer goes by the default, and needs no `| None`
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if get_origin(value_type) is Literal:
        click = importlib.import_module("click")  # which only the older versions of typer bring along
        parameter = copy.copy(parameter)
        parameter.click_type = click.Choice(get_args(value_type))
        value_type = str
    return Annotated[value_type, parameter]
