"""Roboflow's CSVs, RetinaNet, Open Images, Create ML and KITTI."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.formats.exports import tables

from ..helpers import encode, flat, path_pattern, shared, slashed, write

pytestmark = pytest.mark.filterwarnings("ignore::libreyolo_data.DataWarning")

IMAGE = encode(flat())  # 64 x 48
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
OPEN_IMAGES = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
KITTI = "{} 0.00 0 -1.5 {} -1 -1 -1 -1000 -1000 -1000 -10"
EXPECTED = {"a.png": [("dog", [8, 6, 24, 18])], "b.png": [("cat", [16, 12, 48, 36])]}


def centred(image, *boxes, label="dog"):
    keys = ("x", "y", "width", "height")
    annotations = [{"label": label, "coordinates": dict(zip(keys, box))} for box in boxes]
    return {"image": image, "annotations": annotations}


LABELS = {
    "roboflow_csv": {
        "train/_annotations.csv": HEADER + "a.png,64,48,dog,8,6,24,18\nb.png,64,48,cat,16,12,48,36\n"
    },
    "retinanet": {"train/boxes.csv": "a.png,8,6,24,18,dog\n/home/me/b.png,16,12,48,36,cat\n"},
    "open_images": {
        "train/boxes.csv": OPEN_IMAGES + "a,/m/1,1,.125,.375,.125,.375,0\nb,/m/2,1,.25,.75,.25,.75,0\n",
        "train/class-descriptions-boxable.csv": "/m/1,dog\n/m/2,cat\n/m/3,eel\n",
    },
    "createml": {
        "train/boxes.json": json.dumps(
            [centred("a.png", (16, 12, 16, 12)), centred("b.png", (32, 24, 32, 24), label="cat")]
        )
    },
    "kitti": {
        "train/label_2/a.txt": KITTI.format("dog", "8 6 24 18"),
        "train/label_2/b.txt": KITTI.format("cat", "16 12 48 36") + " 0.9",
    },
}


def dataset_of(root, files, folder="train", images=("a.png", "b.png")):
    return write(root, {**{f"{folder}/{name}": IMAGE for name in images}, **files})


def sample_of(root, format):
    return dataset_of(root, LABELS[format], "train/image_2" if format == "kitti" else "train")


def contents(dataset):
    found = {}
    for row, file in enumerate(dataset.files):
        target = dataset[row][1]
        names = [dataset.names[label] for label in target["labels"]]
        boxes = np.asarray(target["boxes"], float).round(2).tolist()
        found[slashed(file).rpartition("/")[2]] = list(zip(names, boxes))
    return found


def kinds(dataset):
    return [problem.kind for problem in dataset.problems]


@pytest.mark.parametrize("format", LABELS)
def test_a_format_opens_from_its_folder_a_yaml_and_a_zip(tmp_path, format):
    root = sample_of(tmp_path / "set", format)
    archive = shutil.make_archive(tmp_path / "packed", "zip", root)
    entry = "train/image_2" if format == "kitti" else "train"
    write(tmp_path, {"data.yaml": {"path": str(root), "format": format, "train": entry}})
    for source in (root, root / "train", tmp_path / "data.yaml", archive):
        dataset = lyd.load(source)
        assert contents(dataset) == EXPECTED and not dataset.problems


@pytest.mark.parametrize("format", LABELS)
def test_a_format_opens_from_its_label_file(tmp_path, format):
    dataset = lyd.load(sample_of(tmp_path, format) / next(iter(LABELS[format])))
    assert contents(dataset)["a.png"] == EXPECTED["a.png"] and not dataset.problems


@pytest.mark.parametrize("format", LABELS)
def test_a_format_is_batched_converted_and_checked(tmp_path, format):
    root = sample_of(tmp_path / "set", format)
    assert len(list(lyd.Loader(lyd.load(root), batch_size=2, imgsz=64, workers=0))) == 1
    lyd.convert(root, tmp_path / "out", "coco")
    assert contents(lyd.load(tmp_path / "out")) == EXPECTED
    findings = lyd.doctor.diagnose(root).findings
    assert not [each for each in findings if each.check_id.startswith(("files.", "labels."))]


@pytest.mark.parametrize("seed", range(12))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = [HEADER.strip().split(","), ["a.png", "64", "48", "dog, big", "8.5", "6", "24.25", "18"]]
    if rng.random() < 0.5:
        rows = [[name.upper() for name in rows[0]], [*rows[1][:4], "8,5", "6", "24,25", "18"]]
    order = rng.permutation(8)
    text = io.StringIO()
    ending = ["\n", "\r\n", "\r"][seed % 3]
    writer = csv.writer(text, delimiter=",;\t"[seed // 4], quoting=seed % 2, lineterminator=ending)
    for row in rows:
        writer.writerows([[row[at] for at in order], [""] * rng.integers(9)])
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    dataset = lyd.load(dataset_of(tmp_path, {"train/x.csv": content}, images=["a.png"]))
    assert contents(dataset) == {"a.png": [("dog, big", [8.5, 6, 24.25, 18])]}


def test_unlisted_images_are_backgrounds_only_in_roboflows_export(tmp_path):
    table = HEADER + "\na.png,64,48,dog,8,6,24,18\n"
    roboflow = lyd.load(dataset_of(tmp_path / "r", {"train/_annotations.csv": table}))
    assert contents(roboflow) == {"a.png": EXPECTED["a.png"], "b.png": []}
    other = lyd.load(dataset_of(tmp_path / "o", {"train/boxes.csv": table}))
    assert list(contents(other)) == ["a.png"] and kinds(other) == ["files.unused_images"]


def test_a_missing_image_is_not_replaced_by_another_splits(tmp_path):
    files = {**LABELS["roboflow_csv"], "valid/b.png": IMAGE, "valid/_annotations.csv": HEADER}
    dataset_of(tmp_path, files, images=["a.png", "renamed.png"])
    with pytest.raises(lyd.LabelError, match=r"_annotations.csv:3: the image 'b.png'"):
        lyd.load(tmp_path)
    assert list(contents(lyd.load(tmp_path, on_error="skip"))) == ["a.png"]


def test_retinanet_splits_share_a_folder_and_a_list_of_classes(tmp_path):
    files = {
        "train.csv": "images/a.png,8,6,24,18,dog\nimages/c.png,,,,,\n",
        "val.csv": "images/b.png,16,12,48,36,cat\n",
        "classes.csv": "cat,2\ndog,0\neel,1\n",
    }
    dataset = lyd.load(dataset_of(tmp_path, files, "images", ["a.png", "b.png", "c.png"]))
    assert dataset.names == ["dog", "eel", "cat"] and not dataset.problems
    assert contents(dataset) == {"a.png": EXPECTED["a.png"], "c.png": []}


def test_a_yamls_folders_choose_among_the_images_of_one_table(tmp_path):
    keys = {"format": "retinanet", "train": "one", "val": "two", "annotations": "all.csv"}
    table = LABELS["retinanet"]["train/boxes.csv"]
    write(tmp_path, {"one/a.png": IMAGE, "two/b.png": IMAGE, "all.csv": table, "data.yaml": keys})
    assert contents(lyd.load(tmp_path, split="val")) == {"b.png": EXPECTED["b.png"]}


@pytest.mark.parametrize(
    ("format", "name", "text", "box"),
    [
        ("retinanet", "x.csv", "a.png,30,20,10,8,dog", [30, 20, 40, 28]),
        ("roboflow_csv", "x.csv", "image,label,x,y,w,h\na.png,dog,8,6,16,12", [8, 6, 24, 18]),
        ("createml", "x.json", json.dumps([centred("a.png", *[(2, 3, 30, 20)] * 5)]), [2, 3, 32, 23]),
    ],
)
def test_doubtful_boxes_are_asked_about(tmp_path, format, name, text, box):
    dataset_of(tmp_path, {f"train/{name}": text})
    with pytest.raises(lyd.ConfigError, match="box_format"):
        lyd.load(tmp_path)
    write(tmp_path, {"data.yaml": {"format": format, "train": "train", "box_format": "xywh"}})
    assert contents(lyd.load(tmp_path))["a.png"][0] == ("dog", box)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.png,64,48,dog,8,6,nan,18", r"x.csv:2: expected 8 cells"),
        (HEADER + "a.png,64,48,dog,8,5,6,24,18", r"x.csv:2: expected 8 cells"),
        (HEADER + "a.png,64,48,dog,8,6,24,18\na.png,32,24,dog,8,6,24,18", r"x.csv:3: .* another width"),
        (HEADER + 'a.png,64,48,dog,8,6,"1,024",18', r"x.csv:2: '1,024' may have a decimal comma"),
        (HEADER.strip() + ",angle\na.png,64,48,dog,8,6,24,18,30", r"x.csv:2: `angle` seems to turn"),
        ('a.png,8,6,24,18,"dog\nb.png,8,6,24,18,cat', r"x.csv:1: .* quotes are closed"),
        ("a.png,1,8,6,24,18", r"x.csv:1: the row has five numbers"),
        (OPEN_IMAGES + "a,dog,1,8,24,6,18,0", "run from 0 to 1"),
        (OPEN_IMAGES + "z,dog,1,0,1,0,1,0", "none that is"),
    ],
)
def test_a_malformed_table_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(lyd.DataError, match=message):
        lyd.load(dataset_of(tmp_path, {"train/x.csv": text}))


def test_a_damaged_table_does_not_hide_its_split(tmp_path):
    dataset_of(tmp_path, {**LABELS["roboflow_csv"], "valid/_annotations.csv": "filename,class\na.png,dog"})
    with pytest.raises(lyd.ConfigError, match=path_pattern("valid/_annotations.csv: expected a header")):
        lyd.load(tmp_path, split="val")


def test_a_table_past_the_limit_is_refused(tmp_path):
    path = sample_of(tmp_path, "roboflow_csv") / "train/_annotations.csv"
    with path.open("ab") as file:
        file.write(b"\n" * 100_000)  # Python 3.10 takes a file for no table if it begins with zeros
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(lyd.ConfigError, match="larger than 4096 MiB"):
        lyd.load(tmp_path)


def test_coordinates_below_one_are_shares(tmp_path):
    dataset_of(tmp_path, {"train/x.csv": HEADER + "a.png,64,48,dog,.125,.125,.375,.375"}, images=["a.png"])
    assert contents(lyd.load(tmp_path)) == {"a.png": EXPECTED["a.png"]}


def test_open_images_reports_what_was_not_downloaded_and_keeps_groups_as_crowds(tmp_path):
    rows = "a,dog,1,.125,.375,.125,.375,0\na,dog,1,0,1,0,1,1\n" + "".join(
        f"z{n},cat,1,0,1,0,1,0\n" for n in range(9)
    )
    dataset_of(tmp_path, {"train-annotations-bbox.csv": OPEN_IMAGES + rows}, images=["a.png"])
    dataset = lyd.load(tmp_path)
    assert contents(dataset) == {"a.png": EXPECTED["a.png"]}
    assert "lists 9 images that are not in" in dataset.problems[0].cause
    assert len(contents(lyd.load(tmp_path, crowds=True))["a.png"]) == 2


def test_createml_opens_with_apples_keys_and_with_a_file_for_each_image(tmp_path):
    box = {"label": "dog", "coordinates": {"x": 16, "y": 12, "width": 16, "height": 12}}
    files = {
        f"train/{n}.json": json.dumps([{"imageFilename": f"{n}.png", "annotation": [box]}]) for n in range(60)
    }
    dataset = lyd.load(dataset_of(tmp_path, files, images=[f"{n}.png" for n in range(60)]))
    assert list(contents(dataset).values()) == [EXPECTED["a.png"]] * 60 and not dataset.problems


def test_kitti_keeps_dontcare_regions_and_reports_boxes_in_space(tmp_path):
    lines = [
        "Traffic light 0 0 -1.5 8 6 24 18 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
        KITTI.format("DontCare", "1 1 5 5"),
    ]
    dataset = lyd.load(
        dataset_of(tmp_path, {"training/label_2/a.txt": "\n".join(lines)}, "training/image_2", ["a.png"])
    )
    assert contents(dataset) == {"a.png": [("Traffic light", [8, 6, 24, 18])]}
    assert kinds(dataset) == ["labels.unread"]
    assert len(dataset.index.unlabelled_shapes.values) == 1


def test_roboflows_classes_need_one_class_for_each_image(tmp_path):
    dataset_of(tmp_path, {"train/_classes.csv": "filename, dog, cat\na.png, 0, 1\nb.png, 1, 1\n"})
    with pytest.raises(lyd.LabelError, match="'dog', 'cat'"):
        lyd.load(tmp_path)
    dataset = lyd.load(tmp_path, on_error="skip")
    assert dataset.names == ["dog", "cat"] and len(dataset) == 1 and dataset[0][1] == 1


def test_a_table_beside_yolo_labels_does_not_claim_their_folder(tmp_path):
    files = {"labels/a.txt": "0 0.5 0.5 0.5 0.5", "train_labels.csv": HEADER + "a.png,64,48,dog,8,6,24,18"}
    dataset = lyd.load(dataset_of(tmp_path, files, "images", ["a.png"]))
    assert dataset[0][1]["boxes"].tolist() == [[16, 12, 48, 36]]


@pytest.mark.parametrize(
    ("folder", "split", "images", "names"),
    [
        ("roboflow-csv", "test", 6, ["leg extension"] * 2),
        ("open-images-csv", "train", 2, ["aeroplane"] * 2 + ["person"] * 2 + ["tvmonitor"]),
        ("createml", "train", 2, ["label_0", "label_1"]),
        ("createml", "val", 1, ["label_0", "label_1"]),
        ("kitti", "train", 2, ["Truck"] + ["Van"] * 4),
    ],
)
def test_real_exports_have_their_known_counts(folder, split, images, names):
    found = contents(lyd.load(shared("data", "exports", folder), split=split))
    assert len(found) == images
    assert sorted(name for objects in found.values() for name, _ in objects) == names
