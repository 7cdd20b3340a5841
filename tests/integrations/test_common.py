"""What the integrations share. None of it needs a trainer."""

import json
import subprocess
import sys

import pytest

import libreyolo_data as lyd
from libreyolo_data.integrations.common.runs import Schedule, make_recipe
from libreyolo_data.integrations.common.validation_copy import export_validation
from libreyolo_data.structures.columns import Strings
from libreyolo_data.structures.index import Schema, Skeleton

from ..evaluation.scenes import write_coco
from ..helpers import flat, one_box_in_json, write, yolo


def copy_of(dataset):
    return export_validation(dataset, dataset.index.schema)


def test_it_imports_no_trainer():
    code = (
        "import sys\n"
        "from libreyolo_data.integrations.common import runs, splits, validation_copy\n"
        "sys.exit(any('libreyolo' in name.split('.') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("epoch", "trainer_closes", "mosaic"), [(2, False, 1), (2, True, 0), (7, False, 1), (8, False, 0)]
)
def test_a_pass_gets_the_trainers_epoch_and_its_recipe(epoch, trainer_closes, mosaic, shapes):
    schedule = Schedule(
        current_epoch=lambda: epoch,
        closing_epoch=lambda: 8,
        recipe_at=lambda _, is_closed: lyd.Augment.none(mosaic=0 if is_closed else 1),
    )
    if trainer_closes:
        schedule.close_mosaic()
    scheduled = lyd.Loader(shapes, 8, 64, workers=0)
    schedule.begin_pass(scheduled)

    expected = lyd.Loader(shapes, 8, 64, workers=0, augment=lyd.Augment.none(mosaic=mosaic))
    expected.set_epoch(epoch)
    assert next(iter(scheduled)).images.equal(next(iter(expected)).images)


def test_keypoints_without_flip_idx_lose_both_flips():
    schema = Schema("pose", ("person",), Skeleton(3))
    with pytest.warns(lyd.DataWarning, match="flip_idx"):
        recipe = make_recipe({"hflip": 0.5, "vflip": 0.5, "degrees": 10}, schema)
    assert (recipe.hflip, recipe.vflip, recipe.degrees) == (0, 0, 10)


def test_a_copy_is_reused_until_a_label_or_an_image_changes(tmp_path, monkeypatch):
    source = yolo(tmp_path, ["0 0.5 0.5 0.5 0.5"])
    first = copy_of(lyd.load(source))
    with monkeypatch.context() as patch:
        patch.setattr(Strings, "__module__", "moved.elsewhere")
        assert copy_of(lyd.load(source)) == first

    next(tmp_path.glob("labels/train/*.txt")).write_text("0 0.5 0.5 0.5 0.25")
    relabelled = copy_of(lyd.load(source))
    image = next(tmp_path.glob("images/train/*"))
    image.write_bytes(image.read_bytes() + b"\0")
    assert len({first, relabelled, copy_of(lyd.load(source))}) == 3
    assert first.is_file()  # a checkpoint may name it


@pytest.mark.parametrize("tool", ["labelme", "label_studio", "createml"])
def test_json_files_of_labelling_tools_are_copied(tmp_path, tool):
    copy = copy_of(lyd.load(one_box_in_json(tmp_path, tool), "detect", "val"))
    _, target = lyd.load(copy, "detect", "val")[0]
    assert target["boxes"].round().tolist() == [[8, 12, 24, 24]]


def test_a_copy_of_merged_files_has_their_ids_and_overhanging_boxes(tmp_path):
    datasets = []
    for image_id, name, category_id, box in [
        ("x", "cat", 7, [-4.1, 2, 20, 9]),
        ("y", "dog", 3, [150, 5, 30, 9]),
    ]:
        document = {
            "images": [{"id": image_id, "file_name": f"{image_id}.png"}],
            "annotations": [{"id": 1, "image_id": image_id, "category_id": category_id, "bbox": box}],
            "categories": [{"id": category_id, "name": name}],
        }
        datasets.append(lyd.load(write_coco(tmp_path / name, document), split="val"))

    copy = copy_of(lyd.merge(*datasets))

    annotations = json.loads((copy.parent / "annotations/instances_val.json").read_text())["annotations"]
    found = [(each["image_id"], each["category_id"], each["bbox"]) for each in annotations]
    assert found == [("x", 7, [-4.1, 2, 20, 9]), ("y", 3, [150, 5, 30, 9])]


def records_of(labels, split, **options):
    """One image for each label."""
    records = [{"image": flat(), "boxes": [[8, 8, 24, 24]], "labels": [label]} for label in labels]
    return lyd.from_records(records, split=split, **options)


@pytest.mark.parametrize("way", ["held_out", "scored"])
@pytest.mark.parametrize("names", [None, ["emu", "dog", "cat"]], ids=["fewer", "reordered"])
def test_val_data_gets_the_class_ids_of_the_training_data(way, names):
    train = records_of(["cat", "dog", "emu"], "train")
    feed = lyd.feed(train, val=records_of(["emu", "dog"], "val", names=names))

    val = getattr(feed.splits, way)("detect", "val")

    assert val.names == ["cat", "dog", "emu"]
    assert [val[row][1]["labels"].tolist() for row in range(2)] == [[2], [1]]


@pytest.mark.parametrize("way", ["held_out", "scored"])
def test_a_val_class_that_the_training_data_lacks_is_named(way):
    feed = lyd.feed(records_of(["cat", "dog"], "train"), val=records_of(["cat", "emu"], "val"))
    with pytest.raises(lyd.ConfigError, match=r"training data lacks: \['emu'\]"):
        getattr(feed.splits, way)("detect", "val")


def test_val_data_is_scored_with_the_classes_of_a_source_whose_training_images_are_absent(tmp_path):
    files = {"images/val/a.png": flat(), "labels/val/a.txt": "0 .5 .5 .2 .2\n"}
    files["data.yaml"] = {"train": "images/train", "val": "images/val", "names": ["cat", "dog"]}
    feed = lyd.feed(write(tmp_path, files) / "data.yaml", val=records_of(["dog"], "val"))

    _, target = feed.splits.scored("detect", "val")[0]

    assert target["labels"].tolist() == [1]


def test_records_that_lack_a_class_are_merged_by_name_and_not_scored_against_others():
    train = records_of(["cat", "dog"], "train")
    val = records_of(["dog"], "val")
    assert lyd.merge(train, val)[2][1]["labels"].tolist() == [1]

    batch = next(iter(lyd.Loader(val, 1, 64, workers=0)))
    with pytest.raises(ValueError, match="other classes"):
        lyd.Evaluator(val.remap(order=train.names)).add(batch, [{"boxes": [], "scores": [], "labels": []}])
