"""The shared cases: tiny datasets with one quirk each, and the right answer beside them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from torchvision.transforms import v2

import libreyolo_data as lyd

from ..helpers import shared_files

CASES = [case for case in shared_files("cases") if case.values[0].is_dir()]


def read_all(root, expected):
    dataset = lyd.load(root / expected["open"], expected["task"], expected["split"])
    return dataset, {Path(name).name: dataset[i] for i, name in enumerate(dataset.files)}


def assert_pixels(image, pixels):
    for x, y, *rgb in pixels:
        assert image[:, y, x].tolist() == pytest.approx(rgb, abs=8)


def assert_objects(target, want, dataset, image):
    points = target["boxes"].numpy().reshape(-1, target["boxes"].shape[1] // 2, 2)
    found = np.column_stack([target["labels"], points.min(axis=1), points.max(axis=1)])
    assert len(found) == len(want["boxes"])
    unused = list(range(len(found)))
    for number, box in enumerate(want["boxes"]):
        row = min(unused, key=lambda row: np.abs(found[row] - box).max())
        unused.remove(row)
        assert found[row] == pytest.approx(box, abs=0.05)
        if "corners" in want:
            assert np.array(sorted(points[row].round(2).tolist())) == pytest.approx(
                np.array(sorted(want["corners"][number])), abs=0.05
            )
        for side, value in (("inside", 1), ("outside", 0)) if "instances" in want else ():
            assert all(target["masks"][row, y, x] == value for x, y in want["instances"][number][side])
        if "keypoints" in want:
            flipped = lyd.transforms.keeping_targets(v2.RandomHorizontalFlip(1), dataset)(image, target)[1]
            for key, source in (("keypoints", target), ("keypoints_flipped", flipped)):
                given = np.column_stack([source["keypoints"][row], source["visibility"][row]])
                assert given == pytest.approx(np.array(want[key][number]), abs=0.05)


@pytest.mark.parametrize("case", CASES)
def test_case_gives_its_expected_result(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    root = shutil.copytree(case, tmp_path / "case", copy_function=shutil.copyfile)
    for name, older in expected.get("earlier", {}).items():
        shutil.copyfile(root / older, root / name)
        read_all(root, expected)
        shutil.copyfile(case / name, root / name)

    if "error" in expected:
        with pytest.raises(lyd.DataError) as caught:
            read_all(root, expected)
        message = str(caught.value).replace(str(root), "")
        for mention in expected["error"]["mentions"]:
            assert re.search(rf"(?<!\d){re.escape(mention)}(?!\d)", message)
        return
    dataset, samples = read_all(root, expected)
    assert len(dataset) == len(samples) and samples.keys() == expected["images"].keys()
    assert dataset.names == expected.get("names", dataset.names)
    for name, want in expected["images"].items():
        image, target = samples[name]
        assert list(image.shape) == [3, *want["size"][::-1]]
        assert_pixels(image, want.get("pixels", []))
        if isinstance(target, dict) and "boxes" in target:
            assert_objects(target, want, dataset, image)
        elif "class" in want:
            assert target == want["class"]
        elif "target_pixels" in want:
            assert_pixels(target, want["target_pixels"])
        else:
            values, counts = np.unique(
                target["map"].round(decimals=3) if "depth_counts" in want else target, return_counts=True
            )
            assert dict(zip(map("{:g}".format, values), counts)) == want.get(
                "depth_counts", want.get("mask_counts")
            )
