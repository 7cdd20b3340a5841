import functools
import os
import sys
import tempfile

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.datasets.torchvision_version import HAS_POINTS
from libreyolo_data.tools.synthetic import make_dataset

from .helpers import box_row, flat, needs_cuda, yolo

# Ultralytics and Albumentations then contact no server, and leave the user's settings alone.
os.environ["YOLO_OFFLINE"] = "1"
os.environ["YOLO_CONFIG_DIR"] = tempfile.gettempdir()
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
if not torch.cuda.is_available():  # the device's kernels then run on CPU tensors
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if needs_cuda.mark in item.iter_markers():
            item.add_marker(pytest.mark.cuda)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On an old torchvision, skip a test once it uses a feature that says that it needs a newer one."""
    try:
        return (yield)
    except ImportError as error:
        if not HAS_POINTS and "needs torchvision" in str(error):
            pytest.skip("needs torchvision 0.24")
        raise


@pytest.fixture(autouse=True)
def _private_folders(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("LIBREYOLO_DATASETS_DIR", str(folder / "datasets"))
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(folder / "cache"))


@pytest.fixture(params=["forked", "spawned"] if sys.platform == "linux" else ["spawned"])
def way(request, monkeypatch):
    """Each way in which this system can start worker processes."""
    monkeypatch.setenv("LIBREYOLO_DATA_WORKERS", "spawn" if request.param == "spawned" else "")


@pytest.fixture(scope="session")
def shapes_yaml(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("shapes"), train=40, val=10, size=96)


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A function from a task to the YAML of a small dataset for it."""
    return functools.cache(
        lambda task: make_dataset(tmp_path_factory.mktemp(task), task, train=12, val=6, size=128)
    )


@pytest.fixture
def shapes(shapes_yaml):
    return lyd.DetectDataset(shapes_yaml)


@pytest.fixture(scope="session")
def bricks(tmp_path_factory):
    """Black images of many sizes, each with one rectangle that fills the channel of its class."""
    rng = np.random.default_rng(0)
    images, labels = [], []
    for number in range(24):
        width, height = rng.integers(60, 700 if number % 4 == 0 else 200, 2).tolist()
        x1, y1 = (rng.uniform(0.1, 0.4, 2) * (width, height)).astype(int)
        x2, y2 = (rng.uniform(0.6, 0.9, 2) * (width, height)).astype(int)
        images.append(flat(0, width, height))
        images[-1][y1:y2, x1:x2, number % 3] = 255
        labels.append(box_row(number % 3, (x1, y1, x2, y2), width, height))
    return lyd.DetectDataset(yolo(tmp_path_factory.mktemp("bricks"), labels, images))
