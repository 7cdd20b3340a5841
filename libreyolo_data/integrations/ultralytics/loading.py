"""What takes the place of a trainer's `train_loader`, and the dictionaries that it makes of batches with no wait."""

import math
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import SequentialSampler

from ...augment import Augment
from ...batch import Batch
from ...datasets import Dataset
from ...errors import ConfigError
from ...loader.cpu_transforms.transforms import CpuTransforms
from ...loader.loader import Loader
from ...loader.resuming import EpochSampler
from ...structures.index import Schema
from ..common.runs import Schedule, keeping_noise, run_sampler
from .recipes import ALBUMENTATIONS_CHANNELS, recipe_for
from .samples import TrainingSet, aspect_ratios

_RETRY_EPOCHS = 1 << 20  # how far from its epoch the draws of a repeated one are
_CACHES = ("auto", "ram", "disk", "device")

WITH_REGIONS = (
    "lyd_batch"  # the key of a `Batch` that has unlabelled regions, which the trainer takes out again
)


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
        imgsz = how.imgsz or args.imgsz
        recipe = self._recipe(0, is_closed=False)
        if args.task != "classify":  # its validator and predictor average, as we do
            train = keeping_noise(train, recipe, imgsz)
        self.loader = Loader(
            train,
            self.batch_size,
            imgsz,
            augment=recipe,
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


def to_dictionary(batch: Batch, with_instance_masks: bool, as_bgra: bool = False) -> dict[str, Any]:
    """Return `batch` as Ultralytics' own loader would give it.

    Args:
        as_bgra: For RGBA files, which its loader, validator and predictor all leave in OpenCV's order.
    """
    if batch.schema.kind.is_whole_image:
        return {"img": batch.images, "cls": batch.labels}
    result: dict[str, Any] = {"img": batch.images, "im_file": tuple(batch.files)}
    if as_bgra:
        red, green, blue, alpha = batch.images.unbind(1)
        result["img"] = torch.stack([blue, green, red, alpha], dim=1)
    if batch.map is not None:
        result["depth"] = batch.map
    elif batch.boxes is not None:
        result |= _objects(batch)
        if batch.unlabelled_edges is not None:
            result[WITH_REGIONS] = batch
        if with_instance_masks:
            result |= _instance_masks(batch)
    elif batch.masks is not None:
        result["semantic_mask"] = batch.masks.int()
    return result


def _objects(batch: Batch) -> dict[str, Tensor]:
    assert batch.boxes is not None and batch.labels is not None and batch.batch_index is not None
    if batch.xywhr is None:
        centres = (batch.boxes[:, :2] + batch.boxes[:, 2:]) / 2
        sizes = batch.boxes[:, 2:] - batch.boxes[:, :2]
        columns = [_as_shares(centres, batch), _as_shares(sizes, batch)]
    else:
        # Its angles run from -pi/4 to 3 pi/4, and half a turn gives the same box.
        angles = batch.xywhr[:, 4:]
        angles = torch.where(angles < -math.pi / 4, angles + math.pi, angles)
        columns = [_as_shares(batch.xywhr[:, :2], batch), _as_shares(batch.xywhr[:, 2:4], batch), angles]
    objects = {
        "cls": batch.labels.float()[:, None],
        "bboxes": torch.cat(columns, dim=1),
        "batch_idx": batch.batch_index.float(),
    }
    if batch.keypoints is not None and batch.visibility is not None:
        visibility = batch.visibility[..., None].float()
        objects["keypoints"] = torch.cat([_as_shares(batch.keypoints, batch), visibility], dim=2)
    return objects


def _as_shares(points: Tensor, batch: Batch) -> Tensor:
    """Return (..., 2) pixels as shares of the images' width and height."""
    height, width = batch.images.shape[2:]
    # Dividing by a tensor of the two would first copy that to the device, and wait for it.
    return torch.stack([points[..., 0] / width, points[..., 1] / height], dim=-1)


def _instance_masks(batch: Batch) -> dict[str, Tensor]:
    """Return the masks, and the (B, h, w) class of the smallest instance at each of their pixels."""
    assert batch.masks is not None and batch.labels is not None
    height, width = batch.images.shape[2:]
    masks = batch.masks[:, : height // batch.mask_stride, : width // batch.mask_stride]
    class_maps = masks.new_zeros((len(batch), *masks.shape[1:]), dtype=torch.float32)
    labels_by_sample = batch.labels.float().split(batch.counts)
    if masks.dtype == torch.int32:  # one map per sample, in which its object k is k + 1
        for class_map, numbers, labels in zip(class_maps, masks, labels_by_sample):
            classes = torch.nn.functional.pad(labels, (1, 0))
            torch.index_select(classes, 0, numbers.flatten(), out=class_map.view(-1))
    else:
        for class_map, instances, labels in zip(class_maps, masks.split(batch.counts), labels_by_sample):
            if len(labels):
                class_map.copy_(_classes_of_smallest(instances, labels))
    return {"masks": masks, "sem_masks": class_maps}


def _classes_of_smallest(instances: Tensor, labels: Tensor) -> Tensor:
    """Return (h, w) the class of the smallest of (N, h, w) `instances` at each pixel, or 0 where there is none."""
    areas = instances.flatten(1).sum(dim=1, dtype=torch.int32)
    largest_first = areas.argsort(descending=True, stable=True)
    numbers = largest_first.argsort().int() + 1
    topmost = (instances * numbers[:, None, None]).amax(dim=0)
    classes = torch.nn.functional.pad(labels[largest_first], (1, 0))
    return classes[topmost]
