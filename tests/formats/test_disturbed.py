"""A dataset that is disturbed as users do gives the same labels, or an error that names the cause."""

import functools
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import needs_symlinks

SEEDS = 4
KINDS = [(task, None) for task in KIND_OF_TASK]
KINDS += [
    ("detect", "coco"),
    ("segment", "coco"),
    ("detect", "voc"),
    ("detect", "darknet"),
    ("detect", "tfrecord"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A function from a task and a format to a dataset's folder, and its labels."""

    @functools.cache
    def make(task, format):
        root = tmp_path_factory.mktemp("original") / "set"
        make_dataset(root, task, train=6, val=3, size=48)
        if format:
            lyd.convert(root, root.with_name("converted"), format, task=task, accept_loss=True)
            root = root.with_name("converted")
        return root, labels_of(root, task)

    return make


def labels_of(source, task):
    """Return a digest of each train and val sample's pixels and target, in no particular order."""
    digests = []
    for split in ("train", "val"):
        dataset = lyd.load(source, task, split)
        for image, target in dataset:
            if task == "classify":  # a renamed folder renames its class, and may renumber the others
                target = sum(dataset.index.objects.values.labels == target)
            values = [image, *(target.values() if isinstance(target, dict) else [target])]
            content = b"".join(torch.as_tensor(value).numpy().tobytes() for value in values)
            digests.append(hashlib.sha256(content).hexdigest())
    return sorted(digests)


def pick(rng, paths):
    paths = sorted(paths)
    if not paths:
        pytest.skip("this format has no such file")
    return paths[rng.integers(len(paths))]


def any_folder(root, rng):
    return pick(rng, filter(Path.is_dir, root.rglob("*")))


def rename(root, rng):
    folder = any_folder(root, rng)
    folder.rename(folder.with_name(folder.name + rng.choice(["_v2", " copy", "2"])))
    return folder.name


def recase(root, rng):
    folder = any_folder(root, rng)
    folder.rename(folder.with_name(folder.name.swapcase() if rng.integers(2) else folder.name.title()))
    return folder.name


def nest(root, rng):
    """Put a folder inside another of its name, as unzipping does."""
    folder = root if rng.integers(3) == 0 else any_folder(root, rng)
    aside = folder.rename(root.with_name("aside"))
    folder.mkdir()
    aside.rename(folder / folder.name)
    return folder.name


def link(root, rng):
    """Move a folder to another disk, and leave a link."""
    folder = any_folder(root, rng)
    folder.symlink_to(folder.rename(root.with_name("other-disk")))
    return folder.name


def move_label_file(root, rng):
    files = [path for path in root.rglob("*") if path.suffix in (".txt", ".xml", ".json", ".png")]
    file = pick(rng, files)
    # Anywhere else, a moved file is as good as deleted, and an image with no label file is background.
    places = {root, file.parent / "done", *(path.parent for path in files if path.suffix == file.suffix)}
    folder = pick(rng, places - {file.parent})
    folder.mkdir(exist_ok=True)
    if not (folder / file.name).exists():
        file.rename(folder / file.name)
    return file.stem


def drop_yaml(root, rng):
    pick(rng, root.glob("*.yaml")).unlink()
    return "yaml"


@pytest.mark.parametrize(
    "disturb", [rename, recase, nest, pytest.param(link, marks=needs_symlinks), move_label_file, drop_yaml]
)
@pytest.mark.parametrize(("task", "format"), KINDS)
def test_the_labels_are_the_same_or_an_error_names_the_cause(original, tmp_path, task, format, disturb):
    source, expected = original(task, format)
    for seed in range(SEEDS):
        root = shutil.copytree(source, tmp_path / str(seed) / "set")
        culprit = disturb(root, np.random.default_rng([seed, KINDS.index((task, format))]))
        try:
            found = labels_of(root, task)
        except lyd.DataError as error:
            message = str(error).replace(str(tmp_path), "").lower()
            # Without its YAML, a dataset lacks some key, which messages put in backticks.
            signs = [culprit.lower(), "found in", *["needs `"] * (disturb is drop_yaml)]
            assert any(sign in message for sign in signs), (seed, culprit, message)
        else:
            assert found == expected, (seed, culprit)
