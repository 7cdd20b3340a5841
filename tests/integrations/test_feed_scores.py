"""A model gets the same score from `feed` as from LibreYOLO's own reading of the dataset."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageOps

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset

from ..helpers import box_row, encode, flat, slow, write
from .libreyolo_models import build, libreyolo, train, trainer_with_data

pytestmark = pytest.mark.filterwarnings("ignore")
SIDE = 200
# xywh. The third reaches past the image, and the last is a crowd.
BOXES = [(10, 10, 40, 30), (70, 20, 60, 50), (150, 20, 80, 40), (80, 100, 100, 90)]
# xywh and confidence: one inside the crowd, and a rough or exact one for each object.
FOUND = [((90, 110, 30, 60), 0.9), ((10, 10, 40, 30), 0.8), ((74, 22, 60, 50), 0.7), ((150, 20, 50, 40), 0.6)]


def corners(box):
    x, y, width, height = box
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def keypoints(box):
    x, y, _, height = box
    return [x + 5, y + 5, 2, x + 20, y + height - 5, 2]


def text_row(task, box):
    x, y, width, height = box
    width = min(width, SIDE - x)
    if task in ("segment", "obb"):
        return "0 " + " ".join(str(value / SIDE) for value in corners((x, y, width, height))) + "\n"
    row = box_row(0, (x, y, x + width, y + height), SIDE, SIDE).strip()
    if task == "pose":
        row += "".join(f" {x / SIDE} {y / SIDE} 2" for x, y, _ in np.reshape(keypoints(box), (2, 3)))
    return row + "\n"


def coco(task, boxes, count):
    annotations = []
    for image in range(1, count + 1):
        for number, box in enumerate(boxes):
            annotation = {
                "id": 10 * image + number,
                "image_id": image,
                "category_id": 7,
                "bbox": box,
                "area": box[2] * box[3] / 4,
                "iscrowd": int(number == 3),
                "segmentation": [corners(box)],
            }
            if task == "pose":
                annotation["keypoints"] = [0] * 6 if number == 3 else keypoints(box)
                annotation["num_keypoints"] = 0 if number == 3 else 2
            annotations.append(annotation)
    category = {"id": 7, "name": "thing"} | ({"keypoints": ["a", "b"]} if task == "pose" else {})
    images = [{"id": n, "file_name": f"{n}.jpg", "width": SIDE, "height": SIDE} for n in range(1, count + 1)]
    return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": [category]})


def dataset(folder, task, layout):
    """Text labels, with a JSON `beside` them, or one that is `named` by the YAML. Test lacks an object."""
    keys = {"path": str(folder), "names": ["thing"], "nc": 1}
    if task == "pose":
        keys["kpt_shape"] = [2, 3]
    files = {}
    for split, boxes in (("train", BOXES), ("val", BOXES), ("test", BOXES[:1])):
        keys[split] = f"images/{split}2017"
        for number in (1, 2):
            files[f"images/{split}2017/{number}.jpg"] = encode(flat(40 * number, SIDE, SIDE), "JPEG")
            files[f"labels/{split}2017/{number}.txt"] = "".join(text_row(task, box) for box in boxes[:3])
        if layout == "beside":
            files[f"annotations/instances_{split}2017.json"] = coco(task, boxes, 2)
        elif layout != "text":
            files[f"{split}.json"] = coco(task, boxes if layout == "named" else boxes[:3], 2)
            keys.setdefault("annotations", {})[split] = f"{split}.json"
    return write(folder, files | {"data.yaml": keys}) / "data.yaml"


def detections():
    boxes = torch.tensor([[x, y, x + width, y + height] for (x, y, width, height), _ in FOUND])
    scores = torch.tensor([score for _, score in FOUND])
    masks = torch.zeros(len(FOUND), SIDE, SIDE, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes):
        mask[y1:y2, x1:x2] = True
    zeros = torch.zeros(len(FOUND))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    obb = torch.column_stack([centres, boxes[:, 2:] - boxes[:, :2], zeros, scores, zeros])
    return {"boxes": boxes.float(), "scores": scores, "classes": zeros.long(), "masks": masks, "obb": obb}


@pytest.fixture(scope="module")
def detector():
    return build("detect", "PICODET", "s")


@pytest.fixture
def oracle(task, detector, monkeypatch):
    """A model of `task` that finds `FOUND` in every image."""
    from libreyolo import validation

    def predict_poses(validator, path, image_id):
        for box, score in FOUND:
            found = {"image_id": image_id, "keypoints": keypoints(box), "score": score}
            validator._predictions.append(found | {"category_id": validator._prediction_category_id(0)})

    for name in ("DetectionValidator", "SegmentationValidator", "OBBValidator"):
        monkeypatch.setattr(
            getattr(validation, name),
            "_postprocess_predictions",
            lambda _, outputs, batch: [detections() for _ in batch[0]],
        )
    monkeypatch.setattr(validation.PoseValidator, "_predict_image", predict_poses)
    monkeypatch.setattr(validation.base.BaseValidator, "_warmup_model", lambda *_, **__: None)
    monkeypatch.setattr(detector, "task", task)
    return detector


def score(model, data, folder, imgsz=64, **settings):
    metrics = model.val(data=data, imgsz=imgsz, workers=0, verbose=False, save_dir=str(folder), **settings)
    return {key: value for key, value in metrics.items() if not key.startswith("speed")}


@pytest.mark.parametrize("layout", ["text", "beside", "named", "named without crowds"])
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_the_same_objects_get_the_same_score(task, layout, oracle, tmp_path):
    source = dataset(tmp_path / "set", task, layout)
    feed = lyd.feed(source, task=task)
    stock = {split: score(oracle, str(source), tmp_path, split=split) for split in ("val", "test")}
    assert stock["val"] != stock["test"]
    if (task, layout) == ("obb", "named"):  # the stock validator counts the prediction in the crowd as wrong
        assert stock.pop("val")["metrics/precision"] < score(oracle, feed, tmp_path)["metrics/precision"] == 1
    for split, expected in stock.items():
        assert score(oracle, feed, tmp_path, split=split) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", ["detect"])
@pytest.mark.parametrize("layout", ["text", "beside", "named"])
def test_a_runs_own_copy_scores_val_and_test_as_stock(layout, oracle, tmp_path):
    source = dataset(tmp_path / "set", "detect", layout)
    copy = trainer_with_data(build("detect", "PICODET", "s"), lyd.feed(source), tmp_path).config.data
    for split in ("val", "test"):
        expected = score(oracle, str(source), tmp_path, split=split)
        assert score(oracle, copy, tmp_path, split=split) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("task", "name", "size"),
    [
        ("classify", "MobileNetV4", "s"),
        ("semantic", "Segformer", "b0"),
        slow("restore", "NAFNet", "s"),
        slow("depth", "GTR", "s"),
    ],
)
def test_the_same_model_gets_the_same_score(task, name, size, tmp_path):
    source = make_dataset(tmp_path / "set", task, train=3, val=3, size=64)
    keys = yaml.safe_load(source.read_text())
    if task == "restore":
        shutil.copytree(source.parent / "maps", source.parent / "clean")
        keys = {"train": "maps/train", "val": "maps/val", "input_dir": "maps", "target_dir": "clean"}
        for path in source.parent.glob("maps/*/*"):
            ImageOps.posterize(Image.open(path), 3).save(path)
    for folder in source.parent.glob("*/train"):
        shutil.copytree(folder, folder.with_name("test"))
    source.write_text(yaml.safe_dump(keys | {"test": keys["train"].replace("train", "test")}))
    model = build(task, name, size)
    if task == "semantic":
        model._rebuild_for_new_classes(len(keys["names"]))
    stock = str(source.parent / "images" if task == "classify" else source)
    imgsz = 160 if name == "GTR" else 64
    copy = trainer_with_data(model, lyd.feed(source), tmp_path, imgsz=imgsz).config.data

    expected = score(model, stock, tmp_path, imgsz)
    assert score(model, lyd.feed(source), tmp_path, imgsz) == pytest.approx(expected)
    expected = score(model, stock, tmp_path, imgsz, split="test")
    assert score(model, copy, tmp_path, imgsz, split="test") == pytest.approx(expected)


def test_every_image_is_scored_whatever_its_extension(tmp_path):
    from libreyolo.data import load_data_config

    files = {"data.yaml": {"train": "images/val", "val": "images/val", "names": ["x"]}}
    for name in ("a.jpg", "b.jfif", "c.Jpg", "d.jPeG"):
        files[f"images/val/{name}"] = encode(flat(), "JPEG")
        files[f"labels/val/{name[0]}.txt"] = "0 0.5 0.5 0.5 0.5\n"
    feed = lyd.feed(write(tmp_path / "set", files) / "data.yaml")
    copy = trainer_with_data(build("detect", "PICODET", "s"), feed, tmp_path).config.data
    assert [path.stem for path in load_data_config(copy)["val_img_files"]] == list("abcd")


@pytest.mark.parametrize("task", ["detect"])
def test_val_takes_datasets_and_sources_without_training_data(oracle, tmp_path):
    source = dataset(tmp_path / "set", "detect", "named")
    expected = pytest.approx(score(oracle, str(source), tmp_path, split="test"))
    test = lyd.load(source, "detect", "test")
    assert score(oracle, lyd.feed(test), tmp_path, split="test") == expected
    with pytest.raises(lyd.ConfigError, match=r"lyd.feed\(dataset, val=dataset\)"):
        score(oracle, lyd.feed(test), tmp_path)
    assert score(oracle, lyd.feed(test, val=test), tmp_path) == expected

    keys = {"val": "images/test2017", "annotations": {"val": "test.json"}, "names": ["thing"]}
    write(source.parent, {"data.yaml": keys | {"train": "never/downloaded"}})
    assert score(oracle, lyd.feed(source), tmp_path) == expected
    write(source.parent, {"data.yaml": keys})
    assert score(oracle, lyd.feed(source), tmp_path) == expected
    with pytest.raises(lyd.DatasetNotFoundError, match="no `test` split"):
        score(oracle, lyd.feed(source), tmp_path, split="test")


@pytest.mark.parametrize("has_val", [True, False])
def test_a_run_logs_no_missing_dataset_and_needs_no_sound_test_split(has_val, tmp_path, caplog, monkeypatch):
    source = dataset(tmp_path / "set", "detect", "text")
    write(source.parent, {"labels/test2017/1.txt": "not a label"})
    monkeypatch.setattr(logging.getLogger("libreyolo"), "propagate", True)
    feed = lyd.feed(source if has_val else lyd.load(source))
    with caplog.at_level(logging.INFO, "libreyolo"):
        train(
            build("detect", "PICODET", "s"), feed, tmp_path, imgsz=64, workers=0, eval_interval=int(has_val)
        )
    assert "libreyolo-data feeds" in caplog.text
    assert "Dataset not found" not in caplog.text

    model = libreyolo.LibreYOLO(str(next(tmp_path.rglob("last.pt"))), device="cpu")
    if has_val:
        assert "metrics/mAP50" in score(model, None, tmp_path)
    else:
        with pytest.raises((RuntimeError, ValueError, FileNotFoundError)):
            score(model, None, tmp_path)


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_saved_predictions_have_the_sources_ids(task, oracle, tmp_path):
    source = dataset(tmp_path / "set", task, "named")
    saved = {}
    for name, data in (("stock", str(source)), ("fed", lyd.feed(source, task=task))):
        score(oracle, data, tmp_path / name, save_json=True)
        saved[name] = {
            path.name: json.loads(path.read_text()) for path in (tmp_path / name).glob("predictions*.json")
        }
    assert {found["category_id"] for file in saved["fed"].values() for found in file} == {7}
    assert saved["fed"] == saved["stock"]


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
@pytest.mark.parametrize("stems", [("a/z", "b/a"), ("a/x", "b/x")])
def test_images_in_subfolders_break_ties_as_stock(stems, task, oracle, tmp_path):
    keys = {"path": str(tmp_path / "set"), "train": "images", "val": "images", "names": ["thing"], "nc": 1}
    files = {"data.yaml": keys | ({"kpt_shape": [2, 3]} if task == "pose" else {})}
    for stem, box in zip(stems, BOXES):
        files[f"images/{stem}.jpg"] = encode(flat(40, SIDE, SIDE), "JPEG")
        files[f"labels/{stem}.txt"] = text_row(task, box)
    source = write(tmp_path / "set", files) / "data.yaml"
    expected = score(oracle, str(source), tmp_path)
    assert score(oracle, lyd.feed(source, task=task), tmp_path) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", ["detect"])
def test_options_that_feed_cannot_apply_raise(oracle, tmp_path):
    source = dataset(tmp_path / "set", "detect", "text")
    with pytest.raises(TypeError, match=r"model\.val\(data=lyd\.feed\(source\), split="):
        lyd.feed(source, split="test")
    with pytest.raises(lyd.ConfigError, match=r"`single_cls`.*lyd\.load"):
        lyd.feed(lyd.load(source), single_cls=True)
    val = lyd.load(source, split="val", single_cls=True)
    assert score(oracle, lyd.feed(val), tmp_path) == score(oracle, lyd.feed(source), tmp_path, split="val")


def test_training_on_the_copy_asks_for_the_feed(tmp_path):
    source = dataset(tmp_path / "set", "detect", "named")
    copy = trainer_with_data(build("detect", "PICODET", "s"), lyd.feed(source), tmp_path).config.data
    with pytest.raises(FileNotFoundError, match=r"pass-lyd\.feed"):
        trainer_with_data(build("detect", "PICODET", "s"), copy, tmp_path)
