"""The shared cases: tiny datasets with one quirk each, and the right answer beside them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import libreyolo_data as lyd

from .helpers import shared_files

CASES = [case for case in shared_files("cases") if case.values[0].is_dir()]


def read_all(root, expected):
    dataset = lyd.load(root / expected["open"], expected["task"], expected["split"])
    return dataset, {Path(name).name: dataset[i] for i, name in enumerate(dataset.files)}


def assert_pixels(image, pixels):
    for x, y, *rgb in pixels:
        assert image[:, y, x].tolist() == pytest.approx(rgb, abs=8)


def assert_objects(target, want):
    found = np.column_stack([target["labels"], target["boxes"]])
    assert len(found) == len(want["boxes"])
    unused = list(range(len(found)))
    for box in want["boxes"]:
        row = min(unused, key=lambda row: np.abs(found[row] - box).max())
        unused.remove(row)
        assert found[row] == pytest.approx(box, abs=0.05)


@pytest.mark.parametrize("case", CASES)
def test_case_gives_its_expected_result(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    if expected["task"] != "detect" or (case / "annotations").exists():
        pytest.skip("not detection from text labels")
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
        assert_objects(target, want)
