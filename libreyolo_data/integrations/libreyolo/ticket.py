"""What `train(data=...)` and `val(data=...)` are given, and how LibreYOLO comes to use it.

Many `train()` methods turn `data` into a YAML path before their trainer exists. So a feed stands for a ticket,
a one-off YAML with the class names. Wraps around `BaseTrainer.__init__` and `BaseValidator.__init__` lead from
the ticket back to the feed.
"""

import dataclasses
import functools
import importlib.metadata
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch

from ...datasets import Dataset
from ...errors import ConfigError, DataError
from ...formats.common.writing import Sink
from ...io.option_names import checks_options
from ...structures.index import Schema
from .batches import TrainerLoader
from .export import export_validation, write_empty_copy
from .families import find_family
from .setup import logger, set_up_data
from .splits import Data, Splits

_FEEDS: "weakref.WeakValueDictionary[str, Feed]" = weakref.WeakValueDictionary()


@checks_options(passes_to=Dataset.__init__)
def feed(train: Data, val: Data | None = None, *, task: str | None = None, **options: Any) -> "Feed":
    """Return what to pass as `data` to `model.train()`, so that it trains from `Loader`, or to `model.val()`.

    Args:
        train: Any source that `load` takes, or a dataset.
        val: The same. By default, the `val` split of the source given as `train`.
        task: By default the model's.
        options: Those of `Dataset`, for the sources.
    """
    if "split" in options or "source" in options:
        raise TypeError(
            "feed opens each split itself. To score one, call model.val(data=lyd.feed(source), split=...)."
        )
    has_source = any(not isinstance(data, torch.utils.data.Dataset | None) for data in (train, val))
    if options and not has_source:
        raise ConfigError(
            f"`{next(iter(options))}` says how to open a source, and feed was given open datasets. Pass it to lyd.load."
        )
    return Feed(train, val, task, options)


class Feed(os.PathLike):
    """Training and validation data for LibreYOLO. As a path, it is valid only while it lives."""

    def __init__(self, train: Data, val: Data | None, task: str | None, options: dict[str, Any]) -> None:
        _wrap_libreyolo()
        self.splits = Splits(train, val, task, options)
        schema = self.splits.schema()
        folder = Path(tempfile.mkdtemp(prefix="libreyolo-data-")).resolve()
        weakref.finalize(self, _remove, folder, os.getpid())
        sink = Sink(folder, schema)
        sink.save_yaml(write_empty_copy(sink, folder))
        self._ticket = folder if schema.kind.is_whole_image else folder / "data.yaml"
        _FEEDS[str(self._ticket)] = self

    def __fspath__(self) -> str:
        return str(self._ticket)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"feed({self.splits.train!r}, val={self.splits.val!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        splits = self.splits
        return Feed, (splits.train, splits.val, splits.task, splits.options)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


def _find_feed(data: object) -> Feed | None:
    return _FEEDS.get(os.fspath(data)) if isinstance(data, str | os.PathLike) else None


@functools.cache
def _wrap_libreyolo() -> None:
    try:
        version = importlib.metadata.version("libreyolo")
    except importlib.metadata.PackageNotFoundError:
        raise ImportError("lyd.feed needs LibreYOLO. Install this package's `libreyolo` extra.") from None
    if version.split(".")[:2] != ["1", "6"]:
        raise ImportError(f"lyd.feed relies on the insides of LibreYOLO 1.6, but {version} is installed.")
    from libreyolo.training.trainer import BaseTrainer
    from libreyolo.validation.base import BaseValidator

    BaseTrainer.__init__ = _starting_fed_trainers(BaseTrainer.__init__)
    BaseTrainer.train = _closing_fed_loaders(BaseTrainer.train)
    BaseValidator.__init__ = _starting_fed_validators(BaseValidator.__init__)


def _starting_fed_trainers(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(trainer: Any, model: Any, wrapper_model: Any = None, *args: Any, **kwargs: Any) -> None:
        found = _find_feed(kwargs.get("data"))
        if found is None:
            original(trainer, model, wrapper_model, *args, **kwargs)
            return
        task = _task_of(wrapper_model)
        size = kwargs.get("size") or getattr(wrapper_model, "size", "")
        family = find_family(trainer.get_model_family(), task, size)
        train = found.splits.training(task)
        val = found.splits.held_out(task, "val")
        # A plain string, since the checkpoint stores it and must load without this package.
        kwargs["data"] = str(_export_held_out(found.splits, train.index.schema))
        original(trainer, model, wrapper_model, *args, **kwargs)
        trainer._setup_data = functools.partial(set_up_data, trainer, family, train, val)
        trainer._assert_class_balanced_honored = lambda: None  # it knows only LibreYOLO's samplers

    return __init__


def _export_held_out(splits: Splits, schema: Schema) -> Path:
    """Return the copy that checkpoints name. It has the test split too, if that can be scored."""
    val = splits.held_out(schema.task, "val")
    try:
        test = splits.held_out(schema.task, "test")
        if test is not None and (not schema.kind.has_labels or len(test.index.objects.values)):
            return export_validation(val, schema, test)
    except DataError as error:
        # Training does not need it, and test splits often come without labels or images.
        logger.info("libreyolo-data keeps no copy of the test split: %s", error)
    return export_validation(val, schema)


def _closing_fed_loaders(original: Any) -> Any:
    @functools.wraps(original)
    def train(trainer: Any) -> Any:
        try:
            return original(trainer)
        finally:
            # A fed trainer and its loader refer to each other, so only the garbage collector would free them.
            for name in ("train_loader", "val_loader"):
                loader = getattr(trainer, name, None)
                if isinstance(loader, TrainerLoader):
                    loader.close()
                    trainer._epoch_validator = None  # it has workers and a cache of its own

    return train


def _starting_fed_validators(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(validator: Any, *args: Any, **kwargs: Any) -> None:
        original(validator, *args, **kwargs)
        config = validator.config
        found = _find_feed(config.data)
        if found is not None:
            dataset = found.splits.scored(_task_of(validator.model), config.split)
            copy = export_validation(dataset, dataset.index.schema)
            validator.config = dataclasses.replace(config, data=str(copy), split="val")

    return __init__


def _task_of(model: Any) -> str:
    if getattr(model, "input_profile", None) is not None:
        raise ConfigError("lyd.feed reads images, and this model has an `input_profile` for event data.")
    return getattr(model, "task", "detect")
