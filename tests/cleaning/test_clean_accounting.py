"""`clean` lists every change, and loses no label in silence."""

import json
import shutil

import pytest

import libreyolo_data as lyd
from libreyolo_data.cleaning.change_log import Cleaning
from libreyolo_data.cleaning.examining import scanned, without_faulty

from ..helpers import noise, write

BOX = "0 0.5 0.5 0.25 0.25\n"
POLYGON = "0 0.1 0.1 0.5 0.1 0.5 0.5\n"


@pytest.fixture
def source(tmp_path):
    return lyd.make_dataset(tmp_path / "source", "detect", train=4, val=2, size=64)


def images(source, split):
    return sorted((source.parent / "images" / split).iterdir())


def label_file(image):
    return image.parents[2] / "labels" / image.parent.name / f"{image.stem}.txt"


def entries(listed, kind):
    return [entry for entry in listed if entry.kind == kind]


def files(listed, kind):
    return [entry.file for entry in entries(listed, kind)]


def test_an_unlabelled_test_split_gives_up_its_labelled_twins(source, tmp_path):
    test = source.parent / "images/test"
    test.mkdir()
    for split in ("train", "val"):
        label_file(images(source, split)[0]).write_text(BOX)
        shutil.copy(images(source, split)[0], test / f"{split}.jpg")
    shutil.move(images(source, "train")[-1], test / "own.jpg")
    source.write_text(source.read_text() + "test: images/test\n")
    result = lyd.clean(source, tmp_path / "out")
    assert result.images == {"train": 3, "val": 2, "test": 1}
    assert sorted(files(result.changes, "leak")) == [str(test / "train.jpg"), str(test / "val.jpg")]
    assert files(result.changes, "background") == [str(test / "own.jpg")]


def test_what_voc_leaves_behind_is_listed(source, tmp_path):
    voc = lyd.convert(source, tmp_path / "voc", "voc").yaml
    id_list = voc.parent / "ImageSets/Main/train.txt"
    unlisted, *ids = id_list.read_text().split()
    id_list.write_text("\n".join([*ids, ids[0]]))
    for path in (voc.parent / "Annotations").iterdir():
        path.write_text(path.read_text().replace("<truncated>0", "<truncated>1"))
    result = lyd.clean(voc, tmp_path / "out")
    assert files(result.changes, "unlisted") == [str(voc.parent / f"JPEGImages/{unlisted}.jpg")]
    (fields,) = entries(result.changes, "fields")
    assert fields.cause.endswith(": `truncated`")
    assert "is listed again in train" in str(result)


def test_what_coco_leaves_behind_is_listed(source, tmp_path):
    coco = lyd.convert(source, tmp_path / "coco", "coco").yaml
    unlisted = shutil.copy(images(source, "val")[0], coco.parent / "images/train/unlisted.jpg")
    path = coco.parent / "annotations/instances_train.json"
    document = json.loads(path.read_text())
    document["annotations"][0]["track_id"] = 4
    path.write_text(json.dumps(document | {"licenses": [{"id": 1}]}))
    result = lyd.clean(coco, tmp_path / "out")
    assert files(result.changes, "unlisted") == [str(unlisted)]
    (fields,) = entries(result.changes, "fields")
    assert fields.cause.endswith(": `licenses`, `track_id` of annotations")


def test_an_object_outside_its_image_holds_the_image_back(source, tmp_path):
    outside, flat = map(label_file, images(source, "train")[:2])
    outside.write_text("0 1.3 0.5 0.2 0.2\n")
    flat.write_text(BOX + "0 0.5 0.5 0 0.2\n")
    result = lyd.clean(source, tmp_path / "out")
    assert files(result.left, "held_back") == [str(outside)]
    assert files(result.changes, "no_area") == [str(flat)]
    assert result.images["train"] == 3


def test_cut_polygons_and_boxes_that_become_polygons_are_changes(tmp_path):
    source = lyd.make_dataset(tmp_path / "source", "segment", train=4, val=2, size=64)
    cut, whole, boxed = map(label_file, images(source, "train")[:3])
    cut.write_text("0 0.9 0.1 1.4 0.1 1.4 0.5\n")
    whole.write_text("0 0.5 0.1 1.1 0.1 0.9 0.5\n")
    boxed.write_text(POLYGON + BOX)
    result = lyd.clean(source, tmp_path / "out")
    assert files(result.changes, "cut_polygon") == [str(cut)]
    assert files(result.left, "overhang") == [str(whole)]
    assert (tmp_path / "out/labels/train" / whole.name).read_text() == whole.read_text()
    assert files(result.changes, "rectangle") == [str(boxed)]
    assert 'task="detect"' in str(result)


def test_the_twin_of_a_held_back_image_is_listed(source, tmp_path):
    held = images(source, "val")[0]
    label_file(held).write_text("0 0.5\n")
    twin = shutil.copy(held, source.parent / "images/train/twin.jpg")
    label_file(twin).write_text(BOX)
    assert files(lyd.clean(source, tmp_path / "out").left, "held_twin") == [str(twin)]


def test_it_says_why_val_gives_up_its_copies(source, tmp_path):
    for image in images(source, "train"):
        twin = shutil.copy(image, source.parent / "images/val" / f"copy-{image.name}")
        shutil.copy(label_file(image), label_file(twin))
    assert "train would be empty" in str(lyd.clean(source, tmp_path / "out"))


def test_an_open_dataset_is_refused_with_what_to_pass(source, tmp_path):
    with pytest.raises(lyd.ConfigError, match="Pass what you gave to `load`"):
        lyd.clean(lyd.load(source), tmp_path / "out")


def test_classes_are_renamed_by_id_and_a_name_wins(source, tmp_path):
    others = lyd.load(source).names[2:]
    first = lyd.clean(source, tmp_path / "first", rename={"0": "1", 1: "b"})
    assert lyd.load(first.yaml).names == ["1", "b", *others]
    second = lyd.clean(first.yaml, tmp_path / "second", rename={"1": "a"})
    assert lyd.load(second.yaml).names == ["a", "b", *others]
    assert "class 0, 1: is renamed to a" in str(second)


def test_a_note_beside_right_labels_is_listed_and_its_image_stays(tmp_path):
    box = {"x": 10, "y": 10, "width": 25, "height": 25, "rectanglelabels": ["a"]}
    region = {"id": "r", "from_name": "l", "value": box, "original_width": 64, "original_height": 48}
    extras = [
        {"id": "n", "type": "textarea", "from_name": "n", "value": {"text": ["checked"]}},
        {"id": "n", "type": "rating", "from_name": "n", "value": {"rating": 5}},
        {"type": "relation", "from_id": "r", "to_id": "r"},
    ]
    tasks = [
        {"id": number, "data": {"image": f"{number}.png"}, "annotations": [{"result": [region, extra]}]}
        for number, extra in enumerate(extras)
    ]
    pictures = {f"images/{number}.png": noise(seed=number) for number in range(3)}
    source = write(tmp_path / "source", pictures | {"train.json": json.dumps(tasks)})
    result = lyd.clean(source, tmp_path / "out")
    assert result.images == {"train": 3}
    assert len([note for note in entries(result.left, "note") if "is not read" in note.cause]) == 3


def test_an_image_that_was_found_in_another_place_stays(source):
    index = lyd.load(source).index
    moved = lyd.Problem("train.txt", 1, "was found nearby", "files.moved", image=index.images.name(0))
    split = scanned({"train": index.replace(problems=(moved,))}, progress=False)["train"]
    ledger = Cleaning(source, source)
    assert len(without_faulty(split, ledger).index) == 4
    assert files(ledger.left, "note") == ["train.txt"]


@pytest.mark.parametrize("fault", ["missing", "empty", "malformed"])
def test_a_split_that_cannot_be_read_is_listed_and_the_others_are_cleaned(source, tmp_path, fault):
    for image in images(source, "val"):
        if fault == "malformed":
            label_file(image).write_text("0 x\n")
        else:
            image.unlink()
    if fault == "missing":
        (source.parent / "images/val").rmdir()
    result = lyd.clean(source, tmp_path / "out")
    assert result.images == {"train": 4}
    (entry,) = entries(result.left, "unread_split")
    assert entry.cause.startswith("`val` is left out")
    with pytest.raises(lyd.DataError, match="`val`"):
        lyd.clean(source, tmp_path / "strict", on_error="raise")


def test_a_damaged_json_stops_only_its_own_split(source, tmp_path):
    coco = lyd.convert(source, tmp_path / "coco", "coco").yaml
    (coco.parent / "annotations/instances_val.json").write_text("{")
    assert [finding.split for finding in lyd.doctor.diagnose(coco).errors] == ["val"]
    assert lyd.clean(coco, tmp_path / "out").images == {"train": 4}


def test_nothing_is_written_without_train(source, tmp_path):
    shutil.rmtree(source.parent / "images/train")
    with pytest.raises(lyd.DatasetNotFoundError, match="`train`"):
        lyd.clean(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
