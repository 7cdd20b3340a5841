"""What takes the place of a trainer's `_setup_data`."""

import dataclasses
import functools
import logging
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...augment import Augment
from ...datasets import Dataset
from ...errors import ConfigError, DataWarning
from ...index_ops.classes import select
from ...loader.inputs import default_workers
from ...loader.loader import Loader
from ...loader.samplers import RepeatFactorSampler
from ...structures.index import Schema, trainable
from ..common.runs import Schedule, check_sides, keeping_noise, make_recipe, run_sampler
from ..common.splits import Training
from .batches import TrainerLoader
from .families import NORMALIZATIONS, Family, predicts_with_noise
from .recipes import TrainArguments
from .unlabelled import masking_of

logger = logging.getLogger("libreyolo.training.trainer")  # so that it shows in the training log
# Checkpoints hold this for "auto". LibreYOLO takes it for no cache, where it would refuse that word.
_AUTO = ""


def set_up_data(trainer: Any, family: Family, train: Dataset, val: Dataset | None, how: Training) -> Any:
    """Give `trainer` our loaders, size its model for the data, and return what stands in for its dataset."""
    config = trainer.config
    if val is None and config.eval_interval > 0:
        raise ConfigError(
            "There is no validation data. Pass lyd.feed(train, val=...), or train with eval_interval=0."
        )
    train = train.with_index(select(train.index, config.classes, config.single_cls))
    train = _with_flip_idx(train, getattr(config, "flip_idx", None))
    schema = train.index.schema
    _fit_model(trainer, schema)
    if config.class_weights or config.cls_pw > 0:
        trainer.class_weights = _class_weights(config, train).to(trainer.device)

    options = _loader_options(trainer, family)
    samples = len(train) if how.sampler is None else len(how.sampler)  # type: ignore[arg-type]
    if schema.kind.is_whole_image and min(options["batch_size"], samples) < 2:
        raise ConfigError("LibreYOLO's classifiers need a batch of 2 or more per rank.")
    first_arguments = TrainArguments(trainer, epoch=0, is_closed=False)
    first_recipe = _recipe(family, first_arguments, schema)
    first_arguments.refuse_unread()
    if predicts_with_noise(trainer.get_model_family(), schema):
        train = keeping_noise(train, first_recipe, config.imgsz)

    sampler = _sampler(config, train, how.sampler, options["seed"])
    training_options = options | {"cpu_transforms": how.cpu_transforms, "cache": cache_mode(config)}
    trainer.train_loader = _training_loader(trainer, family, train, sampler, first_recipe, training_options)
    if schema.skeleton:
        _warn_of_bare_objects(train, _box_only_classes(trainer))
        trainer.val_loader = None
        if val is not None:
            trainer.val_loader = _pose_validation_loader(trainer, family, val, first_recipe, options)
    logger.info("libreyolo-data feeds %s in %d batches per epoch", train, len(trainer.train_loader))
    return trainer.train_loader.dataset


def _loader_options(trainer: Any, family: Family) -> dict[str, Any]:
    """Return the arguments of `Loader` that training and validation share."""
    config = trainer.config
    return {
        "batch_size": max(1, config.batch // _rank_count(trainer)),
        "imgsz": config.imgsz,
        "device": trainer.device,
        "seed": (config.seed or 0) % 2**64,  # LibreYOLO takes negative ones
        "normalize": NORMALIZATIONS[family.normalization],
        "bgr": family.channel_order == "BGR",
        "workers": min(config.workers, default_workers()),
        "epochs": config.epochs,
    }


def _rank_count(trainer: Any) -> int:
    return max(trainer.world_size, 1)


def _box_only_classes(trainer: Any) -> list[int]:
    return getattr(trainer, "_box_only_classes", [])


def _recipe(family: Family, arguments: TrainArguments, schema: Schema) -> Augment:
    steps = {"fit": family.fit, "pad": family.pad} | family.recipe(arguments)
    return make_recipe(steps, schema)


def _schedule(trainer: Any, family: Family, schema: Schema) -> Schedule:
    config = trainer.config

    def recipe_at(epoch: int, is_closed: bool) -> Augment:
        return _recipe(family, TrainArguments(trainer, epoch, is_closed), schema)

    return Schedule(
        current_epoch=lambda: trainer.current_epoch,
        closing_epoch=lambda: config.epochs - config.no_aug_epochs,
        recipe_at=recipe_at,
    )


def _sampler(config: Any, train: Dataset, of_feed: Any, seed: int) -> Any:
    """Return what gives each epoch's positions, or None if that is a plain shuffle."""
    if of_feed is not None:
        if config.class_balanced or config.min_samples:
            raise ConfigError(
                "A sampler sets the images of each epoch, so it does not go with `class_balanced` or "
                "`min_samples`. Leave those out."
            )
        return run_sampler(of_feed, len(train), seed)
    if not config.class_balanced and config.min_samples <= len(train):
        return None
    power = 0.5 if config.class_balanced else 0.0
    return RepeatFactorSampler(train, power=power, length=max(len(train), config.min_samples), seed=seed)


def _training_loader(
    trainer: Any, family: Family, train: Dataset, sampler: Any, first_recipe: Augment, options: dict[str, Any]
) -> TrainerLoader:
    samples_per_epoch = len(train if sampler is None else sampler)
    samples_per_rank = samples_per_epoch // _rank_count(trainer)
    make_loader = functools.partial(
        Loader,
        train,
        augment=first_recipe,
        shuffle=sampler is None,
        sampler=sampler,
        drop_last=samples_per_rank >= options["batch_size"],
        **options,
    )
    schedule = _schedule(trainer, family, train.index.schema)
    around = masking_of(trainer, train.index)
    return TrainerLoader(make_loader, family.target_format, schedule, _box_only_classes(trainer), around)


def _pose_validation_loader(
    trainer: Any, family: Family, val: Dataset, training_recipe: Augment, options: dict[str, Any]
) -> TrainerLoader:
    """Return the `val_loader` that only pose trainers have. Every rank gets the whole split."""
    recipe = Augment.none(fit=training_recipe.fit, pad=training_recipe.pad, resize=training_recipe.resize)
    options = options | {"cache": validation_cache(trainer.config)}
    make_loader = functools.partial(Loader, val, augment=recipe, shuffle=False, distributed=False, **options)
    schedule = Schedule.constant(recipe)
    return TrainerLoader(make_loader, family.target_format, schedule, _box_only_classes(trainer))


def _with_flip_idx(train: Dataset, flip_idx: list[int] | None) -> Dataset:
    """Apply `train(flip_idx=...)`. As in LibreYOLO, the dataset's own comes first."""
    schema = train.index.schema
    skeleton = schema.skeleton
    if not flip_idx or skeleton is None or skeleton.flip_idx:
        return train
    if sorted(flip_idx) != list(range(skeleton.count)):
        raise ConfigError(f"flip_idx must hold each of 0 to {skeleton.count - 1} once, and is {flip_idx}.")
    skeleton = replace(skeleton, flip_idx=tuple(flip_idx))
    schema = replace(schema, skeleton=skeleton)
    return train.with_index(train.index.replace(schema=schema))


def _fit_model(trainer: Any, schema: Schema) -> None:
    """Tell the trainer and its model the data's classes and keypoints."""
    config = trainer.config
    wrapper = trainer.wrapper_model
    class_count = len(schema.names)
    trainer.num_classes = class_count
    config.num_classes = class_count
    divisor = getattr(wrapper, f"{schema.task}_imgsz_divisor", None)
    if divisor and np.any(np.mod(config.imgsz, divisor)):
        raise ConfigError(f"This model needs an imgsz that is a multiple of {divisor}, not {config.imgsz}.")
    if schema.skeleton:
        config.num_keypoints = schema.skeleton.count
        config.keypoint_dim = 3  # x, y and visibility
    if schema.kind.has_labels and not schema.kind.is_whole_image:
        return  # LibreYOLO has already sized these heads from the feed's placeholder
    if wrapper.nb_classes != class_count and schema.task in ("classify", "semantic"):
        wrapper._rebuild_for_new_classes(class_count)
        trainer.model = wrapper.model.to(trainer.device)
    wrapper.nb_classes = class_count
    wrapper.names = dict(enumerate(schema.names))


def _class_weights(config: Any, train: Dataset) -> torch.Tensor:
    """Return the (classes,) loss weights that `class_weights` or `cls_pw` asks for."""
    class_count = len(train.index.schema.names)
    labels = train.index.objects.values.labels
    counts = torch.from_numpy(np.bincount(labels, minlength=class_count)).float()
    if not counts.all():
        raise ConfigError("Class weights need a training image of every class.")
    if config.class_weights:
        return counts.sum() / (class_count * counts)
    weights = counts.pow(-config.cls_pw)
    return weights / weights.mean()


def _warn_of_bare_objects(train: Dataset, box_only_classes: list[int]) -> None:
    objects = trainable(train.index.objects).values
    assert objects.keypoints is not None
    has_keypoint = objects.keypoints[..., 2].any(axis=1)
    is_box_only = np.isin(objects.labels, box_only_classes)
    bare = np.count_nonzero(~has_keypoint & ~is_box_only)
    if bare:
        message = f"{bare} objects have no labelled keypoint. LibreYOLO's pose models do not train on those."
        warnings.warn(message, DataWarning, stacklevel=2)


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
    check_sides(size, stride)
    logger.info("Training at the feed's imgsz of %s, in place of %s.", size, trainer.config.imgsz)
    trainer.config.imgsz = height if height == width else size


def _default_of(config: Any, name: str) -> Any:
    return next(field.default for field in dataclasses.fields(config) if field.name == name)
