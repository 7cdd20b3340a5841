"""Datasets whose YAML or lists name the paths of another machine."""

import re
import warnings

import pytest
import yaml

import libreyolo_data as lyd

from ..helpers import flat, write

ROW = "0 0.5 0.5 0.25 0.25\n"
USUAL = {"train": "images/train", "val": "images/val"}


def dataset(root, layout="{kind}/{split}", splits=("train", "val")):
    files = {}
    for split in splits:
        files[layout.format(kind="images", split=split) + "/a.png"] = flat()
        files[layout.format(kind="labels", split=split) + "/a.txt"] = ROW
    return write(root, files)


def described(file, **keys):
    return write(file.parent, {file.name: {"names": ["bolt"], **keys}}) / file.name


def opened(source, split="train"):
    """Return the files of a split, and what opening it warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lyd.DataWarning)
        return list(lyd.load(source, "detect", split).files), [str(each.message) for each in caught]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "home/work/project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param({"path": "C:\\Users\\ann\\bolts", **USUAL}, id="windows-root"),
        pytest.param({"path": "/content/drive/MyDrive/bolts/", **USUAL}, id="colab-root"),
        pytest.param({"path": "../datasets/nowhere/bolts", **USUAL}, id="relative-root"),
        pytest.param({key: f"D:\\x\\bolts\\images\\{key}" for key in USUAL}, id="windows-splits"),
        pytest.param({key: f"/usr/src/bolts/images/{key}/" for key in USUAL}, id="docker-splits"),
        pytest.param({key: f"sets/bolts/images/{key}" for key in USUAL}, id="from-the-repository"),
        pytest.param({"path": "/old", **{key: f"bolts/images/{key}" for key in USUAL}}, id="half-and-half"),
    ],
)
@pytest.mark.parametrize(
    ("yaml_folder", "root"),
    [
        (".", "."),
        (".", "data"),
        (".", "datasets/bolts"),
        (".", "Bolts-3/export"),
        ("configs", "."),
        ("configs", "data"),
        ("configs", "bolts"),
        ("cfg/datasets", "datasets/bolts"),
    ],
)
def test_one_near_root_is_used_and_named_in_one_warning(project, keys, yaml_folder, root):
    root = dataset(project / root)
    source = described(project / yaml_folder / "set.yaml", **keys, test="gone")

    for split in USUAL:
        files, said = opened(source, split)
        assert files == [str(root / "images" / split / "a.png")]
        assert len(said) == 1 and str(root) in said[0]


def test_several_roots_are_listed_and_the_advice_opens_one(project):
    first, second = dataset(project / "data/bolts"), dataset(project / "datasets/bolts")
    keys = {key: f"C:/x/bolts/images/{key}" for key in USUAL}
    with pytest.raises(lyd.ConfigError, match="several folders") as caught:
        lyd.load(described(project / "set.yaml", **keys))
    assert str(first) in str(caught.value) and str(second) in str(caught.value)

    advised = yaml.safe_load("\n".join(re.findall("`(.*?)`", str(caught.value))))

    assert opened(described(project / "set.yaml", **advised)) == ([str(first / "images/train/a.png")], [])


def test_a_root_of_the_written_name_wins_and_so_does_one_with_all_splits(project):
    dataset(project / "datasets/nuts")
    dataset(project / "data/bolts", splits=["train"])
    root = dataset(project / "datasets/bolts")

    files, _ = opened(described(project / "set.yaml", path="/content/bolts", **USUAL))

    assert files == [str(root / "images/train/a.png")]


def test_a_path_that_exists_wins(project, tmp_path):
    dataset(project)
    far = dataset(tmp_path / "far/bolts")

    source = described(project / "set.yaml", path=str(far), **USUAL)

    assert opened(source) == ([str(far / "images/train/a.png")], [])


@pytest.mark.parametrize("has_own_yaml", [False, True])
def test_another_dataset_is_offered_and_never_taken(project, has_own_yaml):
    other = dataset(project / "datasets/nuts")
    if has_own_yaml:
        described(other / "data.yaml", names=["nut"], **USUAL)
    path = "/content/bolts" if has_own_yaml else "datasets/bolts"

    with pytest.raises(lyd.DatasetNotFoundError, match=f"`path: {re.escape(str(other))}`"):
        lyd.load(described(project / "set.yaml", path=path, **USUAL))


def test_a_stale_val_beside_a_train_that_exists(project):
    dataset(project, "{split}/{kind}", ["train", "valid"])
    source = described(project / "set.yaml", train="train/images", val="C:/x/valid/images")

    assert opened(source, "val")[0] == [str(project / "valid/images/a.png")]


def test_a_missing_val_is_never_the_training_images(project):
    dataset(project, "{kind}")
    source = described(project / "set.yaml", train="images", val="/mnt/other/images")

    with pytest.raises(lyd.DatasetNotFoundError, match="mnt.other.images"):
        lyd.load(source, split="val")


def test_annotations_move_with_their_images(project):
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [8, 8, 16, 16]}],
        "categories": [{"id": 1, "name": "bolt"}],
    }
    write(project / "data", {"train2017/a.png": flat(), "annotations/train.json": coco})
    keys = {"train": "E:/coco/train2017", "annotations": {"train": "E:/coco/annotations/train.json"}}

    assert lyd.load(described(project / "set.yaml", **keys))[0][1]["boxes"].tolist() == [[8, 8, 24, 24]]


@pytest.mark.parametrize("start", ["/content/darknet/", "C:\\darknet\\build\\"])
@pytest.mark.parametrize("data_folder", [".", "data", "cfg"])
def test_darknets_lists_find_their_images(project, start, data_folder):
    files = {
        "data/obj/a.png": flat(),
        "data/obj/a.txt": ROW,
        "data/obj.names": "bolt\n",
        "data/train.txt": f"{start}data/obj/a.png\n",
        f"{data_folder}/obj.data": f"classes = 1\ntrain = {start}data/train.txt\nnames = {start}data/obj.names\n",
    }

    files, said = opened(write(project, files) / data_folder / "obj.data")

    assert files == [str(project / "data/obj/a.png")]
    assert len(said) == 1 and str(project / "data/obj") in said[0]


def test_a_list_that_fits_two_near_folders_names_both(project):
    files = {
        "lists/train.txt": "/old/obj/a.png\n",
        "lists/set.yaml": {"train": "train.txt", "names": ["bolt"]},
    }
    for folder in ("obj", "data/obj"):
        files |= {f"{folder}/a.png": flat(), f"{folder}/a.txt": ROW}

    with pytest.raises(lyd.LabelError, match="could be .*data.obj.a.png or .*project.obj.a.png"):
        lyd.load(write(project, files) / "lists/set.yaml")


@pytest.mark.parametrize(
    ("path", "other"),
    [
        ("/content/datasets/pets", "datasets/coco8"),
        ("/content/folds/fold2", "folds/fold1"),
        ("/x/cv/fold2", "fold1"),
        ("/x/pets", "datasets/coco8"),
        ("/x/pets", "cars"),
    ],
)
def test_a_neighbour_or_a_folder_with_other_classes_is_not_taken(project, path, other):
    dataset(project / other)
    write(project, {"cars/classes.txt": "car\n"})

    with pytest.raises(lyd.DatasetNotFoundError):
        lyd.load(described(project / "set.yaml", path=path, **USUAL))


@pytest.mark.parametrize(
    ("path", "roots"), [("/x/aug", [".", "aug"]), ("/x/dataset", ["data", "../dataset"])]
)
def test_a_name_does_not_settle_every_doubt(project, path, roots):
    for root in roots:
        dataset(project / root)

    with pytest.raises(lyd.ConfigError, match="several folders"):
        lyd.load(described(project / "set.yaml", path=path, **USUAL))


def test_a_path_from_the_working_directory_wins_over_the_yamls_folder(project):
    dataset(project / "data")
    root = dataset(project / "data/aug")

    files, _ = opened(described(project / "data/aug.yaml", path="data/aug", **USUAL))

    assert files == [str(root / "images/train/a.png")]


@pytest.mark.parametrize(
    ("yaml_folder", "keys"),
    [
        (".", {"train": "/kaggle/input/pets/train/images", "val": "/kaggle/working/valid/images"}),
        (".", {"train": "/content/bolts/train/images", "val": "/kaggle/bolts/valid/images"}),
        (".", {"train": "D:/x/bolts/Train/Images", "val": "D:/x/bolts/Valid/Images"}),
        ("fork/cfg/datasets", {"path": "/root/bolts", "train": "train/images", "val": "valid/images"}),
    ],
)
def test_splits_apart_in_another_case_or_far_from_the_yaml(project, tmp_path, monkeypatch, yaml_folder, keys):
    monkeypatch.chdir(tmp_path)
    root = dataset(project / "datasets/bolts", "{split}/{kind}", ["train", "valid"])

    files, said = opened(described(project / yaml_folder / "set.yaml", **keys), "val")

    assert (files, len(said)) == ([str(root / "valid/images/a.png")], 1)


def test_a_missing_split_is_not_replaced_by_another_datasets(project):
    dataset(project / "synth")
    source = described(project / "set.yaml", train="/x/synth/images/train", val="/y/real/images/val")

    with pytest.raises(lyd.DatasetNotFoundError, match="does not exist.$"):
        lyd.load(source, split="val")


def test_the_folder_above_tells_roots_of_one_name_apart(project):
    dataset(project / "cars/yolo")
    root = dataset(project / "pets/yolo")

    files, _ = opened(described(project / "set.yaml", path="/content/pets/yolo", **USUAL))

    assert files == [str(root / "images/train/a.png")]


def test_an_unrelated_working_directory_is_not_taken(project, tmp_path, monkeypatch):
    monkeypatch.chdir(dataset(tmp_path / "another"))

    with pytest.raises(lyd.DatasetNotFoundError):
        lyd.load(described(project / "set.yaml", path="/content/bolts", **USUAL))
