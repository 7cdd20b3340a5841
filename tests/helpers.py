"""Building small datasets for tests."""

import contextlib
import io
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import libreyolo_data as lyd

SHARED = Path(__file__).parents[2] / "shared"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def _can_link():
    """Windows asks for a privilege. Wine makes no link, and does not say so."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


def _ignores_case():
    with tempfile.TemporaryDirectory(prefix="case") as folder:
        return os.path.exists(folder.upper())


ON_WINDOWS = sys.platform == "win32"
IGNORES_CASE = _ignores_case()
needs_symlinks = pytest.mark.skipif(not _can_link(), reason="needs symbolic links")
needs_letter_case = pytest.mark.skipif(IGNORES_CASE, reason="needs a disk that tells letter case apart")
needs_any_name = pytest.mark.skipif(ON_WINDOWS, reason="needs a file name that Windows forbids")
needs_fork = pytest.mark.skipif(ON_WINDOWS, reason="needs fork")
needs_signals = pytest.mark.skipif(ON_WINDOWS, reason="needs POSIX signals")
needs_named_pipes = pytest.mark.skipif(ON_WINDOWS, reason="needs named pipes among files")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at what only Linux shows")
windows_only = pytest.mark.skipif(not ON_WINDOWS, reason="is about Windows")


def slow(*values):
    """For `parametrize`: a case that only `pytest -m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def native(path):
    """A path that is written with slashes, as this system writes it."""
    return path.replace("/", os.sep)


def slashed(value):
    """A path or a message, with slashes between folders on every system."""
    return str(value).replace(os.sep, "/")


def path_pattern(pattern):
    """For `match`: a pattern whose slashes stand for this system's separator."""
    return pattern.replace("/", r"[/\\]")


def shared(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip("needs the real datasets beside the checkout")
    return path


def shared_files(*parts):
    """For `parametrize`: what a shared folder holds, or nothing."""
    return [pytest.param(path, id=path.name) for path in sorted(SHARED.joinpath(*parts).glob("*"))]


def encode(pixels, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def write(root, files):
    """Write text, bytes, arrays (as the extension says) or dicts (as YAML) at paths below `root`."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray) and path.suffix == ".npy":
            np.save(path, content)
            continue
        if isinstance(content, np.ndarray) and content.dtype == np.uint16 and content.ndim == 3:
            content = cv2.imencode(".png", content[..., ::-1])[1].tobytes()
        elif isinstance(content, dict) and path.suffix == ".json":
            content = json.dumps(content)
        elif isinstance(content, np.ndarray):
            content = encode(
                content,
                Image.registered_extensions()[path.suffix.lower()],
                **{"quality": 98} if "j" in path.suffix else {},
            )
        elif isinstance(content, dict):
            content = yaml.safe_dump(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def flat(value=40, width=64, height=48):
    return np.full((height, width, 3), value, np.uint8)


def noise(width=64, height=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def yolo(root, labels, images=None, **keys):
    """Write a dataset with an image per label text (None for no label file), and return its YAML.

    A train split needs an object to open, so if every text is empty, the first gets a small box.
    """
    if set(labels) == {""}:
        labels = ["0 0.5 0.5 0.25 0.25\n", *labels[1:]]
    files = {"data.yaml": {"train": "images/train", "val": "images/train", "names": ["a", "b", "c"], **keys}}
    for number, text in enumerate(labels):
        files[f"images/train/{number:03d}.png"] = flat() if images is None else images[number]
        if text is not None:
            files[f"labels/train/{number:03d}.txt"] = text
    return write(root, files) / "data.yaml"


def one_box_in_json(root, tool):
    """A val split of one 64x48 image with the box (8, 12, 24, 24), in JSON that is not COCO's."""
    shape = {"label": "a", "points": [[8, 12], [24, 24]], "shape_type": "rectangle"}
    labelme = {"shapes": [shape], "imagePath": "a.png", "imageHeight": 48, "imageWidth": 64}
    value = {"x": 12.5, "y": 25, "width": 25, "height": 25, "rectanglelabels": ["a"]}
    region = {"type": "rectanglelabels", "value": value, "original_width": 64, "original_height": 48}
    task = {"id": 1, "data": {"image": "/data/upload/1/a.png"}, "annotations": [{"result": [region]}]}
    box = {"label": "a", "coordinates": {"x": 16, "y": 18, "width": 16, "height": 12}}
    name, document = {
        "labelme": ("val/a.json", labelme),
        "label_studio": ("val.json", [task]),
        "createml": ("val/_annotations.createml.json", [{"image": "a.png", "annotations": [box]}]),
    }[tool]
    return write(root, {"val/a.png": flat(), name: json.dumps(document)})


def box_row(label, box, width, height):
    x1, y1, x2, y2 = box
    return (
        f"{label} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}\n"
    )


def extent(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def random_geometry(rng, rotate, **steps):
    """A recipe that only moves things, pads with black and drops nothing that shows."""
    recipe = {
        "fit": str(rng.choice(["letterbox", "top-left", "stretch", "cover"])),
        "pivot": str(rng.choice(["center", "center", "corner"])),
        "mosaic": rng.choice([0, 0.5, 1]),
        "scale": sorted(rng.uniform(0.4, 1.8, 2)),
        "translate": rng.uniform(0, 0.3),
        **{
            "hflip": 0.5,
            "vflip": 0.5,
            "rot90": 0.3,
            "crop": 0.3,
            "crop_area": (0.4, 1),
            "random_place": True,
            "zoom_out": 0.2,
            "zoom_out_side": 1.5,
        },
    }
    if rotate:
        recipe |= {
            "degrees": rng.uniform(0, 180),
            "shear": rng.uniform(0, 15),
            "perspective": rng.choice([0, 0.002]),
        }
    return lyd.Augment.none(**{"pad": 0, "min_side": 0, "min_visible": 0} | recipe | steps)


def same_batches(a, b):
    return len(a) == len(b) and all(
        x.sources == y.sources
        and all(torch.equal(value, getattr(y, name)) for name, value in x.tensors().items())
        for x, y in zip(a, b)
    )
