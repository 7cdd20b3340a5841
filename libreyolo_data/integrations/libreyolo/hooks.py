"""The wraps around LibreYOLO's trainer and validator. They act only when `data` is a feed's placeholder."""

import dataclasses
import functools
import importlib.metadata
import os
import weakref
from pathlib import Path
from typing import Any

from ...errors import ConfigError, install_advice
from ...structures.index import Schema
from ..common.held_out import export_held_out
from ..common.splits import Splits
from ..common.validation_copy import LIBREYOLO, export_validation
from .batches import TrainerLoader
from .families import find_family
from .setup import logger, set_up_data

_INSTALL = install_advice("libreyolo-data[libreyolo]")
_SPLITS_OF_PLACEHOLDER: "weakref.WeakValueDictionary[str, Splits]" = weakref.WeakValueDictionary()


def register_placeholder(placeholder: Path, splits: Splits) -> None:
    """Have LibreYOLO use `splits` when it is given this path, for as long as they live."""
    _SPLITS_OF_PLACEHOLDER[str(placeholder)] = splits


def _find_splits(data: object) -> Splits | None:
    if not isinstance(data, str | os.PathLike):
        return None
    return _SPLITS_OF_PLACEHOLDER.get(os.fspath(data))


def why_unusable() -> str | None:
    """Return why LibreYOLO cannot be fed here, as a sentence; None if it can."""
    try:
        version = importlib.metadata.version("libreyolo")
    except importlib.metadata.PackageNotFoundError:
        return f"LibreYOLO is not installed. {_INSTALL}"
    if version.split(".")[:2] != ["1", "6"]:
        return f"lyd.feed relies on the insides of LibreYOLO 1.6, but {version} is installed. {_INSTALL}"
    return None


@functools.cache
def install_hooks() -> None:
    """Wrap LibreYOLO's methods. A second call does nothing."""
    from libreyolo.training.trainer import BaseTrainer
    from libreyolo.validation.base import BaseValidator

    BaseTrainer.__init__ = _wrap_trainer_init(BaseTrainer.__init__)
    BaseTrainer.train = _wrap_train(BaseTrainer.train)
    BaseValidator.__init__ = _wrap_validator_init(BaseValidator.__init__)


def _wrap_trainer_init(original: Any) -> Any:
    """Have a fed trainer validate on the validation copy, and train from our loader."""

    @functools.wraps(original)
    def __init__(trainer: Any, model: Any, wrapper_model: Any = None, *args: Any, **kwargs: Any) -> None:
        splits = _find_splits(kwargs.get("data"))
        if splits is None:
            original(trainer, model, wrapper_model, *args, **kwargs)
            return
        task = _task_of(wrapper_model)
        size = kwargs.get("size") or getattr(wrapper_model, "size", "")
        family = find_family(trainer.get_model_family(), task, size)
        train = splits.training(task)
        _check_channels(train.index.schema)
        val = splits.held_out(task, "val")
        # The path is a plain string, since the checkpoint stores it and must load without this package.
        kwargs["data"] = str(export_held_out(splits, train.index.schema, LIBREYOLO, logger))
        original(trainer, model, wrapper_model, *args, **kwargs)
        trainer._setup_data = functools.partial(
            set_up_data, trainer, family, train, val, splits.how.cpu_transforms
        )
        # This check knows only LibreYOLO's own samplers.
        trainer._assert_class_balanced_honored = lambda: None

    return __init__


def _wrap_train(original: Any) -> Any:
    """Close our loaders when training ends.

    A fed trainer and its loader refer to each other, so otherwise only the garbage collector would free them.
    """

    @functools.wraps(original)
    def train(trainer: Any) -> Any:
        try:
            return original(trainer)
        finally:
            for name in ("train_loader", "val_loader"):
                loader = getattr(trainer, name, None)
                if isinstance(loader, TrainerLoader):
                    loader.close()
                    trainer._epoch_validator = None  # it has workers and a cache of its own

    return train


def _wrap_validator_init(original: Any) -> Any:
    """Have a fed validator score a copy of the split that it was asked for."""

    @functools.wraps(original)
    def __init__(validator: Any, *args: Any, **kwargs: Any) -> None:
        original(validator, *args, **kwargs)
        config = validator.config
        splits = _find_splits(config.data)
        if splits is not None:
            dataset = splits.scored(_task_of(validator.model), config.split)
            _check_channels(dataset.index.schema)
            copy = export_validation(dataset, dataset.index.schema)
            validator.config = dataclasses.replace(config, data=str(copy), split="val")

    return __init__


def _check_channels(schema: Schema) -> None:
    if schema.channels != 3:
        advice = (
            "Remove `channels`, and grey images are repeated in all three"
            if schema.channels == 1
            else "Save three bands as images of their own"
        )
        raise ConfigError(
            f"LibreYOLO's models take three channels, and this dataset has `channels: {schema.channels}`. "
            f"{advice}. lyd.UltralyticsTrainer takes any number."
        )


def _task_of(model: Any) -> str:
    if getattr(model, "input_profile", None) is not None:
        raise ConfigError("lyd.feed reads images, and this model has an `input_profile` for event data.")
    return getattr(model, "task", "detect")
