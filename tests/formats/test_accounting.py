"""On opening, labels are read, reported or refused, and ordinary layouts open without a word."""

import os
import re
import warnings

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd

from ..helpers import (
    encode,
    flat,
    native,
    needs_letter_case,
    needs_symlinks,
    noise,
    path_pattern,
    write,
    yolo,
)
from .test_coco import document
from .test_other_formats import xml

ROW = "0 0.5 0.5 0.5 0.5\n"
POLYGON = "0 0.1 0.1 0.9 0.1 0.8 0.9 0.5 0.6 0.2 0.9\n"
PICTURE = encode(flat())
MASK = np.pad(np.ones((12, 16), np.uint8), ((6, 30), (8, 40)))
CVAT = '<annotations><image name="x0.png"><box label="a" xtl="8" ytl="6" xbr="24" ybr="18"/></image></annotations>'


def pictures(folder, count=4, stem=""):
    return {f"{folder}/{stem}{number}.png": PICTURE for number in range(count)}


def texts(folder, count=4, stem="", text=ROW, extension=".txt"):
    return {f"{folder}/{stem}{number}{extension}": text for number in range(count)}


def pairs(folder, count=4, stem="", text=ROW):
    return pictures(folder, count, stem) | texts(folder.replace("images", "labels"), count, stem, text)


def open_quietly(source, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", lyd.DataWarning)
        dataset = lyd.load(source, **options)
    assert dataset.problems == []
    return dataset


def counts(dataset):
    return len(dataset), len(dataset.index.objects.values)


def class_names(dataset):
    return [dataset.names[label] for label in dataset.index.objects.values.labels]


TRAIN = pairs("images/train")
BACKGROUND = {"images/train/sky.png": PICTURE}
YAML = {"data.yaml": {"train": "images/train", "test": "images/test", "names": ["a"]}}


@pytest.mark.parametrize(
    ("files", "images", "objects"),
    [
        pytest.param(pairs("images/a") | pictures("images/cam") | texts("labels/Cam"), 8, 8, id="recased"),
        pytest.param(pictures("Images/train") | texts("Labels/Train"), 4, 4, id="capitals"),
        pytest.param(
            pairs("images/bus") | pairs("images/car") | pairs("images/train"), 12, 12, id="vehicles"
        ),
        pytest.param(pairs("bus/images") | pairs("train/images"), 8, 8, id="vehicles-on-top"),
        pytest.param(pictures("bus") | texts("bus") | pictures("train") | texts("train"), 8, 8, id="beside"),
        pytest.param(pairs("images") | pairs("images/train_extra"), 8, 8, id="loose-images"),
        pytest.param(TRAIN | pictures("images/unlabelled") | pictures("samples"), 4, 4, id="unlabelled"),
        pytest.param(TRAIN | YAML | pairs("images/extra"), 4, 4, id="unused-split"),
        pytest.param(TRAIN | pictures("images/train/backgrounds"), 8, 4, id="background-folder"),
        pytest.param(
            TRAIN
            | BACKGROUND
            | pairs("images/val", stem="sky")
            | {"images/val/sky.png": PICTURE, "labels/val/sky.txt": ROW},
            5,
            4,
            id="namesake-in-val",
        ),
        pytest.param(
            TRAIN | BACKGROUND | {"runs/detect/p/labels/sky.txt": ROW, "runs/detect/p/sky.png": PICTURE},
            5,
            4,
            id="runs",
        ),
        pytest.param(TRAIN | BACKGROUND | {"predicted_labels/train/sky.txt": ROW}, 5, 4, id="predictions"),
        pytest.param(TRAIN | BACKGROUND | {"images/train/sky.json": '{"iso": 200}'}, 5, 4, id="sidecar"),
        pytest.param(
            TRAIN
            | YAML
            | pictures("images/train/bg")
            | texts("annotations", text=xml("a"), extension=".xml"),
            8,
            4,
            id="source-of-a-conversion",
        ),
        pytest.param(
            TRAIN | {"l.txt": "images/train/1.png", "data.yaml": {"train": "l.txt", "nc": 1}},
            1,
            1,
            id="subset-list",
        ),
    ],
)
def test_an_ordinary_layout_opens_whole_and_without_a_word(tmp_path, files, images, objects):
    assert counts(open_quietly(write(tmp_path, files))) == (images, objects)


@needs_letter_case
def test_a_label_folder_serves_only_its_exact_owner(tmp_path):
    with pytest.warns(lyd.DataWarning, match="Cam: none of its 4 images has a label file"):
        dataset = lyd.load(write(tmp_path, pairs("images/cam") | pictures("images/Cam")))
    assert counts(dataset) == (8, 4)


@pytest.mark.parametrize(
    ("files", "culprit"),
    [
        (pictures("images/train/cam2") | texts("labels/train/camera2"), "camera2"),
        (pictures("images/train/cam2") | texts("labels/train/cam2", stem="frame"), "frame0.txt"),
        (pictures("images/train", stem="new") | texts("labels/train", stem="frame"), "frame0.txt"),
        (pictures("images/train/cam2", stem="x") | {"images/train/cam2/all.xml": CVAT}, "all.xml"),
        (BACKGROUND | {"labels/train/sky.png.txt": ROW}, "sky.png.txt"),
        (BACKGROUND | {"labels/train/sky .txt": ROW}, "sky .txt"),
        (BACKGROUND | {"labels/sky.txt": ROW}, "labels/sky.txt"),
        (BACKGROUND | {"labels/val/sky.txt": ROW}, "val/sky.txt"),
        (BACKGROUND | {"labels/train/sky.xml": xml("a")}, "sky.xml"),
        (BACKGROUND | {"images/train/sky.json": '{"shapes": [{"points": [[1, 2]]}]}'}, "sky.json"),
    ],
)
def test_an_image_whose_labels_were_not_read_never_trains_as_background(tmp_path, files, culprit):
    write(tmp_path, TRAIN | YAML | files)
    with pytest.raises(lyd.LabelError, match=path_pattern(f'(?s){culprit}.*on_error="skip"')):
        lyd.load(tmp_path)
    assert counts(lyd.load(tmp_path, on_error="skip")) == (4, 4)
    assert native(culprit) in lyd.doctor.diagnose(tmp_path, fast=True).render_human()


def test_a_dataset_beside_one_called_labelled_claims_none_of_its_files(tmp_path):
    write(tmp_path / "raw", BACKGROUND)
    write(tmp_path / "labelled", TRAIN | BACKGROUND | {"images/train/sky.xml": xml("a")} | YAML)
    with pytest.raises(lyd.LabelError, match="sky.xml"):
        lyd.load(tmp_path / "labelled")


def test_a_misplaced_voc_file_is_refused_too(tmp_path):
    files = pictures("JPEGImages", 5) | texts("Annotations", text=xml("a"), extension=".xml")
    write(tmp_path, files | {"Annotations/done/4.xml": xml("a")})
    with pytest.raises(lyd.LabelError, match=path_pattern("done/4.xml")):
        lyd.load(tmp_path)


def test_a_second_set_of_labels_is_reported_where_it_has_more(tmp_path):
    write(tmp_path, TRAIN | BACKGROUND | texts("labels_old/train") | {"labels_old/train/sky.txt": ROW})
    assert [problem.kind for problem in lyd.load(tmp_path).problems] == ["files.second_layout"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("annotations.xml", CVAT),
        ("images/test/_annotations.csv", "file,class,x1,y1,x2,y2\nx0.png,a,8,6,24,18\n"),
        ("annotations/boxes.csv", "id,class,x1,y1,x2,y2\nx0,a,0.1,0.1,0.4,0.4\n"),
        ("annotations/test.json", document(file_name="x0.png")),
        ("groundTruth/test/x0.mat", b"MATLAB"),
    ],
)
def test_a_test_split_with_labels_in_an_unread_form_names_them(tmp_path, name, content):
    write(tmp_path, TRAIN | YAML | pictures("images/test", 1, "x"))
    write(tmp_path, {"test.txt": "x0.png", "sample_submission.csv": "id,boxes\nx0,1 0 0 9 9\n"})
    assert counts(open_quietly(tmp_path, split="test")) == (1, 0)
    write(tmp_path, {name: content})
    with pytest.raises(lyd.LabelError, match=path_pattern(name)) as caught:
        lyd.load(tmp_path, split="test")
    assert "skip" not in str(caught.value)


def test_labelled_images_outside_guessed_splits_are_reported_and_a_yaml_brings_them_in(tmp_path):
    write(tmp_path, TRAIN | pairs("images/val") | pairs("images/night"))
    with pytest.warns(lyd.DataWarning, match=path_pattern("images/night: .* in a YAML")):
        lyd.load(tmp_path)
    write(tmp_path, {"data.yaml": {"train": ["images/train", "images/night"], "val": "images/val"}})
    assert counts(open_quietly(tmp_path)) == (8, 8)


def test_a_mask_with_no_image_is_reported(tmp_path):
    masks = texts("masks/train", 5, text=MASK, extension=".png") | {"masks/train/0_color.png": PICTURE}
    write(tmp_path, pictures("images/train") | masks | {"data.yaml": {"train": "images/train", "nc": 2}})
    assert [os.path.basename(problem.file) for problem in lyd.load(tmp_path).problems] == ["4.png"]


@pytest.mark.parametrize(
    ("links", "images"),
    [
        ({"images/train/latest": "batch"}, 4),
        ({"images/train/a": "batch", "labels/train/a": "batch"}, 4),
        ({"images/train/latest.png": "batch/0.png"}, 4),
        ({"images/train/again.png": "batch/0.png", "labels/train/again.txt": "batch/0.txt"}, 5),
    ],
)
@needs_symlinks
def test_a_link_adds_no_copy_unless_it_is_labelled_as_a_sample_of_its_own(tmp_path, links, images):
    write(tmp_path, pairs("images/train/batch"))
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    assert counts(open_quietly(tmp_path)) == (images, images)


@needs_symlinks
def test_images_that_are_labelled_only_through_their_link_keep_the_labels(tmp_path):
    write(tmp_path, pictures("images/train/batch") | texts("labels/train/latest"))
    (tmp_path / "images/train/latest").symlink_to("batch")
    assert counts(open_quietly(tmp_path)) == (4, 4)


def test_a_folder_beside_the_splits_need_not_be_readable(tmp_path, monkeypatch):
    write(tmp_path, TRAIN | BACKGROUND | {"labels/private/x.txt": ROW})
    locked = str(tmp_path / "labels/private")
    scandir = os.scandir

    def guarded(path):
        if path == locked:
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    monkeypatch.setattr(os, "access", lambda path, mode: path != locked)
    assert counts(open_quietly(tmp_path, format="yolo")) == (5, 4)


def test_a_roboflow_export_inside_another_opens_only_its_own_images(tmp_path):
    keys = {"data.yaml": {"train": "../train/images", "test": "../test/images", "nc": 1}}
    write(tmp_path, keys | pairs("train/images") | pairs("test/images"))
    inner = write(tmp_path / "inner", keys | pairs("train/images", 2))
    assert counts(open_quietly(inner)) == (2, 2)
    with pytest.raises(lyd.DatasetNotFoundError, match=path_pattern("inner/test/images")):
        lyd.load(inner, split="test")
    assert counts(open_quietly(write(tmp_path / "configs", keys))) == (4, 4)


def test_a_yaml_whose_root_is_gone_opens_the_splits_beside_it(tmp_path):
    with pytest.warns(lyd.DataWarning, match="`path` is ../gone"):
        assert counts(lyd.load(yolo(tmp_path, [ROW], path="../gone"))) == (1, 1)


@pytest.mark.parametrize(
    "keys",
    [{}, {"data.yaml": {"train": "images/train", "val": "images/val", "names": ["cat", "dog", "owl"]}}],
)
def test_each_folders_classes_txt_says_what_its_ids_mean(tmp_path, keys):
    orders = {"train/a": "cat\ndog\n", "train/b": "owl\r\ncat\r\n", "val": "dog\ncat\n"}
    for folder, names in orders.items():
        write(tmp_path, keys | pairs(f"images/{folder}", 1) | {f"labels/{folder}/classes.txt": names})
    train = open_quietly(tmp_path)
    val = open_quietly(tmp_path, split="val")
    assert train.names == val.names == ["cat", "dog", "owl"]
    assert class_names(train) + class_names(val) == ["cat", "owl", "dog"]
    write(tmp_path, {"labels/val/0.txt": ROW + "2" + ROW[1:]})
    with pytest.raises(lyd.LabelError, match=path_pattern("0.txt:2: class 2 is not in .*val/classes.txt")):
        lyd.load(tmp_path, split="val")


def test_a_classes_txt_that_contradicts_the_yaml_is_refused(tmp_path):
    write(tmp_path, {"labels/train/classes.txt": "b\na\n"})
    with pytest.raises(lyd.ConfigError, match="classes.txt .* Give `names` that order, or delete"):
        lyd.load(yolo(tmp_path, [ROW]))
    assert class_names(open_quietly(yolo(tmp_path, [ROW], names=["b", "a"]))) == ["b"]
    (tmp_path / "labels/train/classes.txt").unlink()
    assert class_names(open_quietly(yolo(tmp_path, [ROW]))) == ["a"]


def scene(seed, width=64, height=48):
    return np.asarray(Image.fromarray(noise(5, 4, seed)).resize((width, height), Image.Resampling.BICUBIC))


def scenes(folder, pattern="{}", first=0, **size):
    return {f"{folder}/{pattern.format(n)}.png": scene(first + n, **size) for n in range(3)}


@pytest.mark.parametrize(
    "files",
    [
        scenes("Photos") | {f"People/{n}_mask.png": MASK for n in range(3)},
        scenes("HR") | scenes("LR_bicubic/X2", "{}x2", width=32, height=24),
        scenes("train/clear") | {name: image // 2 + 99 for name, image in scenes("train/hazy").items()},
        scenes("training/image_2") | texts("training/label_2"),
        scenes("day") | scenes("night", first=3) | {"night/0.xml": xml("a")},
        {f"{folder}/{stem}.png": PICTURE for folder in ("one", "two") for stem in ("bird", "baby", "head")},
    ],
)
def test_images_and_their_targets_are_no_classes(tmp_path, files):
    with pytest.raises(lyd.ConfigError, match='Found in .* not taken for classes.* format="folders"'):
        lyd.load(write(tmp_path, files))
    assert len(lyd.load(tmp_path, format="folders").names) == 2


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        (scenes("cat") | scenes("dog", first=3), 2),
        (scenes("with_mask", "img_{}") | scenes("without_mask", "img_{}", 3), 2),
        (scenes("cat", "{}_cat") | scenes("dog", "{}_dog", 3) | {"cat/0_cat.txt": "a photo of a cat"}, 2),
        (scenes("n01") | scenes("n02", first=3) | {"n01/n01_boxes.txt": "0.png 1 2 30 40"}, 2),
        ({f"{kind}/{sort}/{kind}.png": PICTURE for kind in ("bus", "car", "train") for sort in "ab"}, 3),
    ],
)
def test_classes_may_number_their_files_alike(tmp_path, files, classes):
    dataset = open_quietly(write(tmp_path, files))
    assert dataset.task == "classify" and len(dataset.names) == classes


def test_an_unknown_layout_says_what_is_there_and_names_the_datasets_inside(tmp_path):
    write(tmp_path, pairs("export/images/train") | {"notes/all.xml": CVAT.replace("annotations", "dataset")})
    with pytest.raises(lyd.ConfigError, match="4 image files") as caught:
        lyd.load(tmp_path)
    assert "all.xml looks like labels" in str(caught.value)
    advised = re.search(r"pass the one you mean: (\S+)\.", str(caught.value))[1]
    assert counts(open_quietly(advised)) == (4, 4)


def test_labels_beside_their_images_open_by_either_advice(tmp_path):
    write(tmp_path, YAML | pictures("images/train", 1) | texts("images/train", 1))
    with pytest.raises(lyd.LabelError, match="set `format: darknet`") as caught:
        lyd.load(tmp_path)
    assert counts(open_quietly(tmp_path / "data.yaml", format="darknet")) == (1, 1)
    os.renames(tmp_path / "images/train/0.txt", re.search(r"Move it to (\S+),", str(caught.value))[1])
    assert counts(open_quietly(tmp_path)) == (1, 1)


@pytest.mark.parametrize("text", ["", "0 0.5 0.5 0 0\n"])
def test_a_train_split_with_no_object_does_not_open(tmp_path, text):
    write(tmp_path, pairs("images/train", text=text) | pairs("images/val", text=text))
    with pytest.raises(lyd.LabelError, match="none of its 4 images has an object"):
        lyd.load(tmp_path)
    assert counts(lyd.load(tmp_path, split="val")) == (4, 0)


def test_nothing_but_crowds_opens_only_when_asked_for(tmp_path):
    content = document(file_name="0.png")
    content["annotations"][0]["iscrowd"] = 1
    write(tmp_path, pictures("train", 1) | {"train/labels.json": content})
    with pytest.raises(lyd.LabelError, match="crowds=True"):
        lyd.load(tmp_path, "detect")
    assert len(lyd.load(tmp_path, "detect", crowds=True)[0][1]["labels"]) == 1


def pose_rows(rng, count, depth):
    sizes = rng.uniform(0.05, 0.5, (3, 2))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    points = np.full((3, count, 3), 2.0)
    points[..., :2] = centres[:, None] + sizes[:, None] * rng.uniform(-0.5, 0.5, (3, count, 2))
    fields = np.column_stack([np.zeros(3), centres, sizes, points[..., :depth].reshape(3, -1)])
    return "".join(" ".join(f"{value:g}" for value in row) + "\n" for row in fields)


@pytest.mark.parametrize("task", [None, "detect", "segment", "pose"])
@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (4, 2), (12, 2), (1, 3), (4, 3), (17, 3)])
def test_keypoint_rows_without_kpt_shape_give_the_yaml_that_opens_them(tmp_path, shape, task):
    rng = np.random.default_rng(shape)
    write(tmp_path, pictures("images") | {f"labels/{n}.txt": pose_rows(rng, *shape) for n in range(4)})
    with pytest.raises(lyd.ConfigError, match=re.escape(f"kpt_shape: {list(shape)}")) as caught:
        lyd.load(tmp_path, task)
    report = lyd.doctor.diagnose(tmp_path, task=task, fast=True)
    assert report.exit_code() == 1 and "kpt_shape" in report.render_human()
    write(tmp_path, {"data.yaml": str(caught.value).partition("open that:")[2]})
    assert open_quietly(tmp_path)[0][1]["keypoints"].shape == (3, shape[0], 2)


def test_a_wrong_kpt_shape_is_told_the_right_one(tmp_path):
    rows = [pose_rows(np.random.default_rng(0), 4, 3)]
    with pytest.raises(lyd.ConfigError, match=r"Make it `kpt_shape: \[4, 3\]`"):
        lyd.load(yolo(tmp_path, rows, kpt_shape=[17, 3]))
    assert counts(open_quietly(yolo(tmp_path, rows, kpt_shape=[4, 3]))) == (1, 3)


@pytest.mark.parametrize("corners", [3, 4, 5, 8, 20])
@pytest.mark.parametrize("radius", [0.01, 0.1, 0.3])
def test_equal_polygons_in_mid_image_are_no_keypoints(tmp_path, corners, radius):
    angles = np.arange(12)[:, None] * 0.53 + np.arange(corners) * 2 * np.pi / corners
    points = 0.5 + radius * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    rows = "".join("0 " + " ".join(map(str, polygon.ravel())) + "\n" for polygon in points)
    assert counts(open_quietly(yolo(tmp_path, [rows]), task="segment")) == (1, 12)


def test_a_keypoint_at_zero_zero_is_not_labelled(tmp_path):
    dataset = lyd.load(yolo(tmp_path, ["0 0.3 0.3 0.6 0.6 0.5 0.5 0 0 0 0.2\n"], kpt_shape=[3, 2]))
    assert dataset[0][1]["visibility"].tolist() == [[2, 0, 2]]


def test_obb_on_plain_boxes_names_the_task_that_fits(tmp_path):
    source = yolo(tmp_path, [ROW])
    with pytest.raises(lyd.LabelError, match='Pass task="detect".$'):
        lyd.load(source, "obb")
    assert counts(open_quietly(source, task="detect")) == (1, 1)


def test_segment_on_boxes_alone_is_reported(tmp_path):
    write(tmp_path / "coco", pictures("train", 1) | {"train/labels.json": document(file_name="0.png")})
    for source in (yolo(tmp_path / "text", [ROW]), tmp_path / "coco"):
        with pytest.warns(lyd.DataWarning, match="their masks are rectangles"):
            lyd.load(source, "segment")
    open_quietly(yolo(tmp_path / "drawn", ["0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5"]), task="segment")


@pytest.mark.parametrize("rows", [[ROW, POLYGON, ROW, ROW], [POLYGON, ROW, POLYGON, POLYGON]])
def test_a_row_that_inference_did_not_see_still_makes_it_ask(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("libreyolo_data.formats.yolo.reader._FILES_TO_INFER_FROM", 2)
    with pytest.raises(lyd.ConfigError, match="detect, segment. Pass task="):
        lyd.load(yolo(tmp_path, rows))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_files_that_powershell_wrote_open(tmp_path, encoding):
    contents = {
        "data.yaml": "train: l.txt\r\nnames: [é]\r\n",
        "l.txt": "images/0.png\r\n",
        "labels/0.txt": ROW,
    }
    write(
        tmp_path,
        pictures("images", 1) | {name: f"\ufeff{text}".encode(encoding) for name, text in contents.items()},
    )
    assert class_names(open_quietly(tmp_path)) == ["é"]
