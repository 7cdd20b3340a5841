"""What the evaluator takes, what it refuses, and how it collects."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.errors import ConfigError, DataWarning
from libreyolo_data.evaluation.mask_runs import original_runs
from libreyolo_data.evaluation.predictions import to_originals

from .scenes import (
    assert_same,
    batches,
    coco_scores,
    evaluated,
    perfect,
    predictions_for,
    random_document,
    random_results,
    write_coco,
)


@pytest.fixture
def val(generated):
    return lambda task="detect": lyd.load(generated(task), task=task, split="val")


def changed(key, change):
    return lambda batch: [own | {key: change(own[key])} for own in perfect(batch)]


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values.numpy(),
        lambda values: values.numpy()[::-1],
        lambda values: values.tolist(),
        list,
        lambda values: values.half(),
        lambda values: values.bfloat16(),
        lambda values: values.double().requires_grad_(),
    ],
)
def test_predictions_may_be_arrays_lists_or_any_tensors(val, convert):
    def predict(batch):
        return [{key: convert(values) for key, values in own.items()} for own in perfect(batch)]

    assert evaluated(Subset(val("segment"), [0, 1]), predict, imgsz=128).compute()["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "least"),
    [
        (lambda masks: masks.bool(), 1),
        (lambda masks: masks[:, None] * 0.2 + 0.4, 1),
        (lambda masks: torch.nn.functional.avg_pool2d(masks[:, None].float(), 2), 0.8),
    ],
)
def test_masks_may_be_bool_or_probabilities_at_a_stride(val, change, least):
    assert evaluated(val("segment"), changed("masks", change), imgsz=128).compute()["mAP"] >= least - 1e-9


@pytest.mark.parametrize(
    ("task", "key", "change", "message"),
    [
        ("detect", "boxes", lambda boxes: boxes.repeat(1, 2), r"predictions\[0\], for .*must be \(N, 4\)"),
        ("detect", "boxes", lambda boxes: boxes.flatten(), r"must be \(N, 4\)"),
        ("detect", "boxes", lambda boxes: boxes[:0], "one for each box"),
        ("detect", "boxes", lambda boxes: [[1, 2, 3, 4], [1]], "rows of one length"),
        ("detect", "boxes", lambda boxes: boxes * torch.nan, "NaN"),
        (
            "detect",
            "boxes",
            lambda boxes: torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1),
            "x2, y2",
        ),
        ("detect", "scores", lambda scores: scores[:, None], "one for each box"),
        ("detect", "scores", lambda scores: scores * torch.inf, "NaN or infinity"),
        ("detect", "scores", lambda scores: None, "no 'scores'"),
        ("detect", "labels", lambda labels: labels + 100, "torchvision.*shifted by one"),
        ("detect", "labels", lambda labels: labels * 0 - 1, "label -1"),
        ("detect", "labels", lambda labels: labels * 0 + 0.5, "label 0.5"),
        ("segment", "masks", lambda masks: None, "no 'masks'"),
        ("segment", "masks", lambda masks: masks * 8.0 - 4, "sigmoid"),
        ("segment", "masks", lambda masks: masks * torch.nan, "nan"),
        ("segment", "masks", lambda masks: masks[:, :40], "one stride"),
        ("segment", "masks", lambda masks: masks[0], "h, w"),
        ("pose", "keypoints", lambda points: points[:, 1:], "keypoints have the shape"),
        ("pose", "keypoints", lambda points: points.flatten(1), "keypoints have the shape"),
        ("obb", "boxes", lambda boxes: boxes[:, :4], "corners or"),
    ],
)
def test_a_wrong_prediction_raises(val, task, key, change, message):
    with pytest.raises(ValueError, match=message):
        evaluated(val(task), changed(key, change), imgsz=64)


def test_predictions_must_be_one_dict_for_each_image(val):
    with pytest.raises(ValueError, match="4 images, but there are 3"):
        evaluated(val(), lambda batch: perfect(batch)[1:])
    with pytest.raises(TypeError, match="list with a dict"):
        evaluated(val(), lambda batch: perfect(batch)[0])
    with pytest.raises(TypeError, match="Pass a dict"):
        evaluated(val(), lambda batch: [torch.zeros(1, 6)] * len(batch))


def test_other_tasks_are_refused(val):
    with pytest.raises(ConfigError, match="detect, segment, pose and obb.*semantic"):
        lyd.Evaluator(val("semantic"))


def test_a_batch_that_would_be_scored_wrongly_is_refused(val, generated):
    dataset = val()
    evaluator = lyd.Evaluator(dataset)
    wrong = {
        "not in the evaluator's dataset": batches(lyd.load(generated("detect"), split="train")),
        "other classes": batches(dataset.remap(order=dataset.names[::-1])),
        "mixes several": batches(dataset, augment=lyd.Augment.none(mosaic=1)),
        "rotated": batches(dataset, augment=lyd.Augment.none(degrees=30)),
        "cuts off": batches(dataset, augment=lyd.Augment.none(scale=(3, 3))),
    }
    for message, (batch, *_) in wrong.items():
        with pytest.raises(ValueError, match=message):
            evaluator.add(batch, perfect(batch))


@pytest.mark.parametrize("task", ["pose", "segment", "obb"])
def test_a_mirrored_batch_is_mapped_back(val, task):
    evaluator = lyd.Evaluator(val(task))
    for batch in batches(val(task), 128, augment=lyd.Augment.none(hflip=1)):
        evaluator.add(batch, perfect(batch))
    assert evaluator.compute()["mAP"] > (0.95 if task == "segment" else 1 - 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_masks_and_boxes_land_where_the_batch_maps_them(bricks, seed):
    rng = np.random.default_rng(seed)
    fit = ["letterbox", "top-left", "stretch", "cover"][seed]
    recipe = lyd.Augment.none(fit=fit, hflip=0.5, vflip=0.5, rot90=0.5)
    (batch,) = batches(Subset(bricks, 4 * rng.permutation(6)[:4] + 1), (96, 128), augment=recipe)
    for sample, stride in enumerate([1, 2, 4, 8]):
        soft = torch.zeros(3, 96 // stride, 128 // stride)
        soft[0].uniform_(generator=torch.Generator().manual_seed(seed))
        soft[1, 3:9, 2:11] = soft[0, 3:9, 2:11]
        for masks in (soft, soft > 0.5):
            expected = batch.map_to_original(masks, sample).float().numpy()
            runs = original_runs(batch, masks, sample).tolist()
            differs = coco_mask.decode(runs).transpose(2, 0, 1) != (expected > 0.5)
            assert not (differs & (np.abs(expected - 0.5) > 1e-4)).any()

    boxes = torch.tensor(np.sort(rng.uniform(-20, 150, (50, 2, 2)), axis=1).reshape(-1, 4)).float()
    prediction = {"boxes": boxes, "scores": torch.ones(50), "labels": torch.zeros(50)}
    for sample, found in enumerate(to_originals(batch, [prediction] * 4, batch.schema)):
        expected = batch.boxes_to_original(boxes, sample).numpy()
        assert found.boxes.reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4) == pytest.approx(
            expected, abs=1e-9
        )


def test_the_latest_predictions_of_an_image_count_until_reset(val):
    evaluator = evaluated(val(), changed("boxes", lambda boxes: boxes * 0))
    assert evaluator.compute()["mAP"] == 0
    for batch in batches(val()) * 2:
        evaluator.add(batch, perfect(batch))
    assert pickle.loads(pickle.dumps(evaluator)).compute()["mAP"] == pytest.approx(1)

    evaluator.reset()
    with pytest.warns(DataWarning, match="6 of 6 images were never added"):
        assert evaluator.compute()["mAP"] == 0


def test_the_objects_of_images_that_were_never_added_are_missed(tmp_path):
    rng = np.random.default_rng(1)
    document = random_document(rng, "detect")
    added = [image["id"] for image in document["images"][3:]]
    results = [each for each in random_results(rng, document, "detect") if each["image_id"] in added]
    dataset = lyd.load(write_coco(tmp_path, document), split="val")
    evaluator = lyd.Evaluator(dataset)
    for batch in batches(Subset(dataset, range(3, 8))):
        evaluator.add(batch, predictions_for(batch, document, results))

    with pytest.warns(DataWarning, match="3 of 8 images were never added"):
        assert_same(evaluator.compute(), coco_scores(document, results, "bbox"))


def test_saving_replaces_only_a_results_file(val, tmp_path):
    evaluator = evaluated(val())
    for _ in range(2):
        evaluator.save(tmp_path / "runs" / "results.json")
    assert os.listdir(tmp_path / "runs") == ["results.json"]

    labels = tmp_path / "instances.json"
    labels.write_text('{"images": []}')
    with pytest.raises(FileExistsError, match="not a results file"):
        evaluator.save(labels)
    assert labels.read_text() == '{"images": []}'


def test_two_ranks_both_get_the_score_of_all_images(tmp_path):
    rng = np.random.default_rng(2)
    document = random_document(rng, "detect", image_count=7)
    results = random_results(rng, document, "detect")
    write_coco(tmp_path, document)
    (tmp_path / "given.json").write_text(json.dumps(results))

    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "tests.evaluation.ranks"]
    ranks = [subprocess.Popen([*command, rank], cwd=tmp_path, env=environment) for rank in "01"]
    try:
        assert [rank.wait(90) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    expected = coco_scores(document, results, "bbox")
    for rank, cases in enumerate([5, 4]):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert seen.pop("saved") == results
        assert seen.pop("nothing found") == 0
        assert seen.pop("tiles of one image") > 0.97
        assert len(seen) == cases
        for scores in seen.values():
            assert_same(scores, expected)


def test_boxes_from_0_to_1_get_a_warning(shapes_yaml):
    val = lyd.load(shapes_yaml, split="val")
    batch = next(iter(lyd.Loader(val, 1, 64, workers=0)))
    shares = {"boxes": batch.boxes / 64, "scores": torch.ones(len(batch.boxes)), "labels": batch.labels}
    with pytest.warns(lyd.DataWarning, match="scale them to pixels"):
        lyd.Evaluator(val).add(batch, [shares])


def test_repeated_annotation_ids_get_a_warning_and_an_added_class_is_saved(shapes_yaml, tmp_path):
    lyd.convert(shapes_yaml, tmp_path / "coco", "coco")
    (path,) = (tmp_path / "coco").rglob("*val*.json")
    coco = json.loads(path.read_text())
    coco["annotations"][1]["id"] = coco["annotations"][0]["id"]
    path.write_text(json.dumps(coco))
    val = lyd.load(tmp_path / "coco", "detect", "val")
    val = val.remap(order=[*val.names, "added"])
    with pytest.warns(lyd.DataWarning, match="1 annotations have no id of their own"):
        evaluator = lyd.Evaluator(val)

    batch = next(iter(lyd.Loader(val, 1, 64, workers=0)))
    evaluator.add(batch, [{"boxes": [[2, 2, 9, 9]], "scores": [1], "labels": [3]}])
    evaluator.save(tmp_path / "results.json")

    (saved,) = json.loads((tmp_path / "results.json").read_text())
    assert saved["category_id"] not in [category["id"] for category in coco["categories"]]
