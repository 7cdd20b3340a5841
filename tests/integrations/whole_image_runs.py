"""Validators that are given perfect predictions for tiles. As a script, it is one of two ranks."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch.nn.functional import pad

import libreyolo_data as lyd
from libreyolo_data.evaluation.truth import read_truth
from libreyolo_data.reading.sizes import image_sizes

TILE = (48, 64)  # not square, so swapped axes fail
VALIDATORS = {
    "detect": "DetectionValidator",
    "segment": "SegmentationValidator",
    "pose": "PoseValidator",
    "obb": "OBBValidator",
    "semantic": "SemanticSegmentationValidator",
    "depth": "DepthValidator",
}


def pieces_of(tiles):
    """Return the objects that each tile of an index shows, in its pixels."""
    return read_truth(tiles, image_sizes(tiles), ignore_difficult=False)


def masks_of(pieces, size):
    masks = [coco_mask.decode(mask) for mask in pieces.masks]
    return torch.from_numpy(np.array(masks, np.uint8).reshape(-1, *size))


def ultralytics_validator(tiles, folder, is_whole=True, stretches=False, is_distributed=False, **arguments):
    """Return a validator that is ready for its first batch."""
    from ultralytics.cfg import get_cfg
    from ultralytics.models import yolo

    from libreyolo_data.integrations.common.validation_copy.writing import class_keys
    from libreyolo_data.integrations.ultralytics.scored import scored_set, val_loader
    from libreyolo_data.integrations.ultralytics.whole_images import score_whole_images

    args = get_cfg(overrides={"task": tiles.task, "imgsz": 64, "plots": False} | arguments)
    data = class_keys(tiles.index.schema) | {"channels": 3}
    trainer = SimpleNamespace(
        args=args, data=data, is_rgba=False, stretches=stretches, stride=32, loader_workers=0, val_cache=None
    )
    loader = val_loader(trainer, scored_set(trainer, tiles, 5), 5, is_distributed)
    kind = getattr(getattr(yolo, tiles.task), VALIDATORS[tiles.task])
    validator = kind(loader, save_dir=Path(folder), args=args)
    if is_whole:
        score_whole_images(validator)
    validator.data = data
    validator.device = torch.device("cpu")
    validator.init_metrics(SimpleNamespace(names=data["names"]))
    return validator


def perfect(validator, batch):
    """Return what `postprocess` would for a model that finds exactly what each tile shows."""
    task = validator.args.task
    if task in ("semantic", "depth"):
        return batch["semantic_mask" if task == "semantic" else "depth"].clone()
    pieces = pieces_of(validator.dataloader.dataset.index)
    height, width = batch["img"].shape[2:]
    predictions = []
    for sample, tile in enumerate(batch["row"]):
        own = batch["batch_idx"] == sample
        boxes = batch["bboxes"][own].clone()
        boxes[:, :4] *= torch.tensor([width, height, width, height])
        if task != "obb":
            boxes = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], dim=1)
        found = {
            "bboxes": boxes,
            "cls": batch["cls"][own].reshape(-1),
            "conf": torch.full((len(boxes),), 0.9),
        }
        if task == "pose":
            found["keypoints"] = batch["keypoints"][own] * torch.tensor([width, height, 1])
        if task == "segment":
            found = _with_masks(validator, pieces[tile], batch, sample)
        predictions.append(found)
    return predictions


def _with_masks(validator, pieces, batch, sample):
    size = batch["img"].shape[2:]
    height, width = batch["ori_shape"][sample]
    _, (left, top) = batch["ratio_pad"][sample]
    masks = pad(
        masks_of(pieces, (height, width)), (left, size[1] - width - left, top, size[0] - height - top)
    )
    boxes = torch.tensor(pieces.boxes).float()
    boxes[:, 2:] += boxes[:, :2]
    boxes += torch.tensor([left, top, left, top])
    parts = validator.process(masks - 0.5, torch.eye(len(masks)), boxes, shape=size)
    return {
        "bboxes": boxes,
        "cls": torch.tensor(pieces.labels),
        "conf": torch.ones(len(boxes)),
        "masks": parts,
    }


def validate(validator, predict=perfect):
    """Take the steps of a validator's own loop, and return its scores."""
    for batch in validator.dataloader:
        batch = validator.preprocess(batch)
        validator.update_metrics(predict(validator, batch), batch)
    validator.gather_stats()
    if torch.distributed.is_initialized() and torch.distributed.get_rank():
        return None
    return {key: float(value) for key, value in validator.get_stats().items()}


def flawed(validator, batch):
    """Return predictions whose errors differ from tile to tile."""
    found = perfect(validator, batch)
    for sample, tile in enumerate(batch["row"]):
        if validator.args.task == "detect":
            found[sample]["bboxes"] += tile % 3
            found[sample]["conf"] -= tile / 1000 + torch.arange(len(found[sample]["conf"])) / 100_000
        else:
            found[sample] += tile % 3 == 0
    return found


if __name__ == "__main__":
    folder, *sources = sys.argv[1:]
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", **json.loads(sources.pop()))
    scores = []
    for source in sources:
        tiles = lyd.load(source, split="val").tiled(TILE)
        scores.append(validate(ultralytics_validator(tiles, folder, is_distributed=True), flawed))
    if torch.distributed.get_rank() == 0:
        Path(folder, "scores.json").write_text(json.dumps(scores))
