"""Opening 20,000 images from CVAT and labelme, beside Datumaro and supervision. Neither reads Label Studio's JSON.

The peers need an environment of their own. LIBREYOLO_BENCH_PEERS names its interpreter.
"""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from .race import ROUNDS

IMAGES = 20_000
BOXES = 7
TARGET = 2
PEERS = os.environ.get("LIBREYOLO_BENCH_PEERS")
pytestmark = pytest.mark.skipif(not PEERS, reason="needs LIBREYOLO_BENCH_PEERS")

# Each is the imports, which are not timed, and an expression that opens `root` and counts its objects.
OURS = ("import libreyolo_data as lyd; lyd.load", "len(lyd.load(root).index.objects.values)")
DATUMARO = (
    "import datumaro as dm; dm.Environment().importers['cvat']",
    "sum(len(item.annotations) for item in dm.Dataset.import_from(root, 'cvat'))",
)
SUPERVISION = (
    "import supervision as sv",
    "sum(map(len, sv.DetectionDataset.from_labelme(root, root).annotations.values()))",
)


def _images(folder):
    """Write the images, and yield each one's name and its (class, x1, y1, x2, y2) boxes."""
    folder.mkdir(exist_ok=True)
    picture = cv2.imencode(".jpg", np.zeros((48, 64, 3), np.uint8))[1].tobytes()
    rng = np.random.default_rng(0)
    for number in range(IMAGES):
        name = f"{number:06d}.jpg"
        (folder / name).write_bytes(picture)
        corners = rng.uniform((0, 0, 33, 25), (31, 23, 64, 48), (BOXES, 4)).round(2).tolist()
        yield name, [(f"class{label}", *box) for label, box in enumerate(corners)]


def _cvat(root):
    labels = "".join(f"<label><name>class{label}</name></label>" for label in range(BOXES))
    lines = [f"<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>"]
    row = '<box label="{}" source="manual" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}" z_order="0">\n</box>'
    for number, (name, boxes) in enumerate(_images(root / "images")):
        lines.append(f'<image id="{number}" name="{name}" width="64" height="48">')
        lines += [row.format(*box) for box in boxes]
        lines.append("</image>")
    (root / "annotations.xml").write_text("\n".join([*lines, "</annotations>"]))


def _labelme(root):
    for name, boxes in _images(root):
        shapes = [
            {
                "label": label,
                "points": [box[:2], box[2:]],
                "group_id": None,
                "shape_type": "rectangle",
                "flags": {},
            }
            for label, *box in boxes
        ]
        content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": name, "imageData": None}
        content |= {"imageHeight": 48, "imageWidth": 64}
        (root / name).with_suffix(".json").write_text(json.dumps(content, indent=2))


def _cpu_seconds(python, program, root):
    imports, count = program
    code = f"import sys, time; {imports}; root = sys.argv[1]; start = time.process_time(); "
    code += f"print({count}, time.process_time() - start)"
    objects, seconds = subprocess.check_output([python, "-c", code, root], text=True).split()[-2:]
    assert int(objects) == IMAGES * BOXES
    return float(seconds)


@pytest.mark.parametrize(
    ("build", "name", "peer"),
    [(_cvat, "datumaro", DATUMARO), (_labelme, "supervision", SUPERVISION)],
    ids=["cvat", "labelme"],
)
def test_opening(benchmark, tmp_path, build, name, peer):
    build(tmp_path)
    seconds = {"ours": [], name: []}
    benchmark.pedantic(
        lambda: seconds["ours"].append(_cpu_seconds(sys.executable, OURS, tmp_path)),
        setup=lambda: seconds[name].append(_cpu_seconds(PEERS, peer, tmp_path)),
        rounds=ROUNDS,
    )
    ours, theirs = np.median(seconds["ours"]), np.median(seconds[name])
    benchmark.extra_info["ours"] = {"CPU s": round(ours, 2)}
    benchmark.extra_info[name] = {"CPU s": round(theirs, 2), "ratio": round(theirs / ours, 2)}
    assert theirs / ours >= TARGET
