"""Small Ultralytics runs. As a script, it trains on two ranks through Ultralytics' own launcher."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import libreyolo_data as lyd

MODELS = {
    "detect": "yolo11n.yaml",
    "segment": "yolo26n-seg.yaml",
    "pose": "yolo11n-pose.yaml",
    "obb": "yolo11n-obb.yaml",
    "classify": "yolo11n-cls.yaml",
    "semantic": "yolo26n-sem.yaml",
    "depth": "yolo26n-depth.yaml",
}
SMALL = {"epochs": 1, "imgsz": 64, "batch": 4, "device": "cpu", "workers": 0, "plots": False, "amp": False}
NO_AUGMENTATION = dict.fromkeys(
    ("hsv_h", "hsv_s", "hsv_v", "translate", "scale", "fliplr", "mosaic", "erasing"), 0.0
) | {"auto_augment": None, "augmentations": []}


def in_stock_layout(generated_yaml, folder, task):
    """Copy a generated dataset as an Ultralytics user would have it, and return what to pass as `data`."""
    root = Path(shutil.copytree(generated_yaml.parent, folder))
    keys = yaml.safe_load((root / "data.yaml").read_text())
    if task == "depth":
        (root / keys.pop("depths_dir")).rename(root / "depth")
        del keys["depth_scale"]
    (root / "data.yaml").write_text(yaml.safe_dump(keys | {"path": str(root)}))
    return root / "images" if task == "classify" else root / "data.yaml"


def train(task, data, folder, model=None, trainer=lyd.UltralyticsTrainer, callbacks=(), **arguments):
    pytest.importorskip("ultralytics")
    from ultralytics import YOLO

    model = YOLO(model or MODELS[task])
    for event, callback in callbacks:
        model.add_callback(event, callback)
    model.train(data=data, trainer=trainer, project=str(folder), **(SMALL | arguments))
    return model


def set_up(task, data, folder, is_stock=False, **arguments):
    """Return a trainer that is about to train."""
    pytest.importorskip("ultralytics")
    from ultralytics import RTDETR, YOLO

    model = arguments.get("model", MODELS[task])
    kind = (
        (RTDETR if "rtdetr" in model else YOLO)(model)._smart_load("trainer")
        if is_stock
        else lyd.UltralyticsTrainer
    )
    given = {"model": MODELS[task], "task": task, "data": data, "project": str(folder)}
    trainer = kind(overrides=SMALL | given | arguments)
    trainer._setup_train()
    return trainer


class OnTwoProcessors(lyd.UltralyticsTrainer):
    """Ultralytics runs ranks only on accelerators. This takes the same way, with gloo."""

    def __init__(self, *arguments, **keywords):
        from ultralytics.utils import LOCAL_RANK

        super().__init__(*arguments, **keywords)
        self.world_size = 2
        self.ddp = LOCAL_RANK == -1
        self.seen = []

    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")
        # In torch 2.4, gloo cannot write to the tensors that the validator makes in inference mode.
        torch.distributed.gather_object = torch.inference_mode(False)(torch.distributed.gather_object)
        # Nor can it average. Only the validation loss is reduced, and no test reads that.
        torch.distributed.reduce = lambda *_, **__: None
        wrapper = torch.nn.parallel.DistributedDataParallel
        build = wrapper.__init__
        wrapper.__init__ = lambda self, module, device_ids, **options: build(self, module, **options)

    def final_eval(self):
        """Ultralytics' own asks CUDA for the rank's device."""

    def preprocess_batch(self, batch):
        self.seen += batch["im_file"]
        (Path(self.args.project) / f"seen-{torch.distributed.get_rank()}.json").write_text(
            json.dumps(self.seen)
        )
        return super().preprocess_batch(batch)


if __name__ == "__main__":
    source, runs = sys.argv[1:]
    feed = lyd.feed(
        lyd.load(source), val=lyd.load(source, split="val"), cpu_transforms=lambda image: 255 - image
    )
    train("detect", feed, runs, trainer=OnTwoProcessors)
