"""The class that users pass as `trainer=`. This module imports Ultralytics only once a trainer is made."""

import importlib
import re
from collections.abc import Mapping
from typing import Any

from ...errors import ConfigError, install_advice

OLDEST_VERSION = (8, 4, 140)  # older ones cannot send a class that was made at run time to other ranks
FIRST_UNSUPPORTED_VERSION = (8, 5)
_INSTALL = install_advice("libreyolo-data[ultralytics]")
_STOCK_TRAINERS = {
    "detect": "DetectionTrainer",
    "segment": "SegmentationTrainer",
    "pose": "PoseTrainer",
    "obb": "OBBTrainer",
    "classify": "ClassificationTrainer",
    "semantic": "SemanticSegmentationTrainer",
    "depth": "DepthTrainer",
}


class UltralyticsTrainer:
    """Pass this class as `YOLO(...).train(trainer=...)`, and the model trains from `Loader`.

    What it makes is also an instance of Ultralytics' own trainer for the model's task. So a subclass may override
    any of that trainer's methods, and call them with `super()`.
    """

    def __new__(
        cls, cfg: Any = None, overrides: Mapping[str, Any] | None = None, _callbacks: Any = None
    ) -> Any:
        _check_version()
        from .trainer import FedTrainer

        if issubclass(cls, FedTrainer):  # each rank of a run on several GPUs is given the finished class
            return super().__new__(cls)
        return super().__new__(_trainer_class(cls, overrides or {}))


def _trainer_class(cls: type, overrides: Mapping[str, Any]) -> type[Any]:
    """Return the class that is `cls`, then our changes, then Ultralytics' trainer for the model."""
    from .trainer import FedTrainer, is_rtdetr

    task = overrides.get("task") or "detect"
    if task not in _STOCK_TRAINERS:
        raise ConfigError(f"lyd.UltralyticsTrainer serves {', '.join(_STOCK_TRAINERS)}, and not {task}.")
    stock = getattr(importlib.import_module(f"ultralytics.models.yolo.{task}"), _STOCK_TRAINERS[task])
    if task == "detect" and is_rtdetr(overrides.get("model")):
        stock = importlib.import_module("ultralytics.models.rtdetr.train").RTDETRTrainer
    # A subclass that names a stock trainer itself would have that trainer's loader come before ours.
    if issubclass(cls, importlib.import_module("ultralytics.engine.trainer").BaseTrainer):
        raise TypeError(
            f"Derive {cls.__name__} from lyd.UltralyticsTrainer alone. It adds the task's trainer by itself."
        )
    return type(f"Fed{stock.__name__}", (cls, FedTrainer, stock), {"__module__": __name__})


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def _check_version() -> None:
    try:
        from ultralytics import __version__ as version
    except ModuleNotFoundError as error:
        raise ImportError(f"lyd.UltralyticsTrainer needs Ultralytics. {_INSTALL}") from error
    if not OLDEST_VERSION <= _numbers(version) < FIRST_UNSUPPORTED_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise ImportError(
            f"lyd.UltralyticsTrainer supports Ultralytics {oldest} and later 8.4 releases, but {version} is "
            f"installed. {_INSTALL}"
        )
