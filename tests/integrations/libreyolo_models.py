"""Every trainable LibreYOLO family, at its smallest."""

import pytest

libreyolo = pytest.importorskip("libreyolo")

# task: class name after `Libre`, size, and the least imgsz that it trains at
MODELS = {
    "detect": [
        *[
            ("YOLO9", "t", 160),
            ("YOLO9E2E", "t", 160),
            ("YOLO9P2", "t", 160),
            ("YOLOX", "n", 160),
            ("YOLO7", "b", 160),
        ],
        *[("YOLONAS", "s", 160), ("PPYOLOE", "s", 160), ("PICODET", "s", 160), ("RTMDet", "t", 160)],
        *[
            ("RTDETR", "r18", 160),
            ("RTDETRv2", "r18", 160),
            ("RTDETRv4", "s", 160),
            ("DFINE", "s", 160),
            ("DEIM", "s", 160),
        ],
        *[
            ("DEIMv2", "atto", 160),
            ("DEIMv2", "s", 160),
            ("TinyFormer", "s", 160),
            ("EC", "s", 160),
            ("GTR", "s", 160),
        ],
        *[("DOMEDETR", "s", 160), ("RFDETR", "n", 96)],
    ],
    "segment": [("DFINE", "s", 160), ("RFDETR", "n", 96), ("GTR", "s", 160), ("EC", "s", 640)],
    "pose": [("YOLONAS", "n", 160), ("RFDETR", "x", 96), ("EC", "s", 640), ("GTR", "s", 640)],
    "obb": [("YOLONAS", "s", 160), ("GTR", "s", 160), ("RFDETR", "n", 96)],
    "semantic": [
        ("Segformer", "b0", 160),
        ("DINOv2", "n", 112),
        ("LingBotVision", "s", 160),
        ("PPLiteSeg", "t50", 160),
        ("GTR", "s", 160),
        ("UNet", "s", 160),
    ],
    "classify": [
        ("MobileNetV4", "s", 160),
        ("ConvNeXtV2", "atto", 160),
        ("EfficientNetV2", "b0", 160),
        ("ResNet", "18", 160),
        ("DINOv2", "n", 112),
        ("ConvNeXt", "t", 160),
    ],
    "restore": [("NAFNet", "s", 64)],
    "depth": [("GTR", "s", 160)],
}
EVERY = [
    pytest.param(task, *model, id=f"{task}-{model[0]}-{model[1]}")
    for task in MODELS
    for model in MODELS[task]
]


def build(task, name, size):
    if name in ("RFDETR", "DINOv2"):
        pytest.importorskip("transformers")
    return getattr(libreyolo, f"Libre{name}")._from_scratch(
        size=size, nb_classes=1 if task == "pose" else 3, device="cpu", task=task
    )


def train(model, data, folder, **settings):
    settings = {
        "epochs": 1,
        "batch": 4,
        "device": "cpu",
        "workers": 2,
        "project": str(folder),
        "name": "run",
        "eval_interval": 1,
    } | settings
    return model.train(data=data, **settings)


class _Stop(BaseException):
    pass


def trainer_with_data(model, data, folder, **settings):
    """Run `train()` only until its trainer has a loader."""
    from libreyolo.training.trainer import BaseTrainer

    def stop(trainer):
        trainer._setup_data()
        raise _Stop(trainer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseTrainer, "setup", stop)
        try:
            train(model, data, folder, **settings)
        except _Stop as caught:
            return caught.args[0]
    raise AssertionError("train() never set its data up")
