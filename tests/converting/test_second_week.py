"""Splits that hold from week to week, and folds."""

import cv2
import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.converting.splitting import write_splits

from ..cli.test_cli import run
from ..helpers import encode, noise, write

ROW = "0 0.5 0.5 0.25 0.25\n"


def job(root, images, names=("thing",), stem="frame_{:06}"):
    """Write one export of a labelling tool, with a box in each image."""
    files = {"classes.txt": "\n".join(names)}
    for number, pixels in enumerate(images):
        files[f"images/{stem.format(number)}.jpg"] = pixels
        files[f"labels/{stem.format(number)}.txt"] = ROW
    return write(root, files)


def photos(count, seed):
    return [noise(seed=1000 * seed + number) for number in range(count)]


def video(count, seed):
    """Return the frames of a camera that pans slowly over a smooth scene."""
    scene = cv2.resize(noise(count // 8 + 10, 8, seed), None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    return [scene[:, number : number + 72].copy() for number in range(count)]


def contents(yaml, split):
    with_bytes = lyd.load(yaml, split=split).index.images
    return {with_bytes.read(row) for row in range(len(with_bytes))}


def parted_neighbours(parts, count, stem="frame_{:06}"):
    in_val = {name.rpartition(".")[0][-len(stem.format(0)) :] for name in parts["val"].files}
    return np.count_nonzero(np.diff([stem.format(number) in in_val for number in range(count)]))


@pytest.mark.parametrize("make", [photos, video])
@pytest.mark.parametrize("format", [None, "coco", "voc"])
def test_an_image_keeps_its_split_through_writing_and_more_sources(tmp_path, make, format):
    jobs = [job(tmp_path / name, make(60, seed)) for seed, name in enumerate("abc")]
    write_splits(jobs[:2], tmp_path / "s1")
    first = tmp_path / "s1/data.yaml"
    week1 = lyd.convert(first, tmp_path / "w1", format) if format else lyd.clean(first, tmp_path / "w1")
    write_splits([week1.yaml, jobs[2]], tmp_path / "s2")
    for split in ("train", "val"):
        assert contents(week1.yaml, split) < contents(tmp_path / "s2/data.yaml", split)


@pytest.mark.parametrize(("first", "second"), [(0.2, 0.2), (0.2, 0.25), (0.1, 0.5)])
def test_a_part_of_a_split_is_split_in_the_shares_asked_for(first, second):
    dataset = lyd.from_records([{"image": each, "label": "a"} for each in photos(200, 0)], task="classify")
    for part in lyd.split(dataset, first).values():
        assert len(lyd.split(part, second)["val"]) == pytest.approx(second * len(part), abs=1)


def test_the_frames_of_a_video_stay_in_blocks_and_the_shares_hold(tmp_path):
    dataset = lyd.load(job(tmp_path, video(200, 0)))
    for options in ({}, {"seed": 1}, {"stratify": True}):
        parts = lyd.split(dataset, **options)
        assert len(parts["val"]) == 40 and parted_neighbours(parts, 200) <= 2
    assert parted_neighbours(lyd.split(dataset, group="variants"), 200) > 40
    for _, val in lyd.folds(dataset, 4):
        assert len(val) == 50 and parted_neighbours({"val": val}, 200) <= 2


def test_short_clips_stay_whole_unless_there_are_too_few(tmp_path):
    clips = [lyd.load(job(tmp_path / f"clip{seed}", video(12, seed))) for seed in range(30)]
    parts = lyd.split(lyd.merge(*clips))
    train, val = ({name.split("clip")[-1][:2] for name in part.files} for part in parts.values())
    assert 3 <= len(val) <= 12 and not train & val
    assert len(lyd.split(clips[0], 0.25)["val"]) == 3


def test_photos_are_split_by_their_names_and_few_are_decoded(tmp_path, monkeypatch):
    from libreyolo_data.index_ops import hashes

    dataset = lyd.load(job(tmp_path, photos(300, 0)))
    (tmp_path / "images/frame_000000.jpg").write_bytes(b"broken")
    decoded = []
    use_sample = hashes.use_sample
    monkeypatch.setattr(hashes, "use_sample", lambda *given: decoded.append(given) or use_sample(*given))
    assert lyd.split(dataset)["val"].files == lyd.split(dataset, group="variants")["val"].files
    assert 0 < len(decoded) <= 32


@pytest.mark.parametrize(
    "group", ["folder", r"job\d", r"(job\d)/images", lambda file: file.split("job")[-1][0]]
)
def test_jobs_can_be_kept_together(tmp_path, group):
    jobs = lyd.merge(*[lyd.load(job(tmp_path / f"job{seed}", photos(5, seed))) for seed in range(6)])
    for train, val in [
        lyd.split(jobs, 0.34, group=group, stratify=True).values(),
        *lyd.folds(jobs, 3, group=group),
    ]:
        in_train, in_val = ({name.split("job")[-1][0] for name in part.files} for part in (train, val))
        assert len(in_val) == 2 and not in_train & in_val


@pytest.mark.parametrize("stratify", [False, True])
def test_each_image_is_in_the_val_of_one_fold(shapes_yaml, stratify):
    dataset = lyd.load(shapes_yaml)
    pairs = lyd.folds(dataset, 4, stratify=stratify)
    assert sorted(name for _, val in pairs for name in val.files) == sorted(dataset.files)
    for train, val in pairs:
        assert (train.split, val.split) == ("train", "val")
        assert sorted([*train.files, *val.files]) == sorted(dataset.files)
        assert stratify or len(val) == pytest.approx(len(dataset) / 4, abs=1)
    assert all(val.index.tiling for _, val in lyd.folds(dataset.tiled(32), 2))
    with pytest.raises(lyd.ConfigError, match="too few"):
        lyd.folds(dataset, 2, group="folder", stratify=stratify)
    with pytest.raises(ValueError, match="2 or more"):
        lyd.folds(dataset, 1)


def test_names_that_are_spelled_otherwise_are_one_class_across_sources(tmp_path, capsys):
    first = job(tmp_path / "a", photos(20, 0), ["with_mask", "1-12", "Car", "car"])
    second = job(tmp_path / "b", photos(20, 1), ["With Mask", "11-2", "car"])
    merged = lyd.merge(lyd.load(first), lyd.load(second))
    assert list(merged.names) == ["with_mask", "1-12", "Car", "car", "11-2"]
    assert not merged.index.objects.values.labels.any()
    assert "'With Mask'" in capsys.readouterr().out

    write_splits([first, second], tmp_path / "split", complete=True)
    stored = (
        (tmp_path / "split/data.yaml")
        .read_text()
        .replace("nc: 5", "nc: 6")
        .replace("11-2]", "With Mask, 11-2]")
    )
    (tmp_path / "split/data.yaml").write_text(stored)  # as a release that kept them apart wrote it
    assert set(lyd.load(tmp_path / "split/data.yaml").index.objects.values.labels) == {0, 4}


def test_split_refuses_corrections_and_takes_other_classes(tmp_path):
    old = job(tmp_path / "old", photos(20, 0))
    copy = job(tmp_path / "copy", photos(20, 0))
    write_splits([old, copy], tmp_path / "same")
    write(copy, {"labels/frame_000003.txt": "0 0.5 0.5 0.25 0.3\n"})
    with pytest.raises(lyd.ConfigError, match=r"frame_000003.*libreyolo-data update"):
        write_splits([old, copy], tmp_path / "rivals")
    write(copy, {"classes.txt": "other"})
    assert sum(write_splits([old, copy], tmp_path / "others").sizes.values()) == 40


def test_the_doctor_and_feed_take_what_split_returns(tmp_path):
    twin = encode(noise(), "JPEG")
    parts = lyd.split(lyd.load(job(tmp_path, [twin] * 3 + photos(17, 1))), 0.3, 0.3, group="none", seed=1)
    report = lyd.doctor.diagnose(parts)
    assert list(report.stats["splits"]) == ["train", "val", "test"]
    splits = lyd.feed(parts).splits
    assert splits.training("detect").files == parts["train"].files
    for name in ("val", "test"):
        assert splits.scored("detect", name).files == parts[name].files


def test_show_writes_each_files_name(tmp_path):
    pictures = []
    for stem in ("a{}", "b{}"):
        out = tmp_path / f"{stem[0]}.png"
        assert (
            run("show", job(tmp_path / stem[0], photos(1, 0), stem=stem), "--no-augment", "--out", out) == 0
        )
        pictures.append(np.array(Image.open(out)))
    rows = np.flatnonzero((pictures[0] != pictures[1]).any(axis=(1, 2)))
    assert 0 < len(rows) < 16
