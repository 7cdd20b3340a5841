"""Darknet, VOC, DOTA and instance masks, and telling formats apart."""

import gc

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import encode, flat, write, yolo

ROW = "1 0.25 0.25 0.25 0.25\n"
BOX = [[8, 6, 24, 18]]


def xml(name="dog", box=(9, 7, 24, 18), size=(64, 48), extra=""):
    sides = "".join(f"<{side}>{value}</{side}>" for side, value in zip(("xmin", "ymin", "xmax", "ymax"), box))
    head = f"<annotation><filename>stale.jpg</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"{head}\n<object><name> {name} </name>{extra}<bndbox>{sides}</bndbox></object></annotation>"


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a.png", "labels/a.txt"),
        ("JPEGImages/a.png", "labels/a.txt"),
        ("raw/a.png", "labels/a.txt"),
        ("images/a.png", "images/a.txt"),
    ],
)
def test_darknet_finds_labels_where_any_fork_puts_them(tmp_path, image, label):
    data = "\ufeff; comment\r\nClasses= 2\r\ntrain = cfg\\list.txt\r\nnames = cfg/x.names\r\n"
    write(
        tmp_path,
        {
            image: flat(),
            label: ROW,
            "cfg/x.data": data,
            "cfg/x.names": "p\r\nq r\r\n\r\n",
            "cfg/list.txt": image,
        },
    )
    dataset = lyd.load(tmp_path / "cfg/x.data")
    assert dataset.names == ["p", "q r"] and dataset[0][1]["boxes"].tolist() == BOX and not dataset.problems


@pytest.mark.parametrize(
    "files",
    [
        {
            "images/a.png": flat(),
            "labels/a.txt": ROW,
            "classes.txt": "p\nq\n",
            "notes.json": {"categories": []},
        },
        {"train/a.png": flat(), "train/a.txt": ROW, "train/_darknet.labels": "p\nq"},
        {
            "images/train/a.png": flat(),
            "labels/train/a.txt": ROW,
            "t.txt": "data/images/train/a.png",
            "d.yaml": {"train": "t.txt", "names": ["p", "q"]},
        },
        {"a.png": flat(), "a.xml": xml("q"), "classes.txt": "p\nq"},
        {
            "images/a.png": flat(),
            "annotations/a.xml": xml("q"),
            "annotations/b.xml": xml("p"),
            "images/b.png": flat(),
        },
    ],
    ids=["label-studio", "roboflow-darknet", "cvat-yolov8", "labelimg", "images-and-annotations"],
)
def test_exports_open_as_they_are(tmp_path, files):
    dataset = lyd.load(write(tmp_path, files))
    assert (
        dataset.names == ["p", "q"]
        and dataset[0][1]["boxes"].tolist() == BOX
        and dataset[0][1]["labels"] == 1
    )


def test_two_formats_in_one_folder_need_a_choice(tmp_path):
    write(tmp_path, {"images/a.png": flat(), "labels/a.txt": ROW, "annotations/a.xml": xml()})
    with pytest.raises(lyd.ConfigError, match="yolo, voc. Pass format="):
        lyd.load(tmp_path)
    assert lyd.load(tmp_path, format="voc")[0][1]["labels"] == 11  # dog, among VOC's classes


def voc(root, text, image=None, **keys):
    write(
        root,
        {
            "JPEGImages/a.png": flat() if image is None else image,
            "Annotations/a.xml": text,
            "ImageSets/Main/train.txt": "a\r\n",
        },
    )
    return lyd.load({"path": root, "format": "voc", "train": "ImageSets/Main/train.txt", **keys})


def test_voc_conventions(tmp_path):
    part = "<difficult>1</difficult><part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    dataset = voc(tmp_path, xml(size=(0, 0), extra=part))
    assert dataset[0][1]["boxes"].tolist() == BOX and dataset.index.objects.values.difficult.all()
    assert voc(tmp_path, xml(box=(8, 6, 23, 17)), voc_origin=0)[0][1]["boxes"].tolist() == BOX
    assert "voc_origin" in voc(tmp_path, xml(box=(0, 6, 23, 17))).problems[0].cause
    assert voc(tmp_path, xml(), encode(flat(), "PNG", 8))[0][0].shape == (3, 48, 64)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_reading_voc_leaves_the_cycle_collector_as_it_was(tmp_path, is_enabled):
    if not is_enabled:
        gc.disable()
    try:
        voc(tmp_path, xml())
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


BOMB = (
    '<?xml version="1.0"?>\n<!DOCTYPE a [<!ENTITY e0 "x">'
    + "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 9}">' for i in range(1, 12))
    + "]><annotation>&e11;</annotation>"
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (xml()[:-9], "a.xml:2: not valid XML"),
        (BOMB, "a.xml:2: declares XML entities"),
        (xml(box=(1, "x", 2, 3)), "a.xml:2: .*ymin"),
        (xml("cat"), "a.xml:2: .*'cat'"),
    ],
    ids=["cut", "bomb", "number", "class"],
)
def test_bad_xml_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(lyd.LabelError, match=message):
        voc(tmp_path, text, names=["dog"])


def test_dota_text(tmp_path):
    text = "imagesource:GoogleEarth\r\ngsd:null\r\n8 6 24 6 24 18 8 18 ship 2\r\n-4 0 9 0 9 9 -4 9 plane\r\n"
    dataset = lyd.load(write(tmp_path, {"train/images/a.png": flat(), "train/labelTxt/a.txt": text}))
    assert dataset[0][1]["boxes"].tolist() == [[8, 6, 24, 6, 24, 18, 8, 18], [-4, 0, 9, 0, 9, 9, -4, 9]]
    assert dataset[0][1]["labels"].tolist() == [6, 0] and dataset.index.objects.values.difficult.tolist() == [
        True,
        False,
    ]
    with pytest.raises(lyd.LabelError, match="a.txt:2"):
        lyd.load(write(tmp_path, {"train/labelTxt/a.txt": "\n1 2 3 4 ship 0"}))


def test_instance_masks_hold_any_number_of_instances(tmp_path):
    values = (np.arange(48 * 64).reshape(48, 64) // 2 * 7).astype(np.uint16)
    values[40:] = 0
    values[47, 60:] = 7  # a second, distant part of the first instance
    write(tmp_path, {"images/7_image.png": flat(), "masks/7_mask.png": values})
    target = lyd.load(tmp_path)[0][1]
    assert len(target["masks"]) == 1279 and target["boxes"][:2].tolist() == [[2, 0, 64, 48], [4, 0, 6, 1]]
    assert np.array_equal(target["masks"][0], values == 7)
    (batch,) = lyd.Loader(lyd.load(tmp_path), 1, None, augment=False)
    assert (
        torch.equal(batch.masks, target["masks"]) and len(lyd.load(tmp_path, "detect")[0][1]["boxes"]) == 1279
    )


def test_darknets_truth_array_reports_what_it_drops(tmp_path):
    dataset = lyd.load(yolo(tmp_path, [ROW * 5, "2 0.5 0.5 0.0005 0.5\n" + ROW]))
    (batch,) = lyd.Loader(dataset, 2, None, augment=False, shuffle=False)
    truth, over_cap, too_small = lyd.darknet_truth(batch, num_boxes=3)
    assert truth.tolist() == [
        [[0.25, 0.25, 0.25, 0.25, 1]] * 3,
        [[0.25, 0.25, 0.25, 0.25, 1], [0] * 5, [0] * 5],
    ]
    assert (batch.batch_index[over_cap].tolist(), too_small.tolist()) == ([0, 0], [5])
    assert len({tuple(lyd.darknet_truth(batch, 3, seed).over_cap.tolist()) for seed in range(5)}) > 1


def test_an_empty_voc_list_raises(shapes_yaml, tmp_path):
    source = lyd.convert(shapes_yaml, tmp_path / "out", "voc").yaml
    write(source.parent, {"ImageSets/Main/train.txt": "\r\n"})
    with pytest.raises(lyd.DatasetNotFoundError, match=r"train\.txt"):
        lyd.load(source)
