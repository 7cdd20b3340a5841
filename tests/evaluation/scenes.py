"""Awkward COCO files with predictions for them, and pycocotools' verdict."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import libreyolo_data as lyd

from ..helpers import encode, flat, write

WIDTH, HEIGHT = 160, 120
# At imgsz=320, a letterbox doubles the image and puts 40 rows above it. Both are exact in float32.
IMGSZ, SCALE, TOP = 320, 2, 40
CATEGORIES = {3: "cat", 7: "dog", 20: "emu", 21: "absent"}
KEYS = ["mAP", "mAP50", "mAP75", "mAP_small", "mAP_medium", "mAP_large"]
KEYS += ["mAR1", "mAR10", "mAR", "mAR_small", "mAR_medium", "mAR_large"]
POSE_KEYS = ["mAP", "mAP50", "mAP75", "mAP_medium", "mAP_large", "mAR", None, None, "mAR_medium", "mAR_large"]
IOU_TYPES = {"detect": "bbox", "segment": "segm", "pose": "keypoints"}


def batches(dataset, imgsz=IMGSZ, **options):
    return list(lyd.Loader(dataset, 4, imgsz, **{"augment": False, "shuffle": False, "workers": 0} | options))


def box_mask(box):
    x, y, width, height = np.int64(box)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)] = 1
    return mask


def rle(mask):
    return {"size": list(mask.shape), "counts": coco_mask.encode(np.asfortranarray(mask))["counts"].decode()}


def _annotation(rng, task):
    # A coarse grid gives equal IoUs, and IoUs and areas that lie exactly on a border.
    x, y = (rng.integers(-1, 8, 2) * 8).tolist()
    width, height = rng.choice([0, 16, 24, 32, 40, 96, 104], 2, p=[0.04, *[0.16] * 6]).tolist()
    annotation = {
        "category_id": int(rng.choice([3, 3, 7, 20])),
        "bbox": [x, y, width, height],
        "area": float(rng.choice([width * height, width * height * 0.6, 32**2, 96**2, 0])),
        "iscrowd": int(rng.random() < 0.15),
        "ignore": int(rng.random() < 0.2),
    }
    if task == "segment":
        bent = x + width * rng.uniform(0.7, 1)
        polygon = [x, y, bent, y, x + width, y + height, x, y + height]
        annotation["segmentation"] = rle(box_mask(annotation["bbox"])) if rng.random() < 0.3 else [polygon]
    if task == "pose":
        visibility = rng.integers(0, 3, (17, 1)) * (rng.random() < 0.75)
        points = rng.uniform((x, y), (x + width, y + height), (17, 2)) * (visibility > 0)
        annotation["keypoints"] = np.hstack([points, visibility]).ravel().tolist()
        annotation["num_keypoints"] = int(np.count_nonzero(visibility) * (rng.random() < 0.9))
    return annotation


def random_document(rng, task, image_count=8):
    images = [
        {"id": int(image_id), "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT}
        for number, image_id in enumerate(rng.permutation(100)[:image_count])
    ]
    annotations = [
        _annotation(rng, task) | {"image_id": image["id"]}
        for image in images[:-1]
        for _ in range(rng.integers(1, 12))
    ]
    annotations = [annotations[at] for at in rng.permutation(len(annotations))]
    for annotation, number in zip(annotations, rng.permutation(len(annotations)).tolist()):
        annotation["id"] = number
    extra = {"keypoints": [f"p{number}" for number in range(17)]} if task == "pose" else {}
    categories = [{"id": number, "name": name, **extra} for number, name in CATEGORIES.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_coco(root, document):
    picture = encode(flat(width=WIDTH, height=HEIGHT))
    files = {f"images/{image['file_name']}": picture for image in document["images"]}
    files["data.yaml"] = {"val": "images", "annotations": {"val": "val.json"}}
    return write(root, files | {"val.json": document}) / "data.yaml"


def random_results(rng, document, task):
    """COCO results near the annotations and elsewhere, with few distinct scores and one overfull image."""
    results = []
    for number, image in enumerate(document["images"]):
        own = [each for each in document["annotations"] if each["image_id"] == image["id"]]
        near = [each for each in own for _ in range(rng.integers(0, 4))]
        others = [_annotation(rng, task) for _ in range(rng.integers(0, 4))]
        if number == 0:
            others += [_annotation(rng, task) | {"category_id": 3} for _ in range(105)]
        for source in [*others, *near, _annotation(rng, task) | {"category_id": 21}] if number != 1 else []:
            x, y, width, height = source["bbox"]
            corners = np.array([x, y, x + width + 4, y + height + 4]) + rng.choice([0, 0, -2], 4) * [
                1,
                1,
                2,
                2,
            ]
            x1, y1, x2, y2 = corners.clip(0, [WIDTH, HEIGHT] * 2).tolist()
            result = {
                "image_id": image["id"],
                "category_id": source["category_id"],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": int(rng.integers(1, 9)) / 8,
            }
            if task == "segment":
                result["segmentation"] = rle(box_mask(result["bbox"]))
            if task == "pose":
                points = np.reshape(source["keypoints"], (17, 3)) + rng.normal(0, rng.uniform(0, 4), (17, 3))
                result["keypoints"] = ((points * 4).round() / 4).ravel().tolist()
            results.append(result)
    return results


def in_batch(results, label_of):
    """One image's results as a prediction, in the pixels of its letterbox."""
    boxes = np.reshape([each["bbox"] for each in results], (-1, 2, 2)).cumsum(axis=1)
    prediction = {
        "boxes": torch.tensor(boxes * SCALE + (0, TOP)).reshape(-1, 4).float(),
        "scores": torch.tensor([each["score"] for each in results]),
        "labels": torch.tensor([label_of[each["category_id"]] for each in results]),
    }
    if results and "segmentation" in results[0]:  # at a stride of 2
        masks = np.stack([box_mask(each["bbox"]) for each in results])
        prediction["masks"] = torch.tensor(np.pad(masks, [(0, 0), (TOP // 2, TOP // 2), (0, 0)])).bool()
    if results and "keypoints" in results[0]:
        points = np.reshape([each["keypoints"] for each in results], (-1, 17, 3))
        prediction["keypoints"] = torch.tensor(points * (SCALE, SCALE, 1) + (0, TOP, 0)).float()
    return prediction


def predictions_for(batch, document, results, label_of=None):
    label_of = label_of or {number: label for label, number in enumerate(CATEGORIES)}
    id_of = {image["file_name"]: image["id"] for image in document["images"]}
    wanted = [each for each in results if each["category_id"] in label_of]
    image_ids = [id_of[Path(file).name] for file in batch.files]
    return [in_batch([each for each in wanted if each["image_id"] == own], label_of) for own in image_ids]


def perfect(batch):
    """The batch's own targets as predictions."""
    fields = {name: getattr(batch, name) for name in ("boxes", "labels", "masks", "keypoints")}
    fields["scores"] = torch.ones(len(batch.labels))
    return [
        {name: values[batch.batch_index == sample] for name, values in fields.items() if values is not None}
        for sample in range(len(batch))
    ]


def evaluated(dataset, predict=perfect, imgsz=IMGSZ, **options):
    evaluator = lyd.Evaluator(dataset, **options)
    for batch in batches(dataset, imgsz):
        evaluator.add(batch, predict(batch))
    return evaluator


def coco_scores(truth, results, iou_type, **params):
    """What pycocotools says, under the evaluator's keys. `truth` is a document, a path or a `COCO`."""
    if not isinstance(truth, COCO):
        document = copy.deepcopy(truth) if isinstance(truth, dict) else json.loads(truth.read_text())
        for annotation in document["annotations"]:
            annotation["id"] += 1  # pycocotools takes a match with annotation 0 for no match
        truth = COCO()
        truth.dataset = {"info": {}} | document
        truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), iou_type)
    vars(scorer.params).update(params)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    keys = POSE_KEYS if iou_type == "keypoints" else KEYS
    scores = {key: value for key, value in zip(keys, scorer.stats) if key}
    per_class = scorer.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    names = [truth.cats[number]["name"] for number in scorer.params.catIds]
    return scores | {"per_class": {name: value for name, value in zip(names, per_class) if value >= 0}}


def assert_same(ours, expected, prefix=""):
    for key, value in expected.items():
        assert ours[prefix + key] == pytest.approx(value, abs=1e-12), key
