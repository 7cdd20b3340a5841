"""Our batches, in the shape that LibreYOLO's training loops take."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...batch import Batch
from ...batch.adapters import places_in_sample
from ...device.buffers import Buffers, to_device
from ...loader.loader import Loader
from ..common.runs import Schedule
from .families import TargetFormat

# A pose row is class, cx, cy, w, h, and then x, y and visibility for each keypoint.
_WIDTH_COLUMN = 3
_VISIBILITY_COLUMNS = slice(7, None, 3)


class TrainerLoader:
    """Stands in for a `DataLoader`.

    Args:
        make_loader: Builds the loader, and another if this one is used again after `close`.
        box_only_classes: Pose classes that are trained without a visible keypoint. Other such objects are not.
        around: Is given the batches of each pass, and yields them.
    """

    collate_fn = None

    def __init__(
        self,
        make_loader: Callable[[], Loader],
        target_format: TargetFormat,
        schedule: Schedule,
        box_only_classes: Sequence[int] = (),
        around: Callable[[Iterable[Batch]], Iterator[Batch]] = iter,
    ) -> None:
        self._make_loader = make_loader
        self._target_format = target_format
        self._schedule = schedule
        self._around = around
        self._loader: Loader | None = None
        self._buffers: Buffers | None = None

        loader = self.loader
        self._length = len(loader)
        self._box_only_classes = to_device(torch.tensor(box_only_classes, dtype=torch.int64), loader.device)
        self.batch_size = loader.batch_size
        self.dataset = _TrainerDataset(len(loader.dataset), schedule)  # type: ignore[arg-type]
        self.sampler = SimpleNamespace(
            num_replicas=loader.world_size,
            rank=loader.rank,
            set_epoch=lambda epoch: None,  # the schedule sets it
        )

    @property
    def loader(self) -> Loader:
        """Where the batches come from."""
        if self._loader is None:
            self._loader = self._make_loader()
        return self._loader

    def close(self) -> None:
        """End the workers, and give up the buffers and the cache."""
        loader = self._loader
        self._loader = None
        self._buffers = None
        if loader is not None:
            loader.close()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        self._schedule.begin_pass(self.loader)
        return map(self._convert, self._around(self.loader))

    def _convert(self, batch: Batch) -> tuple[Any, ...]:
        """Return images, targets, two fields that training does not read, and any instance masks."""
        if self._target_format == "dense":
            return batch.images, _dense_target(batch), None, None
        targets = _padded_rows(batch, self._target_format)
        if batch.visibility is not None:
            targets = self._with_keypoints_first(targets)
        if batch.masks is None:
            return batch.images, targets, None, None
        return batch.images, targets, None, None, self._padded_masks(batch, slots=targets.shape[1])

    def _padded_masks(self, batch: Batch, slots: int) -> Tensor:
        """Return the (B, slots, H, W) uint8 masks, which are zeros in the empty slots."""
        assert batch.masks is not None
        _, height, width = batch.masks.shape
        shape = (len(batch), slots, height, width)
        if batch.masks.is_cpu:
            if self._buffers is None:
                self._buffers = Buffers(pinned=False, spare=2)
            padded = torch.from_numpy(self._buffers.take("masks", shape, np.uint8))
        else:
            padded = batch.masks.new_empty(shape)
        for sample_slots, masks in zip(padded, batch.masks.split(batch.counts)):
            sample_slots[: len(masks)] = masks
            sample_slots[len(masks) :] = 0
        return padded

    def _with_keypoints_first(self, targets: Tensor) -> Tensor:
        """Empty the rows with no visible keypoint, as LibreYOLO's pose losses expect, and put them last."""
        has_keypoint = (targets[..., _VISIBILITY_COLUMNS] > 0).any(dim=2)  # (B, slots)
        is_box_only = (targets[..., :1] == self._box_only_classes).any(dim=2)
        has_box = targets[..., _WIDTH_COLUMN] > 0
        is_kept = has_keypoint | (is_box_only & has_box)
        order = (~is_kept).byte().argsort(dim=1, stable=True)
        emptied = targets * is_kept[..., None]
        return emptied.take_along_dim(order[..., None], dim=1)


class _TrainerDataset:
    """Stands in for a `DataLoader`'s dataset, through which LibreYOLO closes mosaic."""

    def __init__(self, length: int, schedule: Schedule) -> None:
        self._length = length
        self._schedule = schedule

    def __len__(self) -> int:
        return self._length

    def close_mosaic(self) -> None:
        self._schedule.close_mosaic()


def _dense_target(batch: Batch) -> Tensor:
    """Return the classes, class masks, clean images or depths, whichever the batch has."""
    for target in (batch.labels, batch.masks, batch.targets):
        if target is not None:
            return target
    assert batch.map is not None
    return batch.map[:, 0]


def _padded_rows(batch: Batch, target_format: TargetFormat) -> Tensor:
    """Return (B, slots, columns) targets, with as many slots as the fullest image needs."""
    assert batch.batch_index is not None
    rows = _rows(batch, target_format)
    slots = max(1, *batch.counts)
    padded = rows.new_zeros((len(batch), slots, rows.shape[1]))
    if target_format == "corners":
        padded[..., 0] = -1
    padded[batch.batch_index, places_in_sample(batch.batch_index)] = rows
    return padded


def _rows(batch: Batch, target_format: TargetFormat) -> Tensor:
    """Return (N, columns) rows of the class, the box, and any keypoints or angle."""
    assert batch.labels is not None
    columns = [batch.labels, _boxes(batch, target_format)]
    if batch.keypoints is not None and batch.visibility is not None:
        keypoints = torch.cat([batch.keypoints, batch.visibility[..., None]], dim=2)  # (N, K, 3)
        columns.append(keypoints.flatten(1))
    elif batch.xywhr is not None:
        angles = batch.xywhr[:, 4]
        if target_format == "fractions":
            angles = (angles % math.pi) / math.pi
        columns.append(angles)
    return torch.column_stack(columns)


def _boxes(batch: Batch, target_format: TargetFormat) -> Tensor:
    """Return the (N, 4) boxes in the form and unit of `target_format`."""
    assert batch.boxes is not None
    if batch.xywhr is not None:
        boxes = batch.xywhr[:, :4]
    elif target_format == "corners":
        boxes = batch.boxes
    else:
        centres = (batch.boxes[:, :2] + batch.boxes[:, 2:]) / 2
        sides = batch.boxes[:, 2:] - batch.boxes[:, :2]
        boxes = torch.cat([centres, sides], dim=1)
    if target_format == "pixels":
        return boxes
    height, width = batch.images.shape[2:]
    across = boxes[:, 0::2] / width
    down = boxes[:, 1::2] / height
    return torch.stack([across, down], dim=2).flatten(1).clamp(0, 1)
