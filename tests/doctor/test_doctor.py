"""Each check finds its planted fault, and is silent without it."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.doctor.registry import CHECKS
from libreyolo_data.index_ops.hashes import near_pairs
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..cli.test_cli import run
from ..formats.test_coco import document
from ..formats.test_other_formats import xml
from ..formats.test_tfrecords import api, tfds
from ..helpers import encode, flat, needs_any_name, noise, shared, write, yolo

ROW, IMAGE, LABEL = "0 0.5 0.5 0.5 0.5\n", "images/train/0.png", "labels/train/0.txt"
KEYS = {"train": "images/train", "val": "images/val", "names": ["a", "b"]}


def rows(number, shape="0.2 0.2", classes=(0, 1)):
    return "".join(f"{label} {0.3 + number / 100} {0.3 + label / 3} {shape}\n" for label in classes)


@functools.cache
def base(kind):
    """The files of a dataset in which no check finds anything."""
    stems = [f"train/{n}" for n in range(24)] + [f"val/{n}" for n in range(24, 28)]
    files = {"d.yaml": KEYS} | {f"images/{stem}.png": encode(noise(seed=n)) for n, stem in enumerate(stems)}

    def each(folder, extension, make, **keys):
        return (
            files
            | {f"{folder}/{stem}{extension}": make(n) for n, stem in enumerate(stems)}
            | {"d.yaml": KEYS | keys}
        )

    def polygons(n):
        return "".join(
            f"{c} 0.1 0.{c + 1} {0.5 + n / 100} 0.{c + 1} {0.5 + n / 100} 0.6 0.1 0.6\n" for c in (0, 1)
        )

    def annotations(split):
        numbers = [n for n, stem in enumerate(stems) if stem.startswith(split)]
        images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in numbers]
        found = [
            {"id": 2 * n + c + 1, "image_id": n, "category_id": c + 1, "bbox": [n, 5, 9, 9]}
            for n in numbers
            for c in (0, 1)
        ]
        return {
            "images": images,
            "annotations": found,
            "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        }

    return {
        "detect": lambda: each("labels", ".txt", rows),
        "segment": lambda: each("labels", ".txt", polygons, task="segment"),
        "obb": lambda: each("labels", ".txt", polygons, task="obb"),
        "pose": lambda: each(
            "labels",
            ".txt",
            lambda n: rows(n, "0.2 0.2 0.3 0.3 2 0.4 0.4 2 0.5 0.5 1"),
            kpt_shape=[3, 3],
            flip_idx=[0, 2, 1],
        ),
        "semantic": lambda: each("masks", ".png", lambda _: noise()[..., 0] % 2),
        "depth": lambda: each(
            "depths", ".png", lambda _: np.full((48, 64), 2000, np.uint16), depth_scale=1000
        ),
        "normals": lambda: each(
            "normals", ".png", lambda _: np.full((48, 64, 3), (32768, 32768, 0), np.uint16)
        ),
        "edges": lambda: each("edges", ".png", lambda _: noise()[..., 0]),
        "restore": lambda: each("targets", ".png", lambda _: flat(0, 128, 96), input_dir="images", scale=2),
        "voc": lambda: each(
            "annotations", ".xml", lambda n: xml("a", (n + 1, 2, 40, 40)), format="voc", names=["a"]
        ),
        "voc_masks": lambda: (
            {f"JPEGImages/{n}.png": encode(noise(seed=n)) for n in range(28)}
            | {f"SegmentationClass/{n}.png": noise()[..., 0] % 2 for n in range(28)}
            | {"ImageSets/Segmentation/train.txt": "\n".join(map(str, range(24)))}
            | {"ImageSets/Segmentation/val.txt": "\n".join(map(str, range(24, 28)))}
            | {"labelmap.txt": "background:0,0,0::\na:128,0,0::\n"}
        ),
        "coco": lambda: (
            files
            | {f"{s}.json": annotations(s) for s in ("train", "val")}
            | {"d.yaml": KEYS | {"annotations": {"train": "train.json", "val": "val.json"}}}
        ),
        "classify": lambda: {
            f"{stem.split('/')[0]}/{'ab'[n % 2]}/{n}.png": encode(noise(seed=n))
            for n, stem in enumerate(stems)
        },
        "records": lambda: {
            f"{s}.record": b"".join(
                api((0.1, 0.1, 0.5 + n / 100, 0.5), image=noise(seed=n), class_text=[b"a"]) for n in numbers
            )
            for s, numbers in (("train", range(12)), ("val", [13]))
        },
    }[kind]()


def keys(kind="detect", **changes):
    return {
        "d.yaml": {key: value for key, value in (base(kind)["d.yaml"] | changes).items() if value is not None}
    }


def edited(change):
    content = json.loads(json.dumps(base("coco")["train.json"]))
    change(content)
    return {"train.json": content}


MASK = np.pad(np.ones((9, 9), np.uint8), ((0, 39), (0, 55)))
E, W, N = "error", "warning", "info"
# check id: the kind of dataset, the files that are changed (None to delete), and the severity
FAULTS = {
    "config.missing_names": ("detect", keys(names=None), E),
    "config.nc_names_mismatch": ("detect", keys(nc=3), E),
    "config.missing_split": ("detect", keys(train=None), E),
    "config.path_not_found": ("detect", keys(test="nowhere"), E),
    "config.duplicate_names": ("detect", keys(names=["a", "a"]), W),
    "config.unreadable": ("pose", keys("pose", flip_idx=[0, 2, 2]), E),
    "files.missing_label": ("detect", {LABEL: None}, N),
    "files.missing_image": ("detect", keys(test="l.txt") | {"l.txt": "images/gone.png"}, E),
    "files.orphan_label": ("detect", {"labels/train/x.txt": ROW}, W),
    "files.unsupported_ext": ("detect", {"images/train/x.doc": ""}, W),
    "files.case_collision": ("detect", {"images/train/0.JPG": noise(seed=99)}, W),
    "files.stray_label": ("detect", {LABEL: None, "images/train/0.txt": ROW}, E),
    "files.second_layout": ("detect", keys(format="darknet") | {"images/train/0.txt": ROW}, W),
    "files.unused_images": (
        "detect",
        {"d.yaml": None, "images/more/x.png": flat(), "labels/more/x.txt": ROW},
        W,
    ),
    "labels.no_objects": ("detect", {f"labels/train/{n}.txt": "" for n in range(24)}, E),
    "labels.box_as_mask": ("detect", keys(task="segment"), W),
    "labels.unread": (
        "coco",
        edited(lambda content: content["annotations"][1].update(rbox=[1, 2, 3, 4, 5])),
        W,
    ),
    "labels.box_off_mask": (
        "coco",
        edited(lambda content: content["annotations"][1].update(segmentation=[[40, 30, 60, 30, 50, 45]])),
        W,
    ),
    "masks.unnamed_classes": ("voc_masks", {"labelmap.txt": None}, W),
    "labels.syntax": ("detect", {LABEL: "0 x"}, E),
    "labels.polygon_line": ("detect", {LABEL: "0 0.1 0.1 0.5 0.1 0.5 0.5"}, N),
    "labels.class_out_of_range": ("detect", {LABEL: "2" + ROW[1:]}, E),
    "labels.coords_out_of_range": ("detect", {LABEL: "0 1.1 0.5 0.5 0.5"}, E),
    "labels.degenerate_box": ("detect", {LABEL: "0 0.5 0.5 0 0.5"}, E),
    "labels.tiny_object": ("detect", {LABEL: "0 0.5 0.5 0.05 0.006"}, W),
    "labels.needs_tiles": ("detect", {IMAGE: noise(2000, 48), LABEL: "0 0.5 0.5 0.004 0.5"}, N),
    "labels.huge_box": ("detect", {LABEL: "0 0.5 0.5 0.98 0.98"}, W),
    "labels.extreme_aspect": ("detect", {LABEL: "0 0.5 0.5 0.9 0.02"}, W),
    "labels.duplicate_box": ("detect", {LABEL: ROW + "0 0.505 0.5 0.5 0.5"}, W),
    "labels.crowded_image": (
        "detect",
        keys(train=["images/train"] * 8 + ["images/x"])
        | {"images/x/0.png": flat(), "labels/x/0.txt": ROW * 60},
        N,
    ),
    "labels.identical_files": ("detect", {f"labels/train/{n}.txt": ROW for n in range(5)}, W),
    "labels.zero_based": ("voc", {"annotations/train/0.xml": xml("a", (0, 2, 9, 9))}, W),
    "labels.empty_xml": ("voc", {"annotations/train/0.xml": "\r\n"}, W),
    "labels.size_mismatch": ("voc", {"annotations/train/0.xml": xml("a", size=(99, 99))}, W),
    "labels.inclusive_box": (
        "records",
        {"val.record": api((0, 0, 8 / 64, 8 / 48), class_text=[b"a"], mask=[encode(MASK)])},
        N,
    ),
    "balance.class_zero_instances": ("detect", keys(names=["a", "b", "c"]), W),
    "balance.class_few_instances": ("detect", keys(names=["a", "b", "c"]) | {LABEL: "2" + ROW[1:]}, W),
    "balance.imbalance": ("detect", {LABEL: ROW * 20}, N),
    "balance.split_coverage": ("detect", keys(names=["a", "b", "c"]) | {LABEL: "2" + ROW[1:]}, W),
    "balance.background_ratio": ("detect", {LABEL: ""}, N),
    "balance.split_skew": ("detect", {LABEL: ROW * 20}, N),
    "images.corrupt": ("detect", {IMAGE: encode(noise())[:-99]}, E),
    "images.exif_orientation": ("detect", {IMAGE: encode(noise(), "PNG", 3)}, W),
    "images.odd_mode": ("detect", {IMAGE: noise()[..., 0]}, W),
    "images.tiny_or_extreme": ("detect", {IMAGE: noise(31, 48)}, W),
    "images.uniform": ("detect", {IMAGE: flat()}, W),
    "images.exact_duplicates": ("detect", {"images/train/1.png": encode(noise())}, W),
    "images.near_duplicates": ("detect", {"images/train/1.png": encode(noise(), compress_level=0)}, N),
    "splits.leakage_exact": ("detect", {"images/val/24.png": encode(noise())}, E),
    "splits.leakage_near": ("detect", {"images/val/24.png": encode(noise(), compress_level=0)}, W),
    "polygons.degenerate": ("segment", {LABEL: "0 0.1 0.1 0.3 0.3 0.5 0.5"}, W),
    "polygons.self_crossing": ("segment", {LABEL: "0 0.1 0.1 0.5 0.5 0.5 0.1 0.1 0.5"}, W),
    "obb.not_rectangle": ("obb", {LABEL: "0 0.1 0.1 0.9 0.1 0.6 0.5 0.4 0.5"}, W),
    "keypoints.count": ("pose", {LABEL: ROW[:-1] + " 0.5 0.5 2"}, E),
    "keypoints.visibility": ("pose", {LABEL: ROW[:-1] + " 0.5 0.5 3" * 3}, E),
    "keypoints.outside": ("pose", {LABEL: ROW[:-1] + " 1.2 0.5 2" * 3}, W),
    "keypoints.unlabelled": ("pose", {LABEL: ROW[:-1] + " 0 0 0" * 3}, N),
    "keypoints.flip_idx": ("pose", keys("pose", flip_idx=[1, 2, 0]), E),
    "targets.missing": ("semantic", {"masks/train/0.png": None}, E),
    "targets.ambiguous": ("restore", {"targets/train/0.jpg": flat()}, E),
    "targets.cropped": ("restore", {"targets/train/0.png": flat(0, 129, 96)}, N),
    "targets.size": ("coco", edited(lambda content: content["images"][3].update(width=99)), E),
    "targets.invalid": ("semantic", {"masks/train/3.png": noise()}, E),
    "masks.unknown_values": ("semantic", {"masks/train/3.png": noise()[..., 0]}, E),
    "depth.scale": ("depth", keys("depth", depth_scale=1), W),
    "normals.not_unit": (
        "normals",
        {"normals/train/3.png": np.full((48, 64, 3), (32768, 32768, 9000), np.uint16)},
        W,
    ),
    "edges.binary": ("edges", {"edges/train/3.png": MASK}, N),
    "classes.unknown_folder": ("classify", {"val/c/0.png": noise(seed=99)}, E),
    "classes.missing_folder": ("classify", {"val/a/24.png": None, "val/a/26.png": None}, W),
    "coco.duplicate_id": ("coco", edited(lambda content: content["annotations"][1].update(id=1)), W),
    "coco.unknown_image": ("coco", edited(lambda content: content["annotations"][1].update(image_id=99)), E),
    "coco.placeholder": (
        "coco",
        keys("coco", names=None)
        | {
            "train.json": document(file_name="0.png")
            | {"categories": [{"id": 0, "name": "all"}, {"id": 7, "name": "a", "supercategory": "all"}]}
        },
        W,
    ),
    "records.invalid": ("records", {"val.record": api(class_text=[b"a", b"b"]) + api(class_text=[b"a"])}, E),
    "records.label_offset": (
        "records",
        dict.fromkeys(("train.record", "val.record"), tfds("image/height")),
        N,
    ),
    "records.channel_order": (
        "records",
        dict.fromkeys(("train.record", "val.record"), tfds("image/height")),
        W,
    ),
}


def planted(root, kind, changes=None):
    return write(
        root,
        {name: content for name, content in (base(kind) | (changes or {})).items() if content is not None},
    )


def test_records_that_repeat_an_image_are_found(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(noise()))
    record = {"image": str(tmp_path / "a.png"), "boxes": [[1, 1, 9, 9]], "labels": ["a"]}
    report = lyd.doctor.diagnose(lyd.from_records([record, record]), fast=True)
    assert "labels.repeated_image" in [finding.check_id for finding in report.findings]


def test_every_check_has_a_fault_and_every_kind_of_problem_a_check():
    tested_by_themselves = {"labels.repeated_image", "files.moved", "balance.unlabelled_class"}
    assert set(FAULTS) == set(CHECKS) - tested_by_themselves
    source = "".join(path.read_text() for path in Path(lyd.__file__).parent.rglob("*.py"))
    kinds = set(
        re.findall(
            r'"((?:files|labels|targets|coco|records|keypoints|classes|masks|images)\.[a-z]+_?[a-z_]+)"',
            source,
        )
    )
    # File names, and the modules that the table of formats names, look like kinds too.
    modules = {f"{path.parent.name}.{path.stem}" for path in Path(lyd.__file__).parent.rglob("*.py")}
    unchecked = {kind for kind in kinds - set(CHECKS) - modules if not kind.endswith(".txt")}
    assert unchecked == {"labels.overhang"}  # reported as coords_out_of_range


@pytest.mark.parametrize("kind", sorted({kind for kind, *_ in FAULTS.values()}))
def test_without_a_fault_nothing_is_found(tmp_path, kind):
    assert lyd.doctor.diagnose(planted(tmp_path, kind)).findings == []


@pytest.mark.parametrize("check_id", FAULTS)
def test_a_planted_fault_is_found_and_what_stops_the_loader_is_an_error(tmp_path, check_id):
    kind, changes, severity = FAULTS[check_id]
    report = lyd.doctor.diagnose(planted(tmp_path, kind, changes))
    assert severity in [finding.severity for finding in report.findings if finding.check_id == check_id]
    assert (
        "failed to run" not in report.render_human()
        and check_id in report.render_html()
        and json.dumps(report.to_dict())
    )
    assert all(finding.to_dict()["remedy"].endswith(".") for finding in report.findings)
    assert report.render_human().count("Remedy: ") == len(report.findings)
    try:
        for split in ("train", "val"):
            list(lyd.load(tmp_path, report.stats["task"], split))
    except lyd.DataError:
        assert report.exit_code() == 1


@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_generated_data_of_each_task_has_no_error(generated, task):
    report = lyd.doctor.diagnose(generated(task))
    assert report.stats["task"] == task and not report.errors


def test_findings_carry_file_and_line_and_have_no_silent_limit(tmp_path):
    grid = "".join(f"0 {(n % 50 + 0.5) / 50} {(n // 50 + 0.5) / 50} 0.02 0.02\n" for n in range(2500))
    report = lyd.doctor.diagnose(
        planted(tmp_path, "detect", {LABEL: grid + grid.splitlines()[2000]}), only=["labels.duplicate_box"]
    )
    (finding,) = report.findings
    assert (finding.count, finding.to_dict()["locations"]) == (
        1,
        [{"file": str(tmp_path / LABEL), "line": 2501, "cause": ""}],
    )


@pytest.mark.parametrize("seed", range(4))
def test_near_pairs_are_those_of_comparing_all_with_all(seed):
    rng = np.random.default_rng(seed)
    centres = rng.integers(2**63, size=5, dtype=np.uint64)[rng.integers(5, size=900)]
    hashes = np.unique(
        centres
        ^ np.bitwise_or.reduce(np.uint64(1) << rng.integers(64, size=(900, 3), dtype=np.uint64), axis=1)
    )
    distances = np.unpackbits((hashes[:, None] ^ hashes)[..., None].view(np.uint8), axis=2).sum(axis=2)
    expected = np.argwhere(np.triu(distances <= 2 + seed, 1))
    assert len(expected) and np.array_equal(near_pairs(hashes, 2 + seed), expected)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    "name", ["coco8", "coco128", "roboflow-chess", "large-photos", "cvat-yolo", "darknet-yolo-mark"]
)
def test_findings_are_those_of_libreyolos_doctor(tmp_path, name, fast):
    theirs = pytest.importorskip("libreyolo.doctor")
    roboflow = {
        "train": "train/images",
        "val": "valid/images",
        "test": "test/images",
    }  # it cannot read `../train`
    splits = {
        "coco8": KEYS,
        "coco128": dict.fromkeys(("train", "val"), "images/train2017"),
        "cvat-yolo": {"train": "obj_train_data"},
        "darknet-yolo-mark": {"train": "data/img"},
    }
    count = {"roboflow-chess": 13, "large-photos": 1, "cvat-yolo": 20, "darknet-yolo-mark": 2}.get(name, 80)
    source = (
        write(
            tmp_path,
            {
                "d.yaml": splits.get(name, roboflow)
                | {"path": str(shared("data", name)), "names": [f"n{n}" for n in range(count)]}
            },
        )
        / "d.yaml"
    )
    ours, expected = (
        doctor.diagnose(str(source), fast=fast, progress=False).to_dict() for doctor in (lyd.doctor, theirs)
    )

    # Its hash alone takes different positions on one chess board for copies.
    chess = ("roboflow-chess", "large-photos")
    differing = ("images.near_duplicates", "splits.leakage_near") if name in chess else ()
    expected["findings"] = [each for each in expected["findings"] if each["check_id"] not in differing]

    def essentials(report):
        return [
            [finding.get(key) for key in ("check_id", "severity", "split", "count", "details")]
            for finding in report["findings"]
        ]

    assert essentials(ours) == essentials(expected) and ours["stats"] == expected["stats"] | {
        "task": "detect"
    }


@pytest.mark.parametrize(
    ("arguments", "code", "error"),
    [
        ("D", 0, None),
        ("data=D strict", 1, None),
        ("--data D --strict --skip files,labels.tiny_object", 0, None),
        ("D strict=true only=labels imgsz=320 fast=1", 0, None),
        ("D strict=false", 0, None),
        ("D colour=red", 2, "config_unknown_key"),
        ("D only=nothing", 2, "config_unknown_key"),
        ("D only=images fast", 2, "config_unknown_key"),
        ("D imgsz=big", 2, "config_type_error"),
        ("D data=other", 2, "config_conflict"),
        ("fast", 2, "config_required_key"),
        ("nowhere.yaml", 3, "data_not_found"),
        ("bad.yaml", 3, "data_invalid"),
    ],
)
def test_the_commands_spellings_and_exit_codes(tmp_path, capsys, monkeypatch, arguments, code, error):
    monkeypatch.chdir(planted(tmp_path, "detect", {"labels/train/x.txt": ROW, "bad.yaml": "["}))
    assert run("doctor", *arguments.replace("D", "d.yaml").split(), "--json") == code
    printed = json.loads(capsys.readouterr().out)
    assert (printed.get("error"), printed["schema_version"]) == (error, 1)
    assert error or list(printed) == [
        "summary",
        "stats",
        "findings",
        "skipped_checks",
        "data",
        "exit_code",
        "schema_version",
    ]


def test_a_fast_check_imports_no_torch_runs_no_script_and_changes_nothing(tmp_path):
    planted(tmp_path, "detect", keys(train="gone", val="gone", download="open('ran', 'w')"))
    before = sorted(tmp_path.rglob("*"))
    code = (
        "import sys, libreyolo_data.cli as c\ntry: c.main(['doctor', 'd.yaml', 'fast', "
        "'download'])\nfinally: print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1], sorted(tmp_path.rglob("*"))) == (1, "False", before)


@needs_any_name
def test_names_stay_text_in_the_terminal_and_in_a_real_browser(tmp_path, capsys):
    evil = "<img src=x onerror=\"document.title='owned'\">\x1b[31m"
    files = keys(names=[evil, "b"]) | {
        f"images/train/{evil}.png": flat(),
        f"labels/train/{evil}.txt": ROW * 40,
    }
    assert run("doctor", planted(tmp_path / "set", "detect", files), "--html", tmp_path / "page.html") == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "\\x1b[31m" in printed
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [
        browser,
        *flags,
        "--window-size=1200,1600",
        f"--screenshot={tmp_path / 'page.png'}",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert (
        "&lt;img src=x" in dom
        and set(re.findall(r'<img src="(.{5})', dom)) == {"data:"}
        and dom.count("<svg") == 2
    )
    assert (np.array(Image.open(tmp_path / "page.png").convert("RGB")) == 40).all(
        axis=2
    ).sum() > 10_000  # the flat thumbnail


def test_equal_classes_after_an_unused_one_are_balanced(tmp_path):
    source = yolo(tmp_path, ["1 0.5 0.5 0.5 0.5"], names=["a", "b"])
    assert not lyd.doctor.diagnose(source, only=["balance.imbalance"]).findings
