"""Images keep their names where they can, and advice fits the data that it is given for."""

import pytest

import libreyolo_data as lyd

from ..helpers import noise, write, yolo


def test_images_of_two_classes_keep_the_name_that_they_share(tmp_path):
    names = ["train/cat/0.png", "train/dog/0.png", "val/cat/0.png", "val/dog/0.png"]
    source = write(tmp_path / "source", {name: noise(seed=seed) for seed, name in enumerate(names)})
    assert not lyd.clean(source, tmp_path / "out").changes
    for name in names:
        assert (tmp_path / "out" / name).read_bytes() == (source / name).read_bytes()
    fused = lyd.clean(source, tmp_path / "fused", rename={"cat": "dog"})
    assert fused.images == {"train": 2, "val": 2}
    assert len(list((tmp_path / "fused/train/dog").iterdir())) == 2


def test_the_advice_to_overwrite_says_what_it_deletes(tmp_path):
    source = yolo(tmp_path / "source", ["0 0.5 0.5 0.2 0.2"])
    with pytest.raises(FileExistsError, match="overwrite=True to delete all that it holds"):
        lyd.convert(source, write(tmp_path / "out", {"notes.md": "mine"}), "voc")


def test_only_a_long_row_is_told_to_remove_a_confidence(tmp_path):
    with pytest.raises(lyd.LabelError, match="6 fields.*remove any confidence"):
        lyd.load(yolo(tmp_path, ["0 0.5 0.5 0.2 0.2 0.9"]))


def test_a_coco_box_outside_its_image_is_not_blamed_on_pixels(tmp_path):
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [60, 40, 20, 20]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    write(tmp_path, {"train/a.png": noise(), "train/_annotations.coco.json": coco})
    (finding,) = lyd.doctor.diagnose(tmp_path, only=["labels.coords_out_of_range"]).findings
    assert "pixels" not in finding.message + finding.remedy
