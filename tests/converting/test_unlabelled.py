"""Where unlabelled regions come from, how they are scored, and that the tools keep them."""

import json

import numpy as np
import pytest
import yaml

import libreyolo_data as lyd
from libreyolo_data.cli import main

from ..helpers import box_row, flat, noise, write, yolo

OBJECT = box_row(0, (40, 30, 60, 44), 64, 48)
REGION = box_row(1, (0, 0, 32, 24), 64, 48)
IN_REGION, OUTSIDE = [10, 10], [10, 40]


def unlabelled(dataset, point=OUTSIDE):
    """Return, for each image, the classes that are unlabelled at a point."""
    (batch,) = lyd.Loader(dataset, len(dataset), (48, 64), augment=False, shuffle=False, workers=0)
    return [set(np.array(dataset.names)[~known[0].numpy()]) for known in batch.labelled_at([point])]


def source(root, *names, count=2, text=OBJECT, **keys):
    images = [noise(seed=[ord(names[0][0]), number]) for number in range(count)]
    return yolo(root / names[0], [text] * count, images, names=list(names), val=None, **keys)


def test_merging_says_what_it_takes_to_be_unlabelled(tmp_path, capsys):
    cars, people = lyd.load(source(tmp_path, "car")), lyd.load(source(tmp_path, "person"))
    assert unlabelled(cars + people) == [{"person"}] * 2 + [{"car"}] * 2
    printed = capsys.readouterr().out
    assert f"{cars.source}: person" in printed and "complete=True" in printed
    assert unlabelled(lyd.merge(cars, people, complete=True)) == [set()] * 4
    assert not capsys.readouterr().out


def test_regions_follow_their_classes(tmp_path):
    cars, vans, both = (
        lyd.load(source(tmp_path, *names, count=1)) for names in (["car"], ["van"], ["bus", "car", "van"])
    )
    three = lyd.merge(cars, vans) + both
    assert unlabelled(three) == [{"van", "bus"}, {"car", "bus"}, set()]
    assert unlabelled(three.remap(keep=["bus", "van"], rename={"van": "lorry"})) == [
        {"lorry", "bus"},
        {"bus"},
        set(),
    ]
    assert unlabelled(three.remap(rename={"van": "car"})) == [{"car", "bus"}, {"car", "bus"}, set()]
    # Two names for one thing: fusing them must not leave a class that is never trained against.
    assert unlabelled((cars + vans).remap(rename={"van": "car"})) == [set(), set()]


def test_ignore_classes_marks_regions_and_moves_no_id(tmp_path):
    text = REGION + box_row(2, (40, 30, 60, 44), 64, 48)
    path = source(tmp_path, "car", "skip", "bus", text=text, ignore_classes="skip")
    dataset = lyd.load(path)
    assert dataset[0][1]["labels"].tolist() == [2]
    assert unlabelled(dataset, IN_REGION)[0] == {"car", "skip", "bus"} and not unlabelled(dataset)[0]
    (finding,) = lyd.doctor.diagnose(path, only=["balance.class_zero_instances"]).warnings
    assert "car" in finding.message and "skip" not in finding.message


@pytest.mark.parametrize(
    "place", ["day", "images/train/day", "./images/train/Day/", "images\\train\\day", "a_*", "d*/*.png"]
)
def test_the_yaml_names_a_folder_or_pattern(tmp_path, place):
    files = {
        "data.yaml": {"train": "images/train", "names": ["car", "person"], "unlabelled": {place: ["person"]}}
    }
    for name in ("day/a_1", "today/b_1"):
        files |= {f"images/train/{name}.png": flat(), f"labels/train/{name}.txt": OBJECT}
    assert unlabelled(lyd.load(write(tmp_path / "day", files))) == [{"person"}, set()]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unlabelled": {"nowhere": ["car"]}}, "fits no image"),
        ({"unlabelled": {"train": ["cat"]}}, "`unlabelled`: There is no class 'cat'"),
        ({"unlabelled": ["car"]}, "`unlabelled` has a value"),
        ({"unlabeled": {"train": ["car"]}}, "unlabelled"),
        ({"ignore_classes": ["cat"]}, "`ignore_classes`: There is no class 'cat'"),
        ({"unlabelled_regions": "gone.json"}, "is missing"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, keys, message):
    with pytest.raises(lyd.ConfigError, match=message):
        lyd.load(source(tmp_path, "car", **keys))


def test_semantic_background_is_ignored_where_it_may_hide_a_class(tmp_path, capsys):
    mask = np.zeros((48, 64), np.uint8)
    mask[:10] = 1

    def masks(*names):
        keys = {"train": "images", "masks_dir": "masks", "names": ["background", *names]}
        files = {"data.yaml": keys, "images/a.png": flat(), "masks/a.png": mask}
        return lyd.load(write(tmp_path / "-".join(names), files), "semantic")

    def values(dataset):
        return [np.unique(dataset[row][1]).tolist() for row in range(len(dataset))]

    assert values(masks("road") + masks("sky", "road")) == [[1, 255], [0, 2]]
    assert "background may hide" in capsys.readouterr().out
    assert values(lyd.merge(masks("road"), masks("sky"), complete=True)) == [[0, 1], [0, 2]]


@pytest.mark.parametrize("tile", [None, 40])
def test_a_prediction_in_a_region_is_not_wrong(tmp_path, tile):
    cars = lyd.load(source(tmp_path, "car", "skip", count=1, text=OBJECT + REGION, ignore_classes=["skip"]))
    people = lyd.load(source(tmp_path, "person", count=1))

    def score(dataset, box, label):
        """Score the true boxes, and in the first image one more that is the most confident."""
        dataset = dataset.tiled(tile) if tile else dataset
        evaluator = lyd.Evaluator(dataset)
        for batch in lyd.Loader(dataset, 1, tile or (48, 64), augment=False, shuffle=False, workers=0):
            found = {
                "boxes": batch.boxes.tolist(),
                "labels": batch.labels.tolist(),
                "scores": [0.5] * batch.counts[0],
            }
            if batch.indices[0] == 0:
                found = {key: [*found[key], more] for key, more in zip(found, (box, label, 0.9))}
            evaluator.add(batch, [found])
        return evaluator.compute()["mAP50"]

    both = cars + people
    assert score(both, [4, 4, 20, 20], 0) == score(both, [4, 26, 20, 36], 2) == 1
    assert score(both, [4, 20, 20, 36], 0) < 1
    assert score(lyd.merge(cars, people, complete=True), [4, 26, 20, 36], 2) < 1


def regions_by_image(path):
    found = {}
    for split in ("train", "val"):
        if split in yaml.safe_load(path.read_text()):
            dataset = lyd.load(path, split=split)
            for row, regions in enumerate(zip(unlabelled(dataset, IN_REGION), unlabelled(dataset))):
                found[dataset[row][0].numpy().tobytes()] = regions
    return found


def run(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    assert not exit.value.code


def test_split_clean_and_convert_keep_the_regions(tmp_path, capsys):
    cars = source(tmp_path, "car", "skip", count=8, text=OBJECT + REGION, ignore_classes=["skip"])
    people = source(tmp_path, "person", count=8)
    run("split", cars, people, "--out", tmp_path / "one", "--stratify")
    assert "pass --complete" in capsys.readouterr().out
    expected = regions_by_image(tmp_path / "one/data.yaml")
    assert list(expected.values()).count(({"car"},) * 2) == 8
    assert list(expected.values()).count(({"car", "skip", "person"}, {"person"})) == 8

    run("split", tmp_path / "one/data.yaml", "--out", tmp_path / "two", "--stratify")
    results = [tmp_path / "two/data.yaml", lyd.clean(tmp_path / "two/data.yaml", tmp_path / "clean").yaml]
    results += [
        lyd.convert(results[1], tmp_path / to, to).yaml for to in ("coco", "voc", "darknet", "tfrecord")
    ]
    assert all(regions_by_image(result) == expected for result in results)

    run("split", cars, people, "--out", tmp_path / "whole", "--stratify", "--complete")
    run("split", tmp_path / "whole/data.yaml", "--out", tmp_path / "again", "--stratify")
    assert not any(outside for _, outside in regions_by_image(tmp_path / "again/data.yaml").values())


def test_written_tiles_keep_their_part_of_a_region(tmp_path):
    path = source(tmp_path, "car", "skip", count=1, text=OBJECT + REGION, ignore_classes=["skip"])
    lyd.convert(path, tmp_path / "out", "yolo", tile=(48, 40), overlap=0)
    stored = json.loads((tmp_path / "out/unlabelled.json").read_text())["splits"]["train"]
    widths = {name: np.ptp(regions["polygons"][0], axis=0)[0] * 40 for name, regions in stored.items()}
    assert widths == pytest.approx({"000_0_0_40_48.png": 32, "000_24_0_64_48.png": 8}, abs=0.01)


def test_two_label_files_of_the_same_images_leave_nothing_unlabelled(tmp_path):
    images = [{"id": number, "file_name": f"{number}.png", "width": 64, "height": 48} for number in range(6)]
    write(tmp_path / "set", {image["file_name"]: noise(seed=image["id"]) for image in images})
    for name, count in (("car", 6), ("person", 5)):
        boxes = [
            {"id": at + 1, "image_id": at, "category_id": 1, "bbox": [40, 30, 9, 9]} for at in range(count)
        ]
        document = {"images": images[:count], "annotations": boxes, "categories": [{"id": 1, "name": name}]}
        write(tmp_path / "set", {f"{name}.json": document})
    run(
        "split",
        tmp_path / "set/car.json",
        tmp_path / "set/person.json",
        "--out",
        tmp_path / "out",
        "--stratify",
    )
    found = [outside for _, outside in regions_by_image(tmp_path / "out/data.yaml").values()]
    assert sorted(found) == [set()] * 5 + [{"person"}]


def test_the_doctor_points_out_a_folder_that_never_has_a_common_class(tmp_path):
    keys = {"train": "images", "names": ["car", "person"]}
    files = {"data.yaml": keys}
    for number in range(12):
        for folder, text in (("roads", OBJECT), ("streets", OBJECT + REGION), ("backgrounds", "")):
            files |= {f"images/{folder}/{number}.png": flat(), f"labels/{folder}/{number}.txt": text}
    path = write(tmp_path, files) / "data.yaml"
    (finding,) = lyd.doctor.diagnose(path, only=["balance.unlabelled_class"]).warnings
    line = finding.message.split("`")[1]
    assert line == 'unlabelled: {"images/roads": ["person"]}'
    path.write_text(f"{path.read_text()}{line}\n")
    assert not lyd.doctor.diagnose(path, only=["balance.unlabelled_class"]).warnings


def test_a_class_is_unlabelled_only_where_another_source_labels_it(tmp_path):
    cars = source(tmp_path, "car", "skip", text=OBJECT + REGION, ignore_classes=["skip"])
    plain = lyd.load(source(tmp_path / "other", "car"))
    assert (lyd.load(cars) + plain).index.unlabelled_classes is None

    both = source(tmp_path / "both", "car", "person", text=OBJECT + REGION)
    merged = lyd.load(both, classes=["car"]) + lyd.load(both)
    marks = np.unpackbits(merged.index.unlabelled_classes, axis=1, count=2)
    assert marks[0].tolist() == [0, 1] and not marks[-1].any()
