"""What works beside old or broken libraries, and what the rest then says."""

import os
import subprocess
import sys

import numpy as np
import pytest
from torchvision.transforms import v2

import libreyolo_data as lyd
from libreyolo_data.index_ops.hashes import differing_bits

UPGRADE = 'needs torchvision 0.24 or later.*pip install "torchvision>=0.24"'


@pytest.fixture
def old_torchvision(monkeypatch):
    monkeypatch.setattr("libreyolo_data.datasets.tensors.HAS_POINTS", False)


@pytest.mark.parametrize("task", ["pose", "obb"])
def test_samples_with_points_name_the_torchvision_that_the_loader_does_without(
    generated, old_torchvision, task
):
    dataset = lyd.load(generated(task))
    with pytest.raises(ImportError, match=UPGRADE):
        dataset[0]
    assert len(next(iter(lyd.Loader(dataset, 4, 64, workers=0))).labels)


def test_only_geometric_transforms_of_other_targets_than_boxes_need_it(generated, old_torchvision):
    with pytest.raises(ImportError, match=f"Resize for the task segment {UPGRADE}"):
        lyd.load(generated("segment"), transforms=v2.Resize(32))
    steps = v2.Compose([v2.ColorJitter(0.2), v2.SanitizeBoundingBoxes()])
    assert len(lyd.load(generated("segment"), transforms=steps)[0][1]["masks"])
    assert lyd.load(generated("detect"), transforms=v2.Resize((32, 32)))[0][0].shape == (3, 32, 32)


def test_differing_bits_are_counted_without_numpy_2(monkeypatch):
    first, second = np.random.default_rng(0).integers(0, 2**64, (2, 50), np.uint64)
    expected = [(a ^ b).bit_count() for a, b in zip(first.tolist(), second.tolist())]
    assert differing_bits(first, second).tolist() == expected
    monkeypatch.delattr(np, "bitwise_count", raising=False)
    assert differing_bits(first, second).tolist() == expected
    assert differing_bits(first[:0], second[0]).tolist() == []


@pytest.mark.parametrize(
    "opencv",
    ["raise ImportError('libGL.so.1: cannot open shared object file')", ""],
    ids=["no-libGL", "empty"],
)
@pytest.mark.parametrize(
    "code",
    ["import libreyolo_data as lyd; lyd.load", "from libreyolo_data.cli import main; main(['demo'])"],
    ids=["library", "command"],
)
def test_an_opencv_that_does_not_load_names_its_remedy(tmp_path, opencv, code):
    (tmp_path / "cv2.py").write_text(opencv)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert 'pip install --force-reinstall --no-deps "opencv-python-headless' in done.stderr.splitlines()[-1]
