"""What a feed's options, and the default of `cache`, change in a trainer's settings."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

from ...errors import ConfigError
from ..common.splits import Training

logger = logging.getLogger("libreyolo.training.trainer")  # so that it shows in the training log
# Checkpoints hold this for "auto". LibreYOLO takes it for no cache, where it would refuse that word.
_AUTO = ""


def stored_cache(arguments: Mapping[str, Any]) -> Any:
    """Return the `cache` for a trainer's config. No `train()` passes one on unless it was given one."""
    cache = arguments.get("cache", "auto")
    return _AUTO if cache == "auto" else cache


def cache_mode(config: Any) -> Any:
    """Return the `cache` of a `Loader` for that of a trainer's config."""
    from libreyolo.data.cache import normalize_cache

    if config.cache == _AUTO:
        return "auto"
    return "device" if config.cache == "device" else normalize_cache(config.cache)


def validation_cache(config: Any) -> Any:
    """Return the `cache` for the val split. By default, nothing is kept for a single validation."""
    mode = cache_mode(config)
    is_repeated = 0 < config.eval_interval < config.epochs
    return None if mode == "auto" and not is_repeated else mode


def take_val_every(config: Any, how: Training) -> None:
    """Have a trainer validate as often as its feed says."""
    interval = how.val_every
    if interval is None:
        return
    if config.eval_interval not in (_default_of(config, "eval_interval"), interval):
        raise ConfigError(
            f"The run has eval_interval={config.eval_interval}, and the feed has val_every={interval}. "
            "Leave one out, or give both the same value. val=False means eval_interval=0."
        )
    config.eval_interval = int(interval)
    # LibreYOLO also stops between validations, without scoring the epochs since the last.
    config.patience = math.ceil(config.patience / interval) * config.eval_interval


def take_imgsz(trainer: Any, size: tuple[int, int] | None) -> None:
    """Have a trainer train, validate and save at its feed's (height, width)."""
    from libreyolo.training.trainer import RECTANGULAR_TRAINING_FAMILIES

    if size is None or size == trainer.input_size:
        return
    height, width = size
    family = trainer.get_model_family()
    stride = RECTANGULAR_TRAINING_FAMILIES.get(family)
    if stride is None:
        raise ConfigError(
            f"LibreYOLO trains {family} on squares, whose side it must know from the start. Leave the feed's "
            f"`imgsz` out, and pass imgsz={max(size)} to train()."
        )
    if height % stride or width % stride:
        raise ConfigError(f"This model needs sides that are multiples of {stride}, and the feed has {size}.")
    logger.info("Training at the feed's imgsz of %s, in place of %s.", size, trainer.config.imgsz)
    trainer.config.imgsz = height if height == width else size


def _default_of(config: Any, name: str) -> Any:
    return next(field.default for field in dataclasses.fields(config) if field.name == name)
