"""`clean` mends what is certain, lists the rest, and leaves its source alone."""

import json
import shutil
import zipfile

import pytest
import yaml

import libreyolo_data as lyd
from libreyolo_data.cli import main

from ..helpers import slashed

ROW = "0 0.5 0.5 0.25 0.25\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kinds(entries):
    return sorted(entry.kind for entry in entries if entry.kind not in ("near_image", "near_leak", "note"))


def errors(path):
    findings = lyd.doctor.diagnose(path, progress=False).findings
    return [finding.check_id for finding in findings if finding.severity == "error"]


def first_image(root, split, number=0):
    return sorted((root / "images" / split).iterdir())[number]


def label_file(image):
    return image.parents[2] / "labels" / image.parent.name / f"{image.stem}.txt"


def add_twin(image, split, stem, labels=None):
    twin = image.parents[1] / split / f"{stem}{image.suffix}"
    shutil.copy(image, twin)
    label_file(twin).write_text(label_file(image).read_text() if labels is None else labels)
    return twin


def generated(tmp_path, task="detect"):
    return lyd.make_dataset(tmp_path / "source", task, train=6, val=3, size=64)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_it_mends_the_four_faults_and_the_doctor_then_passes(tmp_path, task):
    source = generated(tmp_path, task)
    root = source.parent
    expected = lyd.load(source, task)
    image = first_image(root, "train")
    rows = label_file(image).read_text().splitlines()
    add_twin(image, "train", "zz-again", "\n".join(reversed(rows)))
    label_file(image).write_text("\n".join([*rows, rows[0]]))
    add_twin(first_image(root, "val"), "train", "zz-leak")
    (root / "images/train/zz-broken.jpg").write_bytes(b"no picture")
    before = contents(root)
    assert errors(source)

    result = lyd.clean(source, tmp_path / "out")

    assert kinds(result.changes) == ["leak", "repeated_image", "repeated_row", "unreadable"]
    assert (result.format, result.images, result.linked) == ("yolo", {"train": 6, "val": 3}, 9)
    assert f"{label_file(image)}:{len(rows) + 1}: repeats" in result.log.read_text()
    assert not errors(result.yaml)
    found = lyd.load(result.yaml).index.objects.values
    assert found.boxes == pytest.approx(expected.index.objects.values.boxes, abs=1e-6)
    assert (tmp_path / "out/images/train" / image.name).samefile(image)
    assert not kinds(lyd.clean(result.yaml, tmp_path / "again").changes)
    lyd.clean(source, tmp_path / "out", overwrite=True)
    assert contents(root) == before


def test_an_image_with_a_malformed_row_is_held_back_whole(tmp_path):
    source = generated(tmp_path)
    image = first_image(source.parent, "train")
    label_file(image).write_text(ROW + "0 0.5 oops 0.1 0.1\n")
    result = lyd.clean(source, tmp_path / "out")
    (entry,) = [entry for entry in result.left if entry.kind == "held_back"]
    assert (entry.file, entry.line) == (str(label_file(image)), 2)
    assert result.images["train"] == 5
    assert not errors(result.yaml)


def test_copies_whose_labels_differ_are_listed_and_only_a_leak_is_removed(tmp_path):
    source = generated(tmp_path)
    add_twin(first_image(source.parent, "train"), "train", "zz-other", ROW + "0 0.501 0.5 0.25 0.25\n")
    add_twin(first_image(source.parent, "val"), "train", "zz-leak", ROW)
    result = lyd.clean(source, tmp_path / "out")
    assert kinds(result.left) == ["labels_differ", "labels_differ", "near_row"]
    assert kinds(result.changes) == ["leak"]
    assert len((tmp_path / "out/labels/train/zz-other.txt").read_text().splitlines()) == 2
    assert "zz-other.txt:2" in str(result)


def test_a_split_that_only_repeats_another_is_left_out(tmp_path):
    source = generated(tmp_path)
    keys = yaml.safe_load(source.read_text())
    source.write_text(yaml.safe_dump(keys | {"val": keys["train"]}))
    result = lyd.clean(source, tmp_path / "no-val")
    assert result.images == {"train": 6}
    assert "`val` has no image of its own" in str(result)
    assert not errors(result.yaml)
    source.write_text(yaml.safe_dump(keys | {"test": keys["val"]}))
    assert lyd.clean(source, tmp_path / "out").images == {"train": 6, "val": 3}


def test_masks_that_the_given_task_does_not_carry_are_listed(tmp_path):
    result = lyd.clean(generated(tmp_path, "segment"), tmp_path / "out", task="detect")
    assert "its masks are not in the result" in str(result)


def test_nothing_is_written_if_no_object_is_left_to_train_on(tmp_path):
    source = generated(tmp_path)
    for path in (source.parent / "labels/train").iterdir():
        path.write_text(ROW)
    with pytest.raises(lyd.ConfigError, match="none of its 6 images has an object"):
        lyd.clean(source, tmp_path / "out", drop=[0])
    assert not (tmp_path / "out").exists()


def test_coco_keeps_its_crowds_and_ids(tmp_path):
    source = lyd.convert(generated(tmp_path), tmp_path / "coco", "coco").yaml
    path = source.parent / "annotations/instances_train.json"
    document = json.loads(path.read_text())
    for image in document["images"]:
        image["id"] += 70
    for annotation in document["annotations"]:
        annotation.update(id=annotation["id"] + 500, image_id=annotation["image_id"] + 70)
    first = document["annotations"][0]
    kept = [*document["annotations"], first | {"id": 900, "iscrowd": 1}]
    path.write_text(json.dumps(document | {"annotations": [*kept, first | {"id": 901}]}))
    result = lyd.clean(source, tmp_path / "out")
    written = json.loads((tmp_path / "out/annotations/instances_train.json").read_text())
    assert kinds(result.changes) == ["repeated_row"]
    assert sorted(written["annotations"], key=lambda annotation: annotation["id"]) == kept


@pytest.mark.parametrize("format", ["voc", "darknet", "tfrecord"])
def test_a_format_that_can_be_written_is_kept(tmp_path, format):
    source = generated(tmp_path)
    add_twin(first_image(source.parent, "val"), "train", "zz-leak")
    result = lyd.clean(lyd.convert(source, tmp_path / format, format).yaml, tmp_path / "out")
    assert (result.format, result.images) == (format, {"train": 6, "val": 3})
    assert not errors(result.yaml)


def test_an_archive_and_copy_make_no_links(tmp_path):
    source = generated(tmp_path)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for path in contents(source.parent):
            archive.write(path, path.relative_to(source.parent))
    assert lyd.clean(tmp_path / "export.zip", tmp_path / "unzipped").images == {"train": 6, "val": 3}
    assert lyd.clean(source, tmp_path / "copied", copy=True).linked == 0
    assert first_image(source.parent, "train").stat().st_nlink == 1


def test_a_jpeg_that_other_tools_would_rewrite_is_not_linked(tmp_path):
    source = generated(tmp_path)
    image = first_image(source.parent, "train")
    image.write_bytes(image.read_bytes() + b"a phone's own data")
    assert lyd.clean(source, tmp_path / "out").linked == 8
    assert image.stat().st_nlink == 1


def test_class_folders_are_cleaned_and_maps_are_refused(tmp_path):
    source = generated(tmp_path, "classify")
    val = lyd.load(source, split="val")
    twin = slashed(val.files[0]).replace("/val/", "/train/") + ".jpg"
    shutil.copy(val.files[0], twin)
    result = lyd.clean(source, tmp_path / "out", rename={val.names[0]: "zebra"})
    assert kinds(result.changes) == ["class", "leak"]
    assert lyd.load(result.yaml).names == ["zebra", *val.names[1:]]
    assert not errors(result.yaml)
    with pytest.raises(lyd.ConfigError, match="this is panoptic.*dataset.filter"):
        lyd.clean(lyd.make_dataset(tmp_path / "panoptic", "panoptic", 2, 1, 64), tmp_path / "no")


@pytest.mark.parametrize("inside", [".", "images", "images/train/out", "labels/train/out"])
def test_it_never_writes_over_or_among_the_source(tmp_path, inside):
    source = generated(tmp_path)
    before = contents(source.parent)
    with pytest.raises(lyd.ConfigError):
        lyd.clean(source, source.parent / inside, overwrite=True)
    assert contents(source.parent) == before


def test_the_command_changes_classes_and_prints_a_summary(tmp_path, capsys):
    source = generated(tmp_path)
    names = lyd.load(source).names
    options = [
        "--keep",
        f"0,1,{names[2]}",
        "--drop",
        "0",
        "--rename",
        f"{names[1]}=shape",
        "--rename",
        f"{names[2]}=shape",
    ]
    with pytest.raises(SystemExit) as stop:
        main(["clean", str(source), "--out", str(tmp_path / "out"), *options])
    assert not stop.value.code
    assert lyd.load(tmp_path / "out").names == ["shape"]
    log = (tmp_path / "out/changes.log").read_text()
    assert f"class 0, {names[0]}: dropped" in log
    printed = capsys.readouterr().out
    assert "renumbered: 3" in printed and "class 2" in log and "class 2" in printed
