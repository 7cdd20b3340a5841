"""The data layer for YOLO-family training in PyTorch.

Names are imported on first use, so that checking a dataset does not pay for importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ArchiveError,
    ConfigError,
    DataError,
    DatasetNotFoundError,
    DataWarning,
    DownloadError,
    ImageError,
    LabelError,
    LossError,
    Problem,
    RemoteError,
)
from .errors import require_opencv as _require_opencv

if TYPE_CHECKING:
    from . import doctor as doctor
    from . import transforms as transforms
    from .augment import Augment as Augment
    from .batch import Batch as Batch
    from .cleaning.clean import clean as clean
    from .cleaning.updating.update import update as update
    from .converting.convert import convert as convert
    from .converting.synthetic import make_dataset as make_dataset
    from .datasets import ClassifyDataset as ClassifyDataset
    from .datasets import Dataset as Dataset
    from .datasets import DenseDataset as DenseDataset
    from .datasets import DetectDataset as DetectDataset
    from .datasets import OBBDataset as OBBDataset
    from .datasets import PanopticDataset as PanopticDataset
    from .datasets import PoseDataset as PoseDataset
    from .datasets import RestoreDataset as RestoreDataset
    from .datasets import SegmentDataset as SegmentDataset
    from .datasets import SemanticDataset as SemanticDataset
    from .datasets import load as load
    from .datasets import merge as merge
    from .datasets.records import from_records as from_records
    from .datasets.splits import folds as folds
    from .datasets.splits import split as split
    from .datasets.tensors import collate as collate
    from .device import ImageOnly as ImageOnly
    from .evaluation import Evaluator as Evaluator
    from .integrations.darknet import darknet_truth as darknet_truth
    from .integrations.evaluating import evaluate as evaluate
    from .integrations.feeds import feed as feed
    from .integrations.ultralytics import UltralyticsTrainer as UltralyticsTrainer
    from .loader.loader import Loader as Loader
    from .loader.samplers import RepeatFactorSampler as RepeatFactorSampler
    from .transforms import ForTorchvision as ForTorchvision

_SUBMODULES = ("doctor", "transforms")
# The module that each public name is imported from on first use.
_HOMES = {
    "Augment": "augment",
    "Batch": "batch",
    "Dataset": "datasets",
    "DetectDataset": "datasets",
    "SegmentDataset": "datasets",
    "PoseDataset": "datasets",
    "OBBDataset": "datasets",
    "SemanticDataset": "datasets",
    "PanopticDataset": "datasets",
    "ClassifyDataset": "datasets",
    "RestoreDataset": "datasets",
    "DenseDataset": "datasets",
    "load": "datasets",
    "merge": "datasets",
    "from_records": "datasets.records",
    "clean": "cleaning.clean",
    "collate": "datasets.tensors",
    "convert": "converting.convert",
    "darknet_truth": "integrations.darknet",
    "split": "datasets.splits",
    "folds": "datasets.splits",
    "update": "cleaning.updating.update",
    "make_dataset": "converting.synthetic",
    "Evaluator": "evaluation",
    "ImageOnly": "device",
    "Loader": "loader.loader",
    "RepeatFactorSampler": "loader.samplers",
    "evaluate": "integrations.evaluating",
    "feed": "integrations.feeds",
    "UltralyticsTrainer": "integrations.ultralytics",
    "ForTorchvision": "transforms",
}

__all__ = [
    "ArchiveError",
    "ConfigError",
    "DataError",
    "DataWarning",
    "DatasetNotFoundError",
    "DownloadError",
    "ImageError",
    "LabelError",
    "LossError",
    "Problem",
    "RemoteError",
]
__all__ += [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require_opencv()
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    home = importlib.import_module(f".{_HOMES[name]}", __name__)
    return getattr(home, name)


def __dir__() -> list[str]:
    return sorted(__all__)
