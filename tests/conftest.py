import functools
import gc
import importlib.util
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.datasets.tensors import HAS_POINTS

from .helpers import box_row, flat, needs_cuda, yolo

# These libraries then contact no server, and leave the user's settings alone.
os.environ["YOLO_OFFLINE"] = "1"
os.environ["YOLO_CONFIG_DIR"] = tempfile.gettempdir()
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
if not torch.cuda.is_available():  # the device's kernels then run on CPU tensors
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a process of tests already
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_configure():
    """Give Ultralytics its fonts, for which it asks the network even when it is told to stay offline."""
    if matplotlib := importlib.util.find_spec("matplotlib"):
        font = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
        folder = Path(os.environ["YOLO_CONFIG_DIR"], "Ultralytics")
        folder.mkdir(exist_ok=True)
        for name in ("Arial.ttf", "Arial.Unicode.ttf"):
            if not (folder / name).exists():
                shutil.copyfile(font, folder / name)


class NetworkGuard:
    """Refuses and notes each host that is not this machine, since a library may swallow the refusal."""

    def __init__(self):
        self.is_on = False
        self.hosts = []

    def __call__(self, event, arguments):
        if not self.is_on or event not in ("socket.getaddrinfo", "socket.connect"):
            return
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        host = address[0] if isinstance(address, tuple) else None
        host = host.decode() if isinstance(host, bytes) else host
        if host and not host.startswith("127.") and host not in ("localhost", "::1", socket.gethostname()):
            self.hosts.append(host)
            raise OSError(f"A test asked for {host}")


GUARD = NetworkGuard()
sys.addaudithook(GUARD)


@pytest.fixture(autouse=True)
def _no_network(request):
    GUARD.is_on = request.node.get_closest_marker("downloads") is None
    GUARD.hosts.clear()
    yield
    assert not GUARD.hosts


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if needs_cuda.mark in item.iter_markers():
            item.add_marker(pytest.mark.cuda)


def pytest_collection_finish():
    """Keep the imported libraries' objects out of every later garbage collection."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On an old torchvision, skip a test once it uses a feature that says that it needs a newer one."""
    try:
        return (yield)
    except ImportError as error:
        if not HAS_POINTS and "needs torchvision" in str(error):
            pytest.skip("needs torchvision 0.24")
        raise


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _private_folders(_homes, monkeypatch):
    folder = Path(tempfile.mkdtemp(dir=_homes))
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
