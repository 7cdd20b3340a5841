"""The demo's model: a few convolutions that predict, on a coarse grid, whichever target a batch has."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import Batch

_STRIDE = 8


class TinyModel(nn.Module):
    """Sized from one batch."""

    def __init__(self, example: Batch) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for depth, (before, after) in enumerate(itertools.pairwise((3, 16, 32, 48, 48))):
            layers += [
                nn.Conv2d(before, after, 3, 2 if depth < 3 else 1, 1),
                nn.BatchNorm2d(after),
                nn.SiLU(),
            ]
        values = example.map if example.map is not None else example.targets
        self.layers = nn.Sequential(
            *layers, nn.Conv2d(48, len(example.names) + 1 if values is None else values.shape[1], 1)
        )

    def loss(self, batch: Batch) -> Tensor:
        """Return how badly the model predicts the batch's values, its class, or the class of each cell."""
        output = self.layers(batch.images)
        values = batch.map if batch.map is not None else batch.targets
        if values is not None:
            errors = (F.interpolate(output, values.shape[2:], mode="bilinear") - values).abs().mean(1)
            return (
                errors.mean()
                if batch.valid is None
                else (errors * batch.valid).sum() / batch.valid.sum().clamp(1)
            )
        if batch.schema.kind.is_whole_image:
            assert batch.labels is not None
            return F.cross_entropy(output.mean((2, 3)), batch.labels)
        return F.cross_entropy(output, _classes_of_cells(batch).to(output.device), ignore_index=-1)


def _classes_of_cells(batch: Batch) -> Tensor:
    """Return the class at each cell: that of the smallest object there, or else an added background class."""
    cells, count = slice(_STRIDE // 2, None, _STRIDE), len(batch.names)
    if batch.labels is None or batch.batch_index is None:
        assert batch.masks is not None
        return batch.masks[:, cells, cells].where(batch.masks[:, cells, cells] < count, -1)
    if batch.segments is not None and batch.segment_ids is not None:
        masks = batch.segments[:, cells, cells][batch.batch_index] == batch.segment_ids[:, None, None]
    elif batch.masks is not None:
        masks = batch.masks[:, cells, cells].bool()
    else:
        assert batch.boxes is not None
        xs, ys = (torch.arange(side, device=batch.boxes.device)[cells] for side in batch.images.shape[:1:-1])
        across, down = (
            (grid >= side.amin(1, True)) & (grid < side.amax(1, True))
            for grid, side in ((xs, batch.boxes[:, ::2]), (ys, batch.boxes[:, 1::2]))
        )
        masks = down[:, :, None] & across[:, None]
    classes, order = (
        torch.full((len(batch), *masks.shape[1:]), count),
        masks.sum((1, 2)).argsort(descending=True),
    )
    for sample, label, mask in zip(
        batch.batch_index[order].tolist(), batch.labels[order].tolist(), masks[order].cpu()
    ):
        classes[sample][mask] = label
    return classes
