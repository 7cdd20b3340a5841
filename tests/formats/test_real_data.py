"""Published datasets open unedited, with their published counts."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import libreyolo_data as lyd

from ..helpers import flat, needs_symlinks, shared, slashed, write


@pytest.mark.parametrize(
    ("source", "task", "split", "images", "objects"),
    [
        ("coco128", "detect", "train", 128, 929),
        ("coco8/coco8.yaml", "detect", "train", 4, 13),
        ("coco8", "detect", "val", 4, 17),
        ("coco8-seg", "detect", "val", 4, 17),
        ("coco8-pose", "detect", "val", 4, 14),
        ("coco8-seg", "segment", "train", 4, 13),
        ("coco8-seg", None, "val", 4, 17),
        ("coco8-pose", "pose", "train", 4, 7),
        ("coco8-pose", None, "val", 4, 14),
        ("dota8", "obb", "train", 4, 125),
        ("dota8", "obb", "val", 4, 8),
        ("coco-tiny", "detect", None, 50, 465),
        ("coco-tiny", "pose", "train", 50, 96),
        ("coco-tiny/annotations/instances_train2017.json", "segment", "val", 50, 465),
        ("coco-panoptic/panoptic_coco_detection_format.json", "segment", None, 2, 47),
        ("roboflow-chess-coco", None, "val", 2, 22),
        ("roboflow-chess-coco/test/_annotations.coco.json", None, None, 1, 1),
        ("cvat-yolo", None, None, 16, 37),
        ("cvat-yolo/obj.data", None, "train", 16, 37),
        ("voc2012", "detect", None, 2, 3),
        ("voc2012", "segment", None, 1, 2),
        ("tfrecord-raccoon", None, "test", 40, 44),
        ("tfrecord-raccoon/data/test.record", None, None, 40, 44),
        ("tfrecord-coco-masks", "segment", None, 6, 47),
        ("tfds-coco", None, None, 6, 47),
        ("large-photos", None, "train", 2, 8),
        ("roboflow-chess", "detect", "train", 24, 174),
        ("roboflow-chess/data.yaml", "detect", "valid", 8, 49),
        ("roboflow-chess/data.yaml", "detect", "test", 6, 62),
    ],
)
def test_counts(source, task, split, images, objects):
    dataset = lyd.load(shared("data", source), task, split)
    assert len(dataset) == images
    assert sum(len(target["labels"]) for _, target in dataset) == objects
    assert sum(len(batch.labels) for batch in lyd.Loader(dataset, 16, 96, augment=False)) == objects


def test_coco128_reports_its_two_orphan_labels():
    with pytest.warns(lyd.DataWarning, match="label files with no image: 2"):
        dataset = lyd.load(shared("data", "coco128"))
    assert [problem.file[-7:] for problem in dataset.problems] == ["656.txt", "659.txt"]


def test_default_recipe_has_the_known_density_and_padding():
    loader = lyd.Loader(
        lyd.load(shared("data", "coco128")), 16, 640, augment=lyd.Augment(colour=0, pad=1), dtype=torch.uint8
    )
    counts = [
        (len(b.labels) / 16, (b.images[..., ::8, ::8] == 1).all(1).float().mean())
        for _ in range(8)
        for b in loader
    ]
    objects, padding = torch.tensor(counts).mean(0).tolist()
    assert objects == pytest.approx(13.4, rel=0.07)
    assert padding == pytest.approx(0.14, abs=0.02)


def published(tmp_path, name, split="train", options=None, **keys):
    """Open a shared dataset where it lies, through a YAML with these keys."""
    write(tmp_path, {"d.yaml": {"path": str(shared("data", name)), **keys}})
    return lyd.load(tmp_path / "d.yaml", split=split, **options or {})


@needs_symlinks
def test_coco128_seg(tmp_path):
    (tmp_path / "images").symlink_to(shared("data", "coco128", "images"))
    (tmp_path / "labels").symlink_to(shared("data", "coco128-seg", "labels"))
    batches = list(lyd.Loader(lyd.load(tmp_path), 16, 160, augment=False))
    assert sum(int(batch.masks.flatten(1).any(1).sum()) for batch in batches) == 929


def test_ade20k(tmp_path):
    dataset = published(
        tmp_path, "ade20k", train="images", masks_dir="annotations", nc=150, reduce_zero_label=True
    )
    raw = np.array(Image.open(shared("data", "ade20k", "annotations", "ADE_val_00000001.png")))
    assert len(list(dataset)) == 3 and np.array_equal(dataset[0][1], raw - np.uint8(1))


@pytest.mark.parametrize(("split", "count"), [("train", 3), ("val", 2)])
def test_camvid(tmp_path, split, count):
    folders = {"train": "trainannot", "val": "valannot"}
    dataset = published(
        tmp_path, "camvid", split, train="train", val="val", masks_dir=folders, nc=11, ignore_index=11
    )
    assert len(dataset) == count and dataset[0][1].unique()[-2:].tolist() in ([9, 255], [10, 255])


@pytest.mark.parametrize(("crowds", "count"), [(True, 50), (False, 47)])
def test_coco_panoptic(tmp_path, crowds, count):
    keys = {
        "train": "input_images",
        "annotations": {"train": "panoptic_examples.json"},
        "panoptic_dir": "panoptic_examples",
    }
    dataset = published(tmp_path, "coco-panoptic", options={"crowds": crowds}, **keys)
    targets = [target for _, target in dataset]
    assert (len(targets), len(dataset.names), sum(len(t["labels"]) for t in targets)) == (2, 133, count)
    assert all(set(t["segments"].unique().tolist()) - {0} == set(t["segment_ids"].tolist()) for t in targets)
    assert (targets[0]["segments"] == 3937500).sum() == 3528 and targets[0]["is_thing"][0]


@pytest.mark.parametrize(
    ("source", "split"), [("imagenet10", "train"), ("imagenet10", "val"), ("imagenet10/val", "val")]
)
def test_imagenet10(source, split):
    dataset = lyd.load(shared("data", source), split=split)
    assert [label for _, label in dataset] == list(range(10)) and dataset.names[0] == "cock"


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_set5(tmp_path, scale):
    dataset = published(
        tmp_path,
        "set5",
        train=f"LR_bicubic/X{scale}",
        target_dir="HR",
        image_stem_suffix=f"x{scale}",
        scale=scale,
    )
    assert [
        (large.shape[1] / small.shape[1], large.shape[2] / small.shape[2]) for small, large in dataset
    ] == [(scale, scale)] * 5
    assert scale != 3 or len(dataset.problems) == 4
    assert scale not in (2, 4) or not dataset.problems


def test_7scenes(tmp_path):
    keys = {
        "depths_dir": ".",
        "image_stem_suffix": ".color",
        "depth_stem_suffix": ".depth",
        "depth_scale": 1000,
    }
    targets = [target for _, target in published(tmp_path, "depth-7scenes", train="*.color.jpg", **keys)]
    assert len(targets) == 5 and all(0.5 < t["map"][0][t["valid"]].median() < 4 for t in targets)


def test_diligent(tmp_path):
    root = shutil.copytree(
        shared("data", "normals-diligent"), tmp_path / "set", copy_function=shutil.copyfile
    )
    for folder in root.iterdir():
        folder.chmod(0o755)
        write(folder, {"photo.png": flat(90, 612, 512)})
    keys = {
        "path": str(root),
        "train": "*/photo.png",
        "image_stem_suffix": "photo",
        "normals_dir": ".",
        "masks_dir": ".",
    }
    keys |= {"normal_stem_suffix": "normal_map", "mask_stem_suffix": "mask"}
    write(tmp_path, {"wrong.yaml": keys, "right.yaml": keys | {"normals_frame": "opengl"}})
    with pytest.raises(lyd.LabelError, match="normals_frame: opengl"):
        lyd.load(tmp_path / "wrong.yaml")
    targets = [target for _, target in lyd.load(tmp_path / "right.yaml")]
    assert len(targets) == 3
    assert np.array_equal(targets[0]["valid"], np.array(Image.open(root / "bear/mask.png").convert("L")) > 0)
    top = targets[0]["valid"].any(1).nonzero()[0, 0] + 2
    assert targets[0]["map"][1, top].sum() < 0  # the top of an object faces up, which is -y


def test_bccd():
    splits = [lyd.load(shared("data", "voc-bccd"), split=split) for split in ("train", "val", "test")]
    labels = torch.cat([target["labels"] for dataset in splits for _, target in dataset])
    assert list(map(len, splits)) == [16, 8, 8]
    assert dict(zip(splits[2].names, labels.bincount().tolist())) == {"Platelets": 38, "RBC": 517, "WBC": 34}


def test_class_masks_in_voc_and_in_records():
    voc = lyd.load(shared("data", "voc2012"), "semantic")
    assert [voc.names[value] for value in voc[0][1].unique()[:-1]] == ["background", "chair", "dog"]
    deeplab = lyd.load(shared("data", "tfrecord-deeplab-voc"))
    assert (deeplab.task, len(list(deeplab))) == ("semantic", 3)


def test_sets_with_a_real_defect_name_it():
    with pytest.raises(lyd.LabelError, match=r"train.txt:\d+: .*air7.jpg does not exist"):
        lyd.load(shared("data", "darknet-yolo-mark"))
    marked = lyd.load(shared("data", "darknet-yolo-mark"), on_error="skip")
    assert (len(marked), sum(len(target["labels"]) for _, target in marked), len(marked.names)) == (10, 35, 2)
    with pytest.raises(lyd.LabelError, match="empty `image/encoded`"):
        lyd.load(shared("data", "tfrecord-cvat"))
    keys = {
        "train": shared("data", "tfrecord-cvat", "default.tfrecord"),
        "image_dir": shared("data", "cvat-yolo", "obj_train_data"),
    }
    records = lyd.load(keys, on_error="skip")
    assert (len(records), sum(len(target["labels"]) for _, target in records), len(records.names)) == (
        16,
        37,
        20,
    )


def test_raccoon_boxes_are_those_of_its_csv():
    rows = list(
        csv.DictReader(shared("data", "tfrecord-raccoon", "data", "test_labels.csv").read_text().splitlines())
    )
    dataset = lyd.load(shared("data", "tfrecord-raccoon"))
    for name, (_, target) in zip(dataset.files, dataset):
        boxes = [
            [float(row[side]) for side in ("xmin", "ymin", "xmax", "ymax")]
            for row in rows
            if slashed(name).endswith("/" + row["filename"])
        ]
        assert target["boxes"].numpy() == pytest.approx(np.array(boxes), abs=0.01)
    assert dataset.names == ["raccoon"]


def test_both_record_schemas_agree_with_the_json_they_came_from():
    coco = lyd.load(shared("data", "coco-tiny"), "detect", crowds=True)
    truth = {name[-16:]: row for row, name in enumerate(coco.files)}
    for name in ("tfrecord-coco-masks", "tfds-coco"):
        records = lyd.load(shared("data", name), "detect", crowds=True)
        assert records.names == coco.names
        for file, (_, target) in zip(records.files, records):
            expected = coco[truth[file[-16:]]][1]
            assert torch.equal(target["labels"], expected["labels"]) and torch.allclose(
                target["boxes"], expected["boxes"], atol=0.01
            )


def test_coco128_json_agrees_with_the_text_labels_and_with_pycocotools():
    path, images = (
        shared("data", "coco128-json", "annotations", "instances_train2017.json"),
        shared("data", "coco128", "images", "train2017"),
    )
    from_json = lyd.load({"train": images, "annotations": {"train": path}}, "segment", crowds=True)
    text, coco = lyd.load(shared("data", "coco128")), COCO(path)
    for name, image_id, (_, target) in zip(from_json.files, from_json.index.ids.tolist(), from_json):
        annotations = coco.imgToAnns[image_id]
        assert all(
            np.array_equal(mask, coco.annToMask(each))
            for mask, each in zip(target["masks"], annotations, strict=True)
        )
        plain = [not each["iscrowd"] for each in annotations]
        expected = text[text.files.index(name)][1]
        assert target["labels"][plain].tolist() == expected["labels"].tolist()
        assert torch.allclose(target["boxes"][plain], expected["boxes"], atol=0.01, rtol=0)
