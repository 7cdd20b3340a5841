"""`clean` writes per-pixel targets that read as the source's did."""

import numpy as np
import pytest
import torch
from PIL import Image

import libreyolo_data as lyd

from ..helpers import noise, write

SPLITS = {"train": "images/train", "val": "images/val"}
THIRDS = np.tile(np.arange(64, dtype=np.uint8) // 22, (48, 1))  # bands of 0, 1 and 2


def assert_same_targets(source, result, task=None):
    for split in ("train", "val"):
        before, after = lyd.load(source, task, split), lyd.load(result, split=split)
        assert len(before) == len(after)
        for row in range(len(before)):
            old, new = before[row][1], after[row][1]
            if not isinstance(old, dict):
                old, new = {"map": old}, {"map": new}
            for key in old.keys() & {"valid"} | {"map"}:
                torch.testing.assert_close(new[key].data, old[key].data, rtol=0, atol=1e-4)


@pytest.mark.parametrize("task", ["semantic", "depth", "restore", "normals", "edges"])
def test_targets_read_as_before(tmp_path, task):
    source = lyd.make_dataset(tmp_path / "source", task, train=3, val=2, size=64)
    assert_same_targets(source, lyd.clean(source, tmp_path / "out").yaml)


def test_polygons_become_masks(tmp_path):
    source = lyd.make_dataset(tmp_path / "source", "segment", train=3, val=2, size=64)
    assert_same_targets(source, lyd.clean(source, tmp_path / "out", task="semantic").yaml, "semantic")


@pytest.mark.parametrize(
    ("keys", "folder", "targets"),
    [
        ({"masks_dir": "t", "nc": 300}, "images", {"t": THIRDS.astype(np.uint16) * 140}),
        ({"masks_dir": "t", "nc": 2}, "images", {"t": (THIRDS > 0).astype(np.uint8) * 255}),
        ({"depths_dir": "t", "depth_scale": 1000}, "images", {"t": THIRDS.astype(np.uint16) * 1234}),
        ({"edges_dir": "t", "edge_invert": True}, "images", {"t": THIRDS * 7, "masks": THIRDS}),
        ({"target_dir": "t", "scale": 2}, "inputs", {"t": noise(128, 96)}),
        ({"target_dir": "t", "mask_dir": "holes"}, "inputs", {"t": noise(), "holes": THIRDS}),
    ],
)
def test_the_conventions_of_the_source_are_kept(tmp_path, keys, folder, targets):
    files = {"d.yaml": {split: f"{folder}/{split}" for split in SPLITS} | keys}
    for seed, split in enumerate(SPLITS):
        files[f"{folder}/{split}/a.png"] = noise(seed=seed)
        files |= {f"{name}/{split}/a.png": values for name, values in targets.items()}
    source = write(tmp_path / "source", files) / "d.yaml"
    assert_same_targets(source, lyd.clean(source, tmp_path / "out").yaml)


def test_a_depth_map_is_not_taken_for_the_mask_of_another(tmp_path):
    files = {"d.yaml": SPLITS | {"depths_dir": "t", "depth_mask_suffix": "_valid"}}
    for seed, name in enumerate(["train/a", "train/a_mask", "val/v"]):
        files |= {f"images/{name}.png": noise(seed=seed), f"t/{name}.npy": np.float32((THIRDS + seed) % 3)}
    source = write(tmp_path / "source", files) / "d.yaml"
    assert_same_targets(source, lyd.clean(source, tmp_path / "out").yaml)


@pytest.mark.parametrize("class_count", [3, 256])
def test_twins_go_only_if_their_masks_are_equal_or_val_has_them(tmp_path, class_count):
    samples = {"train/a": (0, THIRDS), "train/same": (0, THIRDS), "train/other": (0, 2 - THIRDS)}
    samples |= {"train/leak": (1, 2 - THIRDS), "val/v": (1, THIRDS)}
    files = {"d.yaml": SPLITS | {"masks_dir": "masks", "names": [f"c{n}" for n in range(class_count)]}}
    for name, (seed, mask) in samples.items():
        files |= {f"images/{name}.png": noise(seed=seed), f"masks/{name}.png": mask}
    source = write(tmp_path / "source", files) / "d.yaml"
    result = lyd.clean(source, tmp_path / "out", drop=["c0"])
    masks = tmp_path / "out/masks/train"
    assert sorted(path.stem for path in masks.iterdir()) == ["a", "other"]
    assert np.array_equal(Image.open(masks / "a.png"), np.array([255, 0, 1])[THIRDS])
    assert not lyd.doctor.diagnose(result.yaml, progress=False).errors
