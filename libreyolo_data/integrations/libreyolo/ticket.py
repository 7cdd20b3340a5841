"""What `train(data=...)` is given, and how the trainer comes to use it.

Many `train()` methods turn `data` into a YAML path before their trainer exists. So a feed stands for a ticket,
a one-off YAML with the class names, and a wrap around `BaseTrainer.__init__` leads from the ticket back to it.
"""

import functools
import importlib.metadata
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch
import yaml

from ...config import Config, find_source
from ...datasets import Dataset, load
from ...errors import ConfigError
from ...formats import Source, fitting_tasks, prepare
from ...loader.inputs import unwrap
from .export import class_keys, export_validation
from .families import find_family
from .setup import set_up_data

_FEEDS: "weakref.WeakValueDictionary[str, Feed]" = weakref.WeakValueDictionary()
Data = Source | torch.utils.data.Dataset


def feed(train: Data, val: Data | None = None, *, task: str | None = None, **options: Any) -> "Feed":
    """Return what to pass as `model.train(data=...)`, so that the model trains from `Loader`.

    Args:
        train: Any source that `load` takes, or a dataset.
        val: The same. By default, the `val` split of the source given as `train`.
        task: By default the model's.
        options: Those of `Dataset`, for the sources.
    """
    return Feed(train, val, task, options)


class Feed(os.PathLike):
    """Training and validation data for LibreYOLO. As a path, it is valid only while it lives."""

    def __init__(self, train: Data, val: Data | None, task: str | None, options: dict[str, Any]) -> None:
        _wrap_trainer()
        self._given = [
            str(find_source(data)) if isinstance(data, str | os.PathLike) else data for data in (train, val)
        ]
        self._task, self._options = task, options
        self._opened: tuple[str, Dataset, Dataset | None] | None = None
        if task is None and not isinstance(train, torch.utils.data.Dataset):
            task = fitting_tasks(self._describe(train, "train"), "train")[
                0
            ]  # only for the ticket; the model decides
        schema = self.open(task)[0].index.schema
        folder = Path(tempfile.mkdtemp(prefix="libreyolo-data-")).resolve()
        weakref.finalize(self, _remove, folder, os.getpid())
        self._ticket = folder if schema.shape == "whole" else folder / "data.yaml"
        for name in schema.names if schema.shape == "whole" else ():
            (folder / "train" / name).mkdir(parents=True)
        (folder / "data.yaml").write_text(yaml.safe_dump({"path": str(folder), **class_keys(schema)}))
        _FEEDS[str(self._ticket)] = self

    def __fspath__(self) -> str:
        return str(self._ticket)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"feed({self._given[0]!r}, val={self._given[1]!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Feed, (*self._given, self._task, self._options)

    def open(self, task: str | None) -> tuple[Dataset, Dataset | None]:
        """Return the training and validation data, read for `task`."""
        if self._opened is None or self._opened[0] != task:
            source, other = self._given
            train = self._dataset(source, task, "train")
            if other is None and not isinstance(source, torch.utils.data.Dataset):
                other = (
                    source
                    if "val" in self._describe(source, "val").splits
                    and not self._describe(source, "val").any_split
                    else None
                )
            val = None if other is None else self._dataset(other, train.task, "val")
            if val is not None and val.names != train.names:
                raise ConfigError(
                    "The training and validation data have different classes. Align them with `remap`."
                )
            self._opened = train.task, train, val
        return self._opened[1:]

    def _describe(self, source: Any, split: str) -> Config:
        return prepare(
            source, split, self._options.get("allow_download_scripts", False), self._options.get("format")
        )

    def _dataset(self, data: Any, task: str | None, split: str) -> Dataset:
        if not isinstance(data, torch.utils.data.Dataset):
            data = load(self._describe(data, split), self._task or task, split, **self._options)
        dataset = unwrap(data)[1]
        if task not in (None, dataset.task):
            raise ConfigError(f"The task {task} is needed, but the data was opened for {dataset.task}.")
        if dataset.index.schema.shape != "whole":
            return dataset
        # LibreYOLO numbers classes by their sorted folder names.
        if odd := [
            name for name in dataset.names if name != os.path.basename(name) or name in ("", ".", "..")
        ]:
            raise ConfigError(
                f"LibreYOLO keeps each class in a folder, and {odd[0]!r} cannot name one. Rename it."
            )
        return dataset.remap(order=sorted(set(dataset.names)))


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _wrap_trainer() -> None:
    try:
        version = importlib.metadata.version("libreyolo")
    except importlib.metadata.PackageNotFoundError:
        raise ImportError("lyd.feed needs LibreYOLO. Install this package's `libreyolo` extra.") from None
    if version.split(".")[:2] != ["1", "6"]:
        raise ImportError(f"lyd.feed relies on the insides of LibreYOLO 1.6, but {version} is installed.")
    from libreyolo.training.trainer import BaseTrainer

    original = BaseTrainer.__init__

    @functools.wraps(original)
    def __init__(trainer: Any, model: Any, wrapper_model: Any = None, *args: Any, **kwargs: Any) -> None:
        data = kwargs.get("data")
        found = _FEEDS.get(os.fspath(data)) if isinstance(data, str | os.PathLike) else None
        if found is None:
            return original(trainer, model, wrapper_model, *args, **kwargs)
        task = getattr(wrapper_model, "task", "detect")
        family = find_family(
            trainer.get_model_family(), task, kwargs.get("size") or getattr(wrapper_model, "size", "")
        )
        if getattr(wrapper_model, "input_profile", None) is not None:
            raise ConfigError("lyd.feed reads images, and this model has an `input_profile` for event data.")
        train, val = found.open(task)
        # A plain string, since the checkpoint stores it and must load without this package.
        public = str(export_validation(val, train.index.schema))
        original(trainer, model, wrapper_model, *args, **kwargs | {"data": public})
        trainer._setup_data = functools.partial(set_up_data, trainer, family, train, val)
        trainer._assert_class_balanced_honored = lambda: None  # it knows only LibreYOLO's samplers
        return None

    BaseTrainer.__init__ = __init__
