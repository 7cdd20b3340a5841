"""What takes the place of a trainer's `train_loader`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch.utils.data import SequentialSampler

from ...augment import Augment
from ...datasets import Dataset
from ...errors import ConfigError
from ...loader.cpu_transforms.transforms import CpuTransforms
from ...loader.loader import Loader
from ...loader.resuming.torch_api import EpochSampler
from ...structures.index import Schema
from ..common.sampling import run_sampler
from ..common.schedule import Schedule
from .batches import to_dictionary
from .recipes import ALBUMENTATIONS_CHANNELS, recipe_for
from .samples import TrainingSet, aspect_ratios

_RETRY_EPOCHS = 1 << 20  # how far from its epoch the draws of a repeated one are
_CACHES = ("auto", "ram", "disk", "device")


class _OutOfMemory(dict[str, Any]):
    """A batch that had no room on the device. It raises inside the trainer's step, which then halves the batch."""

    def __init__(self, message: str) -> None:
        self._message = message

    def _raise(self, *_: Any) -> Any:
        raise torch.cuda.OutOfMemoryError(self._message)

    __getitem__ = get = items = pop = _raise


class TrainLoader:
    """Our `Loader`, with the attributes and the batches of Ultralytics' own."""

    def __init__(self, trainer: Any, train: Dataset, batch_size: int, is_distributed: bool) -> None:
        args = trainer.args
        self._trainer = trainer
        self._schema = train.index.schema
        self._as_bgra = trainer.is_rgba
        self._passes = 0
        # The trainer itself says when mosaic closes, also in a resumed run.
        self._schedule = Schedule(self._epoch, lambda: sys.maxsize, self._recipe)

        how = trainer.source.splits.how
        sampler = run_sampler(how.sampler, len(train), args.seed)
        samples = len(train if sampler is None else sampler)
        samples_per_rank = samples // (max(trainer.world_size, 1) if is_distributed else 1)
        self.dataset = TrainingSet(train, self._schedule.close_mosaic)
        self.batch_size = min(batch_size, samples)
        self.drop_last = bool(args.compile) and samples_per_rank > self.batch_size
        self.num_workers = trainer.loader_workers
        has_masks = self._schema.kind.has_masks
        # A detector's polygons only give it boxes, so their masks are as small as can be.
        self._wants_masks = args.task == "segment"
        mask_stride = args.mask_ratio if self._wants_masks else trainer.stride
        self.loader = Loader(
            train,
            self.batch_size,
            how.imgsz or args.imgsz,
            augment=self._recipe(0, is_closed=False),
            # With a sampler it trains, even if it neither shuffles nor augments.
            sampler=sampler if _may_shuffle(train, args) else SequentialSampler(train),
            device=trainer.device,
            dtype=torch.float32 if args.task == "classify" else torch.uint8,
            seed=args.seed,
            workers=self.num_workers,
            cache=cache_mode(args.cache),
            epochs=trainer.epochs,
            distributed=is_distributed,
            drop_last=self.drop_last,
            cpu_transforms=_cpu_transforms(args, self._schema, how.cpu_transforms),
            mask_stride=mask_stride if has_masks else 1,
            overlap=args.overlap_mask if self._wants_masks else has_masks,
        )
        self.sampler = EpochSampler(self.loader)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.epochs = self._trainer.epochs  # a time limit changes it
        self._schedule.begin_pass(self.loader)
        # After a NaN, the trainer does the epoch again. The same batches would give the same NaN.
        if attempts := getattr(self._trainer, "nan_recovery_attempts", 0):
            self.loader.set_epoch(self._epoch() + attempts * _RETRY_EPOCHS)
        self._passes += 1
        batches: Any = iter(self.loader)
        with closing(batches):
            try:
                for batch in batches:
                    yield to_dictionary(batch, self._wants_masks, self._as_bgra)
                return
            except torch.cuda.OutOfMemoryError as error:
                message = str(error)  # the error's frames would keep the memory
        yield _OutOfMemory(message)

    def reset(self) -> None:
        """Do nothing: no batch of the next epoch has been made, so none is stale."""

    def close(self) -> None:
        """End the workers, and free the RAM or device cache."""
        self.loader.close()

    def _epoch(self) -> int:
        """Return the trainer's epoch. Before it trains, each pass counts as one."""
        return getattr(self._trainer, "epoch", self._passes)

    def _recipe(self, epoch: int, is_closed: bool) -> Augment:
        return recipe_for(
            self._trainer.args, self._schema, self._trainer.stride, is_closed, self._trainer.stretches
        )


def _may_shuffle(train: Dataset, args: Any) -> bool:
    """With `rect`, images stay in the order of their shapes, unless all have one shape."""
    if not args.rect or args.task == "classify":
        return True
    narrowest_and_widest = aspect_ratios(train.index.take(np.array([0, len(train) - 1])))
    return bool(narrowest_and_widest[0] == narrowest_and_widest[1])


def cache_mode(cache: Any) -> Any:
    """Return the `cache` of a `Loader` for that of `train`."""
    if not isinstance(cache, str):
        return "ram" if cache else None
    if cache.lower() not in _CACHES:
        raise ConfigError(f"cache must be True, False or one of {', '.join(_CACHES)}, not {cache!r}.")
    return cache.lower()


def _cpu_transforms(args: Any, schema: Schema, of_feed: Any) -> list[Any] | None:
    """Return the steps of `augmentations=`, and then those of a feed."""
    steps = []
    augmentations = getattr(args, "augmentations", None)
    if augmentations and args.task == "classify":
        raise ConfigError(
            "Ultralytics ignores `augmentations` in classification. Pass data=lyd.feed(source, cpu_transforms=...)."
        )
    if augmentations and schema.channels not in ALBUMENTATIONS_CHANNELS:
        raise ConfigError(
            f"Ultralytics ignores `augmentations` for images of {schema.channels} channels. "
            "Pass data=lyd.feed(source, cpu_transforms=...)."
        )
    if augmentations:
        steps += _albumentations_steps(augmentations, schema)
    if of_feed is not None:
        steps += of_feed if isinstance(of_feed, list | tuple) else [of_feed]
    return steps or None


def _albumentations_steps(augmentations: list[dict[str, Any]], schema: Schema) -> list[Any]:
    """Return the steps that the trainer has turned into dictionaries, which its checkpoints can hold."""
    import albumentations

    steps = [albumentations.from_dict(step) for step in augmentations]
    try:
        CpuTransforms.of(steps, schema)
    except ValueError as error:
        cause = str(error).removeprefix("cpu_transforms: ")
        raise ConfigError(
            f"augmentations: {cause} Among the arguments of train(), those that move pixels are fliplr, flipud, "
            "degrees, translate, scale, shear and perspective."
        ) from None
    return steps
