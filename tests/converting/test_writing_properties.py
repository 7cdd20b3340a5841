"""A generated dataset, disturbed as users do, is split or converted with the same labels, or refused with a cause."""

import shutil

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.converting.splitting import write_splits
from libreyolo_data.reading.masks import encode_rle
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import flat, needs_symlinks, write
from .test_convert import HOLDS


def pick(rng, options):
    options = sorted(options)
    return options[rng.integers(len(options))]


def folders(root):
    return [path for path in root.rglob("*") if path.is_dir()] or [root]


def leave(root, rng):
    return root


def rename_root(root, rng):
    return root.rename(root.with_name(pick(rng, ["images", "raw", "train", "my set [2]", "données"])))


def recase_folder(root, rng):
    folder = pick(rng, folders(root))
    renamed = folder.rename(folder.with_name(folder.name.title()))
    return renamed if folder == root else root


def nest(root, rng):
    outer = root.with_name("outer")
    outer.mkdir()
    inner = root.rename(outer / root.name)
    return pick(rng, [outer, inner])


def link_root(root, rng):
    root.with_name("link").symlink_to(root)
    return root.with_name("link")


def link_folder(root, rng):
    folder = pick(rng, folders(root))
    folder.symlink_to(folder.rename(root.with_name("elsewhere")))
    return root


def move_label_file(root, rng):
    files = [path for path in root.rglob("0*") if path.suffix in (".txt", ".xml")]
    if files:
        file = pick(rng, files)
        shutil.move(file, file.parent.parent)
    return root


def drop_yaml(root, rng):
    (root / "data.yaml").unlink()
    return root


DISTURBANCES = [leave, rename_root, recase_folder, nest, link_root, link_folder, move_label_file, drop_yaml]
CASES = [
    pytest.param(each, marks=needs_symlinks) if each in (link_root, link_folder) else each
    for each in DISTURBANCES
]


def labels(path, task):
    """Each image's classes and geometry or per-pixel target, by its bytes."""
    found = {}
    for split in ("train", "val"):
        dataset = lyd.load(path, task, split)
        for row in range(len(dataset)):
            objects = dataset.index.objects[row]
            shapes = [
                each for each in (objects.boxes, objects.corners, objects.keypoints) if each is not None
            ]
            geometry = np.concatenate([each.ravel() for each in shapes])
            target = None if dataset.index.maps is None else dataset.index.maps.read(row)
            classes = (
                [dataset.names[label].lower() for label in objects.labels]
                if task == "classify"
                else objects.labels.tolist()
            )
            assert dataset.index.images.read(row) not in found
            found[dataset.index.images.read(row)] = (classes, target, geometry)
    return found


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("disturb", CASES)
@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_the_labels_are_the_same_or_the_cause_is_named(generated, tmp_path, task, disturb, seed):
    rng = np.random.default_rng([seed, list(KIND_OF_TASK).index(task), DISTURBANCES.index(disturb)])
    root = tmp_path / "in/set"
    if task in HOLDS:
        lyd.convert(generated(task), root, pick(rng, HOLDS[task]))
    else:
        shutil.copytree(generated(task).parent, root)
    expected = labels(root, task)
    source = disturb(root, rng)

    try:
        if task in HOLDS and seed % 2:
            lyd.convert(source, tmp_path / "out", pick(rng, HOLDS[task]), task=task)
        else:
            write_splits([source], tmp_path / "out", val=0.5, task=task)
    except lyd.DataError as error:
        assert disturb not in (leave, rename_root, link_root, link_folder), error
        assert str(tmp_path / "in") in str(error) and "does not read back" not in str(error)
        assert not (tmp_path / "out").exists()
        return
    found = labels(tmp_path / "out", task)
    assert found.keys() == expected.keys()
    for image, (classes, target, geometry) in expected.items():
        assert found[image][:2] == (classes, target)
        # A mask that went through pixels is boxed on them.
        assert np.allclose(found[image][2], geometry, atol=0.02 if task == "segment" else 1e-4)


def awkward_annotation(rng, task, size):
    """A box, mask, skeleton or oriented box that may be tiny, tangled, in parts or partly outside the image."""
    centre = rng.uniform(0, 1, 2) * size
    reach = rng.choice([0.02, 0.2, 0.9]) * size
    points = (centre + rng.uniform(-1, 1, (6, 2)) * reach).round(rng.integers(5))
    annotation = {"bbox": [*points.min(axis=0), *np.ptp(points, axis=0) + 0.01]}
    if task == "pose":
        annotation["keypoints"] = np.column_stack([points[:2], rng.integers(3, size=2)]).ravel().tolist()
    elif task == "obb":
        annotation["obb"] = [*centre, *reach, rng.uniform(0, 3)]
    elif task == "segment" and rng.random() < 0.3:
        mask = rng.random(size[::-1]) < rng.choice([0, 0.002, 0.99])
        annotation["segmentation"] = {"size": size[::-1].tolist(), "counts": encode_rle(mask)}
    elif task == "segment":
        annotation["segmentation"] = points.reshape(rng.integers(1, 3), -1).tolist()
    return annotation | {"category_id": int(rng.integers(1, 3)), "iscrowd": int(rng.random() < 0.1)}


@pytest.mark.parametrize("seed", [0, 37, 38])
@pytest.mark.parametrize("task", HOLDS)
def test_awkward_shapes_read_back_from_every_format(tmp_path, task, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(12, 90, 2)
    width, height = size.tolist()
    document = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": width, "height": height} for n in range(4)],
        "annotations": [awkward_annotation(rng, task, size) | {"image_id": n % 3} for n in range(18)],
        "categories": [
            {"id": n, "name": name, "keypoints": ["p", "q"]} for n, name in ((1, "a<&"), (2, "no"))
        ],
    }
    write(tmp_path / "in", {"train.json": document} | {f"{n}.png": flat(n, width, height) for n in range(4)})
    source = lyd.load(tmp_path / "in/train.json", task)
    for to in HOLDS["detect"]:
        result = lyd.convert(source, tmp_path / to, to, accept_loss=True)
        found = lyd.load(result.yaml).index.objects.values
        assert len(found) == len(source.index.objects.values) - result.lost.get("crowds", 0)
