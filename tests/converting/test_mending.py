"""Changing classes, merging, splitting and balancing."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import libreyolo_data as lyd

from ..cli.test_cli import run
from ..helpers import encode, flat, noise, shared, slashed, write, yolo


def row(label):
    return f"{label} 0.5 0.5 0.5 0.5\n"


def named(dataset):
    return [[dataset.names[label] for label in target["labels"]] for _, target in dataset]


@pytest.fixture
def abc(tmp_path):
    return lyd.load(yolo(tmp_path / "abc", [row(0) + row(2), row(1), ""]))


def test_classes_are_kept_dropped_renamed_and_fused_by_name(abc):
    kept = abc.remap(keep=["c", "a"])
    assert (kept.names, named(kept)) == (["c", "a"], [["a", "c"], [], []])
    assert named(abc.remap(drop=["b"], empty="drop")) == [["a", "c"], []]
    fused = abc.remap(rename={"a": "x", "c": "x"})
    assert (fused.names, named(fused), abc.names) == (["x", "b"], [["x", "x"], ["b"], []], ["a", "b", "c"])
    for options in ({"keep": ["z"]}, {"drop": ["z"]}, {"rename": {"z": "a"}}):
        with pytest.raises(ValueError, match="no class 'z'"):
            abc.remap(**options)


@pytest.mark.parametrize("task", ["semantic", "panoptic", "classify"])
def test_other_tasks_follow_a_change_of_classes(generated, task):
    before = lyd.load(generated(task))
    after = before.remap(drop=["disc"], rename={"brick": "triangle"})
    if task == "classify":
        assert after.names == ["triangle"] and [label for _, label in after] == [0] * 8
    for (_, old), (_, new) in zip(before, after) if task != "classify" else ():
        if task == "semantic":
            assert torch.equal(new, torch.tensor([255, 0, 0, 1])[old])
        else:
            assert set(new["segments"].unique().tolist()) - {0} == set(
                old["segment_ids"][old["labels"] > 0].tolist()
            )


def test_merging_matches_classes_by_name_across_formats(abc, tmp_path):
    other = lyd.load(
        lyd.convert(
            yolo(tmp_path / "other", [row(0), row(1)], names=["d", "a"]), tmp_path / "records", "tfrecord"
        ).yaml
    )
    expected = [["a", "c"], ["b"], [], ["d"], ["a"]]
    assert named(lyd.merge(abc, other)) == named(abc + other) == expected and (abc + other).names == list(
        "abcd"
    )
    for joined in (abc + other, ConcatDataset([Subset(abc, range(3)), other])):
        (batch,) = lyd.Loader(joined, 5, 32, augment=False, shuffle=False)
        assert [batch.names[label] for label in batch.labels] == [
            name for names in expected for name in names
        ]


def test_what_cannot_be_merged_raises(abc, generated, tmp_path):
    with pytest.raises(ValueError, match="one task"):
        abc + lyd.load(generated("segment"))
    with pytest.raises(ValueError, match="only numbers"):
        abc + lyd.load(yolo(tmp_path / "bare", [row(0)], names=None))


def test_merged_class_masks_keep_their_meaning(tmp_path):
    def masked(name, names):
        return lyd.load(
            write(
                tmp_path / name,
                {
                    "images/a.png": flat(0, 2, 1),
                    "masks/a.png": np.uint8([[0, 1]]),
                    "d.yaml": {"train": "images", "names": names},
                },
            )
        )

    assert [mask.tolist() for _, mask in masked("x", ["p", "q"]) + masked("y", ["r", "p"])] == [
        [[0, 1]],
        [[2, 0]],
    ]


def photos(root, names, label=lambda _: 0):
    files = {f"images/{name}.png": encode(noise(seed=sum(name.encode()))) for name in names}
    return write(
        root, files | {f"labels/{name}.txt": row(label(name)) for name in names} | {"classes.txt": "a\nb"}
    )


def sides(splits):
    return {
        slashed(name).rpartition("images/")[2]: split
        for split, dataset in splits.items()
        for name in dataset.files
    }


def test_a_split_is_seeded_and_stable_when_images_are_added(tmp_path):
    small, large = (
        lyd.load(photos(tmp_path / str(count), list(map(str, range(count))))) for count in (200, 300)
    )
    before, after = sides(lyd.split(small, 0.2, 0.1)), sides(lyd.split(large, 0.2, 0.1))
    assert (
        before.items() <= after.items() and len(after) == 300 and 40 < list(after.values()).count("val") < 80
    )
    assert before != sides(lyd.split(small, 0.2, 0.1, seed=1))


@pytest.mark.parametrize(
    ("pattern", "group"),
    [("p{}_jpg.rf.{}abc", "variants"), ("v{0}/{0}x{1}", "folder"), ("cam{}-{}", r"cam\d+")],
)
def test_groups_stay_together(tmp_path, pattern, group):
    found = sides(
        lyd.split(
            lyd.load(photos(tmp_path, [pattern.format(a, b) for a in range(20) for b in range(4)])),
            0.5,
            group=group,
        )
    )
    assert all(len({found[pattern.format(a, b) + ".png"] for b in range(4)}) == 1 for a in range(20))


def test_near_duplicates_stay_together(tmp_path):
    images = [encode(noise(seed=n // 3), compress_level=n % 3) for n in range(60)]
    found = list(
        dict(
            sorted(sides(lyd.split(lyd.load(yolo(tmp_path, [""] * 60, images)), 0.5, group="near")).items())
        ).values()
    )
    assert found[::3] == found[1::3] == found[2::3]


def test_a_stratified_split_shares_rare_classes_out(tmp_path):
    dataset = lyd.load(photos(tmp_path, list(map(str, range(100))), lambda name: int(int(name) < 5)))
    for seed in range(5):
        val = lyd.split(dataset, 0.2, stratify=True, seed=seed)["val"]
        assert (len(val), named(val).count(["b"]), val.is_training) == (20, 1, False)


@pytest.mark.parametrize("names", [["roboflow-chess"], ["roboflow-chess", "voc-bccd"], ["tfrecord-raccoon"]])
def test_the_command_writes_lists_and_a_yaml_that_open(tmp_path, names):
    assert (
        run("split", *(shared("data", name) for name in names), "--out", tmp_path / "out", "--val", 0.3) == 0
    )
    found = [lyd.load(tmp_path / "out", split=path.stem) for path in (tmp_path / "out").glob("*.txt")]
    totals = {"roboflow-chess": (38, 285), "voc-bccd": (32, 589), "tfrecord-raccoon": (40, 44)}
    assert [sum(map(len, found)), sum(len(names) for dataset in found for names in named(dataset))] == np.sum(
        [totals[name] for name in names], axis=0
    ).tolist()
    assert not lyd.doctor.diagnose(tmp_path / "out").errors
    assert "exists" in run("split", shared("data", names[0]), "--out", tmp_path / "out")


def test_rare_classes_are_repeated_and_no_image_is_left_out(tmp_path):
    dataset = lyd.load(yolo(tmp_path, [row(0)] * 49 + [row(1)]))
    sampler = lyd.RepeatFactorSampler(dataset, threshold=0.5)
    loader = lyd.Loader(dataset, 9, 32, sampler=sampler)
    epochs = [torch.cat([batch.indices for batch in loader]) for _ in range(2)]
    assert all(epoch.bincount().tolist() == [1] * 49 + [5] for epoch in epochs) and not torch.equal(*epochs)
