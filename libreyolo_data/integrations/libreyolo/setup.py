"""What takes the place of a trainer's `_setup_data`."""

import functools
import logging
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...augment import Augment
from ...augment.recipe import impossible_steps
from ...curate.classes import select
from ...datasets import Dataset
from ...errors import ConfigError, DataWarning
from ...loader.inputs import default_workers
from ...loader.loader import Loader
from ...loader.samplers import RepeatFactorSampler
from ...structures.index import trainable
from .batches import TrainerLoader
from .families import SCALES, Family
from .recipes import Run

logger = logging.getLogger("libreyolo.training.trainer")  # so that it shows in the training log


def set_up_data(trainer: Any, family: Family, train: Dataset, val: Dataset | None) -> Any:
    """Give `trainer` our loaders, and size its model for the data."""
    from libreyolo.data.cache import normalize_cache

    config = trainer.config
    if val is None and config.eval_interval > 0:
        raise ConfigError(
            "There is no validation data. Pass lyd.feed(train, val=...), or train with eval_interval=0."
        )
    train = train.with_index(select(train.index, config.classes, config.single_cls))
    train = _with_flip_idx(train, getattr(config, "flip_idx", None))
    _fit_model(trainer, train)
    batch_size = max(1, config.batch // max(trainer.world_size, 1))
    if train.index.schema.kind.is_whole_image and min(batch_size, len(train)) < 2:
        raise ConfigError("LibreYOLO's classifiers need a batch of 2 or more per rank.")
    settings: dict[str, Any] = {
        "batch_size": batch_size,
        "imgsz": config.imgsz,
        "device": trainer.device,
        "seed": (config.seed or 0) % 2**64,  # LibreYOLO takes negative ones
        "normalize": SCALES[family.scale],
        "bgr": family.order == "BGR",
        "workers": min(config.workers, default_workers()),
        "cache": config.cache if config.cache == "device" else normalize_cache(config.cache),
    }
    impossible = impossible_steps(train.index.schema)

    def recipe_at(run: Run) -> Augment:
        steps = {"fit": family.fit, "pad": family.pad, "close_mosaic": 0} | family.recipe(run)
        if any(steps.pop(flip, 0) for flip in ("hflip", "vflip") if flip in impossible):
            warnings.warn("The dataset has no `flip_idx`, so nothing is mirrored.", DataWarning, stacklevel=2)
        return Augment.none(**steps)

    def schedule(is_closed: bool) -> tuple[int, Augment]:
        # A run that resumes into its last epochs closes nothing again, so the epoch decides too.
        epoch = trainer.current_epoch
        return epoch, recipe_at(
            Run(trainer, epoch, is_closed or epoch >= config.epochs - config.no_aug_epochs)
        )

    first = Run(trainer, 0, False)
    recipe = recipe_at(first)
    first.refuse_unread()
    count, sampler = max(len(train), config.min_samples), None
    if config.class_balanced or count > len(train):
        sampler = RepeatFactorSampler(
            train, power=0.5 * config.class_balanced, length=count, seed=settings["seed"]
        )
    drop_last = count // max(trainer.world_size, 1) >= batch_size
    make_loader = functools.partial(
        Loader,
        train,
        augment=recipe,
        shuffle=sampler is None,
        sampler=sampler,
        drop_last=drop_last,
        **settings,
    )
    box_only = getattr(trainer, "_box_only_classes", [])
    trainer.train_loader = TrainerLoader(make_loader, family.layout, schedule, box_only)
    if train.index.schema.skeleton:
        _warn_of_bare_objects(train, box_only)
        trainer.val_loader = None
        if val is not None:
            plain = Augment.none(fit=recipe.fit, pad=recipe.pad, resize=recipe.resize)
            whole = functools.partial(
                Loader, val, augment=plain, shuffle=False, distributed=False, **settings
            )
            trainer.val_loader = TrainerLoader(whole, family.layout, lambda _: (0, plain), box_only)
    logger.info("libreyolo-data feeds %s in %d batches per epoch", train, len(trainer.train_loader))
    return trainer.train_loader.dataset


def _with_flip_idx(train: Dataset, flip_idx: list[int] | None) -> Dataset:
    """Apply `train(flip_idx=...)`. As in LibreYOLO, the dataset's own comes first."""
    schema = train.index.schema
    skeleton = schema.skeleton
    if not flip_idx or skeleton is None or skeleton.flip_idx:
        return train
    if sorted(flip_idx) != list(range(skeleton.count)):
        raise ConfigError(f"flip_idx must hold each of 0 to {skeleton.count - 1} once, and is {flip_idx}.")
    schema = replace(schema, skeleton=replace(skeleton, flip_idx=tuple(flip_idx)))
    return train.with_index(train.index.replace(schema=schema))


def _fit_model(trainer: Any, train: Dataset) -> None:
    config, wrapper, schema = trainer.config, trainer.wrapper_model, train.index.schema
    count = trainer.num_classes = config.num_classes = len(schema.names)
    divisor = getattr(wrapper, f"{schema.task}_imgsz_divisor", None)
    if divisor and np.any(np.mod(config.imgsz, divisor)):
        raise ConfigError(f"This model needs an imgsz that is a multiple of {divisor}, not {config.imgsz}.")
    if schema.skeleton:
        config.num_keypoints, config.keypoint_dim = schema.skeleton.count, 3
    if not schema.kind.has_labels or schema.kind.is_whole_image:  # the other heads were sized from the ticket
        if wrapper.nb_classes != count and schema.task in ("classify", "semantic"):
            wrapper._rebuild_for_new_classes(count)
            trainer.model = wrapper.model.to(trainer.device)
        wrapper.nb_classes, wrapper.names = count, dict(enumerate(schema.names))
    if config.class_weights or config.cls_pw > 0:
        counts = torch.from_numpy(np.bincount(train.index.objects.values.labels, minlength=count)).float()
        if not counts.all():
            raise ConfigError("Class weights need a training image of every class.")
        weights = counts.sum() / (count * counts) if config.class_weights else counts.pow(-config.cls_pw)
        trainer.class_weights = (weights if config.class_weights else weights / weights.mean()).to(
            trainer.device
        )


def _warn_of_bare_objects(train: Dataset, box_only: list[int]) -> None:
    objects = trainable(train.index.objects).values
    assert objects.keypoints is not None
    if bare := np.count_nonzero(~objects.keypoints[..., 2].any(axis=1) & ~np.isin(objects.labels, box_only)):
        message = f"{bare} objects have no labelled keypoint. LibreYOLO's pose models do not train on those."
        warnings.warn(message, DataWarning, stacklevel=2)
