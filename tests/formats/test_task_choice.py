"""The rules by which a task is chosen where the user names none."""

import pytest

import libreyolo_data as lyd
from libreyolo_data.formats import choose_task, describe

from ..helpers import flat, write

BOX = "0 0.5 0.5 0.25 0.25\n"
TRIANGLE = "0 0.1 0.1 0.9 0.1 0.5 0.9\n"
QUAD = "0 0.1 0.1 0.9 0.2 0.8 0.9 0.2 0.8\n"
SPLITS = ["train", "val"]


def described(root, train, val, **keys):
    for split, rows in (("train", train), ("val", val)):
        write(root, {f"images/{split}/a.png": flat(), f"labels/{split}/a.txt": rows})
    return describe({"path": root, "train": "images/train", "val": "images/val", "names": ["a"]} | keys)


@pytest.mark.parametrize(
    ("train", "val", "rule", "task"),
    [
        (BOX, TRIANGLE, "sole", "detect"),
        (BOX + TRIANGLE, BOX, "first", "detect"),
        (BOX + TRIANGLE, BOX, "likeliest", "detect"),
        (BOX, BOX, "richest", "detect"),
        (BOX, TRIANGLE, "richest", "segment"),
        (QUAD, TRIANGLE, "richest", "segment"),
    ],
)
def test_each_rule_chooses_its_task(tmp_path, train, val, rule, task):
    assert choose_task(described(tmp_path, train, val), SPLITS, rule) == task


@pytest.mark.parametrize("rule", ["sole", "richest"])
def test_a_doubt_is_refused_until_the_task_is_declared(tmp_path, rule):
    with pytest.raises(lyd.ConfigError, match="fits the tasks obb, segment"):
        choose_task(described(tmp_path, QUAD, QUAD), SPLITS, rule)
    assert choose_task(described(tmp_path, QUAD, QUAD, task="OBB"), SPLITS, rule) == "obb"


def test_the_likeliest_task_passes_over_a_split_that_is_missing(tmp_path):
    config = described(tmp_path, BOX, TRIANGLE)

    assert choose_task(config, ["test", "val"], "likeliest") == "segment"
