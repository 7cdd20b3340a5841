"""`update`: new images and corrected labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import libreyolo_data as lyd

from ..cli.test_cli import run
from ..converting.test_second_week import ROW, job, photos, video
from ..helpers import encode, noise, write

NAMES = ["cat", "dog"]
CAT = "0 0.25 0.25 0.25 0.25\n"
DOG = "1 0.75 0.75 0.25 0.25\n"


@pytest.fixture
def data(tmp_path):
    files = {"data.yaml": {"train": "images/train", "val": "images/val", "names": NAMES}}
    for number in range(20):
        split = "val" if number >= 16 else "train"
        files[f"images/{split}/p{number}.png"] = noise(seed=number)
        files[f"labels/{split}/p{number}.txt"] = CAT + DOG
    return write(tmp_path / "v1", files) / "data.yaml"


def labels(yaml, task=None):
    """Return the split and the objects of each image, by its bytes."""
    found = {}
    for split in ("train", "val"):
        index = lyd.load(yaml, task, split).index
        for row in range(len(index)):
            own = index.objects[row]
            boxes = (own.boxes.astype(float) + 1e-4).round(3).tolist()
            objects = sorted((index.schema.names[label], *box) for label, box in zip(own.labels, boxes))
            assert found.setdefault(index.images.read(row), (split, objects)) == (split, objects)
    return found


def export(root, rows, names=NAMES, images=True):
    files = {"classes.txt": "\n".join(names)} if names else {}
    for number, text in rows.items():
        files[f"labels/p{number}.txt"] = text
        if images:
            files[f"images/p{number}.png"] = noise(seed=number)
    return write(root, files)


def image(number):
    return encode(noise(seed=number))


def test_corrections_replace_labels_and_new_images_are_shared_out(data, tmp_path):
    rows = {0: CAT, 1: "0 0.27 0.25 0.25 0.25\n" + DOG, 2: DOG + CAT, 16: "1" + CAT[1:] + DOG + ROW}
    new = export(tmp_path / "new", rows | dict.fromkeys(range(100, 110), DOG))
    result = lyd.update(data, new, destination=tmp_path / "v2")

    before, after = labels(data), labels(result.yaml)
    assert all(after[each][0] == split for each, (split, _) in before.items())
    assert [each for each in before if before[each] != after[each]] == [image(0), image(1), image(16)]
    assert after[image(1)][1][0] == ("cat", 0.145, 0.125, 0.395, 0.375)
    assert result.images == {"train": 24, "val": 6}
    assert result.labels == {
        ("train", "dog", "removed"): 1,
        ("train", "cat", "moved"): 1,
        ("val", "cat", "relabelled"): 1,
        ("val", "cat", "added"): 1,
        ("train", "dog", "added"): 8,
        ("val", "dog", "added"): 2,
    }
    assert len(result.changes) == 14 and result.log.read_text() == f"{result}\n"
    assert lyd.update(data, result.yaml).labels == result.labels
    assert not lyd.update(result.yaml, new).changes


def test_a_source_replaces_only_its_own_classes(data, tmp_path):
    new = export(tmp_path / "new", {0: ROW + "1 0.2 0.8 0.1 0.1", 100: ROW}, names=["Dog", "bird"])
    result = lyd.update(data, new, destination=tmp_path / "v2")
    train = lyd.load(result.yaml)
    assert list(train.names) == ["cat", "dog", "bird"]
    assert [name for name, *_ in labels(result.yaml)[image(0)][1]] == ["bird", "cat", "dog"]
    unlabelled = np.unpackbits(train.index.unlabelled_classes, axis=1, count=3).tolist()
    assert sorted(unlabelled) == [[0, 0, 0]] + [[0, 0, 1]] * 15 + [[1, 0, 0]]
    assert "'Dog'" in result.summary() and "Unlabelled in" in result.summary()

    complete = lyd.update(data, new, destination=tmp_path / "v3", complete=True, rename={"bird": "cat"})
    assert [name for name, *_ in labels(complete.yaml)[image(0)][1]] == ["cat", "dog"]
    assert not lyd.load(complete.yaml).index.has_unlabelled
    with pytest.raises(lyd.ConfigError, match="no class 'cow'"):
        lyd.update(data, new, rename={"cow": "cat"})


def test_a_later_source_wins_and_an_image_without_a_label_file_says_nothing(data, tmp_path):
    first = export(tmp_path / "a", {0: CAT, 100: CAT})
    second = write(export(tmp_path / "b", {0: DOG, 100: DOG}), {"images/other.png": noise(seed=1)})
    result = lyd.update(data, first, second, destination=tmp_path / "v2")
    after = labels(result.yaml)
    assert [[name for name, *_ in after[image(n)][1]] for n in (0, 100, 1)] == [["dog"], ["dog"], NAMES]
    assert [entry.kind for entry in result.left] == ["unsaid"]


def coco(names):
    images = [{"id": at, "file_name": name, "width": 64, "height": 48} for at, name in enumerate(names)]
    boxes = [
        {"id": at + 1, "image_id": at, "category_id": 5, "bbox": [24, 18, 16, 12]} for at in range(len(names))
    ]
    categories = [{"id": 4, "name": "dog"}, {"id": 5, "name": "cat"}]
    return json.dumps({"images": images, "annotations": boxes, "categories": categories})


def voc(name):
    box = "<bndbox><xmin>25</xmin><ymin>19</ymin><xmax>40</xmax><ymax>30</ymax></bndbox>"
    size = "<size><width>64</width><height>48</height></size>"
    return f"<annotation><filename>{name}</filename>{size}<object><name>cat</name>{box}</object></annotation>"


def cvat(names):
    box = '<box label="cat" xtl="24" ytl="18" xbr="40" ybr="30"/>'
    images = "".join(
        f'<image id="{at}" name="{name}" width="64" height="48">{box}</image>'
        for at, name in enumerate(names)
    )
    return f"<annotations><version>1.1</version>{images}</annotations>"


LABELS_ALONE = {
    "yolo": {"labels/p0.txt": ROW, "labels/p16.txt": ROW, "classes.txt": "cat\ndog"},
    "bare": {"p0.txt": ROW, "P16.txt": ROW},
    "cvat's ultralytics": {
        "data.yaml": {"path": ".", "train": "train.txt", "names": {0: "cat", 1: "dog"}},
        "train.txt": "".join(f"data/images/train/p{number}.png\n" for number in (0, 3, 16)),
        "labels/train/p0.txt": ROW,
        "labels/train/p16.txt": ROW,
    },
    "cvat's yolo": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "cat\ndog\n",
        "train.txt": "data/obj_train_data/p0.png\ndata/obj_train_data/p16.png\n",
        "obj_train_data/p0.txt": ROW,
        "obj_train_data/p16.txt": ROW,
    },
    "coco": {"annotations/instances_default.json": coco(["p0.png", "C:\\photos\\p16.png"])},
    "voc": {"Annotations/p0.xml": voc("p0.png"), "Annotations/p16.xml": voc("p16.png")},
    "cvat": {"annotations.xml": cvat(["p0.png", "p16.png"])},
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", LABELS_ALONE)
def test_an_export_of_labels_alone_is_matched_by_name(data, tmp_path, layout, packed):
    new = write(tmp_path / "new", LABELS_ALONE[layout])
    if packed:
        new = shutil.make_archive(tmp_path / "packed", "zip", new)
    result = lyd.update(data, new, destination=tmp_path / "v2", complete=True)
    before, after = labels(data), labels(result.yaml)
    assert {each for each in after if before[each] != after[each]} == {image(0), image(16)}
    for number, split in ((0, "train"), (16, "val")):
        ((name, *box),) = after[image(number)][1]
        assert (after[image(number)][0], name) == (split, "cat")
        assert box == pytest.approx([0.375, 0.375, 0.625, 0.625], abs=0.025)


@pytest.mark.parametrize("folder", ["v1", "v1/annotations", "elsewhere"])
def test_one_label_file_is_matched_by_name_wherever_it_lies(data, tmp_path, folder):
    new = (
        write(tmp_path / folder, {"fixed.json": coco(["images/train/p0.png", "images/val/p16.png"])})
        / "fixed.json"
    )
    assert {split for split, _, _ in lyd.update(data, new).labels} == {"train", "val"}


@pytest.mark.parametrize("twin", ["val/p0.png", "train/p0~7.png"])
@pytest.mark.parametrize("layout", LABELS_ALONE)
def test_a_name_that_fits_two_images_is_refused(data, tmp_path, layout, twin):
    write(data.parent, {f"images/{twin}": noise(seed=99)})
    with pytest.raises(lyd.ConfigError, match="ambiguous"):
        lyd.update(data, write(tmp_path / "new", LABELS_ALONE[layout]), destination=tmp_path / "v2")
    assert not (tmp_path / "v2").exists()


def test_a_new_image_joins_its_group(data, tmp_path):
    smooth = video(1, 0)[0]
    write(data.parent, {"images/val/a_jpg.rf.12.png": noise(seed=50), "images/val/b.png": smooth})
    variants = {f"images/a_jpg.rf.{number}f.png": noise(seed=60 + number) for number in range(6)}
    new = write(export(tmp_path / "new", {100: CAT}), variants | {"images/again.jpg": smooth})
    result = lyd.update(data, new)
    assert result.new_images == {"train": 1, "val": 7}
    assert [entry.kind for entry in result.left] == ["look_alike"]


def test_new_frames_follow_their_neighbours_and_a_new_video_is_cut_in_blocks(tmp_path):
    frames = video(120, 0)
    whole = lyd.load(job(tmp_path / "all", frames))
    even = np.arange(0, 120, 2)
    parts = {
        "train": whole.with_index(whole.index.take(even[:48])),
        "val": whole.with_index(whole.index.take(even[48:])),
    }
    old = lyd.convert(parts, tmp_path / "v1", "yolo").yaml
    other = job(tmp_path / "other", video(100, 1), stem="clip_{:03}")
    names = lyd.load(
        lyd.update(old, tmp_path / "all", other, destination=tmp_path / "v2").yaml, split="val"
    ).files
    numbers = {
        kind: sorted(int(name[-7:-4]) for name in names if kind in name[-17:]) for kind in ("frame", "clip")
    }
    assert numbers["frame"] in (list(range(95, 120)), list(range(96, 120)))
    assert len(numbers["frame"]) + len(numbers["clip"]) == pytest.approx(44, abs=1)
    assert np.ptp(numbers["clip"]) == len(numbers["clip"]) - 1


@pytest.mark.parametrize(
    "fault",
    [{"labels/p1.txt": "0 0.5"}, {"images/p100.png": b"broken"}, {"labels/p100.txt": "7 0.5 0.5 0.1 0.1"}],
)
def test_bad_input_leaves_nothing_behind_unless_it_is_skipped(data, tmp_path, fault):
    new = write(export(tmp_path / "new", {0: CAT, 1: CAT, 100: CAT}), fault)
    present = set(tmp_path.rglob("*"))
    with pytest.raises(lyd.DataError, match=r"p1(00)?\.(txt:1|png)"):
        lyd.update(data, new, destination=tmp_path / "v2")
    assert set(tmp_path.rglob("*")) == present
    result = lyd.update(data, new, destination=tmp_path / "v2", on_error="skip")
    assert set(labels(data)) <= set(labels(result.yaml)) and len(labels(result.yaml)[image(0)][1]) == 1
    for folder in (data.parent, new):
        with pytest.raises(lyd.ConfigError, match="own files"):
            lyd.update(data, new, destination=folder, overwrite=True, on_error="skip")


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb", "classify", "semantic", "depth"])
def test_every_task_takes_new_images_and_finds_no_change_in_itself(tmp_path, task):
    old = lyd.make_dataset(tmp_path / "a", task, train=8, val=4, size=32)
    new = lyd.make_dataset(tmp_path / "b", task, train=4, val=2, size=40, seed=1)
    result = lyd.update(old, new, destination=tmp_path / "v2")
    assert result.images == {"train": 12, "val": 6}
    assert lyd.load(result.yaml).task == task
    assert not lyd.update(result.yaml, old, new).labels


@pytest.mark.parametrize("new_format", ["yolo", "coco"])
@pytest.mark.parametrize("old_format", ["yolo", "coco"])
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_random_corrections_give_the_newer_labels_in_any_format(tmp_path, task, old_format, new_format):
    source = lyd.make_dataset(tmp_path / "a", task, train=10, val=4, size=64)
    old = lyd.convert(source, tmp_path / "old", old_format).yaml
    rng = np.random.default_rng(0)
    for file in sorted((tmp_path / "a/labels").rglob("*.txt"))[::2]:
        rows = [f"{rng.integers(3)}{row[1:]}" for row in file.read_text().splitlines() if rng.random() < 0.7]
        file.write_text("\n".join(rng.permutation(rows)))
    new = lyd.convert(source, tmp_path / "new", new_format).yaml
    result = lyd.update(old, new, destination=tmp_path / "v2")
    assert labels(result.yaml) == labels(source)
    assert result.format == old_format
    assert {entry.kind for entry in result.changes} == {"removed", "relabelled"}


def test_boxes_do_not_replace_masks(tmp_path):
    masks = lyd.make_dataset(tmp_path / "a", "segment", train=4, val=2, size=32)
    for format in ("yolo", "coco"):
        boxes = lyd.convert(masks, tmp_path / format, format, task="detect").yaml
        with pytest.raises(lyd.DataError):
            lyd.update(masks, boxes)


def test_the_command_prints_a_screenful_and_writes_only_with_out(data, tmp_path, capsys):
    names = [f"class {number}" for number in range(40)]
    new = job(tmp_path / "week2", photos(80, 1), names)
    write(new, {f"labels/frame_{number:06}.txt": f"{number // 2}{ROW[1:]}" for number in range(80)})
    present = set(tmp_path.rglob("*"))
    assert run("update", data, new) == 0
    assert set(tmp_path.rglob("*")) == present
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 40 and str(tmp_path) not in "".join(lines) and "--complete" in lines[-1]
    assert run("update", data, new, "--out", tmp_path / "v2", "--rename", "class 0=cat") == 0
    assert len(lyd.load(tmp_path / "v2").names) == 41


def test_a_voc_correction_speaks_only_of_the_classes_that_it_has(data, tmp_path):
    result = lyd.update(data, write(tmp_path / "new", LABELS_ALONE["voc"]), destination=tmp_path / "v2")
    assert list(lyd.load(result.yaml).names) == NAMES
    assert [name for name, *_ in labels(result.yaml)[image(0)][1]] == NAMES


def test_a_turned_photo_is_known_again_after_it_was_written_upright(data, tmp_path):
    photo = encode(noise(seed=50), "JPEG", orientation=6)
    write(data.parent, {"images/val/turned.jpg": photo, "labels/val/turned.txt": CAT})
    second = lyd.update(data, export(tmp_path / "a", {100: CAT}), destination=tmp_path / "v2").yaml
    assert sum(lyd.update(data, second).new_images.values()) == 1
    fixed = write(export(tmp_path / "b", {}), {"images/other.jpg": photo, "labels/other.txt": CAT + DOG})
    assert lyd.update(second, fixed).labels == {("val", "dog", "added"): 1}


def test_images_that_come_one_at_a_time_reach_val_too(data, tmp_path):
    homes = [
        next(iter(lyd.update(data, export(tmp_path / str(n), {n: CAT})).new_images)) for n in range(100, 140)
    ]
    assert 3 <= homes.count("val") <= 14


def test_corrections_are_read_with_the_datasets_own_settings(data, tmp_path):
    data.write_text(data.read_text() + "ignore_classes: [dog]\n")
    for week in (2, 3):
        new = export(tmp_path / f"new{week}", {week: ROW + DOG}, names=None, images=False)
        data = lyd.update(data, new, destination=tmp_path / f"v{week}").yaml
        assert not lyd.load(data).index.objects.values.labels.any()


@pytest.mark.parametrize("alone", ["p0.txt", "folder/p0.txt", "folder/0a1b2c3d-p0.txt"])
def test_one_empty_label_file_removes_the_labels(data, tmp_path, alone):
    write(tmp_path, {alone: ""})
    result = lyd.update(data, tmp_path / alone.partition("/")[0], destination=tmp_path / "v2")
    assert result.labels == {("train", name, "removed"): 1 for name in NAMES}


@pytest.mark.parametrize("folder", ["dog", "val/dog", "export/val/dog"])
def test_one_class_folder_corrects_a_classifiers_data(tmp_path, folder):
    old = write(tmp_path / "old", {f"train/{name}/{name}.png": noise(seed=n) for n, name in enumerate(NAMES)})
    result = lyd.update(old, write(tmp_path / "new", {f"{folder}/cat.png": noise(seed=0)}))
    assert result.labels == {("train", "cat", "relabelled"): 1}


def test_labels_keep_their_ids_and_a_rival_of_another_class_is_listed(data, tmp_path):
    old = lyd.convert(data, tmp_path / "coco", "coco").yaml
    new = export(tmp_path / "new", {0: "0 0.27 0.25 0.25 0.25\n" + DOG}, names=["cat", "wolf"])
    result = lyd.update(old, new, destination=tmp_path / "v2")
    before, after = (lyd.load(each).index.objects[0] for each in (old, result.yaml))
    assert sorted(zip(after.labels, after.ids))[:2] == sorted(zip(before.labels, before.ids))
    assert [entry.kind for entry in result.left] == ["rival"]


@pytest.mark.parametrize(
    "alone", ["cam2/a.txt", "train/cam2/a.txt", "cam2/labels/a.txt", "labels/cam2/a.txt"]
)
def test_a_label_files_folder_chooses_its_image(data, tmp_path, alone):
    names = ["cam1/a", "cam2/a", "cam1/b", "cam1/0001"]
    write(data.parent, {f"images/train/{name}.png": noise(seed=50 + n) for n, name in enumerate(names)})
    strays = dict.fromkeys(
        [alone.replace("a.txt", "b.txt"), alone.replace("a.txt", "20240102-0001.txt")], CAT
    )
    result = lyd.update(data, write(tmp_path / "new", {alone: CAT} | strays))
    assert [entry.file[-10:].replace("\\", "/") for entry in result.changes] == ["cam2/a.png"]


def test_masks_alone_are_read_with_the_datasets_mapping(tmp_path):
    mask = np.tile(np.array([0, 10, 20, 0], np.uint8), (48, 16))
    keys = {
        "train": "images",
        "masks_dir": "masks",
        "names": ["a", "b", "c"],
        "label_mapping": {0: 0, 10: 2, 20: 1},
    }
    old = write(tmp_path / "old", {"data.yaml": keys, "images/p.png": noise(), "masks/p.png": mask})
    assert not lyd.update(old, write(tmp_path / "same", {"masks/p.png": mask})).labels
    assert lyd.update(old, write(tmp_path / "other", {"masks/p.png": mask[:, ::-1].copy()})).labels
    for week in (2, 3):
        written = lyd.clean(old, tmp_path / f"v{week}").yaml
        with pytest.raises(lyd.DataError, match="label_mapping"):
            lyd.update(written, tmp_path / "same")
        old = written


def test_a_changed_attribute_and_a_moved_region_replace_the_old(data, tmp_path):
    document = json.loads(coco(["p0.png"]))
    for colour in ("red", "green"):
        document["annotations"][0]["attributes"] = {"colour": colour}
        result = lyd.update(
            data, write(tmp_path, {"fix.json": document}) / "fix.json", destination=tmp_path / colour
        )
        data = result.yaml
    assert result.labels == {("train", "cat", "moved"): 1}
    assert "green" in lyd.load(data).index.objects.values.attributes[0]

    data = tmp_path / "v1/data.yaml"
    data.write_text(data.read_text() + "ignore_classes: [dog]\n")
    result = lyd.update(data, export(tmp_path / "new", {0: CAT + "1" + ROW[1:]}), destination=tmp_path / "v2")
    assert [entry.kind for entry in result.changes] == ["regions"]
    assert set(lyd.load(result.yaml).index.unlabelled_shapes.counts) == {1}


def weekly_export(root, **more):
    keys = {"train": "../train/images", "val": "../valid/images", "test": "../test/images", "names": NAMES}
    files = {"data.yaml": keys, "train/images/new.png": noise(seed=100), "train/labels/new.txt": DOG}
    return write(root, files | more)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"valid/labels/classes.txt": "cat\ndog", "README.txt": "Hello", "logo.png": noise()},
        {"runs/batch.png": noise(), "train/labels/orphan.txt": CAT},
    ],
)
def test_an_export_may_lack_a_split_that_its_yaml_names(data, tmp_path, more):
    result = lyd.update(data, weekly_export(tmp_path / "new", **more), destination=tmp_path / "v2")
    assert image(100) in labels(result.yaml)
    assert "`val` is left out" in result.summary()


@pytest.mark.parametrize(
    "more",
    [
        {"valid/labels/p16.txt": CAT},
        {"day2/images/other.png": noise(seed=101), "day2/labels/other.txt": CAT},
        {"valid/labels/p16.txt": ""},
        {"valid.zip": b"PK"},
        {"val.json": '{"annotations": [{"bbox": [1, 2, 3, 4]}]}'},
    ],
)
def test_the_labels_of_a_split_that_seems_absent_are_not_passed_over(data, tmp_path, more):
    with pytest.raises(lyd.DataError, match=f"(?s)`val` is left out.*{Path(min(more)).name} is not read"):
        lyd.update(data, weekly_export(tmp_path / "new", **more))


def test_the_labels_of_an_absent_test_split_are_not_passed_over(data, tmp_path):
    more = {"valid/images/v.png": noise(seed=101), "valid/labels/v.txt": CAT, "test/labels/p3.txt": CAT}
    with pytest.raises(lyd.DataError, match="`test` is left out.*p3.txt is not read"):
        lyd.update(data, weekly_export(tmp_path / "new", **more))


def test_a_labelled_folder_that_the_yaml_does_not_name_is_listed(data, tmp_path):
    write(data.parent, {"images/extra/other.png": noise(seed=101), "labels/extra/other.txt": CAT})
    (entry,) = lyd.clean(data, tmp_path / "cleaned").left
    assert entry.file.endswith("extra") and "in no split" in entry.cause
