"""`convert` keeps every label or says what it cannot keep, and discards a result that reads back otherwise."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.formats.writing import Item
from libreyolo_data.integrations.common.validation_copy import export_validation
from libreyolo_data.structures.outlines import with_points

from ..cli.test_cli import run
from ..helpers import flat, noise, write, yolo
from .test_convert import HOLDS

BOX = "0 .5 .5 .2 .2\n"
TRIANGLE = "0 .1 .1 .9 .1 .5 .9\n"


def shifted(objects):
    if objects.keypoints is not None:
        return objects.replace(keypoints=objects.keypoints + np.float32([0.005, 0, 0]))
    if objects.corners is not None:
        return objects.replace(corners=objects.corners + 0.005)
    if objects.outlines is not None:
        points = objects.outlines.values.points
        return objects.replace(outlines=with_points(objects.outlines, points.holding(points.values + 0.1)))
    return objects.replace(boxes=objects.boxes * 0.99)


SPOILERS = {
    "geometry": lambda item: replace(item, objects=shifted(item.objects)),
    "class": lambda item: replace(item, objects=item.objects.replace(labels=(item.objects.labels + 1) % 3)),
    "object": lambda item: replace(item, objects=item.objects.take(np.arange(1, len(item.objects)))),
    "image": lambda item: replace(item, data=item.data + b"\0"),
}


def spoil_second_image(monkeypatch, spoiler):
    """Make every writer get one sample wrong."""

    def make_item(*fields):
        item = Item(*fields)
        return SPOILERS[spoiler](item) if item.stem == "00001" else item

    monkeypatch.setattr("libreyolo_data.converting.items.Item", make_item)


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize(("task", "to"), [(task, to) for task in HOLDS for to in HOLDS[task]])
def test_a_writers_mistake_is_caught(generated, tmp_path, monkeypatch, task, to, spoiler):
    source = generated(task)
    write(tmp_path, {"out/old.txt": "earlier"})
    spoil_second_image(monkeypatch, spoiler)
    with pytest.raises(lyd.LossError, match=r"does not read back.*00001\.jpg"):
        lyd.convert(source, tmp_path / "out", to, overwrite=True, accept_loss=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "old.txt"]


@pytest.mark.parametrize(
    ("task", "spoiler"),
    [("detect", "geometry"), ("pose", "class"), ("classify", "class"), ("semantic", "image")],
)
def test_a_mistake_in_the_validation_copy_is_caught(generated, monkeypatch, task, spoiler):
    val = lyd.load(generated(task), split="val")
    val = val.remap(order=sorted(val.names))
    spoil_second_image(monkeypatch, spoiler)
    with pytest.raises(lyd.LossError, match=r"00001\.jpg"):
        export_validation(val, val.index.schema)


def test_a_split_without_objects_is_written_too(tmp_path):
    files = {"images/train/a.png": flat(), "labels/train/a.txt": BOX, "images/test/b.png": flat()}
    for to in HOLDS["detect"]:
        result = lyd.convert(write(tmp_path / "in", files), tmp_path / to, to)
        assert len(lyd.load(result.yaml, split="test")) == 1


def test_polygons_in_any_split_or_file_decide_the_task(tmp_path, monkeypatch):
    monkeypatch.setattr("libreyolo_data.formats.yolo.reader._FILES_TO_INFER_FROM", 2)
    late = yolo(tmp_path / "late", [BOX, TRIANGLE, BOX, BOX, BOX])
    files = {"images/train/a.png": flat(), "images/val/b.png": flat()}
    in_val = write(tmp_path / "val", files | {"labels/train/a.txt": BOX, "labels/val/b.txt": TRIANGLE})
    for source in (late, in_val):
        with pytest.raises(lyd.LossError, match="instance masks"):
            lyd.convert(source, tmp_path / "out", "voc")
    assert not lyd.convert(late, tmp_path / "out", "voc", task="detect").lost


def coco(root, annotations, image_ids=(7,), **category):
    images = [{"id": id, "file_name": f"{id}.png", "width": 64, "height": 48} for id in image_ids]
    common = {"image_id": image_ids[0], "category_id": 1, "bbox": [5, 5, 30, 30]}
    document = {
        "images": images,
        "annotations": [common | annotation for annotation in annotations],
        "categories": [{"id": 1, "name": "a", **category}],
    }
    return (
        write(root, {"train.json": document} | {image["file_name"]: flat() for image in images})
        / "train.json"
    )


def written(result):
    (path,) = result.yaml.parent.glob("annotations/*.json")
    return json.loads(path.read_text())


def test_people_keep_their_masks_as_well_as_their_keypoints(tmp_path):
    person = {"segmentation": [[5, 5, 35, 5, 20, 35]], "keypoints": [10, 10, 2, 20, 20, 1]}
    source = coco(tmp_path / "in", [person], keypoints=["nose", "tail"])
    (annotation,) = written(lyd.convert(source, tmp_path / "coco", "coco"))["annotations"]
    assert annotation.items() >= person.items()
    with pytest.raises(lyd.LossError, match="1 masks of objects that also have keypoints"):
        lyd.convert(source, tmp_path / "yolo", "yolo")
    assert not lyd.convert(source, tmp_path / "yolo", "yolo", task="pose").lost


@pytest.mark.parametrize("image_ids", [(90, 0, 41), ("frame-b", "7", "frame-a")])
def test_coco_keeps_ids_and_attributes(tmp_path, image_ids):
    annotations = [{"id": 55, "attributes": {"colour": "red", "occluded": True}}, {"id": 3}, {"id": 0}]
    document = written(lyd.convert(coco(tmp_path / "in", annotations, image_ids), tmp_path / "out", "coco"))
    assert [(image["id"], image["file_name"]) for image in document["images"]] == [
        (id, f"{id}.png") for id in image_ids
    ]
    assert [each["id"] for each in document["annotations"]] == [55, 3, 56]  # COCOeval cannot match id 0
    assert [each.get("attributes") for each in document["annotations"]] == [
        annotations[0]["attributes"],
        None,
        None,
    ]


@pytest.mark.parametrize("to", ["yolo", "voc", "darknet", "tfrecord", "tfds"])
def test_only_attributes_that_say_something_are_a_loss(tmp_path, to):
    plain = {"attributes": {"occluded": False, "rotation": 0.0}}
    assert not lyd.convert(coco(tmp_path / "plain", [plain]), tmp_path / "a", to).lost
    source = coco(tmp_path / "rich", [plain, {"attributes": {"colour": "red"}}])
    assert lyd.convert(source, tmp_path / "b", to, accept_loss=True).lost == {"attributes": 1}


def test_a_turned_box_is_turned_once(tmp_path):
    source = coco(
        tmp_path / "in", [{"bbox": [20, 18, 24, 12], "attributes": {"rotation": 30, "occluded": False}}]
    )
    expected = lyd.load(source, "obb")[0][1]["boxes"]
    for to in ("coco", "yolo"):
        found = lyd.load(lyd.convert(source, tmp_path / to, to).yaml)[0][1]["boxes"]
        assert torch.allclose(found, expected, atol=0.01)


@pytest.mark.parametrize("to", ["coco", "voc", "tfrecord", "tfds"])
def test_classes_of_one_name_stay_apart(tmp_path, to):
    rows = "".join(f"{label} .5 .5 .2 .2\n" for label in range(4))
    source = yolo(tmp_path / "in", [rows], names=["crane", "crane_2", "crane", "dog "])
    arguments = ("convert", source, tmp_path / "out", "--to", to)
    assert "1 class names" in run(*arguments)
    assert run(*arguments, "--accept-loss") == 0
    result = lyd.load(tmp_path / "out")
    assert result.names == ["crane", "crane_2", "crane_2_2", "dog"]
    assert result[0][1]["labels"].tolist() == [0, 1, 2, 3]


def test_a_pixel_range_is_applied_by_a_copy_and_carried_by_a_split(tmp_path):
    images = [noise(seed=seed)[..., 0].astype(np.uint16) * 4 for seed in range(8)]
    source = yolo(tmp_path / "in", [BOX] * 8, images, pixel_range=[0, 1020])
    other = yolo(tmp_path / "other", [BOX], [flat(9)])
    val = lyd.load(source, split="val")
    expected = sorted(int(image.sum()) for image, _ in val)
    assert run("split", source, "--out", tmp_path / "one", "--stratify") == 0
    assert run("split", source, other, "--out", tmp_path / "two", "--stratify") == 0

    def sums(path, splits):
        return sorted(int(image.sum()) for split in splits for image, _ in lyd.load(path, "detect", split))

    assert sums(lyd.convert(source, tmp_path / "coco", "coco").yaml, ["val"]) == expected
    assert sums(export_validation(val, val.index.schema), ["val"]) == expected
    assert sums(tmp_path / "one", ["train", "val"]) == expected
    assert sums(tmp_path / "two", ["train", "val"]) == [flat(9).sum(), *expected]


@pytest.mark.parametrize("classes", [None, [0]])
@pytest.mark.parametrize("painted", [False, True])
def test_the_validation_copy_of_class_masks_reads_back(generated, painted, classes):
    val = lyd.load(generated("segment" if painted else "semantic"), "semantic", "val", classes=classes)
    masks = sorted(export_validation(val, val.index.schema).parent.glob("masks/val/*"))
    assert all(np.array_equal(Image.open(path), val[row][1]) for row, path in enumerate(masks))
    assert len(masks) == len(val)
