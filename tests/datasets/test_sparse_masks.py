"""Masks cross from a `DataLoader` worker cropped, and arrive whole."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors

import libreyolo_data as lyd
from libreyolo_data.datasets.tensors import SparseTarget


def scattered_masks(count):
    """The first is empty, the second has only its corners, and the rest have a patch of any values."""
    rng = np.random.default_rng(count)
    masks = np.zeros((count, 601, 799), np.uint8)
    masks[1, 0, 0] = masks[1, -1, -1] = 1
    for mask in masks[2:]:
        top, left, height, width = rng.integers(1, [500, 700, 30, 30])
        mask[top : top + height, left : left + width] = rng.integers(0, 256, (height, width))
    return masks


def collate_and_draw(samples):
    images, targets = lyd.collate(samples)
    targets[0]["masks"][2, -1, 0] = 7
    return images, targets


@pytest.mark.parametrize("count", [3, 80])
def test_masks_arrive_as_the_worker_left_them(count):
    expected = scattered_masks(count)
    target = {"masks": tv_tensors.Mask(expected.copy()), "labels": torch.arange(count), "id": 5}
    expected[2, -1, 0] = 7

    ((_, (found,)),) = DataLoader([(torch.zeros(1), target)], num_workers=1, collate_fn=collate_and_draw)

    assert type(found) is dict and list(found) == ["masks", "labels", "id"]
    assert type(found["masks"]) is tv_tensors.Mask and found["masks"].dtype == torch.uint8
    assert np.array_equal(found["masks"], expected)
    assert found["labels"].tolist() == list(range(count)) and found["id"] == 5
    assert found["masks"][0].fill_(1).all()


def test_the_empty_surroundings_of_masks_are_not_sent():
    masks = np.delete(scattered_masks(20), 1, axis=0)
    assert len(pickle.dumps(SparseTarget(masks=tv_tensors.Mask(masks)))) < masks.nbytes / 100
