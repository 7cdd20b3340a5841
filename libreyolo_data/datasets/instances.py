"""Datasets whose targets are lists of objects."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from ..index import Objects
from ..samples import Sample
from .base import Dataset


class DetectDataset(Dataset):
    """Object detection. The target has `boxes` (N, 4), XYXY in pixels, and `labels` (N,)."""

    task = "detect"

    def _target(self, sample: Sample, objects: Objects) -> dict[str, Any]:
        boxes = torch.from_numpy(objects.boxes * np.array(sample.size * 2, np.float32))
        return {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=sample.size[::-1]),
            "labels": torch.from_numpy(objects.labels.astype(np.int64)),
        }
