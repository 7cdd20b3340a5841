"""Selecting samples by their labels, and writing a selection."""

import os

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import libreyolo_data as lyd


def generated(tmp_path, task="detect"):
    return lyd.load(lyd.make_dataset(tmp_path / "source", task, train=6, val=1, size=64))


def file_names(dataset):
    return [os.path.basename(file) for file in dataset.files]


@pytest.mark.parametrize("task", ["detect", "pose", "obb", "panoptic", "classify", "depth"])
def test_the_function_sees_the_target_of_each_sample(tmp_path, task):
    dataset = generated(tmp_path, task)
    seen = []
    assert len(dataset.filter(lambda labels: seen.append(dict(labels)))) == 0
    for position, labels in enumerate(seen):
        image, target = dataset[position]
        target = {"labels": target} if task == "classify" else target
        assert (labels["file"], labels["height"], labels["width"]) == (
            dataset.files[position],
            *image.shape[1:],
        )
        for key in set(target if isinstance(target, dict) else ()) - {"segments", "map", "valid"}:
            assert np.array_equal(labels[key], target[key])
    assert len(seen) == 6


def test_selecting_by_class_opens_no_image(tmp_path):
    dataset = generated(tmp_path)
    expected = [file for file, (_, target) in zip(dataset.files, dataset) if 0 in target["labels"]]
    for file in dataset.files:
        os.remove(file)
    assert list(dataset.filter(lambda labels: dataset.names[0] in labels["class_names"]).files) == expected
    assert 0 < len(expected) < 6


def test_convert_takes_subsets_and_concatenations(tmp_path):
    dataset = generated(tmp_path)
    names = file_names(dataset)
    train = ConcatDataset([Subset(dataset, [0]), Subset(Subset(dataset, [1, 2, 3]), [-1])])
    result = lyd.convert({"train": train, "val": Subset(dataset, [5])}, tmp_path / "both", "yolo")
    assert file_names(lyd.load(result.yaml)) == [names[0], names[3]]
    assert file_names(lyd.load(result.yaml, split="val")) == [names[5]]
    assert lyd.convert(Subset(dataset, [1, 2]), tmp_path / "one", "coco").images == {"train": 2}
