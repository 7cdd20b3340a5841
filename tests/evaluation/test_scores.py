"""The scores are those of pycocotools, and the results file gives them again."""

import json

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.evaluation import matching
from libreyolo_data.evaluation.detections import Detections, Truth
from libreyolo_data.evaluation.similarity import quad_iou

from ..helpers import flat, one_box_in_json, shared, write, yolo
from .scenes import (
    IOU_TYPES,
    assert_same,
    coco_scores,
    evaluated,
    perfect,
    predictions_for,
    random_document,
    random_results,
    write_coco,
)


def scene(root, seed, task="detect", change=lambda document: None, **options):
    rng = np.random.default_rng(seed)
    document = random_document(rng, task)
    change(document)
    dataset = lyd.load(write_coco(root, document), task=task, split="val", **options)
    return dataset, document, random_results(rng, document, task)


def shaken(batch):
    """The batch's own targets, each twice and a little off."""
    generator = torch.Generator().manual_seed(0)
    predictions = []
    for own in perfect(batch):
        own = {name: torch.cat([values, values]) for name, values in own.items()}
        own["scores"] = torch.rand(len(own["scores"]), generator=generator)
        own["boxes"] += torch.randn(len(own["boxes"]), 1, generator=generator)
        if "keypoints" in own:
            own["keypoints"] += torch.randn(own["keypoints"].shape, generator=generator)
        if "masks" in own:
            own["masks"] = own["masks"].roll(1, 2).float()
        predictions.append(own)
    return predictions


@pytest.mark.parametrize(
    ("task", "seed"),
    [("detect", seed) for seed in range(8)] + [(t, s) for t in ("segment", "pose") for s in (0, 1, 2)],
)
def test_scores_equal_pycocotools_on_the_sources_own_json(tmp_path, monkeypatch, task, seed):
    if seed % 2:
        monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 7)
    dataset, document, results = scene(tmp_path, seed, task)

    evaluator = evaluated(dataset, lambda batch: predictions_for(batch, document, results))
    ours = evaluator.compute()
    evaluator.save(tmp_path / "results.json")

    assert 0 < ours["mAP"] < 1 and "absent" not in ours["per_class"]
    assert_same(ours, coco_scores(document, results, IOU_TYPES[task]))
    if task != "detect":
        assert_same(ours, coco_scores(document, results, "bbox"), "box_")
    assert json.loads((tmp_path / "results.json").read_text()) == results


@pytest.mark.parametrize(
    ("folder", "file", "task"),
    [
        ("coco-tiny", "instances_train2017.json", "segment"),
        ("coco-tiny", "person_keypoints_train2017.json", "pose"),
        ("coco128-json", "instances_train2017.json", "detect"),
    ],
)
def test_real_coco_files_score_as_their_results_files_do(tmp_path, folder, file, task):
    path = shared("data", folder, "annotations", file)
    images = shared(
        "data", *(["coco-tiny", "train2017"] if folder == "coco-tiny" else ["coco128", "images", "train2017"])
    )
    write(tmp_path, {"data.yaml": {"val": str(images), "annotations": {"val": str(path)}}})
    dataset = lyd.load(tmp_path / "data.yaml", task=task, split="val")
    dataset = Subset(dataset, range(min(len(dataset), 8 if task == "segment" else 32)))
    image_ids = [image["id"] for image in json.loads(path.read_text())["images"][: len(dataset)]]

    evaluator = evaluated(dataset, shaken, imgsz=192)
    evaluator.save(tmp_path / "results.json")

    ours = evaluator.compute()
    assert 0.1 < ours["mAP"] < 1
    assert_same(ours, coco_scores(path, str(tmp_path / "results.json"), IOU_TYPES[task], imgIds=image_ids))


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_other_formats_score_as_to_coco_does(generated, tmp_path, task):
    dataset = lyd.load(generated(task), task=task, split="val")
    params = {}
    if task == "pose":
        count = dataset.index.schema.skeleton.count
        params["kpt_oks_sigmas"] = np.full(count, 1 / count)

    evaluator = evaluated(dataset, shaken, imgsz=96)
    evaluator.save(tmp_path / "results.json")

    expected = coco_scores(dataset.to_coco(), str(tmp_path / "results.json"), IOU_TYPES[task], **params)
    assert_same(evaluator.compute(), expected)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_the_targets_score_one_and_nothing_scores_zero(generated, task):
    dataset = lyd.load(generated(task), task=task, split="val")
    assert evaluated(dataset, imgsz=128).compute()["mAP"] == pytest.approx(1)

    empty = evaluated(
        dataset, lambda batch: [{"boxes": [], "scores": [], "labels": []}] * len(batch)
    ).compute()
    assert {empty["mAP"], empty["mAP50"], empty["mAR"], *empty["per_class"].values()} == {0}


def test_chosen_renamed_and_reordered_classes_keep_their_category_ids(tmp_path):
    dataset, document, results = scene(tmp_path, 3)
    dataset = Subset(dataset.remap(keep=["emu", "cat"], rename={"emu": "dog"}), [5, 0, 2, 3])
    image_ids = [document["images"][row]["id"] for row in dataset.indices]

    evaluator = evaluated(dataset, lambda batch: predictions_for(batch, document, results, {20: 0, 3: 1}))
    evaluator.save(tmp_path / "results.json")

    expected = coco_scores(document, results, "bbox", imgIds=image_ids, catIds=[3, 20])
    assert (
        coco_scores(document, str(tmp_path / "results.json"), "bbox", imgIds=image_ids, catIds=[3, 20])
        == expected
    )
    expected["per_class"]["dog"] = expected["per_class"].pop("emu")
    assert_same(evaluator.compute(), expected)


def test_classes_that_were_not_asked_for_and_skipped_images_are_not_scored(tmp_path):
    def spoil(document):
        document["annotations"][0]["bbox"][2] = -5

    dataset, document, results = scene(tmp_path, 4, change=spoil, on_error="skip", classes=["cat", "dog"])
    image_ids = {image["id"] for image in document["images"]} - {document["annotations"][0]["image_id"]}

    ours = evaluated(dataset, lambda batch: predictions_for(batch, document, results)).compute()

    assert_same(ours, coco_scores(document, results, "bbox", imgIds=list(image_ids), catIds=[3, 7]))


def test_image_ids_that_are_text_are_kept(tmp_path):
    def quote(document):
        for image in document["images"]:
            image["id"] = f"i{image['id']}"
        for annotation in document["annotations"]:
            annotation["image_id"] = f"i{annotation['image_id']}"

    dataset, document, results = scene(tmp_path, 5, change=quote)
    evaluator = evaluated(dataset, lambda batch: predictions_for(batch, document, results))
    evaluator.save(tmp_path / "results.json")

    assert_same(evaluator.compute(), coco_scores(document, results, "bbox"))
    assert json.loads((tmp_path / "results.json").read_text()) == results


def test_boxes_are_scored_and_saved_as_recorded_after_the_file_is_gone(tmp_path):
    dataset, document, results = scene(tmp_path, 2)
    (tmp_path / "val.json").unlink()
    dataset = dataset.filter(lambda labels: not labels["file"].endswith("2.png"))
    image_ids = [image["id"] for image in document["images"] if image["file_name"] != "2.png"]

    evaluator = evaluated(dataset, lambda batch: predictions_for(batch, document, results))
    evaluator.save(tmp_path / "results.json")

    assert_same(evaluator.compute(), coco_scores(document, results, "bbox", imgIds=image_ids))
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved == [each for each in results if each["image_id"] in image_ids]


def test_a_renamed_class_without_objects_keeps_its_category_id(tmp_path):
    dataset, document, results = scene(tmp_path, 3)
    dataset = dataset.remap(keep=["absent", "cat"], rename={"absent": "yeti"})

    evaluator = evaluated(dataset, lambda batch: predictions_for(batch, document, results, {21: 0}))
    evaluator.save(tmp_path / "results.json")

    assert {each["category_id"] for each in json.loads((tmp_path / "results.json").read_text())} == {21}


@pytest.mark.parametrize("tool", ["labelme", "label_studio", "createml"])
def test_json_files_of_labelling_tools_are_scored(tmp_path, tool):
    dataset = lyd.load(one_box_in_json(tmp_path, tool), task="detect", split="val")
    # A letterbox of 64 puts 8 rows above the image. The IoU is 13 / 16, which passes 7 of the 10 thresholds.
    found = {"boxes": [[8, 20, 21, 32]], "scores": [1], "labels": [0]}
    assert evaluated(dataset, lambda batch: [found], imgsz=64).compute()["mAP"] == pytest.approx(0.7)


def test_merged_datasets_score_as_one_and_shared_ids_are_not_written(tmp_path):
    def count_from_one(document):
        for annotation in document["annotations"]:
            annotation["id"] += 1

    first, document, results = scene(tmp_path / "a", 6, change=count_from_one)
    merged = first + scene(tmp_path / "b", 6, change=count_from_one)[0]
    twice = {**document, "images": [], "annotations": []}
    both = []
    for offset in (0, 1000):
        new_id = {image["id"]: offset + row for row, image in enumerate(document["images"])}
        twice["images"] += [image | {"id": new_id[image["id"]]} for image in document["images"]]
        for each in document["annotations"]:
            twice["annotations"].append(
                each | {"image_id": new_id[each["image_id"]], "id": each["id"] + offset}
            )
        both += [each | {"image_id": new_id[each["image_id"]]} for each in results]

    evaluator = evaluated(merged, lambda batch: predictions_for(batch, document, results))

    assert_same(evaluator.compute(), coco_scores(twice, both, "bbox"))
    with pytest.raises(ValueError, match='share an id.*ids="positions"'):
        evaluator.save(tmp_path / "results.json")
    evaluator.save(tmp_path / "results.json", ids="positions")
    assert max(each["image_id"] for each in json.loads((tmp_path / "results.json").read_text())) == 15


def test_a_fused_class_has_no_source_id(tmp_path):
    def plain(document):
        for annotation in document["annotations"]:
            annotation["iscrowd"] = 0

    dataset, _, _ = scene(tmp_path, 7, change=plain, single_cls=True)
    evaluator = evaluated(dataset)
    with pytest.raises(ValueError, match=r"'object' has the category ids \[3, 7, 20\]"):
        evaluator.save(tmp_path / "results.json")


def test_max_detections_and_sigmas_can_be_chosen(tmp_path):
    dataset, document, results = scene(tmp_path, 8, "pose")
    sigmas = np.linspace(0.02, 0.2, 17)

    def scores(**options):
        return evaluated(
            dataset, lambda batch: predictions_for(batch, document, results), **options
        ).compute()

    assert_same(scores(oks_sigmas=sigmas), coco_scores(document, results, "keypoints", kpt_oks_sigmas=sigmas))
    assert scores(max_detections=1)["box_mAR"] == pytest.approx(
        coco_scores(document, results, "bbox")["mAR1"]
    )
    with pytest.raises(ValueError, match="17 numbers"):
        lyd.Evaluator(dataset, oks_sigmas=[0.1])


def test_difficult_objects_count_unless_they_are_to_be_ignored(tmp_path):
    rows = "10 10 30 10 30 20 10 20 plane 0\n35 25 55 25 55 40 35 40 plane 1\n"
    write(tmp_path, {"val/images/a.png": flat(), "val/labelTxt/a.txt": rows})
    dataset = lyd.load(tmp_path, task="obb", split="val")

    def the_easy_one(batch):
        return [{name: values[:1] for name, values in perfect(batch)[0].items()}]

    assert evaluated(dataset, the_easy_one).compute()["mAP"] == pytest.approx(51 / 101)
    assert evaluated(dataset, the_easy_one, ignore_difficult=True).compute()["mAP"] == pytest.approx(1)
    assert evaluated(dataset, ignore_difficult=True).compute()["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("on_the_difficult_one", "expected"),
    [
        pytest.param([[35, 25, 55, 40], [36, 25, 56, 40], [35, 26, 55, 41]], 1, id="duplicates"),
        pytest.param([[40, 30, 45, 35]], 0.5, id="a-small-part-which-a-crowd-would-excuse"),
    ],
)
@pytest.mark.parametrize("task", ["detect", "obb"])
def test_a_difficult_object_excuses_every_prediction_that_fits_it(
    tmp_path, task, on_the_difficult_one, expected
):
    rows = "10 10 30 10 30 20 10 20 plane 0\n35 25 55 25 55 40 35 40 plane 1\n"
    write(tmp_path, {"val/images/a.png": flat(), "val/labelTxt/a.txt": rows})
    dataset = lyd.load(tmp_path, task=task, split="val")
    boxes = np.array([*on_the_difficult_one, [10, 10, 30, 20]])
    if task == "obb":
        boxes = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    labels = [dataset.names.index("plane")] * len(boxes)
    found = {"boxes": boxes, "scores": np.linspace(0.9, 0.5, len(boxes)), "labels": labels}

    evaluator = evaluated(dataset, lambda batch: [found], imgsz=(48, 64), ignore_difficult=True)

    assert evaluator.compute()["mAP50"] == pytest.approx(expected)


def squares(root, task, category_ids):
    """Return a COCO file's dataset and document, whose one image has a square of each of these categories."""
    document = random_document(np.random.default_rng(0), task, image_count=1)
    for number, category_id in enumerate(category_ids):
        y, x = (8 * place for place in divmod(number, 20))
        annotation = {"id": number, "image_id": document["images"][0]["id"], "category_id": category_id}
        annotation |= {"bbox": [x, y, 6, 6], "area": 36, "iscrowd": 0}
        if task == "segment":
            annotation["segmentation"] = [[x, y, x + 6, y, x + 6, y + 6, x, y + 6]]
        if task == "pose":
            annotation |= {"keypoints": [x + 3, y + 3, 2] * 17, "num_keypoints": 17}
        document["annotations"].append(annotation)
    return lyd.load(write_coco(root, document), task=task, split="val"), document


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
@pytest.mark.parametrize("count", [2, 200])
def test_perfect_predictions_score_one_with_an_id_of_zero_and_in_a_crowded_image(tmp_path, task, count):
    dataset, _ = squares(tmp_path, task, [3] * count)

    scores = evaluated(dataset, imgsz=160).compute()

    assert [scores["mAP"], scores["mAR"], scores.get("box_mAP", 1)] == pytest.approx([1, 1, 1])
    assert evaluated(dataset, imgsz=160, max_detections=count // 2).compute()["mAR"] == pytest.approx(0.5)


def test_the_limit_stays_pycocotools_while_each_class_of_an_image_fits_it(tmp_path):
    dataset, document = squares(tmp_path, "detect", [3] * 100 + [7] * 100)
    results = [each | {"score": 0.5} for each in document["annotations"]]
    results += [results[0] | {"bbox": [0, 100, 9, 9], "score": 1}] * 30

    ours = evaluated(dataset, lambda batch: predictions_for(batch, document, results)).compute()

    assert ours["mAR"] == pytest.approx(0.85)
    assert_same(ours, coco_scores(document, results, "bbox"))


def test_classes_of_one_name_are_told_apart(tmp_path):
    dataset = lyd.load(
        yolo(tmp_path, ["0 .5 .5 .2 .2\n1 .2 .2 .2 .2\n2 .7 .7 .2 .2\n"], names=["a", "b", "a"]), split="val"
    )
    assert list(evaluated(dataset).compute()["per_class"]) == ["a (0)", "b", "a (2)"]


def test_oriented_boxes_score_alike_as_corners_and_as_xywhr(generated):
    dataset = lyd.load(generated("obb"), task="obb", split="val")

    def turned(batch, by):
        xywhr = batch.xywhr + torch.tensor([0, 0, 0, 0, by])
        return [own | {"boxes": xywhr[batch.batch_index == at]} for at, own in enumerate(perfect(batch))]

    assert evaluated(dataset, lambda batch: turned(batch, np.pi)).compute()["mAP"] == pytest.approx(1)
    assert evaluated(dataset, lambda batch: turned(batch, 0.7)).compute()["mAP"] < 0.7
    with pytest.raises(ValueError, match="degrees"):
        evaluated(dataset, lambda batch: turned(batch, 45))


def test_any_number_of_oriented_boxes_counts(tmp_path):
    corners = [(x, y, x + 3, y, x + 3, y + 3, x, y + 3) for x in range(0, 60, 4) for y in range(0, 44, 4)]
    rows = "".join(f"{' '.join(map(str, each))} ship 0\n" for each in corners)
    write(tmp_path, {"val/images/a.png": flat(), "val/labelTxt/a.txt": rows})
    assert evaluated(lyd.load(tmp_path, task="obb", split="val")).compute()["mAP"] == pytest.approx(1)


def ious(quads, true_quads):
    rows = np.arange(len(quads))
    unmarked = np.zeros(len(quads), bool)
    found = Detections(rows, rows, None, corners=np.float64(quads))
    truth = Truth(rows, None, None, unmarked, unmarked, corners=np.float64(true_quads))
    return quad_iou(found, rows, truth, rows)


def test_the_iou_of_rectangles_is_opencvs_whichever_way_their_corners_run():
    rng = np.random.default_rng(0)
    rectangles = [(rng.uniform(0, 40, 2), rng.uniform(5, 50, 2), rng.uniform(0, 360)) for _ in range(400)]
    quads = np.stack([cv2.boxPoints(each) for each in rectangles])
    areas = np.array([cv2.contourArea(quad) for quad in quads])
    shared_areas = np.array([cv2.intersectConvexConvex(a, b)[0] for a, b in zip(quads[:200], quads[200:])])
    expected = shared_areas / (areas[:200] + areas[200:] - shared_areas)

    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [0, 1, 3, 2]):
        assert ious(quads[:200], quads[200:, order]) == pytest.approx(expected, abs=1e-4)
        assert ious(quads[:200, order], quads[200:]) == pytest.approx(expected, abs=1e-4)


def test_the_iou_of_concave_and_flat_quadrilaterals_is_exact():
    square = np.array([[0, 0], [4, 0], [4, 4], [0, 4]])
    darts = [np.roll([[0, 0], [4, 0], [1, 1], [0, 4]], shift, axis=0) for shift in range(4)]  # of area 4
    assert ious([square] * 4, darts) == pytest.approx([0.25] * 4)
    assert ious(darts, [square] * 4) == pytest.approx([0.25] * 4)
    assert ious(darts, darts[::-1]) == pytest.approx([1] * 4)
    assert ious([[[0, 0], [4, 4], [4, 4], [0, 0]], square * 0], [square] * 2).tolist() == [0, 0]
