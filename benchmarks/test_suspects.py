"""Ranking label errors, beside cleanlab's ObjectLab and plain confidence, on the same predictions.

A tenth of the real labels get an error, a quarter of them of each kind. A suspect is right if it lies on such an
error, whatever it calls it. The real labels have errors of their own, which count against every side.
"""

import json
import statistics
import time

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import libreyolo_data as lyd

from .data import real
from .test_learning import SETTINGS, as_yolo

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(5)
SHARE_OF_EACH_KIND = 0.025


def predicted(evaluator, dataset):
    """Return the size, the labels and the predictions of each image, as arrays."""
    images = []
    for (pixels, target), found in zip(dataset, evaluator.predictions()):
        labels = {key: np.asarray(target[key]) for key in ("boxes", "labels")}
        found = {key: found[key].numpy() for key in ("boxes", "labels", "scores")}
        images.append({"size": tuple(pixels.shape[:0:-1]), "truth": labels, "found": found})
    return images, dataset.names


def detr_on_coco(folder):
    transformers = pytest.importorskip("transformers")
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    val = lyd.load(real("coco-tiny", "annotations", "instances_train2017.json"), "detect")
    photos = lyd.load({"path": real("coco128"), "train": "images/train2017", "names": val.names}, "detect")
    dataset = val + photos
    ids = torch.tensor(
        [
            val.names.index(name) if name in val.names else -1
            for _, name in sorted(model.config.id2label.items())
        ]
    )

    def predict(batch):
        found = processor.post_process_object_detection(model(**batch.for_transformers()), threshold=0.001)
        found = [each | {"labels": ids[each["labels"]]} for each in batch.from_transformers(found)]
        return [
            {key: each[key][each["labels"] >= 0] for key in ("boxes", "labels", "scores")} for each in found
        ]

    return predicted(lyd.evaluate(predict, dataset, batch_size=2, progress=False), dataset)


def folds_of_bccd(folder):
    from tests.integrations.ultralytics_runs import train

    dataset = lyd.merge(*[lyd.load(real("bccd"), split=split) for split in ("train", "val", "test")])
    evaluator = lyd.Evaluator(dataset)
    for number, (rest, fold) in enumerate(lyd.folds(dataset, 2)):
        data = as_yolo({"train": rest, "val": fold}, folder / f"fold{number}")
        model = train("detect", data, folder / f"run{number}", **SETTINGS | {"imgsz": 192, "epochs": 50})
        lyd.evaluate(model, fold, evaluator=evaluator, progress=False)
    return predicted(evaluator, dataset)


def ious(first, second):
    return box_iou(
        *(torch.tensor(np.array(each), dtype=torch.float64).reshape(-1, 4) for each in (first, second))
    ).numpy()


def loosened(box, size, rng):
    """Return a box that overlaps `box` by 0.3 to 0.7."""
    while True:
        moved = (box + rng.normal(0, 0.2, 4) * np.tile(box[2:] - box[:2], 2)).clip(0, size * 2)
        if 0.3 <= ious(box, moved)[0, 0] <= 0.7:
            return moved


def planted(images, class_count, seed):
    """Return the images with errors in their labels, and each error's image and the boxes that show it."""
    rng = np.random.default_rng(seed)
    spoiled = []
    errors = []
    for number, image in enumerate(images):
        boxes, labels = [], []
        for box, label in zip(image["truth"]["boxes"].astype(float), image["truth"]["labels"].tolist()):
            kind = int(rng.random() / SHARE_OF_EACH_KIND)
            own = [(box, label)]
            if kind == 0:
                own = []
            elif kind == 1:
                own = [(box, (label + int(rng.integers(1, class_count))) % class_count)]
            elif kind == 2:
                own = [(loosened(box, image["size"], rng), label)]
            elif kind == 3:  # a box of this size and class, anywhere in the image
                start = rng.random(2) * (image["size"] - (box[2:] - box[:2]))
                own.append((np.append(start, start + box[2:] - box[:2]), label))
            if kind <= 3:
                errors.append((number, [own[-1][0]] if kind == 3 else [box, *(each for each, _ in own)]))
            boxes += [each for each, _ in own]
            labels += [each for _, each in own]
        spoiled.append(
            image | {"truth": {"boxes": np.reshape(boxes, (-1, 4)), "labels": np.array(labels, int)}}
        )
    return spoiled, errors


def evaluator_of(images, names, folder):
    """Write the labels and the predictions as COCO files. The images are empty files, since none is opened."""

    def entries(key):
        for number, image in enumerate(images):
            own = image[key]
            for row, (x1, y1, x2, y2) in enumerate(own["boxes"].tolist()):
                entry = {
                    "image_id": number,
                    "category_id": int(own["labels"][row]),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
                yield entry | ({"score": float(own["scores"][row])} if "scores" in own else {})

    folder.mkdir(exist_ok=True)
    records = [
        {"id": n, "file_name": f"{n}.jpg", "width": each["size"][0], "height": each["size"][1]}
        for n, each in enumerate(images)
    ]
    for record in records:
        (folder / record["file_name"]).touch()
    annotations = [entry | {"id": number} for number, entry in enumerate(entries("truth"), 1)]
    categories = [{"id": label, "name": name} for label, name in enumerate(names)]
    (folder / "labels.json").write_text(
        json.dumps({"images": records, "annotations": annotations, "categories": categories})
    )
    (folder / "results.json").write_text(json.dumps(list(entries("found"))))
    return lyd.Evaluator(lyd.load(folder / "labels.json", "detect"))


def ours(images, names, folder):
    evaluator = evaluator_of(images, names, folder)
    evaluator.load(folder / "results.json")
    return [
        (each["score"], int(each["file"].rpartition("/")[2][:-4]), each["box"])
        for each in evaluator.suspects()
    ]


def object_lab(images, names, folder):
    """Each box gets the lowest of its scores for being overlooked, badly located and swapped."""
    rank = pytest.importorskip("cleanlab.object_detection.rank")
    labels = [{"bboxes": each["truth"]["boxes"], "labels": each["truth"]["labels"]} for each in images]
    rows = [np.column_stack([each["found"]["boxes"], each["found"]["scores"]]) for each in images]
    predictions = [
        [own[each["found"]["labels"] == label] for label in range(len(names))]
        for own, each in zip(rows, images)
    ]
    given = {"labels": labels, "predictions": predictions}
    of_labels = map(np.fmin, rank.compute_badloc_box_scores(**given), rank.compute_swap_box_scores(**given))
    suspects = []
    for number, (overlooked, own) in enumerate(zip(rank.compute_overlooked_box_scores(**given), of_labels)):
        boxes = [*np.concatenate(predictions[number])[:, :4], *labels[number]["bboxes"]]
        suspects += [
            (1 - quality, number, box) for quality, box in zip([*overlooked, *own], boxes) if quality < 1
        ]
    return suspects


def confidence(images, names, folder):
    """The predictions that match no label of their class, the surest first."""
    suspects = []
    for number, image in enumerate(images):
        found, truth = image["found"], image["truth"]
        matches = (ious(found["boxes"], truth["boxes"]) >= 0.5) & (
            found["labels"][:, None] == truth["labels"]
        )
        suspects += [
            (found["scores"][row], number, found["boxes"][row])
            for row in np.flatnonzero(~matches.any(axis=1))
        ]
    return suspects


def average_precision(suspects, errors, least_iou=0.5):
    """A second suspect on one error is wrong."""
    left = {}
    for number, boxes in errors:
        left.setdefault(number, []).append(boxes)
    hits = []
    for _, number, box in sorted(suspects, key=lambda suspect: -suspect[0]):
        overlaps = [ious(box, boxes).max() for boxes in left.get(number, [])]
        hits.append(max(overlaps, default=0) >= least_iou)
        if hits[-1]:
            del left[number][int(np.argmax(overlaps))]
    return float((np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits].sum() / len(errors))


def compare(benchmark, cases, names, folder, least_iou=0.5):
    sides = {"ours": ours, "ObjectLab": object_lab, "confidence": confidence}

    def run():
        return {
            name: statistics.fmean(
                average_precision(side(images, names, folder), errors, least_iou) for images, errors in cases
            )
            for name, side in sides.items()
        }

    precisions = benchmark.pedantic(run)
    for name, precision in precisions.items():
        benchmark.extra_info[name] = {"AP": round(precision, 3)}
    return precisions


@pytest.mark.parametrize("source", [detr_on_coco, folds_of_bccd])
def test_planted_errors_rank_twice_as_well_as_with_objectlab(benchmark, tmp_path, source):
    images, names = source(tmp_path)
    cases = [planted(images, len(names), seed) for seed in SEEDS]
    found = compare(benchmark, cases, names, tmp_path / "planted")
    assert found["ours"] >= (
        2 * found["ObjectLab"] if found["ObjectLab"] <= 0.5 else (1 + found["ObjectLab"]) / 2
    )


def rechecked_kitti():
    labels, results, errors = (
        json.loads(real("kitti-rechecked", f"{name}.json").read_text())
        for name in ("labels", "predictions", "errors")
    )

    def arrays(entries, image):
        own = [entry for entry in entries if entry["image_id"] == image["id"]]
        boxes = np.reshape([entry["bbox"] for entry in own], (-1, 4)).astype(float)
        boxes[:, 2:] += boxes[:, :2]
        scores = {"scores": np.array([entry["score"] for entry in own])} if entries is results else {}
        return {"boxes": boxes, "labels": np.zeros(len(own), int)} | scores

    images = [
        {
            "size": (image["width"], image["height"]),
            "truth": arrays(labels["annotations"], image),
            "found": arrays(results, image),
        }
        for image in labels["images"]
    ]
    return images, [
        (number, [box])
        for number, image in enumerate(labels["images"])
        for box in arrays(errors, image)["boxes"]
    ]


def test_real_errors_rank_no_worse_than_by_confidence(benchmark, tmp_path):
    """Most of these pedestrians are a few pixels wide, so a suspect is right from an IoU of 0.1."""
    found = compare(benchmark, [rechecked_kitti()], ["pedestrian"], tmp_path, least_iou=0.1)
    assert found["ours"] >= found["confidence"]


def test_5000_images_take_under_3_seconds(benchmark, tmp_path):
    """Each has 7 labels of 80 classes, and 100 predictions, of which half lie around the labels."""
    rng = np.random.default_rng(0)

    def boxes(count):
        starts = rng.uniform(0, 400, (count, 2))
        return np.hstack([starts, starts + rng.uniform(20, 240, (count, 2))])

    images = []
    for _ in range(5000):
        truth = {"boxes": boxes(7), "labels": rng.integers(0, 80, 7)}
        near = np.arange(50) % 7
        found = {
            "boxes": np.vstack([truth["boxes"][near] + rng.uniform(0, 9, (50, 4)), boxes(50)]),
            "labels": np.append(truth["labels"][near], rng.integers(0, 80, 50)),
            "scores": np.sort(rng.random(100) ** 4)[::-1],
        }
        images.append({"size": (640, 640), "truth": truth, "found": found})
    evaluator = evaluator_of(images, [f"c{label}" for label in range(80)], tmp_path)

    def run():
        seconds = {}
        for name, step in {
            "load": lambda: evaluator.load(tmp_path / "results.json"),
            "suspects": evaluator.suspects,
            "mistakes": evaluator.mistakes,
        }.items():
            start = time.perf_counter()
            step()
            seconds[name] = round(time.perf_counter() - start, 2)
        return seconds

    benchmark.extra_info["seconds"] = benchmark.pedantic(run)
    assert benchmark.extra_info["seconds"]["suspects"] < 3
