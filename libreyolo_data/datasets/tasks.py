"""One dataset class per task. They differ in the kinds of target that their index carries, and little else."""

from typing import Any

import numpy as np
import torch

from ..errors import ConfigError
from ..formats import Source, fitting_tasks, prepare
from ..structures.index import Skeleton
from .base import Dataset

DENSE_TASKS = ("depth", "normals", "edges")


class DetectDataset(Dataset):
    """Object detection. The target has `boxes` (N, 4), XYXY in pixels, and `labels` (N,)."""

    task = "detect"


class SegmentDataset(Dataset):
    """Instance segmentation. The target has `boxes`, `labels`, and uint8 `masks` (N, H, W)."""

    task = "segment"


class PoseDataset(Dataset):
    """Keypoints. The target has `boxes`, `labels`, `keypoints` (N, K, 2) and `visibility` (N, K)."""

    task = "pose"

    @property
    def skeleton(self) -> Skeleton:
        """The points' count, names, `flip_idx`, limbs and sigmas."""
        assert self.index.schema.skeleton is not None
        return self.index.schema.skeleton


class OBBDataset(Dataset):
    """Oriented boxes. The target has `boxes` (N, 8), the four corners in pixels, and `labels`."""

    task = "obb"


class SemanticDataset(Dataset):
    """Semantic segmentation. The target is an int64 `Mask` (H, W) of class ids."""

    task = "semantic"

    @property
    def ignore_index(self) -> int:
        """255; or 65535 if there are so many classes that 255 is one."""
        return int(self.index.schema.maps[0].fill)


class PanopticDataset(Dataset):
    """Panoptic segmentation. The target has `segments` (H, W), `segment_ids`, `labels` and `is_thing`."""

    task = "panoptic"


class ClassifyDataset(Dataset):
    """Classification. The target is the class id."""

    task = "classify"


class RestoreDataset(Dataset):
    """Restoration and super-resolution. The target is the clean image, `scale` times as large."""

    task = "restore"

    @property
    def scale(self) -> int:
        """Target pixels per input pixel, along each axis."""
        return self.index.schema.maps[0].scale

    def inpainting_mask(self, position: int) -> torch.Tensor:
        """Return the (H, W) pixels to fill in, from `mask_dir`. `transforms=` does not apply to it."""
        if len(self.index.schema.maps) < 2:
            raise ConfigError("This dataset has no `mask_dir`.")
        _clean_image, mask = self._read(position).maps
        return torch.from_numpy(mask.view(np.bool_))


class DenseDataset(Dataset):
    """Depth, normals or edges. The target has `map` (C, H, W) float32 and `valid` (H, W) bool.

    `task` says which; it may be left out if the dataset has only one.
    """

    def __init__(
        self, source: Source, split: str | None = None, *, task: str | None = None, **options: Any
    ) -> None:
        allow_download_scripts = options.get("allow_download_scripts", False)
        source = prepare(
            source,
            split or "train",
            allow_download_scripts,
            options.get("format"),
            options.get("storage_options"),
        )
        candidates = [task] if task else fitting_tasks(source, source.own_split(split))
        fitting = [candidate for candidate in candidates if candidate in DENSE_TASKS]
        if len(fitting) != 1:
            raise ConfigError(f"{source.source}: pass task= with one of {', '.join(fitting or DENSE_TASKS)}.")
        self.task = fitting[0]
        super().__init__(source, split, **options)
