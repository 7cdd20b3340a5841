"""The demo's model: a few convolutions that predict, on a coarse grid, whichever target a batch has."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import Batch

_STRIDE = 8
_CELL_CENTRES = slice(_STRIDE // 2, None, _STRIDE)  # along one side of an image
_IGNORED = -1


class TinyModel(nn.Module):
    """A model whose output is sized from one batch."""

    def __init__(self, example: Batch) -> None:
        super().__init__()
        values = _pixel_values(example)
        # Classes get one more output, for the background.
        outputs = len(example.names) + 1 if values is None else values.shape[1]
        self.layers = nn.Sequential(
            _block(3, 16, stride=2),
            _block(16, 32, stride=2),
            _block(32, 48, stride=2),
            _block(48, 48, stride=1),
            nn.Conv2d(48, outputs, kernel_size=1),
        )

    def loss(self, batch: Batch) -> Tensor:
        """Return how badly the model predicts the batch's values, its class, or the class of each cell."""
        output = self.layers(batch.images)
        values = _pixel_values(batch)
        if values is not None:
            return _mean_error(output, values, batch.valid)
        if batch.schema.kind.is_whole_image:
            assert batch.labels is not None
            return F.cross_entropy(output.mean(dim=(2, 3)), batch.labels)
        classes = _classes_of_cells(batch).to(output.device)
        return F.cross_entropy(output, classes, ignore_index=_IGNORED)


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


def _pixel_values(batch: Batch) -> Tensor | None:
    """Return the (B, C, H, W) map or clean images to predict, or None if the targets are classes."""
    return batch.map if batch.map is not None else batch.targets


def _mean_error(output: Tensor, values: Tensor, valid: Tensor | None) -> Tensor:
    """Return the mean absolute error over the pixels where `valid` (B, H, W) is true."""
    predicted = F.interpolate(output, values.shape[2:], mode="bilinear")
    errors = (predicted - values).abs().mean(dim=1)
    if valid is None:
        return errors.mean()
    return (errors * valid).sum() / valid.sum().clamp(min=1)


def _classes_of_cells(batch: Batch) -> Tensor:
    """Return the class at each cell: that of the smallest object there, or else an added background class."""
    class_count = len(batch.names)
    if batch.labels is None or batch.batch_index is None:
        assert batch.masks is not None
        classes = batch.masks[:, _CELL_CENTRES, _CELL_CENTRES]
        return classes.where(classes < class_count, _IGNORED)

    masks = _cells_of_objects(batch).cpu()
    _, rows, columns = masks.shape
    samples = batch.batch_index.tolist()
    labels = batch.labels.tolist()
    classes = torch.full((len(batch), rows, columns), class_count)
    largest_first = masks.sum(dim=(1, 2)).argsort(descending=True)
    for number in largest_first.tolist():
        classes[samples[number]][masks[number]] = labels[number]
    return classes


def _cells_of_objects(batch: Batch) -> Tensor:
    """Return which cells each object covers, as (N, rows, columns) bool."""
    if batch.segments is not None and batch.segment_ids is not None:
        segments = batch.segments[:, _CELL_CENTRES, _CELL_CENTRES]
        return segments[batch.batch_index] == batch.segment_ids[:, None, None]
    if batch.masks is not None:
        return batch.masks[:, _CELL_CENTRES, _CELL_CENTRES].bool()
    assert batch.boxes is not None
    height, width = batch.images.shape[2:]
    across = _cells_spanned(batch.boxes[:, 0::2], width)
    down = _cells_spanned(batch.boxes[:, 1::2], height)
    return down[:, :, None] & across[:, None, :]


def _cells_spanned(coordinates: Tensor, side: int) -> Tensor:
    """Return which cells along one side lie between each box's (N, corners) coordinates in pixels."""
    centres = torch.arange(side, device=coordinates.device)[_CELL_CENTRES]
    low = coordinates.amin(dim=1, keepdim=True)
    high = coordinates.amax(dim=1, keepdim=True)
    return (centres >= low) & (centres < high)
