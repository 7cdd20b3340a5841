"""Datasets as people and their tools really leave them: each opens whole, or says what is wrong."""

import re
import warnings
import zipfile

import numpy as np
import pytest

import libreyolo_data as lyd

from ..helpers import flat, needs_any_name, write, yolo

ROW = "0 0.5 0.5 0.25 0.25\n"
XML = (
    "<annotation><object><name>a</name><bndbox><xmin>11</xmin><ymin>11</ymin><xmax>30</xmax><ymax>30</ymax>"
    "</bndbox></object></annotation>"
)


def counts(source, **options):
    """Open without a warning, and return the number of objects in each image."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", lyd.DataWarning)
        dataset = lyd.load(source, **options)
    return [len(dataset[i][1]["labels"]) for i in range(len(dataset))]


def coco(root, name="a.png", **fields):
    content = {
        "images": [{"id": 1, "file_name": name, "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20], **fields}],
        "categories": [{"id": 1, "name": "a"}],
    }
    return write(root, {"train/a.png": flat(), "train/labels.json": content})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("001", ROW),
        ("001.txt.rtf", "{\\rtf1\n" + ROW + "}"),
        ("001.label", ROW),
        ("001 (1).txt", ROW),
        ("001 - Copy.txt", ROW),
        ("001.png.txt", ROW.encode("utf-16")),
        ("001.png.txt", "0 .5 .5 .25 .25"),
    ],
)
def test_a_misnamed_label_file_is_named(tmp_path, name, content):
    source = yolo(tmp_path, [ROW, None])
    write(tmp_path, {f"labels/train/{name}": content})
    with pytest.raises(lyd.LabelError, match=re.escape(f"{name}: holds labels of")):
        lyd.load(source)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/train/notes.txt", "Checked on 3 May"),
        ("labels/train/001.txt.bak", ROW),
        ("images/train/001.txt", "2 empty roads at night"),
        ("images/train/@eaDir/000.png/SYNOPHOTO_THUMB_M.jpg", flat()),
        ("model.yaml", "nc: 80\nbackbone: []"),
        ("hyp.yaml", "lr0: 0.01"),
        ("args.yaml", "task: detect\nval: true"),
    ],
)
def test_clutter_changes_nothing(tmp_path, name, content):
    yolo(tmp_path, [ROW, None])
    assert counts(write(tmp_path, {name: content})) == [1, 0]


def test_labels_among_words_are_no_note(tmp_path):
    source = yolo(tmp_path, [ROW, None])
    write(tmp_path, {"images/train/001.txt": "car: (160, 182) - (302, 431)"})
    with pytest.raises(lyd.LabelError, match=r"001\.txt"):
        lyd.load(source)


def test_metadata_beside_a_background_image(tmp_path):
    files = {"a.png": flat(), "a.txt": ROW, "b.png": flat(), "b.xmp": '<lens info="24 70 2.8 2.8"/>'}
    assert counts(write(tmp_path, files)) == [1, 0]


def test_labels_that_are_still_zipped(tmp_path):
    source = yolo(tmp_path, [ROW])
    write(tmp_path, {"images/train/cam2/a.png": flat()})
    with zipfile.ZipFile(tmp_path / "labels/train/cam2.zip", "w") as archive:
        archive.writestr("cam2/a.txt", ROW)
    with pytest.raises(lyd.LabelError, match=r"cam2\.zip.*Unzip"):
        lyd.load(source)
    with zipfile.ZipFile(tmp_path / "labels/train/cam2.zip") as archive:
        archive.extractall(tmp_path / "labels/train")
    assert counts(source) == [1, 1]


def test_accents_pair_however_they_are_stored(tmp_path):
    source = yolo(tmp_path, [ROW])
    write(tmp_path, {"images/train/e\u0301/cafe\u0301.png": flat(), "labels/train/\xe9/caf\xe9.txt": ROW})
    assert counts(source) == [1, 1]


def test_a_listed_hidden_image_keeps_its_labels(tmp_path):
    source = yolo(tmp_path, [ROW], train="list.txt")
    listed = "images/train/.x.png\nimages/train/000.png"
    write(tmp_path, {"images/train/.x.png": flat(), "labels/train/.x.txt": ROW * 2, "list.txt": listed})
    assert counts(source) == [2, 1]


@pytest.mark.parametrize("separator", ["", " "])
def test_boxes_without_line_breaks_are_no_polygons(tmp_path, separator):
    random = np.random.default_rng(0)

    def box():
        return "0 {:.4f} {:.4f} {:.4f} {:.4f}".format(
            *random.uniform(0.2, 0.8, 2), *random.uniform(0.05, 0.3, 2)
        )

    files = [[box() for _ in range(count)] for count in (1, 3, 3, 5, 3, 1)]
    with pytest.raises(lyd.LabelError, match="several boxes on one line"):
        lyd.load(yolo(tmp_path, joined(separator, files)), task="detect")
    assert counts(yolo(tmp_path, joined(separator, files), task="segment"), task="detect") == [1] * 6
    assert counts(yolo(tmp_path, joined("\n", files))) == [1, 3, 3, 5, 3, 1]


def joined(separator, files):
    return [separator.join(rows) for rows in files]


def test_polygons_that_would_fit_as_boxes_stay_polygons(tmp_path):
    assert counts(yolo(tmp_path, ["0 0.2 0.2 0.4 0.2 0.4 0.4 0.2 0.4"] * 4), task="detect") == [1] * 4


def test_coco_boxes_written_as_fractions(tmp_path):
    with pytest.raises(lyd.LabelError, match="fractions of the image"):
        lyd.load(coco(tmp_path, bbox=[0.2, 0.2, 0.4, 0.4]))


@pytest.mark.parametrize(("key", "value"), [("bbox_mode", 0), ("box_format", "XYXY")])
def test_coco_boxes_declared_as_corners(tmp_path, key, value):
    with pytest.raises(lyd.LabelError, match=rf"ignore_keys: \[{key}\]"):
        lyd.load(coco(tmp_path, **{key: value}))
    keys = {"path": tmp_path, "train": "train", "annotations": "train/labels.json", "ignore_keys": [key]}
    assert counts(keys) == [1]
    assert counts(coco(tmp_path, bbox_mode=1)) == [1]


def test_coco_file_names_in_another_letter_case(tmp_path):
    assert counts(coco(tmp_path, "A.PNG")) == [1]


def test_an_empty_coco_file_is_named(tmp_path):
    write(tmp_path, {"images/a.png": flat(), "export.json": {"images": [], "annotations": []}})
    with pytest.raises(lyd.DataError, match="export.json is a COCO file that lists no images"):
        lyd.load(tmp_path)


def test_voc_in_split_folders(tmp_path):
    for split in ("train", "valid"):
        write(tmp_path, {f"{split}/images/a.png": flat(), f"{split}/annotations/a.xml": XML})
    assert counts(tmp_path) == counts(tmp_path, split="val") == [1]


def test_a_mask_drawn_only_in_alpha(tmp_path):
    mask = np.zeros((48, 64, 4), np.uint8)
    mask[10:20, 10:20, 3] = 255
    keys = {"train": "images", "names": ["background", "a"], "masks_dir": "masks"}
    write(tmp_path, {"images/a.png": flat(), "masks/a.png": mask, "data.yaml": keys})
    with pytest.raises(lyd.ImageError, match="alpha channel"):
        lyd.load(tmp_path)[0]
    write(tmp_path, {"masks/a.png": mask[..., 3]})
    assert lyd.load(tmp_path)[0][1].sum() == 100


def test_masks_that_are_all_blank(tmp_path):
    keys = {"train": "images", "names": ["background", "a"], "masks_dir": "masks"}
    for name in "abc":
        write(tmp_path, {f"images/{name}.png": flat(), f"masks/{name}.png": flat(0), "data.yaml": keys})
    with pytest.raises(lyd.ConfigError, match="'a' can never appear"):
        lyd.load(tmp_path)


def test_a_deeply_nested_dataset_is_named(tmp_path):
    yolo(tmp_path / "archive/pets", [ROW])
    with pytest.raises(lyd.ConfigError, match="pass the one you mean") as error:
        lyd.load(tmp_path)
    assert counts(re.search(r"you mean: (\S+)\. ", str(error.value))[1]) == [1]


def test_a_split_from_another_machine(tmp_path):
    with pytest.warns(lyd.DataWarning, match="/kaggle/input/pets/images/train, which does not exist"):
        assert len(lyd.load(yolo(tmp_path, [ROW], train="/kaggle/input/pets/images/train"))) == 1


def test_names_that_count_from_one(tmp_path):
    row = "1 0.5 0.5 0.25 0.25"
    with pytest.raises(lyd.ConfigError, match="add `0: unused_0`"):
        lyd.load(yolo(tmp_path, [row], names={1: "a"}))
    dataset = lyd.load(yolo(tmp_path, [row], names={0: "unused_0", 1: "a"}))
    assert dataset.names[dataset[0][1]["labels"][0]] == "a"


def test_a_windows_path_in_double_quotes(tmp_path):
    yolo(tmp_path, [ROW])
    text = 'train: "images\\train"\npath: "C:\\Users\\gone"\nnames: [a]'
    with pytest.raises(lyd.ConfigError, match="single quotes"):
        lyd.load(write(tmp_path, {"data.yaml": text}))
    with pytest.raises(lyd.DatasetNotFoundError, match="single quotes"):
        lyd.load(write(tmp_path, {"data.yaml": 'train: "images\\train"\nnames: [a]'}))
    with pytest.warns(lyd.DataWarning, match="using the splits beside"):
        assert len(lyd.load(write(tmp_path, {"data.yaml": text.replace('"', "'")}))) == 1


def test_no_task_is_advised_that_would_fail_too(tmp_path):
    with pytest.raises(lyd.LabelError, match="four corners") as error:
        lyd.load(yolo(tmp_path, ["0 0.5 0.5 0.2 0.2 0.7"]), task="obb")
    assert "task=" not in str(error.value)


@needs_any_name
def test_a_warning_has_no_terminal_codes(tmp_path):
    source = yolo(tmp_path, [ROW])
    write(tmp_path, {"labels/train/\x1b[2J.txt": ROW})
    with pytest.warns(lyd.DataWarning, match=re.escape(r"\x1b[2J.txt")):
        lyd.load(source)


def test_too_many_yaml_values_are_refused_before_they_are_built(tmp_path, monkeypatch):
    monkeypatch.delattr("yaml.compose")
    with pytest.raises(lyd.ConfigError, match="more than 1,000,000 values"):
        lyd.load(write(tmp_path, {"data.yaml": "train: x\nx: [" + "1," * 1_000_001 + "]"}))
