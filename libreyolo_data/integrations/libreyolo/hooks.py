"""The wraps around LibreYOLO's trainer and validator. They act only when `data` is a feed's placeholder."""

import functools
import importlib.metadata
import os
import weakref
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...errors import ConfigError, install_advice
from ...structures.index import Schema
from ..common.runs import STALE_COPY, waiting_lines
from ..common.splits import Splits, export_held_out
from ..common.validation_copy import LIBREYOLO, export_validation
from .batches import TrainerLoader
from .families import find_family
from .setup import logger, set_up_data, stored_cache, take_imgsz, take_val_every, validation_cache
from .validators import Validation

_INSTALL = install_advice("libreyolo-data[libreyolo]")
_SPLITS_OF_PLACEHOLDER: "weakref.WeakValueDictionary[str, Splits]" = weakref.WeakValueDictionary()
_RUNNING_VALIDATION: ContextVar[Validation | None] = ContextVar("validation", default=None)
# Pose trainers build their validator in the first, and averaged weights are scored by the second alone.
_VALIDATING_METHODS = ("_validate_epoch", "_run_validation")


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
    """Have a fed trainer train and validate from our loaders, and name the validation copy as its data."""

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
        copy = export_held_out(splits, train.index.schema, LIBREYOLO, logger)
        # The path is a plain string, since the checkpoint stores it and must load without this package.
        kwargs["data"] = str(copy)
        kwargs["cache"] = stored_cache(kwargs)
        original(trainer, model, wrapper_model, *args, **kwargs)
        take_imgsz(trainer, splits.how.imgsz)
        take_val_every(trainer.config, splits.how)
        trainer._setup_data = functools.partial(set_up_data, trainer, family, train, val, splits.how)
        # This check knows only LibreYOLO's own samplers.
        trainer._assert_class_balanced_honored = lambda: None
        if val is not None:
            validation = Validation(val, copy, validation_cache(trainer.config))
            trainer._fed_validation = validation
            for name in _VALIDATING_METHODS:
                setattr(trainer, name, _validating(getattr(trainer, name), validation))

    return __init__


def _validating(method: Any, validation: Validation) -> Any:
    """Have `validation` serve the validators that a trainer's method builds."""

    @functools.wraps(method)
    def validate(*args: Any, **kwargs: Any) -> Any:
        before = _RUNNING_VALIDATION.set(validation)
        try:
            return method(*args, **kwargs)
        finally:
            _RUNNING_VALIDATION.reset(before)

    return validate


def _wrap_train(original: Any) -> Any:
    """Say how long a fed run has waited, and close our loaders however it ends.

    A fed trainer and its loader refer to each other, so otherwise only the garbage collector would free them.
    """

    @functools.wraps(original)
    def train(trainer: Any) -> Any:
        try:
            results = original(trainer)
            if isinstance(trainer.train_loader, TrainerLoader) and trainer.rank == 0:
                _log_last_lines(trainer)
            return results
        finally:
            for name in ("train_loader", "val_loader", "_fed_validation"):
                loader = getattr(trainer, name, None)
                if isinstance(loader, TrainerLoader | Validation):
                    loader.close()

    return train


def _log_last_lines(trainer: Any) -> None:
    validation = getattr(trainer, "_fed_validation", None)
    waited = 0.0
    if validation is not None and validation.loader is not None:
        waited += validation.loader.waited
    if getattr(trainer, "val_loader", None) is not None:  # a pose trainer's, for its loss
        waited += trainer.val_loader.loader.stats.waited
    for line in waiting_lines(trainer.train_loader.loader, waited):
        logger.info(line)
    if validation is not None:
        logger.info(STALE_COPY)


def _wrap_validator_init(original: Any) -> Any:
    """Have a validator draw from our loader, if it is given a feed or is built by a fed trainer."""

    @functools.wraps(original)
    def __init__(validator: Any, *args: Any, **kwargs: Any) -> None:
        original(validator, *args, **kwargs)
        validation = _RUNNING_VALIDATION.get()
        splits = _find_splits(validator.config.data)
        if splits is not None:
            dataset = splits.scored(_task_of(validator.model), validator.config.split)
            _check_channels(dataset.index.schema)
            copy = export_validation(dataset, dataset.index.schema)
            validation = Validation(dataset, copy, cache=None)  # it makes one pass
        if validation is not None:
            validation.serve(validator)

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
