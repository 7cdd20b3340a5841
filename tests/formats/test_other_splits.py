"""All splits decide the classes, but a fault in one stops no other."""

import shutil

import pytest

import libreyolo_data as lyd

from ..helpers import flat, write
from .exporters import READERS, photos
from .test_every_reader import assert_on_its_pixels

ROW = "1 0.5 0.5 0.2 0.2\n"
BOX = "<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>40</xmax><ymax>40</ymax></bndbox>"


def voc(root):
    for split, name in {"train": "nut", "val": "bolt"}.items():
        text = f"<annotation><object><name>{name}</name>{BOX}</object></annotation>"
        write(root, {f"JPEGImages/{name}.jpg": flat(), f"Annotations/{name}.xml": text})
        write(root, {f"ImageSets/Main/{split}.txt": name})
    return root


def dota(root):
    for split, name in {"train": "nut", "val": "bolt"}.items():
        write(
            root, {f"{split}/images/a.png": flat(), f"{split}/labelTxt/a.txt": f"5 5 30 5 30 20 5 20 {name}"}
        )
    return root


def test_an_empty_list_stops_no_other_split(tmp_path):
    dataset = lyd.load(write(voc(tmp_path), {"ImageSets/Main/test.txt": ""}))

    assert (dataset.names, dataset.problems) == (["bolt", "nut"], [])


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (voc, {"Annotations/bolt.xml": "<annotation><obj"}),
        (voc, {"ImageSets/Main/val.txt": b"\xff\x00\xfe"}),
        (dota, {"val/labelTxt/a.txt": "5 5 30"}),
    ],
)
def test_ids_that_a_fault_elsewhere_may_have_moved_are_reported(tmp_path, make, fault):
    assert lyd.load(make(tmp_path)).names == ["bolt", "nut"]

    with pytest.warns(lyd.DataWarning, match="`val` can be read, so the class ids may change"):
        assert lyd.load(write(tmp_path, fault)).names == ["nut"]


def test_the_records_before_a_cut_still_show_their_classes(tmp_path):
    green_only = [photo for photo in photos("train") if photo.colour == "green"]
    root = READERS["tfrecord"].write(tmp_path, train=green_only)
    (file,) = root.glob("val*")
    file.write_bytes(file.read_bytes()[:-10])

    assert lyd.load(root).names == ["green", "red"]


@pytest.mark.parametrize("name", ["yolo", "dota", "maps", "instance_masks", "roboflow_masks"])
@pytest.mark.parametrize("is_emptied", [False, True], ids=["missing", "empty"])
def test_a_split_whose_files_are_gone_stops_only_itself(tmp_path, name, is_emptied):
    reader = READERS[name]
    root = reader.write(tmp_path)
    for folder in [path for path in root.rglob("val") if path.is_dir()]:
        shutil.rmtree(folder)
        if is_emptied:
            folder.mkdir()

    assert_on_its_pixels(lyd.load(root, reader.task))


def test_an_unreadable_legend_in_the_first_folder_stops_only_its_own_split(tmp_path):
    root = READERS["roboflow_masks"].write(tmp_path, test=photos("test"))

    assert_on_its_pixels(lyd.load(write(root, {"test/_classes.csv": b'"\xff\x00\xfe'})))


def test_a_faulty_names_file_stops_only_its_own_split(tmp_path):
    for split, names in {"train": "nut\nbolt", "val": "bolt\n\nnut"}.items():
        write(tmp_path, {f"{split}/a.png": flat(), f"{split}/a.txt": ROW, f"{split}/classes.txt": names})

    assert lyd.load(tmp_path).names == ["nut", "bolt"]
    with pytest.raises(lyd.ConfigError, match="classes.txt:2"):
        lyd.load(tmp_path, split="val")
