"""The evaluator beside pycocotools, on 5,000 images with 100 predicted boxes each.

Both start from the labels' JSON and from predictions in memory, in the form that each takes. The evaluator also
opens the dataset, and maps every box back from its letterbox.
"""

import contextlib
import io
import json
import os
import time
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import libreyolo_data as lyd

from .race import race

IMAGES = 5000
BOXES = 100
CLASSES = 80
WIDTH, HEIGHT = 640, 480
IMGSZ = 40  # Scoring never looks at pixels, so the batches can be small.


def _boxes(rng, count):
    sides = np.exp(rng.uniform(np.log(8), np.log(300), (count, 2)))
    return np.hstack([rng.uniform(0, (WIDTH, HEIGHT) - sides), sides])


def _labels(rng, count):
    """As in COCO, one class has about a third of the objects."""
    return np.where(rng.random(count) < 0.3, 0, rng.integers(0, CLASSES, count))


def write_scene(root):
    """Write labels with 7.4 objects an image, as COCO has, and predictions of which half lie near an object."""
    rng = np.random.default_rng(0)
    (root / "images").mkdir()
    cv2.imwrite(str(root / "blank.jpg"), np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    images, annotations, predictions = [], [], []
    for image in range(IMAGES):
        os.link(root / "blank.jpg", root / "images" / f"{image}.jpg")
        images.append({"id": image, "file_name": f"{image}.jpg", "width": WIDTH, "height": HEIGHT})
        count = rng.geometric(1 / 7.4)
        boxes, labels = _boxes(rng, count).round(2), _labels(rng, count)
        for box, label in zip(boxes.tolist(), labels.tolist()):
            annotation = {"id": len(annotations) + 1, "image_id": image, "category_id": label, "bbox": box}
            annotations.append(
                annotation | {"area": box[2] * box[3] * 0.6, "iscrowd": int(rng.random() < 0.01)}
            )

        near = rng.integers(0, count, BOXES // 2)
        error = rng.uniform(0.02, 0.4, (len(near), 1))
        shaken = boxes[near] + rng.normal(0, error, (len(near), 4)) * np.tile(boxes[near, 2:], 2)
        xywh = np.vstack([shaken, _boxes(rng, BOXES // 2)])
        corners = np.hstack([xywh[:, :2], xywh[:, :2] + np.abs(xywh[:, 2:])]).clip(0, [WIDTH, HEIGHT] * 2)
        scores = rng.random(BOXES) * np.append((1 - 2 * error) ** 4, np.full(BOXES // 2, 0.3))
        classes = np.append(labels[near], _labels(rng, BOXES // 2))
        predictions.append(np.column_stack([(corners * 64).round() / 64, scores, classes]))
    categories = [{"id": label, "name": f"c{label}"} for label in range(CLASSES)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "val.json").write_text(json.dumps(document))
    (root / "data.yaml").write_text("val: images\nannotations: {val: val.json}\n")
    np.save(root / "predictions.npy", np.float32(predictions))


def ours(root):
    rows = torch.from_numpy(np.load(root / "predictions.npy"))
    boxes = rows[..., :4] * (IMGSZ / WIDTH) + torch.tensor([0, 5, 0, 5])
    predictions = [
        {"boxes": own, "scores": row[:, 4], "labels": row[:, 5].long()} for own, row in zip(boxes, rows)
    ]
    batches = list(lyd.Loader(lyd.load(root / "data.yaml", split="val"), 32, IMGSZ, dtype=torch.uint8))

    def run():
        start = time.process_time()
        evaluator = lyd.Evaluator(lyd.load(root / "data.yaml", split="val"))
        for batch in batches:
            evaluator.add(batch, [predictions[row] for row in batch.indices.tolist()])
        return {
            "images": IMAGES,
            "mAP %": 100 * evaluator.compute()["mAP"],
            "CPU s": time.process_time() - start,
        }

    return run


def pycocotools(root):
    results = [
        {"image_id": image, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for image, rows in enumerate(np.load(root / "predictions.npy").tolist())
        for x1, y1, x2, y2, score, label in rows
    ]

    def run():
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(root / "val.json")
            scorer = COCOeval(truth, truth.loadRes(results), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        return {"images": IMAGES, "mAP %": 100 * float(scorer.stats[0]), "CPU s": time.process_time() - start}

    return run


def test_against_pycocotools(benchmark, tmp_path):
    write_scene(tmp_path)
    field = race(benchmark, partial(ours, tmp_path), pycocotools=partial(pycocotools, tmp_path))
    expected = field["pycocotools"].results[-1]["mAP %"]
    assert field["ours"].results[-1]["mAP %"] == pytest.approx(expected, abs=1e-7)
    assert field["ours"].rate >= 10 * field["pycocotools"].rate
