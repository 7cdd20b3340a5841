"""Each export, opened by its format's real readers: every image is found, with its labels on their objects."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torchvision
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.integrations.common.validation_copy import export_validation

from ..cli.test_cli import run
from ..helpers import box_row, encode, flat, write, yolo

BOX = (8, 16, 32, 40)
# An image's name, its encoding, and its EXIF orientation.
AWKWARD = [
    ("a.jpg", "JPEG", None),
    ("phone.jpg", "JPEG", 6),
    ("upside down.jpg", "JPEG", 3),
    ("turned.png", "PNG", 6),
    ("b.jfif", "JPEG", None),
    ("c.Jpg", "JPEG", None),
    ("d.JPEG", "JPEG", None),
    ("e.ppm", "PPM", None),
    ("f.gif", "GIF", None),
    ("g.tif", "TIFF", None),
    ("h.webp", "WEBP", None),
    ("not_a_jpeg.jpg", "PNG", None),
    ("strawberry.jpg", "JPEG", None),
    ("images_1.png.jpg", "JPEG", None),
]
CLASSES = sorted(number % 3 for number in range(len(AWKWARD)))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Black images with one box, which fills the channel of its class. Two of the classes share a name."""
    files = {"data.yaml": {"train": "images/all", "val": "images/all", "names": ["crane", "dog", "crane"]}}
    for number, (name, format, orientation) in enumerate(AWKWARD):
        pixels = flat(0, 64, 96)
        pixels[BOX[1] : BOX[3], BOX[0] : BOX[2], number % 3] = 255
        stored = np.rot90(pixels, {None: 0, 6: 1, 3: 2}[orientation])
        files[f"images/all/{name}"] = encode(stored, format, orientation)
        files[f"labels/all/{name.rpartition('.')[0]}.txt"] = box_row(number % 3, BOX, 64, 96)
    return write(tmp_path_factory.mktemp("awkward"), files) / "data.yaml"


def assert_on_their_objects(samples):
    """`samples` are the RGB pixels, xyxy box and class of each image, as some reader gives them."""
    for pixels, box, label in samples:
        x1, y1, x2, y2 = np.round(box).astype(int)
        assert np.allclose(box, BOX, atol=0.01)
        assert np.asarray(pixels)[y1:y2, x1:x2, int(label)].mean() > 200
    assert sorted(int(label) for *_, label in samples) == CLASSES


def from_centre(row, pixels):
    x, y, width, height = np.array(row, float) * np.tile(np.shape(pixels)[1::-1], 2)
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def libreyolo_samples(dataset):
    samples = []
    for number in range(len(dataset)):
        label, (height, width), *_ = dataset.annotations[number]
        (row,) = label
        samples.append((dataset.load_image(number)[..., ::-1], row[:4] * max(height, width) / 96, row[4]))
    return samples


def ultralytics_labels(entry, classes, task="detect", **data):
    module = pytest.importorskip("ultralytics.data.dataset")
    data |= {"names": dict(enumerate(classes)), "channels": 3}
    return module.YOLODataset(str(entry), data=data, task=task, augment=False).labels


def test_torchvision_and_pycocotools_read_coco(awkward, tmp_path):
    lyd.convert(awkward, tmp_path, "coco", accept_loss=True)
    dataset = torchvision.datasets.CocoDetection(
        tmp_path / "images/val", tmp_path / "annotations/instances_val.json"
    )
    samples = []
    for image, (note,) in dataset:
        x, y, width, height = note["bbox"]
        record = dataset.coco.imgs[note["image_id"]]
        assert image.size == (record["width"], record["height"])
        samples.append((image, (x, y, x + width, y + height), note["category_id"] - 1))
    assert_on_their_objects(samples)


def test_torchvision_reads_voc(awkward, tmp_path):
    names = lyd.load(lyd.convert(awkward, tmp_path / "VOCdevkit/VOC2012", "voc", accept_loss=True).yaml).names
    samples = []
    for image, document in torchvision.datasets.VOCDetection(tmp_path, image_set="val"):
        (note,) = document["annotation"]["object"]
        box = np.array(list(note["bndbox"].values()), float) - np.array([1, 1, 0, 0])
        samples.append((image, box, names.index(note["name"])))
    assert_on_their_objects(samples)


def test_ultralytics_reads_yolo(awkward, tmp_path):
    lyd.convert(awkward, tmp_path, "yolo")
    samples = []
    for label in ultralytics_labels(tmp_path / "images/val", "abc"):
        pixels = cv2.imread(label["im_file"])[..., ::-1]
        samples.append((pixels, from_centre(label["bboxes"][0], pixels), label["cls"].item()))
    assert_on_their_objects(samples)


@pytest.mark.parametrize("is_validation_copy", [False, True])
def test_libreyolo_reads_yolo_and_the_validation_copy(awkward, tmp_path, is_validation_copy):
    data = pytest.importorskip("libreyolo.data")
    from libreyolo.data.dataset import YOLODataset

    val = lyd.load(awkward, split="val")
    path = (
        export_validation(val, val.index.schema)
        if is_validation_copy
        else lyd.convert(val, tmp_path, "yolo").yaml
    )
    config = data.load_data_config(str(path))
    dataset = YOLODataset(
        img_files=config["val_img_files"], label_files=config["val_label_files"], img_size=96
    )
    assert_on_their_objects(libreyolo_samples(dataset))


def test_libreyolo_reads_coco(awkward, tmp_path):
    module = pytest.importorskip("libreyolo.data.dataset")
    names = lyd.load(lyd.convert(awkward, tmp_path, "coco", accept_loss=True).yaml).names
    dataset = module.COCODataset(
        str(tmp_path), "instances_val.json", "images/val", 96, names=names, num_classes=3
    )
    assert_on_their_objects(libreyolo_samples(dataset))


def test_darknets_rule_leads_from_each_image_to_its_labels(awkward, tmp_path):
    lyd.convert(awkward, tmp_path, "darknet")
    samples = []
    for line in (tmp_path / "val.txt").read_text().splitlines():
        path = line
        for old in ("images", "JPEGImages", "raw"):
            path = path.replace(old, "labels", 1)
        for old in (".jpg", ".png"):
            path = path.replace(old, ".txt", 1)
        label, *row = (tmp_path / path).read_text().split()
        pixels = Image.open(tmp_path / line).convert("RGB")  # like stb_image, this ignores EXIF
        samples.append((pixels, from_centre(row, pixels), label))
    assert_on_their_objects(samples)


def coco_with(root, **annotation):
    images = [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}]
    annotations = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 64, 48], **annotation}]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}
    return write(root, {"a.png": flat(), "train.json": json.dumps(document)}) / "train.json"


def test_ultralytics_keeps_an_image_whose_polygon_reaches_far_outside(tmp_path):
    source = coco_with(tmp_path / "in", segmentation=[[-50, 0, 120, 0, 32, 48]])
    result = lyd.convert(source, tmp_path / "out", "yolo")
    assert len(ultralytics_labels(tmp_path / "out/images/train", "a", "segment")) == 1
    before, after = (lyd.load(each, "segment")[0][1]["masks"] for each in (source, result.yaml))
    assert (before != after).sum() < 0.01 * before.sum()


@pytest.mark.parametrize(
    ("task", "row"), [("pose", "0 .5 .5 .5 .5 .4 .4 2 1.2 .5 2"), ("obb", "0 -.1 .4 1.1 .4 1.1 .6 -.1 .6")]
)
def test_points_that_would_cost_ultralytics_an_image_are_a_loss(tmp_path, task, row):
    keys = {"kpt_shape": [2, 3]} if task == "pose" else {}
    source = lyd.load(yolo(tmp_path / "in", [row], **keys), task)
    with pytest.raises(lyd.LossError, match="1 objects with keypoints or corners too far outside"):
        lyd.convert(source, tmp_path / "out", "yolo")
    lyd.convert(source, tmp_path / "out", "yolo", accept_loss=True)
    assert len(ultralytics_labels(tmp_path / "out/images/train", "abc", task, **keys)) == 1


def test_other_tools_read_the_lists_of_one_source_and_refuse_those_of_several(tmp_path):
    data = pytest.importorskip("libreyolo.data")
    rooks = yolo(tmp_path / "rooks", ["1 .5 .5 .5 .5"] * 12, names=["pawn", "rook"])
    planes = yolo(tmp_path / "planes", ["1 .5 .5 .5 .5"] * 12, names=["boat", "plane"])
    assert run("split", rooks, "--out", tmp_path / "one", "--stratify") == 0
    assert run("split", rooks, planes, "--out", tmp_path / "both", "--stratify") == 0

    count = len(lyd.load(tmp_path / "one"))
    labels = data.load_data_config(str(tmp_path / "one/data.yaml"))["train_label_files"]
    assert [Path(path).read_text()[0] for path in labels] == ["1"] * count
    assert "train_img_files" not in data.load_data_config(str(tmp_path / "both/data.yaml"))
    assert [label["cls"].item() for label in ultralytics_labels(tmp_path / "one/train.txt", "ab")] == [
        1
    ] * count
    with pytest.raises(FileNotFoundError):
        ultralytics_labels(tmp_path / "both/train.txt", "abcd")


@pytest.mark.parametrize("out", ["set/images", "set/images/train", "images"])
def test_other_tools_find_the_labels_of_lists_below_an_images_folder(tmp_path, out):
    data = pytest.importorskip("libreyolo.data")
    source = yolo(tmp_path / "set", ["1 .5 .5 .5 .5"] * 4)
    lists = tmp_path / out / "lists"
    assert run("split", source, "--out", lists, "--val", 0.25, "--stratify") == 0

    labels = data.load_data_config(str(lists / "data.yaml"))["train_label_files"]
    assert [path.is_file() for path in labels] == [True] * 3
    assert [len(label["cls"]) for label in ultralytics_labels(lists / "train.txt", "abc")] == [1] * 3


def test_a_yolo_copy_below_an_images_folder_warns_and_can_be_moved(tmp_path):
    data = pytest.importorskip("libreyolo.data")
    with pytest.warns(lyd.DataWarning, match="Move the folder"):
        lyd.convert(yolo(tmp_path / "set", ["1 .5 .5 .5 .5"]), tmp_path / "images/out", "yolo")
    moved = (tmp_path / "images/out").rename(tmp_path / "out")
    (labels,) = data.load_data_config(str(moved / "data.yaml"))["train_label_files"]
    assert labels.is_file()
