"""A dataset opens from a root that exists only in its store, so any look that bypasses the store finds nothing."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.config import Config, find_source, load_yaml, split_images
from libreyolo_data.formats import describe
from libreyolo_data.io.listing import Listing
from libreyolo_data.io.locations import Location
from libreyolo_data.io.stores import LOCAL, FolderContents, Span

from ..helpers import flat, needs_symlinks, noise, write, yolo


@dataclass(frozen=True)
class MappedStore:
    """Serves the folder `real` under the path `virtual`."""

    real: str
    virtual: str

    def _local(self, path):
        return path.replace(self.virtual, self.real)

    def shown(self, path):
        return str(path).replace(self.real, self.virtual)

    def list(self, folder):
        return LOCAL.list(self._local(folder))

    def may_list(self, folder):
        return LOCAL.may_list(self._local(folder))

    def match(self, pattern):
        return [self.shown(path) for path in LOCAL.match(self._local(pattern))]

    def exists(self, path):
        return LOCAL.exists(self._local(path))

    def is_file(self, path):
        return LOCAL.is_file(self._local(path))

    def is_folder(self, path):
        return LOCAL.is_folder(self._local(path))

    def real_path(self, path):
        return self.shown(LOCAL.real_path(self._local(path)))

    def size(self, path):
        return LOCAL.size(self._local(path))

    def version(self, path):
        return LOCAL.version(self._local(path))

    def open(self, path):
        return LOCAL.open(self._local(path))

    def read(self, path, limit):
        return LOCAL.read(self._local(path), limit)

    def read_many(self, paths, limit):
        return LOCAL.read_many([self._local(path) for path in paths], limit)

    def request(self, spans):
        LOCAL.request(Span(self._local(span.path), span.offset, span.length) for span in spans)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "real" / "set"


@pytest.fixture
def store(tmp_path):
    return MappedStore(str(tmp_path / "real"), str(tmp_path / "virtual"))


def assert_opens_alike(source, task, store):
    """Check that the dataset at `source` gives the same through `store` as it does from disk."""
    local = describe(source)
    keys = json.loads(store.shown(json.dumps(dict(local.keys))))
    virtual = Config(
        Location(store.shown(local.source)), Location(store.shown(local.root)), keys, Listing(store)
    )

    expected = lyd.load(local, task, "train")
    found = lyd.load(virtual, task, "train")

    assert not Path(store.virtual).exists()
    assert list(found.files) == [store.shown(file) for file in expected.files]
    assert found.names == expected.names
    assert [str(problem) for problem in found.problems] == [store.shown(each) for each in expected.problems]
    batches = [lyd.Loader(dataset, 3, 64, seed=0, workers=0).batch_at(0, 0) for dataset in (found, expected)]
    torch.testing.assert_close(batches[0].tensors(), batches[1].tensors(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "task",
    [
        "detect",
        "segment",
        "pose",
        "obb",
        "semantic",
        "panoptic",
        "classify",
        "restore",
        "depth",
        "normals",
        "edges",
    ],
)
def test_each_task_is_read_through_the_store(root, store, task):
    assert_opens_alike(lyd.make_dataset(root, task, train=3, val=2, size=64), task, store)


@pytest.mark.parametrize("format", ["coco", "voc", "darknet", "tfrecord", "tfds"])
def test_each_export_is_read_through_the_store(root, store, generated, format):
    lyd.convert(generated("detect"), root, format, accept_loss=True)
    assert_opens_alike(root, "detect", store)


def test_dota_is_read_through_the_store(root, store):
    files = {"images/train/a.png": noise(), "labelTxt/train/a.txt": "5 5 30 5 30 20 5 20 plane 0\n"}
    assert_opens_alike(write(root, files), "obb", store)


def test_instance_masks_are_read_through_the_store(root, store):
    mask = np.zeros((48, 64), np.uint8)
    mask[5:30, 5:40] = 1
    files = {"images/train/a_image.png": noise(), "masks/train/a_mask.png": mask}
    assert_opens_alike(write(root, files), "segment", store)


def test_the_doctor_reads_through_the_store(root, store):
    path = yolo(root, ["0 0.5 0.5 0.2 0.2\n", "7 0.5 0.5 0.2 0.2\n", None])
    write(root, {"labels/train/orphan.txt": "0 0.5 0.5 0.2 0.2\n"})
    virtual = load_yaml(Location(store.shown(path)), store)

    expected = lyd.doctor.diagnose(path, progress=False).findings
    found = lyd.doctor.diagnose(virtual, progress=False).findings

    assert expected
    assert [each.message for each in found] == [store.shown(each.message) for each in expected]


@pytest.mark.parametrize("entry", ["images", "../images", "images/*.png", "list.txt", "images/a.png"])
def test_a_yaml_and_each_kind_of_entry_are_found_through_the_store(root, store, entry):
    keys = {"path": "files", "train": entry}
    write(root, {"data.yaml": keys, "files/images/a.png": flat(), "files/list.txt": "./images/a.png\n"})

    config = load_yaml(find_source(store.shown(root / "data"), store), store)

    assert split_images(config, "train").images == [store.shown(root / "files/images/a.png")]


@needs_symlinks
def test_a_folder_is_listed_whole_with_its_links_marked(tmp_path):
    write(tmp_path, {"a.txt": "", ".hidden": "", "folder/b.txt": ""})
    (tmp_path / "to_file").symlink_to("a.txt")
    (tmp_path / "to_folder").symlink_to("folder")
    (tmp_path / "dangling").symlink_to("nothing")

    contents = LOCAL.list(str(tmp_path))

    contents.folders.sort()
    assert contents == FolderContents(
        files={"a.txt", ".hidden", "to_file", "dangling"},
        folders=["folder", "to_folder"],
        linked_files={"to_file", "dangling"},
        linked_folders={"to_folder"},
    )
