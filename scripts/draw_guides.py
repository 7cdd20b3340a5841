"""Draw the pictures at the top of the guides. The doctor's page is photographed with Chromium."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import libreyolo_data as lyd

DOCS = Path(__file__).parents[1] / "docs"
SIDE = 192
GAP = 2


def save_row(pictures: list[Image.Image], name: str) -> None:
    """Write `pictures` side by side."""
    row = np.hstack([ImageOps.expand(picture, GAP, "white") for picture in pictures])
    Image.fromarray(row).save(DOCS / f"{name}.jpg", quality=80, optimize=True)


def first_pictures(dataset: lyd.Dataset, count: int, **options: object) -> list[Image.Image]:
    """Return the first samples of a loader, with their labels."""
    with lyd.Loader(dataset, count, SIDE, workers=0, **options) as loader:
        return next(iter(loader)).pictures()


def photograph_doctor(source: Path) -> None:
    """Plant a leak and a repeated row, and save the top of the doctor's page."""
    for kind, extension in (("images", "jpg"), ("labels", "txt")):
        folder = source.parent / kind
        shutil.copy(folder / f"val/00000.{extension}", folder / f"train/leak.{extension}")
    labels = source.parent / "labels/train/00002.txt"
    labels.write_text(labels.read_text() * 2)
    page = source.with_name("report.html")
    shot = source.with_name("report.png")
    subprocess.run(["libreyolo-data", "doctor", source, "--html", page])
    page.write_text(page.read_text("utf-8").replace(f"{source.parents[1]}/", ""), "utf-8")
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1280,960"]
    subprocess.run(["chromium", *options, f"--screenshot={shot}", page.as_uri()], check=True)
    Image.open(shot).convert("RGB").save(DOCS / "doctor.jpg", quality=75, optimize=True)


with tempfile.TemporaryDirectory() as temporary:
    source = lyd.make_dataset(Path(temporary, "shapes"), train=64, val=16, size=384)
    shapes = lyd.load(source)
    save_row(first_pictures(shapes, 4, seed=3), "batch")

    merged = lyd.merge(shapes.remap(drop=["brick"]), shapes)
    save_row(first_pictures(merged, 4, augment=lyd.Augment.none(mosaic=1, mosaic_shift=0.1)), "unlabelled")

    val = lyd.load(source, split="val").filter(lambda labels: len(labels["labels"]) == 4)
    save_row(first_pictures(val, 1) + first_pictures(val.tiled(SIDE), 3), "tiles")
    photograph_doctor(source)
