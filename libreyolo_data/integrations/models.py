"""Either trainer's models, as functions of a batch."""

import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image

from ..batch import Batch
from ..errors import ConfigError

Predict = Callable[[Batch], Sequence[Mapping[str, Any]]]
_LEAST_CONFIDENCE = 0.001  # as both trainers validate
_MOST_DETECTIONS = 300


@dataclass
class Model:
    """What predicts, and what is known of it."""

    predict: Predict
    names: tuple[str, ...] | None = None
    task: str | None = None
    keypoints: int | None = None  # of each object
    data: str | None = None  # what it was trained on
    loading: dict[str, Any] = field(default_factory=dict)  # the options of the `Loader` that suit it


def as_model(given: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """Return a checkpoint, a trainer's model or a function as a `Model`."""
    if isinstance(given, str | os.PathLike):
        given = _loaded(os.path.expanduser(given), device)
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "ultralytics" in packages and hasattr(given, "overrides"):
        return _of_ultralytics(given, imgsz, device)
    if "libreyolo" in packages and hasattr(given, "names"):
        return _of_libreyolo(given, imgsz, device)
    if not callable(given) or isinstance(given, torch.nn.Module):
        raise TypeError(
            "Pass a checkpoint, a model of Ultralytics or LibreYOLO, or a function that takes a batch and returns "
            f"its predictions, and not a {type(given).__name__}."
        )
    return Model(given, loading={"imgsz": imgsz or 640, "device": device or "cpu"})


def _loaded(path: str, device: Any) -> Any:
    if not os.path.isfile(path):  # both trainers would download a model of that name
        raise FileNotFoundError(f"There is no checkpoint at {path}.")
    if not zipfile.is_zipfile(path):
        raise ConfigError(f"{path} is no PyTorch checkpoint. Load it with its trainer, and pass the model.")
    with zipfile.ZipFile(path) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("data.pkl")]
    if any(b"ultralytics.nn" in each for each in pickles):
        from ultralytics import YOLO

        return YOLO(path)
    from libreyolo import LibreYOLO

    return LibreYOLO(path, device=str(device or "auto"))


def _names(model: Any) -> tuple[str, ...]:
    names = model.names
    return tuple(str(names[label]) for label in range(len(names)))


def _of_ultralytics(model: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """The loader letterboxes as Ultralytics does, and the model's predictor takes the batch as it is."""
    from ultralytics.utils.checks import check_imgsz

    settings = {"conf": _LEAST_CONFIDENCE, "max_det": _MOST_DETECTIONS, "verbose": False, "save": False}
    settings |= {} if device is None else {"device": device}
    size = check_imgsz(imgsz or model.overrides.get("imgsz") or 640, stride=32, min_dim=2)
    channels = getattr(model.model, "yaml", {}).get("channels", 3)
    fit = "stretch" if type(model).__name__ == "RTDETR" else "letterbox"

    def predict(batch: Batch) -> list[dict[str, Any]]:
        images = batch.images
        if images.shape[1] != channels and images.shape[1] != 1:
            raise ConfigError(f"The model takes {channels} channels, and the dataset has {images.shape[1]}.")
        results = model.predict(images.expand(-1, channels, -1, -1), **settings)
        return [_as_prediction(result) for result in results]

    shape = getattr(model.model, "kpt_shape", None)
    data = model.overrides.get("data")
    return Model(predict, _names(model), model.task, shape and shape[0], data, {"imgsz": size, "fit": fit})


def _of_libreyolo(model: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """Each family fits an image in its own way, so the model gets every image at its own size."""
    from libreyolo.validation import ValidationConfig

    settings = {"conf": _LEAST_CONFIDENCE, "iou": ValidationConfig.iou_thres, "max_det": _MOST_DETECTIONS}
    trained = model._checkpoint_train_config()
    imgsz = imgsz or trained.get("imgsz")
    settings |= {key: value for key, value in {"imgsz": imgsz, "device": device}.items() if value is not None}

    def predict(batch: Batch) -> list[dict[str, Any]]:
        pixels = batch.images[0].permute(1, 2, 0).squeeze(2).numpy()
        return [_as_prediction(model(Image.fromarray(pixels), **settings))]

    loading = {"imgsz": None, "batch_size": 1, "dtype": torch.uint8}
    keypoints = getattr(model, "num_keypoints", None)
    return Model(predict, _names(model), model.task, keypoints, trained.get("data"), loading)


def _as_prediction(result: Any) -> dict[str, Any]:
    """Return one image's `Results`, which both trainers shape alike, as `Evaluator.add` takes it."""
    found = result.boxes if result.obb is None else result.obb
    if found is None or not len(found):
        return {}
    prediction = {
        "boxes": found.xyxy if result.obb is None else found.xywhr,
        "scores": found.conf,
        "labels": found.cls,
    }
    for key in ("masks", "keypoints"):
        if getattr(result, key) is not None:
            prediction[key] = getattr(result, key).data
    return prediction
