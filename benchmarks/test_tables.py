"""Opening 20,000 images labelled in CSV, Create ML or KITTI files, beside Datumaro and supervision.

The peers run under the interpreter that LIBREYOLO_BENCH_PEERS names. Every run opens the files afresh, in a process
that has already imported its library, and is timed in CPU seconds.
"""

import contextlib
import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from .race import ROUNDS

IMAGES = 20_000
BOXES = 7  # of each image, as in COCO
CLASSES = [f"class{number:02}" for number in range(20)]
WIDTH, HEIGHT = 640, 480
PEERS = os.environ.get("LIBREYOLO_BENCH_PEERS")
pytestmark = pytest.mark.skipif(not PEERS, reason="LIBREYOLO_BENCH_PEERS is not set")

_SERVER = """
import gc, sys, time, warnings
warnings.simplefilter("ignore")
{imports}
root = sys.argv[1]
for _ in sys.stdin:
    gc.collect()
    start = time.process_time()
    count = len({opening})
    print(count, time.process_time() - start, flush=True)
"""
_OURS = ("import libreyolo_data as lyd; lyd.load", "lyd.load(root)")
_SUPERVISION = (
    "from supervision import DetectionDataset",
    "DetectionDataset.from_createml(root + '/train', root + '/train/_annotations.createml.json')",
)


def _datumaro(format, options="", folder=""):
    return "import datumaro", f"datumaro.Dataset.import_from(root + {folder!r}, {format!r}, {options})"


def _objects():
    """Yield each image's stem, and the class and corners of its objects."""
    rng = np.random.default_rng(0)
    for number in range(IMAGES):
        starts = rng.integers(0, 300, (BOXES, 2))
        boxes = np.hstack([starts, starts + rng.integers(8, 150, (BOXES, 2))]).tolist()
        yield f"{number:016x}", [(CLASSES[rng.integers(len(CLASSES))], *box) for box in boxes]


def _roboflow_csv():
    rows = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for stem, objects in _objects():
        rows += [f"{stem}.jpg,{WIDTH},{HEIGHT}," + ",".join(map(str, each)) for each in objects]
    return "train", {"train/_annotations.csv": rows}


def _roboflow_classes():
    rows = [", ".join(["filename", *CLASSES])]
    for stem, objects in _objects():
        rows.append(", ".join([f"{stem}.jpg", *(str(int(name == objects[0][0])) for name in CLASSES)]))
    return "train", {"train/_classes.csv": rows}


def _open_images():
    rows = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf"]
    rows[0] += ",IsDepiction,IsInside"
    for stem, objects in _objects():
        for name, x1, y1, x2, y2 in objects:
            box = f"{x1 / WIDTH:.6f},{x2 / WIDTH:.6f},{y1 / HEIGHT:.6f},{y2 / HEIGHT:.6f}"
            rows.append(f"{stem},xclick,/m/{name},1,{box},0,0,0,0,0")
    names = [f"/m/{name},{name}" for name in CLASSES]
    return "images/train", {
        "annotations/train-annotations-bbox.csv": rows,
        "annotations/class-descriptions.csv": names,
    }


def _createml():
    entries = []
    for stem, objects in _objects():
        annotations = []
        for name, x1, y1, x2, y2 in objects:
            box = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
            annotations.append({"label": name, "coordinates": box})
        entries.append({"image": f"{stem}.jpg", "annotations": annotations})
    return "train", {"train/_annotations.createml.json": [json.dumps(entries)]}


def _kitti():
    line = "{} 0.00 0 -1.58 {:.2f} {:.2f} {:.2f} {:.2f} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
    files = {
        f"training/label_2/{stem}.txt": [line.format(*each) for each in objects]
        for stem, objects in _objects()
    }
    return "training/image_2", files


_COLUMNS = "{'media': 'filename', 'label': 'class', 'bbox': dict(x1='xmin', y1='ymin', x2='xmax', y2='ymax')}"
_CSV_OPTIONS = f"ann_file=root + '/train/_annotations.csv', columns={_COLUMNS}"
# Neither peer reads RetinaNet's table, which has no header.
_CASES = {
    "roboflow_csv": (_roboflow_csv, {"datumaro": _datumaro("kaggle_image_csv", _CSV_OPTIONS, "/train")}),
    "roboflow_classes": (_roboflow_classes, {"datumaro": _datumaro("roboflow_multiclass")}),
    "open_images": (_open_images, {"datumaro": _datumaro("open_images")}),
    "createml": (_createml, {"datumaro": _datumaro("roboflow_create_ml"), "supervision": _SUPERVISION}),
    "kitti": (_kitti, {"datumaro": _datumaro("kitti_detection")}),
}


def _build(root, builder):
    folder, files = builder()
    (root / folder).mkdir(parents=True)
    image = cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH, 3), np.uint8))[1].tobytes()
    for number in range(IMAGES):
        (root / folder / f"{number:016x}.jpg").write_bytes(image)
    for name, lines in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(lines) + "\n")


@contextlib.contextmanager
def _contender(python, program, root):
    """Yield a function that opens the dataset once, and returns the seconds that it took."""
    imports, opening = program
    command = [python, "-c", _SERVER.format(imports=imports, opening=opening), str(root)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run():
            print(file=process.stdin, flush=True)
            count, seconds = process.stdout.readline().split()
            assert int(count) == IMAGES
            return float(seconds)

        yield run


@pytest.mark.parametrize("format", _CASES)
def test_opening_is_twice_as_fast_as_each_peer(benchmark, tmp_path, format):
    builder, peers = _CASES[format]
    _build(tmp_path, builder)
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(_contender(PEERS, each, tmp_path)) for name, each in peers.items()}
        runs["ours"] = stack.enter_context(_contender(sys.executable, _OURS, tmp_path))
        seconds = {name: [] for name in runs}

        def run(names):
            for name in names:
                seconds[name].append(runs[name]())

        benchmark.pedantic(lambda: run(["ours"]), setup=lambda: run(peers), rounds=ROUNDS)

    best = {name: min(values) for name, values in seconds.items()}
    for name, value in best.items():
        benchmark.extra_info[name] = {"CPU s": round(value, 2), "ratio": round(value / best["ours"], 2)}
    assert min(best[name] for name in peers) >= 2 * best["ours"]
