"""Each rule of opening, over every reader. The pixels say what is right: see `exporters.Photo`."""

import shutil
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.formats import FORMATS

from ..helpers import extent, write
from ..io.web_server import serving
from .exporters import CHANNEL_OF, HEIGHT, READERS, WIDTH, photos


def readers(trait="", tasks=("detect", "semantic", "classify"), without=()):
    """Run a test for each reader that has `trait`."""
    chosen = [
        pytest.param(reader, id=name)
        for name, reader in READERS.items()
        if trait in reader.traits and reader.task in tasks and name not in without
    ]
    return pytest.mark.parametrize("reader", chosen)


def load(reader, source, split="train", **options):
    return lyd.load(source, reader.task, split, **options)


def assert_on_its_pixels(dataset, count=3):
    """Assert that each sample's label is where its image is bright, and names that colour."""
    assert len(dataset) == count
    for image, target in dataset:
        is_bright = image.numpy() > 128
        channel = is_bright.sum(axis=(1, 2)).argmax()
        if dataset.task == "classify":
            label = target
        elif dataset.task == "semantic":
            label = int(target.max())
            assert np.array_equal(target.numpy() > 0, is_bright[channel])
        else:
            (label,) = target["labels"].tolist()
            assert np.allclose(target["boxes"], [extent(is_bright[channel])], atol=0.01)
        assert dataset.names == ["object"] or CHANNEL_OF[dataset.names[label]] == channel


def changed(split, **fields):
    return [replace(photo, **fields) for photo in photos(split)]


def written_as(reader, split, spell):
    """Return a split's photos, which the labels call what `spell` makes of their paths below the root."""
    return [replace(photo, written=spell(reader.image(split, photo))) for photo in photos(split)]


def test_every_format_takes_part():
    assert {reader.format for reader in READERS.values()} == set(FORMATS)


@readers()
@pytest.mark.parametrize("container", ["folder", "zip", "url"])
def test_a_folder_a_zip_and_a_url_open_alike(reader, container, tmp_path):
    root = reader.write(tmp_path / "set")
    shutil.make_archive(str(root), "zip", root)

    with serving(tmp_path) as server:
        source = {"folder": str(root), "zip": f"{root}.zip", "url": f"{server.url}/set"}[container]
        for split in ("train", "val"):
            dataset = load(reader, source, split)
            assert_on_its_pixels(dataset)
            assert all(file.startswith(source) for file in dataset.files)
            assert not dataset.problems


@readers("names")
@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda path: f"/content/drive/MyDrive/project/{path}", id="colab"),
        pytest.param(lambda path: "C:\\work\\project\\" + path.replace("/", "\\"), id="windows"),
        pytest.param(lambda path: f"datasets/set/{path}", id="from-the-repository"),
        pytest.param(quote, id="url-escaped"),
        pytest.param(str.upper, id="letter-case"),
    ],
)
def test_images_are_found_under_another_machines_names(reader, spell, tmp_path):
    splits = {split: written_as(reader, split, spell) for split in ("train", "val")}
    root = reader.write(tmp_path / "set", **splits)

    for split in splits:
        assert_on_its_pixels(load(reader, root, split))


@readers("names")
@pytest.mark.parametrize("is_moved", [False, True], ids=["as-written", "moved"])
@pytest.mark.parametrize("namesake", ["val", "{folder}/spare", "."])
def test_the_labels_of_a_missing_image_are_named_and_never_go_to_a_namesake(
    reader, is_moved, namesake, tmp_path
):
    train = written_as(reader, "train", lambda path: f"/old/{path}") if is_moved else photos("train")
    root = reader.write(tmp_path / "set", train=train)
    missing = root / reader.image("train", train[1])
    missing.unlink()
    if namesake != "val":  # which has one already
        write(root, {f"{namesake.format(folder=missing.parent)}/b.jpg": photos("test")[0].encoded()})

    dataset = load(reader, root, on_error="skip")

    labelled = dataset.filter(lambda labels: len(np.atleast_1d(labels["labels"])))
    assert_on_its_pixels(labelled, count=2)
    assert any(problem.kind in ("files.missing_image", "files.orphan_label") for problem in dataset.problems)


@readers("names")
def test_a_split_whose_images_are_all_missing_does_not_take_anothers(reader, tmp_path):
    root = reader.write(tmp_path)
    for photo in photos("val"):
        (root / reader.image("val", photo)).unlink()

    assert_on_its_pixels(load(reader, root))
    with pytest.raises(lyd.DataError):
        load(reader, root, "val")


@readers("pixels")
def test_fractions_are_never_taken_for_pixels(reader, tmp_path):
    root = reader.write(tmp_path, **{split: changed(split, is_normalized=True) for split in ("train", "val")})

    if reader.format == "coco":  # whose fractions may as well start at the centre
        with pytest.raises(lyd.LabelError, match="fractions"):
            load(reader, root)
    else:
        assert_on_its_pixels(load(reader, root))


@readers("pixels")
def test_fractions_among_pixels_refuse_their_image(reader, tmp_path):
    train = photos("train")
    train[1] = replace(train[1], is_normalized=True)
    root = reader.write(tmp_path, train=train)

    with pytest.raises(lyd.LabelError, match="fractions"):
        load(reader, root)
    assert_on_its_pixels(load(reader, root, on_error="skip"), count=2)


@readers()
def test_labels_are_for_the_upright_image(reader, tmp_path):
    dataset = load(reader, reader.write(tmp_path, train=changed("train", is_turned=True)))

    assert_on_its_pixels(dataset)
    assert dataset[0][0].shape[1:] == (HEIGHT, WIDTH)


@readers("size")
def test_labels_that_fit_only_the_upright_image_overrule_a_recorded_size(reader, tmp_path):
    train = photos("train")
    train[1] = replace(train[1], is_turned=True, size=(HEIGHT, WIDTH))

    assert_on_its_pixels(load(reader, reader.write(tmp_path, train=train)))


@readers("pixels", without=["parquet"])
def test_labels_that_fit_only_the_stored_image_are_for_that(reader, tmp_path):
    train = photos("train")
    train[1] = replace(train[1], is_turned=True, box=(16, 8, 48, 40))
    stored = train[1].encoded()
    train[1] = replace(train[1], box=(8, 48, 40, 80))  # where that box lies before the photo is stood up
    root = reader.write(tmp_path, train=train)
    write(root, {reader.image("train", train[1]): stored})

    assert_on_its_pixels(load(reader, root))


@readers()
def test_an_empty_split_stops_only_itself(reader, tmp_path):
    root = reader.write(tmp_path, val=[])

    assert_on_its_pixels(load(reader, root))
    with pytest.raises(lyd.DataError):
        load(reader, root, "val")


@readers(without=["folders"])
def test_a_fault_stops_only_its_own_split_and_image(reader, tmp_path):
    val = photos("val")
    val[0] = replace(val[0], is_malformed=True)
    root = reader.write(tmp_path, val=val)

    assert_on_its_pixels(load(reader, root))
    with pytest.raises(lyd.DataError):
        list(load(reader, root, "val"))
    if reader.format != "coco":  # where text in place of a number is a fault of the whole file
        assert_on_its_pixels(load(reader, root, "val", on_error="skip"), count=2)


@readers(without=["folders", "ndjson"])
def test_an_unreadable_label_file_stops_only_its_own_split(reader, tmp_path):
    root = reader.write(tmp_path)
    for name in reader.labels("val", photos("val")).keys() - reader.labels("train", photos("train")).keys():
        content = (root / name).read_bytes()
        (root / name).write_bytes(content[: len(content) * 3 // 4] + b'"\xff\x00')

    assert_on_its_pixels(load(reader, root))


@readers("keypoints")
def test_a_fault_in_keypoints_stops_only_pose(reader, tmp_path):
    root = reader.write(tmp_path, train=changed("train", has_bad_keypoints=True))

    assert_on_its_pixels(load(reader, root))
    with pytest.raises(lyd.DataError):
        lyd.load(root, "pose")


@readers()
def test_the_doctor_finds_no_error_and_clean_keeps_every_label(reader, tmp_path):
    root = reader.write(tmp_path / "set")

    findings = lyd.doctor.diagnose(root, task=reader.task, skip=["splits"], progress=False).findings
    lyd.clean(root, tmp_path / "cleaned", task=reader.task, progress=False)

    assert [finding for finding in findings if finding.severity == lyd.doctor.Severity.ERROR] == []
    assert_on_its_pixels(load(reader, tmp_path / "cleaned", "val"))


@readers(tasks=["detect"])
@pytest.mark.parametrize("to", ["yolo", "coco"])
def test_convert_keeps_every_label(reader, to, tmp_path):
    lyd.convert(reader.write(tmp_path / "set"), tmp_path / "converted", to, task="detect")

    for split in ("train", "val"):
        assert_on_its_pixels(load(reader, tmp_path / "converted", split))


def bright_boxes(images, names):
    """Stand in for a perfect detector: return each image's xyxy box and class, from its pixels alone."""
    found = []
    for image in images.float().numpy():
        is_bright = image - image.min(axis=0) > image.max() / 2  # the padding is grey
        channel = is_bright.sum(axis=(1, 2)).argmax()
        label = next(number for number, name in enumerate(names) if CHANNEL_OF.get(name, channel) == channel)
        found.append(
            (torch.tensor(extent(is_bright[channel]), dtype=torch.float32)[None], torch.tensor([label]))
        )
    return found


@readers(tasks=["detect"])
def test_a_perfect_detector_scores_one_through_the_loader_and_the_evaluator(reader, tmp_path):
    val = load(reader, reader.write(tmp_path), "val")
    evaluator = lyd.Evaluator(val)

    for batch in lyd.Loader(val, imgsz=WIDTH, workers=0):
        found = bright_boxes(batch.images, val.names)
        evaluator.add(
            batch, [{"boxes": box, "labels": label, "scores": torch.ones(1)} for box, label in found]
        )

    assert evaluator.compute()["mAP"] == pytest.approx(1)
