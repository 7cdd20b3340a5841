"""The demo's model: a few convolutions that say, for each cell of a grid, what lies there."""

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
        self.layers = nn.Sequential(*layers, nn.Conv2d(48, len(example.names) + 1, 1))

    def loss(self, batch: Batch) -> Tensor:
        """Return how badly the model predicts the class of the smallest box over each cell, or background."""
        scores = self.layers(batch.images)
        return F.cross_entropy(scores, _classes_of_cells(batch, scores.shape[2:]))


def _classes_of_cells(batch: Batch, grid: torch.Size) -> Tensor:
    assert batch.boxes is not None and batch.labels is not None and batch.batch_index is not None
    cells = torch.full((len(batch), *grid), len(batch.names))
    boxes = (batch.boxes / _STRIDE).round().long()
    rows = torch.column_stack([batch.batch_index, batch.labels, boxes])
    for sample, label, x1, y1, x2, y2 in rows[
        (boxes[:, 2:] - boxes[:, :2]).prod(1).argsort(descending=True)
    ].tolist():
        cells[sample, y1:y2, x1:x2] = label
    return cells.to(batch.images.device)
