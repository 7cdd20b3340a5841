"""What the values and colours of masks mean."""

import re

import numpy as np
import pytest
import yaml

import libreyolo_data as lyd

from ..helpers import extent, flat, write

TWO = ["background", "lesion"]


def mask(*values, dtype=np.uint8):
    return np.tile(np.array(values, dtype), (4, 1))


def semantic(root, train, val=(), split="train", **keys):
    keys = {"path": root, "names": TWO, **keys}
    for name, masks in {"train": train, "val": val}.items():
        for number, values in enumerate(masks):
            image = flat(0, *values.shape[1::-1])
            write(root, {f"images/{name}/{number:03d}.png": image, f"masks/{name}/{number:03d}.png": values})
            keys[name] = f"images/{name}"
    return lyd.load(keys, "semantic", split)


def classes(dataset, row=0):
    return dataset[row][1][0].tolist()


def advice(error, key):
    return yaml.safe_load(re.search(rf"`({key}: [^`]*)`", str(error))[1])


@pytest.mark.parametrize(
    "values",
    [mask(0, 255), mask(0, 65535, dtype=np.uint16), np.dstack([mask(0, 255)] * 3)],
    ids=["8", "16", "rgb"],
)
def test_white_is_the_second_of_two_classes(tmp_path, values):
    dataset = semantic(tmp_path, [mask(0, 0), values])
    assert classes(dataset, 1) == [0, 1] and not dataset.problems


def test_white_is_ignored_if_any_split_has_a_1(tmp_path):
    assert classes(semantic(tmp_path, [mask(0, 1)], [mask(0, 255)], "val")) == [0, 255]


def test_rare_foreground_is_found_past_the_sample(tmp_path):
    masks = [mask(0, 0)] * 120
    masks[77] = mask(0, 255)
    assert classes(semantic(tmp_path, masks), 77) == [0, 1]


def test_a_1_that_the_sample_missed_raises_with_advice_that_works(tmp_path):
    masks = [mask(0, 255)] * 120
    masks[77] = mask(0, 1)
    with pytest.raises(lyd.LabelError, match="077.png") as caught:
        semantic(tmp_path, masks)[77]
    for key, white in [("ignore_index", 255), ("label_mapping", 1)]:
        dataset = semantic(tmp_path, masks, **advice(caught.value, key))
        assert (classes(dataset), classes(dataset, 77)) == ([0, white], [0, 1])


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"names": ["lesion"]}, "names"),
        ({"names": [*TWO, "scar"]}, "label_mapping"),
        ({"ignore_index": 255}, "label_mapping"),
    ],
)
def test_masks_whose_foreground_would_all_be_ignored_do_not_open(tmp_path, keys, key):
    with pytest.raises(lyd.ConfigError, match=r"\[0, 255\]") as caught:
        semantic(tmp_path, [mask(0, 255)], **keys)
    assert classes(
        semantic(tmp_path, [mask(0, 255)], **keys | {"names": TWO} | advice(caught.value, key))
    ) == [0, 1]


@pytest.mark.parametrize("keys", [{"ignore_index": 2}, {"label_mapping": {0: 0, 1: 1}}])
def test_a_named_class_that_no_value_stands_for_does_not_open(tmp_path, keys):
    names = [*TWO, "scar"]
    with pytest.raises(lyd.ConfigError, match="'scar' can never appear"):
        semantic(tmp_path, [mask(0, 1, 2)], names=names, **keys)
    dataset = semantic(tmp_path, [mask(0, 1, 2)], names=names, label_mapping={0: 0, 1: 1, 2: 2})
    assert classes(dataset) == [0, 1, 2]


def test_a_class_that_is_there_to_be_ignored_may_be(tmp_path):
    dataset = semantic(tmp_path, [mask(0, 1)], names=["unlabeled", "road"], ignore_index=0)
    assert classes(dataset) == [255, 1]


def test_another_tools_labelmap_raises_no_alarm(tmp_path):
    dataset = semantic(write(tmp_path, {"labelmap.txt": "0: background\n1: lesion"}), [mask(0, 1)])
    assert classes(dataset) == [0, 1] and not dataset.problems


def test_a_stray_line_among_colours_is_no_class(tmp_path):
    with pytest.raises(lyd.ConfigError, match="labelmap.txt:1"):
        semantic(write(tmp_path, {"labelmap.txt": "My labels\nbackground:0,0,0::"}), [mask(0, 1)])


def test_the_doctor_names_classes_with_no_pixel(tmp_path):
    dataset = semantic(tmp_path, [np.tile(mask(0, 1), (8, 16))], names=[*TWO, "scar"])
    (finding,) = lyd.doctor.diagnose(dataset, only=["balance", "masks"]).findings
    assert finding.message == "Classes with no pixel: scar."


def voc_colour(value):
    return [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128)][value]


@pytest.mark.parametrize("tool", ["cvat", "labelme"])
@pytest.mark.parametrize("seed", range(5))
def test_masks_without_xml_give_the_objects_that_were_painted(tmp_path, tool, seed):
    rng = np.random.default_rng(seed)
    names = ["background", "zebra", "cone", "crate"]
    labels = rng.integers(1, 4, 4)
    instances = np.zeros((48, 64), np.uint8)
    for value in range(1, 5):
        top, height, width = rng.integers(1, 15, 3)
        instances[top : top + height, 16 * value - 16 : 16 * value - 16 + width] = value
    painted = np.append(0, labels).astype(np.uint8)[instances]
    if tool == "cvat":
        colours = rng.integers(0, 256, (4, 3), np.uint8)
        lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(names, colours)]
        files = {"labelmap.txt": "\ufeff# label:color_rgb:parts:actions\r\n" + "\r\n".join(lines)}
        files["SegmentationClass/a.png"] = colours[painted]
        files["SegmentationObject/a.png"] = np.uint8([voc_colour(value) for value in range(5)])[instances]
    else:
        files = {"class_names.txt": "\n".join(names), "SegmentationClass/a.png": painted}
        files["SegmentationObject/a.png"] = instances
    write(tmp_path, files | {"JPEGImages/a.png": flat()})

    assert np.array_equal(lyd.load(tmp_path, "semantic")[0][1], painted)
    for task in ("detect", "segment"):
        dataset = lyd.load(tmp_path, task)
        target = dataset[0][1]
        assert dataset.names == names[1:] and target["labels"].tolist() == (labels - 1).tolist()
        assert target["boxes"].round().tolist() == [
            extent(instances == value).tolist() for value in range(1, 5)
        ]
    assert np.array_equal(target["masks"], instances == np.arange(1, 5)[:, None, None])


def test_a_colour_of_no_class_raises_until_it_is_listed(tmp_path):
    values = np.uint8([[[0, 0, 0], [9, 8, 7]]])
    write(tmp_path, {"JPEGImages/a.png": flat(0, 2, 1), "SegmentationClass/a.png": values})
    with pytest.raises(lyd.LabelError, match=r"\(9, 8, 7\).*labelmap.txt"):
        lyd.load(tmp_path)
    assert classes(lyd.load(write(tmp_path, {"labelmap.txt": "cone:9,8,7\nground:0,0,0"}))) == [1, 0]


def test_the_order_of_unlisted_classes_is_checked_against_the_xml(tmp_path):
    box = "<bndbox><xmin>2</xmin><ymin>1</ymin><xmax>2</xmax><ymax>4</ymax></bndbox>"
    for value, name in enumerate(["rust", "crack"], 1):
        text = f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        write(tmp_path, {f"JPEGImages/{name}.png": flat(0, 2, 4), f"Annotations/{name}.xml": text})
        write(tmp_path, {f"SegmentationClass/{name}.png": mask(0, value)})
    with pytest.raises(lyd.ConfigError, match="class_names.txt"):
        lyd.load(tmp_path, "semantic")
    dataset = lyd.load(write(tmp_path, {"class_names.txt": "background\nrust\ncrack"}), "semantic")
    assert dataset.names[classes(dataset)[1]] == "crack"
