"""Our batches, in the shape that LibreYOLO's training loops take."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...augment import Augment
from ...batch import Batch
from ...device.buffers import Buffers
from ...device.transfer import to_device
from ...loader.loader import Loader
from .families import Layout


class TrainerLoader:
    """Stands in for a `DataLoader`, and for its dataset.

    Args:
        make_loader: Builds the loader, and another if this one is used again after `close`.
        schedule: Gives the epoch to run and its recipe, when told whether mosaic has been closed.
        box_only: Pose classes that are trained without a visible keypoint. Other such objects are not.
    """

    collate_fn = None

    def __init__(
        self,
        make_loader: Callable[[], Loader],
        layout: Layout,
        schedule: Callable[[bool], tuple[int, Augment]],
        box_only: Sequence[int] = (),
    ) -> None:
        self._make_loader = make_loader
        loader = self.loader
        self.batch_size = loader.batch_size
        self._length = len(loader)
        self.sampler = SimpleNamespace(
            num_replicas=loader.world_size, rank=loader.rank, set_epoch=lambda _: None
        )
        self.dataset = _Dataset(len(loader.dataset))  # type: ignore[arg-type]
        self._layout = layout
        self._schedule = schedule
        self._box_only = to_device(torch.tensor(box_only, dtype=torch.int64), loader.device)

    @cached_property
    def loader(self) -> Loader:
        """Where the batches come from."""
        return self._make_loader()

    @cached_property
    def _buffers(self) -> Buffers:
        return Buffers(pinned=False, spare=2)

    def close(self) -> None:
        """End the workers, and give up the buffers and the cache."""
        vars(self).pop("_buffers", None)
        loader = vars(self).pop("loader", None)
        if loader is not None:
            loader.close()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        epoch, self.loader.augment = self._schedule(self.dataset.is_closed)
        self.loader.set_epoch(epoch)
        return map(self._convert, self.loader)

    def _convert(self, batch: Batch) -> tuple[Any, ...]:
        if self._layout == "dense":
            targets = [
                batch.labels,
                batch.masks,
                batch.targets,
                None if batch.map is None else batch.map[:, 0],
            ]
            return batch.images, next(target for target in targets if target is not None), None, None
        assert batch.batch_index is not None
        samples, rows = batch.batch_index, _rows(batch, self._layout)
        places = torch.arange(len(samples), device=samples.device) - torch.searchsorted(samples, samples)
        slots = (len(batch), max(1, *batch.counts))
        padded = rows.new_zeros((*slots, rows.shape[1]))
        if self._layout == "corners":
            padded[..., 0] = -1
        padded[samples, places] = rows
        if batch.visibility is not None:
            padded = self._with_keypoints_first(padded)
        if batch.masks is None:
            return batch.images, padded, None, None
        shape = (*slots, *batch.masks.shape[1:])
        masks = (
            torch.from_numpy(self._buffers.take("masks", shape, np.uint8))
            if samples.is_cpu
            else batch.masks.new_empty(shape)
        )
        for out, own in zip(masks, batch.masks.split(batch.counts)):
            out[: len(own)], out[len(own) :] = own, 0
        return batch.images, padded, None, None, masks

    def _with_keypoints_first(self, padded: Tensor) -> Tensor:
        """Empty the rows with no visible keypoint, as LibreYOLO's pose losses expect, and put them last."""
        is_real = (padded[..., 7::3] > 0).any(2) | (
            (padded[..., :1] == self._box_only).any(2) & (padded[..., 3] > 0)
        )
        order = (~is_real).byte().argsort(dim=1, stable=True)
        return (padded * is_real[..., None]).take_along_dim(order[..., None], 1)


class _Dataset:
    def __init__(self, count: int) -> None:
        self._count, self.is_closed = count, False

    def __len__(self) -> int:
        return self._count

    def close_mosaic(self) -> None:
        self.is_closed = True


def _rows(batch: Batch, layout: Layout) -> Tensor:
    assert batch.boxes is not None and batch.labels is not None
    (height, width), boxes, extras = batch.images.shape[2:], batch.boxes, []
    if batch.xywhr is not None:
        boxes, angles = batch.xywhr[:, :4], batch.xywhr[:, 4]
        extras = [angles % math.pi / math.pi if layout == "fractions" else angles]
    elif layout != "corners":
        boxes = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], dim=1)
    if layout != "pixels":
        boxes = torch.stack([boxes[:, 0::2] / width, boxes[:, 1::2] / height], dim=2).flatten(1).clamp(0, 1)
    if batch.keypoints is not None and batch.visibility is not None:
        extras = [torch.cat([batch.keypoints, batch.visibility[..., None]], dim=2).flatten(1)]
    return torch.column_stack([batch.labels, boxes, *extras])
